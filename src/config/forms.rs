//! The different ways in which people write the same value.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use figment::value::{Dict, Value};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// A list of strings, or one string with commas, which is all that an environment variable can hold.
#[derive(Clone, Debug, Default)]
pub struct List(pub Vec<String>);

impl<'de> Deserialize<'de> for List {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(List::default())
    }
}

impl JsonSchema for List {
    fn schema_name() -> Cow<'static, str> {
        "List".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["array", "string"], "items": { "type": "string" } })
    }
}

impl<'de> Visitor<'de> for List {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of strings, or one string with commas")
    }

    fn visit_str<E>(self, text: &str) -> Result<Self, E> {
        Ok(Self(text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(str::to_owned).collect()))
    }

    fn visit_seq<S: SeqAccess<'de>>(mut self, mut items: S) -> Result<Self, S::Error> {
        while let Some(item) = items.next_element::<String>()? {
            self.0.push(item.trim().to_owned());
        }
        Ok(self)
    }
}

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
