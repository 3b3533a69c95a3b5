//! The configuration's JSON Schema, derived from the structs that read it. Their doc comments are its descriptions.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Map, Value, json};

use super::Root;
use super::rules::RuleKeys;
use super::sink::CommonKeys;
use crate::registry::SINK_TYPES;

/// A string whose value is known only once it has been expanded.
const VARIABLE: &str = r"\$\{.+\}";

/// It is in draft 7 and has no references, which is what editors of TOML understand best.
pub fn schema() -> Schema {
    SchemaSettings::draft07()
        .with(|settings| settings.inline_subschemas = true)
        .with_transform(RecursiveTransform(forget_null))
        .with_transform(RecursiveTransform(tidy))
        .with_transform(allow_variables)
        .into_generator()
        .into_root_schema_for::<Root>()
}

/// `[sinks]`: the keys that every sink has, and one choice of further keys for each `type`.
pub(super) fn sinks(generator: &mut SchemaGenerator) -> Schema {
    let mut shared = properties(&CommonKeys::json_schema(generator));
    shared.extend(properties(&RuleKeys::json_schema(generator)));
    let mut choices = Vec::new();
    for sink_type in &*SINK_TYPES {
        let mut choice = (sink_type.keys_schema)(generator);
        let mut keys = properties(&choice);
        keys.extend(shared.keys().map(|name| (name.clone(), true.into())));
        keys.insert("type".into(), json!({ "const": sink_type.name }));
        choice.insert("properties".into(), keys.into());
        choices.push(choice);
    }
    choices.push(json_schema!({ "properties": { "type": { "pattern": VARIABLE } } }));
    if let Some(Value::Object(kind)) = shared.get_mut("type") {
        kind.insert("enum".into(), SINK_TYPES.iter().map(|sink_type| sink_type.name).collect());
    }
    json_schema!({
        "type": "object",
        "propertyNames": { "pattern": "^[a-z0-9_]+$" },
        "additionalProperties": { "type": "object", "required": ["type"], "properties": shared, "anyOf": choices },
    })
}

fn properties(schema: &Schema) -> Map<String, Value> {
    schema.get("properties").and_then(Value::as_object).cloned().unwrap_or_default()
}

/// TOML has no null: an optional key is left out.
fn forget_null(schema: &mut Schema) {
    let Some(schema) = schema.as_object_mut() else { return };
    schema.retain(|_, value| !value.is_null());
    if let Some(Value::Array(values)) = schema.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }
    if let Some(types) = schema.get_mut("type")
        && let Value::Array(names) = types
    {
        names.retain(|name| name != "null");
        if let [only] = names.as_mut_slice() {
            *types = only.take();
        }
    }
    if let Some([Value::Object(some), none]) = schema.get("anyOf").and_then(Value::as_array).cloned().as_deref()
        && none["type"] == "null"
    {
        schema.remove("anyOf");
        for (keyword, value) in some {
            schema.entry(keyword).or_insert_with(|| value.clone());
        }
    }
}

/// Takes out what comes from Rust and not from the configuration: integers' widths, and comments' line breaks.
fn tidy(schema: &mut Schema) {
    schema.remove("format");
    if let Some(Value::String(text)) = schema.get_mut("description") {
        *text = text.replace('\n', " ");
    }
}

/// A variable gives text, so the loader takes text for a number, a boolean or a choice too.
fn allow_variables(schema: &mut Schema) {
    let choices = schema.remove("oneOf").or_else(|| Some(json!([{ "enum": schema.remove("enum")? }])));
    schemars::transform::transform_subschemas(&mut allow_variables, schema);
    if let Some(Value::Array(mut choices)) = choices {
        choices.push(json!({ "pattern": VARIABLE }));
        schema.insert("type".into(), "string".into());
        schema.insert("anyOf".into(), choices.into());
    }
    let (kind, as_text) = match schema.get("type").and_then(Value::as_str) {
        Some("integer") => ("integer", "[0-9]+"),
        Some("boolean") => ("boolean", "(true|false)"),
        _ => return,
    };
    schema.insert("type".into(), json!([kind, "string"]));
    schema.insert("pattern".into(), format!("^{as_text}$|{VARIABLE}").into());
}
