//! Mistakes in the configuration. No message repeats a value, since any may be a secret.

use std::fmt;

use deltafan_core::Failure;
use deltafan_engine::nearest;
use figment::error::Kind;
use figment::value::Value;
use serde::de::DeserializeOwned;

use crate::registry;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

impl ConfigError {
    pub fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }
}

/// For work that meets the mistake only once it is under way.
impl From<ConfigError> for Failure {
    fn from(error: ConfigError) -> Self {
        Self::blocked("configuration", error.0)
    }
}

/// Where a table was set, as in `deltafan.toml:6: sinks.erp`, for the mistakes that show only when it is used.
pub struct ConfigLocation(pub(super) String);

impl ConfigLocation {
    pub fn error(&self, why: impl fmt::Display) -> ConfigError {
        ConfigError(format!("{}: {why}", self.0))
    }
}

/// The path to a value.
#[derive(Clone, Debug, Default)]
pub struct Key(Vec<String>);

impl Key {
    pub fn child(&self, name: &str) -> Self {
        Self(self.0.iter().cloned().chain([name.to_owned()]).collect())
    }

    pub fn parts(&self) -> &[String] {
        &self.0
    }

    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem { key: self.clone(), message: message.into(), about_a_name: false }
    }

    /// A problem that no variable's value could mend.
    pub fn misnamed(&self, message: impl Into<String>) -> Problem {
        Problem { about_a_name: true, ..self.problem(message) }
    }
}

/// What is wrong with one key, not yet placed in a file or a variable.
#[derive(Debug)]
pub struct Problem {
    pub key: Key,
    pub message: String,
    about_a_name: bool,
}

impl Problem {
    pub fn is_about_a_name(&self) -> bool {
        self.about_a_name
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bare = |part: &str| part.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-');
        let parts: Vec<_> =
            self.0.iter().map(|part| if bare(part) { part.clone() } else { format!("{part:?}") }).collect();
        f.write_str(&parts.join("."))
    }
}

/// Reads the table at `key`.
pub fn extract<T: DeserializeOwned>(value: Value, key: &Key) -> Result<T, Problem> {
    if value.as_dict().is_none() {
        return Err(key.problem("expected a table"));
    }
    registry::deserialize(&value).map_err(|error| explain(*error, key, &[]))
}

/// Words an error in the table at `key`. `siblings` are the table's further keys, which were taken out beforehand.
pub fn explain(error: figment::Error, key: &Key, siblings: &[&str]) -> Problem {
    let at = error.path.iter().fold(key.clone(), |key, part| key.child(part));
    match error.kind {
        Kind::UnknownField(name, known) => {
            let at = if at.0.last() == Some(&name) { at } else { at.child(&name) };
            let siblings = if at.0.len() == key.0.len() + 1 { siblings } else { &[] };
            let known = [known, siblings].concat();
            at.misnamed(match nearest(&name, known.iter().copied()) {
                Some(name) => format!("unknown key; did you mean \"{name}\"?"),
                None => format!("unknown key; the keys here are {}", known.join(", ")),
            })
        }
        Kind::MissingField(name) => at.child(&name).problem("this key is required"),
        Kind::UnknownVariant(given, known) => at.problem(one_of(&given, known)),
        Kind::InvalidType(_, expected) | Kind::InvalidValue(_, expected) => {
            at.problem(format!("expected {}", plain(&expected)))
        }
        Kind::Message(message) => at.problem(message),
        _ => at.problem("this value is not valid here"),
    }
}

/// serde's descriptions, in the words of someone who edits a file.
fn plain(expected: &str) -> &str {
    match expected {
        "a duration" => "a duration with its unit, such as \"500ms\" or \"5s\"",
        "a string" => "a string, in quotes",
        "parsable string" => "a size with its unit, such as \"24MiB\"",
        "a boolean" => "true or false",
        "a map" => "a table",
        "a sequence" => "a list",
        "u8" | "u16" | "u32" | "u64" | "usize" => "a whole number in range",
        _ if expected.starts_with("a nonzero") => "a whole number above 0",
        _ if expected.starts_with("struct ") => "a table",
        _ => expected,
    }
}

pub fn one_of(given: &str, known: &[&str]) -> String {
    let choices = known.iter().map(|name| format!("\"{name}\"")).collect::<Vec<_>>().join(", ");
    match nearest(given, known.iter().copied()) {
        Some(name) => format!("expected one of {choices}; did you mean \"{name}\"?"),
        None => format!("expected one of {choices}"),
    }
}
