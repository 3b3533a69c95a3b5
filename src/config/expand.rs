//! `${VAR}`, `${VAR:-default}` and `${file:PATH}` in string values.
//!
//! They expand after parsing and only once, so what they bring in stays text.

use deltafan_core::Secret;
use figment::value::Value;

use super::error::{Key, Problem};
use super::{Environment, FileDigests};
use crate::field_names::field_names;

/// Anything shorter is no secret, and would be found in many a value.
pub const SHORTEST_SECRET: usize = 6;

pub struct Expander<'a> {
    environment: &'a Environment,
    files: FileDigests,
    /// What variables and files have brought in.
    pub expansions: Vec<Secret>,
}

impl<'a> Expander<'a> {
    pub fn new(environment: &'a Environment) -> Self {
        Self { environment, files: FileDigests::default(), expansions: Vec::new() }
    }

    /// The files that values were read from, and those that name a certificate or a key.
    pub fn into_files(self) -> FileDigests {
        self.files
    }

    pub fn expand(&mut self, value: Value, key: &Key) -> Result<Value, Problem> {
        Ok(match value {
            Value::String(tag, text) => {
                let text = match self.expand_text(&text) {
                    Ok(expanded) => expanded,
                    // A pasted connector definition has placeholders of its own, in keys that are not read.
                    Err(_) if key.parts().starts_with(&["source".into(), "connector".into()]) && !is_read(key) => text,
                    Err(message) => return Err(key.problem(message)),
                };
                if key.parts().last().is_some_and(|name| name.ends_with("_file") || name.ends_with("location")) {
                    self.files.add(&text);
                }
                Value::String(tag, text)
            }
            Value::Dict(tag, table) => {
                let member =
                    |(name, value): (String, Value)| Ok((name.clone(), self.expand(value, &key.child(&name))?));
                Value::Dict(tag, table.into_iter().map(member).collect::<Result<_, Problem>>()?)
            }
            Value::Array(tag, items) => {
                let item = |(index, value): (usize, Value)| self.expand(value, &key.child(&index.to_string()));
                Value::Array(tag, items.into_iter().enumerate().map(item).collect::<Result<_, _>>()?)
            }
            other => other,
        })
    }

    fn expand_text(&mut self, mut rest: &str) -> Result<String, String> {
        let mut text = String::new();
        while let Some((before, opened)) = rest.split_once("${") {
            text.push_str(before);
            if before.ends_with('$') {
                text.push('{');
                rest = opened;
                continue;
            }
            let (reference, after) =
                opened.split_once('}').ok_or("a \"${\" is never closed; write \"$${\" for the text itself")?;
            let value = self.resolve(reference)?;
            text.push_str(&value);
            self.expansions.extend(Some(value).filter(|value| value.len() >= SHORTEST_SECRET).map(Secret::from));
            rest = after;
        }
        Ok(text + rest)
    }

    fn resolve(&mut self, reference: &str) -> Result<String, String> {
        let (name, default) =
            reference.split_once(":-").map_or((reference, None), |(name, default)| (name, Some(default)));
        if let Some(path) = reference.strip_prefix("file:") {
            self.files.add(path);
            let text =
                std::fs::read_to_string(path).map_err(|error| format!("cannot read the file {path}: {error}"))?;
            return Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\n', '\r']).to_owned());
        }
        // What is not a name may be part of a password, and is not repeated.
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
            return Err("use ${VAR}, ${VAR:-default} or ${file:PATH}, or write \"$${\" for the text itself".into());
        }
        match (self.environment.get(name), default) {
            (None | Some(""), Some(default)) => Ok(default.into()),
            (Some(value), _) => Ok(value.into()),
            (None, None) => {
                Err(format!("the variable {name} is not set; set it, or give a default as ${{{name}:-default}}"))
            }
        }
    }
}

fn is_read(key: &Key) -> bool {
    let name = key.parts().get(2..).unwrap_or_default().join(".");
    field_names::<deltafan_debezium::Settings>().contains(&name.as_str())
}
