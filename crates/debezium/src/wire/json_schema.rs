//! From a schema of Confluent's `JsonSchemaConverter` to Kafka Connect's.
//!
//! The converter keeps a logical type in `title`, and the rest of Connect's schema in `connect.*` keywords.

use serde_json::{Value, json};

use super::registered::TypeLimit;
use crate::Registered;
use crate::error::DecodeError;

pub fn translate(registered: &Registered) -> Result<String, DecodeError> {
    let root = serde_json::from_str(&registered.text).map_err(|_| malformed())?;
    Translator { root: &root, limit: TypeLimit::default() }.translate(&root, 0).map(|schema| schema.to_string())
}

fn malformed() -> DecodeError {
    DecodeError::new("it is not a JSON Schema as Kafka Connect's converter writes them")
}

struct Translator<'a> {
    root: &'a Value,
    limit: TypeLimit,
}

impl Translator<'_> {
    fn translate(&mut self, schema: &Value, depth: usize) -> Result<Value, DecodeError> {
        self.limit.count(depth)?;
        if let Some(reference) = schema["$ref"].as_str() {
            let definition = reference.strip_prefix('#').and_then(|pointer| self.root.pointer(pointer));
            return self.translate(definition.ok_or_else(malformed)?, depth + 1);
        }
        if let Some(branches) = schema["oneOf"].as_array() {
            return self.optional(branches, depth);
        }
        let mut connect = match (schema["connect.type"].as_str(), schema["type"].as_str()) {
            (Some(kind), _) | (None, Some(kind @ ("boolean" | "string"))) => json!({"type": kind}),
            (None, Some("integer")) => json!({"type": "int64"}),
            (None, Some("number")) => json!({"type": "double"}),
            (None, Some("array")) => json!({"type": "array", "items": self.translate(&schema["items"], depth + 1)?}),
            (None, Some("object")) => json!({"type": "struct", "fields": self.members(schema, depth)?}),
            (None, None) if schema["enum"].is_array() => json!({"type": "string"}),
            _ => return Err(malformed()),
        };
        for (ours, theirs) in [("name", "title"), ("parameters", "connect.parameters"), ("default", "default")] {
            if let Some(value) = schema.get(theirs) {
                connect[ours] = value.clone();
            }
        }
        Ok(connect)
    }

    /// Connect has no unions but those of one type with null.
    fn optional(&mut self, branches: &[Value], depth: usize) -> Result<Value, DecodeError> {
        let mut others = branches.iter().filter(|branch| branch["type"] != "null");
        let (Some(only), None) = (others.next(), others.next()) else { return Err(malformed()) };
        let mut connect = self.translate(only, depth + 1)?;
        connect["optional"] = (branches.len() > 1).into();
        Ok(connect)
    }

    fn members(&mut self, schema: &Value, depth: usize) -> Result<Vec<Value>, DecodeError> {
        let mut properties = Vec::from_iter(schema["properties"].as_object().into_iter().flatten());
        properties.sort_by_key(|(_, property)| property["connect.index"].as_u64());
        let member = |(name, property): (&String, _)| {
            let mut member = self.translate(property, depth + 1)?;
            member["field"] = name.as_str().into();
            // It lists them only under `use.optional.for.nonrequired`.
            if schema["required"].as_array().is_some_and(|required| !required.contains(&member["field"])) {
                member["optional"] = true.into();
            }
            Ok(member)
        };
        properties.into_iter().map(member).collect()
    }
}
