//! The records of a connector's schema change topic, which are the only ones that tell of a rename or a drop.

use crate::json::datum::{Datum, Fields};

/// A sentence for each table whose rows the sinks still have, though the source no longer has them under that name.
pub fn dropped_or_renamed_tables(record: &Fields<'_>) -> Vec<String> {
    // A snapshot begins by dropping every table from the connector's own history.
    let source = record.get("source").fields().unwrap_or_default();
    if !matches!(source.get("snapshot").text(), Ok("false") | Err(_)) {
        return Vec::new();
    }
    record.get("tableChanges").items().unwrap_or_default().iter().filter_map(drop_or_rename).collect()
}

fn drop_or_rename(change: &Datum<'_>) -> Option<String> {
    let change = change.fields().ok()?;
    let id = change.get("id").text().ok()?;
    // Before `previousId`, the id of a renamed table held both its names.
    let is_renamed = change.get("previousId").text().is_ok() || id.contains("\",\"");
    let what = match change.get("type").text().ok()? {
        "DROP" => "dropped",
        "ALTER" if is_renamed => "renamed",
        _ => return None,
    };
    let names = change.get("previousId").text().map_or(id.to_owned(), |previous| format!("{previous},{id}"));
    Some(format!("a table was {what} at the source ({:?}), and its old rows get no delete", names.replace('"', "")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_streamed_drop_or_rename_is_reported() {
        for (snapshot, change, expected) in [
            ("false", json!({"type": "DROP", "id": r#""shop"."a""#}), Some(r#"dropped at the source ("shop.a")"#)),
            ("false", json!({"type": "ALTER", "id": r#""s"."b","s"."a""#}), Some("renamed")),
            ("false", json!({"type": "ALTER", "id": "s.b", "previousId": "s.a"}), Some("s.a,s.b")),
            ("false", json!({"type": "ALTER", "id": r#""shop"."a""#}), None),
            ("true", json!({"type": "DROP", "id": r#""shop"."a""#}), None),
        ] {
            let record = json!({"source": {"snapshot": snapshot}, "tableChanges": [change]}).to_string();
            match (&dropped_or_renamed_tables(&Fields::parse(&record).unwrap())[..], expected) {
                ([], None) => {}
                ([only], Some(text)) if only.contains(text) => {}
                (found, _) => panic!("{record} gave {found:?}"),
            }
        }
    }
}
