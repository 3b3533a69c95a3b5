//! Environment variables, as overrides of keys and as values for `${…}`.

use std::collections::BTreeMap;

use figment::value::{Dict, Value};

use super::Root;
use crate::field_names::field_names;

const PREFIX: &str = "DELTAFAN_";

/// figment's own provider guesses each value's type, which would turn the password `007` into the number 7.
#[derive(Default)]
pub struct Environment(pub(super) BTreeMap<String, String>);

impl FromIterator<(String, String)> for Environment {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(variables: I) -> Self {
        Self(variables.into_iter().collect())
    }
}

impl Environment {
    pub fn of_process() -> Self {
        Self(
            std::env::vars_os()
                .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
                .collect(),
        )
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub(super) fn overlay(&self, table: &mut Dict) {
        for (name, value) in &self.0 {
            if let Some(path) = key_of(name) {
                set(table, &path, value);
            }
        }
    }

    /// The variable that sets this key.
    pub(super) fn variable_for(&self, path: &[String]) -> Option<&str> {
        self.0.keys().map(String::as_str).find(|name| key_of(name).is_some_and(|key| key == path))
    }
}

/// `DELTAFAN_SINKS__ERP__URL` is `sinks.erp.url`. Other programs set variables with our prefix too, such as
/// Kubernetes's `DELTAFAN_PORT`, so only those that begin with a known key count.
fn key_of(variable: &str) -> Option<Vec<String>> {
    let mut path: Vec<_> = variable.strip_prefix(PREFIX)?.split("__").map(str::to_lowercase).collect();
    // These tables' keys have dots, which a shell does not allow in a variable's name.
    if let [outer, inner, name] = path.as_mut_slice()
        && matches!((outer.as_str(), inner.as_str()), ("kafka", "properties") | ("source", "connector"))
    {
        *name = name.replace('_', ".");
    }
    field_names::<Root>().contains(&path.first()?.as_str()).then_some(path)
}

fn set(table: &mut Dict, path: &[String], value: &str) {
    let Some((name, rest)) = path.split_first() else { return };
    // A variable's name has lost the key's letter case.
    let name = table.keys().find(|known| known.eq_ignore_ascii_case(name)).unwrap_or(name).clone();
    let entry = table.entry(name).or_insert_with(|| Dict::new().into());
    match entry {
        _ if rest.is_empty() => *entry = value.into(),
        Value::Dict(_, inner) => set(inner, rest, value),
        _ => {
            let mut inner = Dict::new();
            set(&mut inner, rest, value);
            *entry = inner.into();
        }
    }
}
