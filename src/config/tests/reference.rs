//! Every key is described in the schema, and has a row in the reference.

use std::collections::{BTreeMap, BTreeSet};

use deltafan_core::Op;
use serde_json::Value;

use crate::config::schema;

fn page(name: &str) -> String {
    std::fs::read_to_string(format!("{}/docs/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// Every key below a table, by its path. The names that users choose, as of sinks, are left out of the paths.
fn keys<'a>(table: &'a Value, prefix: &str) -> BTreeMap<String, &'a Value> {
    let inner = ["items", "additionalProperties"].iter().filter_map(|keyword| table.get(keyword));
    let mut all: BTreeMap<_, _> = inner.flat_map(|inner| keys(inner, prefix)).collect();
    let own = table["properties"].as_object().into_iter().flatten();
    // A sink's type repeats the keys that all types share, only to allow them.
    for (name, key) in own.filter(|(_, key)| key.is_object() && key.get("const").is_none()) {
        all.insert(format!("{prefix}{name}"), key);
        all.extend(keys(key, &format!("{prefix}{name}.")));
    }
    all
}

/// The keys in the first column of the tables whose first heading is "key" or "setting".
fn rows(text: &str) -> BTreeSet<String> {
    let (mut found, mut is_about_keys) = (BTreeSet::new(), false);
    for line in text.lines() {
        let first = line.strip_prefix('|').and_then(|row| row.split('|').next()).map(str::trim);
        is_about_keys = first.is_some_and(|cell| is_about_keys || ["key", "setting"].contains(&cell));
        let mut table = String::new();
        for name in first.filter(|_| is_about_keys).into_iter().flat_map(|cell| cell.split('`').skip(1).step_by(2)) {
            let parts: Vec<_> = name.split('.').filter(|part| !part.starts_with('"')).collect();
            let name = parts.join(".").replace("[]", "");
            // As in `oauth2.scopes`, `.audience`.
            let name = if name.starts_with('.') { format!("{table}{name}") } else { name };
            table = name.rsplit_once('.').map(|(table, _)| table.to_owned()).unwrap_or_default();
            found.insert(name);
        }
    }
    found
}

/// Each group of keys, with the type of sink that has them, if only one does.
fn groups(schema: &Value) -> Vec<(Option<&str>, BTreeMap<String, &Value>)> {
    let choices = schema["properties"]["sinks"]["additionalProperties"]["anyOf"].as_array().unwrap();
    let kinds = choices.iter().filter_map(|choice| Some((choice["properties"]["type"]["const"].as_str()?, choice)));
    kinds.map(|(kind, choice)| (Some(kind), keys(choice, ""))).chain([(None, keys(schema, ""))]).collect()
}

#[test]
fn every_key_has_a_description() {
    for (kind, keys) in groups(schema().as_value()) {
        for (path, key) in keys {
            assert!(key["description"].is_string(), "{path} of {kind:?} needs a doc comment");
        }
    }
}

#[test]
fn every_key_is_in_the_reference() {
    let (schema, reference) = (schema(), page("configuration.md"));
    let section = |title| reference.split("\n## ").find(|section| section.starts_with(title)).unwrap().to_owned();
    let linked = |name: &str| {
        assert!(reference.contains(&format!("]({name}")), "configuration.md does not link to {name}");
        page(name)
    };
    let place = |kind: Option<&str>, path: &str| match (kind, path.split_once('.')) {
        (Some("handler"), _) => (linked("library.md"), path.to_owned()),
        (Some(kind), _) => (linked(&format!("{kind}.md")), path.to_owned()),
        (None, Some(("sinks", rest))) => (section("Every sink") + &linked("selection.md"), rest.to_owned()),
        (None, Some(("schema_registry", rest))) => (linked("schema-registries.md"), rest.to_owned()),
        (None, _) => match path.strip_prefix("source.connector.") {
            Some(setting) => (linked("formats.md"), setting.to_owned()),
            None => (section("The pipeline"), path.to_owned()),
        },
    };
    let mut missing = Vec::new();
    for (kind, keys) in groups(schema.as_value()) {
        assert!(!keys.is_empty());
        let is_table = |path: &str| keys.keys().any(|other| other.starts_with(&format!("{path}.")));
        for path in keys.keys().filter(|path| !is_table(path)) {
            let (text, name) = place(kind, path);
            // One row stands for the same key of each operation.
            let name = Op::ALL.iter().fold(name, |name, op| name.replace(&format!(".{op}."), ".OP."));
            if !rows(&text).contains(&name) {
                missing.push(format!("{path} of {}", kind.unwrap_or("the pipeline")));
            }
        }
    }
    assert!(missing.is_empty(), "no table of keys has a row for: {}", missing.join(", "));
}

#[test]
fn a_word_outside_the_first_column_of_a_table_of_keys_is_no_key() {
    let text = "`a`\n\n| key | x |\n|---|---|\n| `b.c`, `.d` | `e` |\n| `f[].\"G\".h` | |\n\n| code | x |\n| `i` | |";
    assert!(rows(text).iter().eq(["b.c", "b.d", "f.h"]));
}
