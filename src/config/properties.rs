//! Tables of properties with dots in their names.

use std::collections::BTreeMap;

use figment::value::{Dict, Value};

/// Reads a table of properties in which names may be quoted or not (`"a.b"` or `a.b`), and values too.
pub fn dotted(table: Dict) -> BTreeMap<String, String> {
    let property = |(name, value): (String, Value)| match value {
        Value::Dict(_, inner) => {
            dotted(inner).into_iter().map(|(rest, text)| (format!("{name}.{rest}"), text)).collect()
        }
        value => vec![(name, text_of(&value))],
    };
    let mut properties: Vec<_> =
        table.into_iter().map(|entry| (entry.1.as_dict().is_none(), property(entry))).collect();
    // An environment variable sets the quoted form, which therefore wins.
    properties.sort_by_key(|(quoted, _)| *quoted);
    properties.into_iter().flat_map(|(_, found)| found).collect()
}

fn text_of(value: &Value) -> String {
    match value {
        Value::String(_, text) => text.clone(),
        Value::Array(_, items) => items.iter().map(text_of).collect::<Vec<_>>().join(","),
        other => serde_json::to_string(other).unwrap_or_default(),
    }
}
