//! The predicate by which Kafka Connect applies a transformation to some topics only.

use std::collections::BTreeMap;

use regex::Regex;

/// A `TopicNameMatches`.
#[derive(Clone, Debug)]
pub struct Predicate {
    pattern: Regex,
    is_negated: bool,
}

impl Predicate {
    /// That of the transformation of this name. `None` if it has none, or one that cannot be known.
    pub fn of(connector: &BTreeMap<String, String>, transform: &str) -> Option<Self> {
        let setting = |key: &str| connector.get(&format!("transforms.{transform}.{key}")).map(|value| value.trim());
        let pattern = connector.get(&format!("predicates.{}.pattern", setting("predicate")?))?;
        Some(Self {
            pattern: Regex::new(&format!("^(?:{})$", pattern.trim())).ok()?,
            is_negated: setting("negate").is_some_and(|flag| flag.eq_ignore_ascii_case("true")),
        })
    }

    pub fn holds_for(&self, topic: &str) -> bool {
        self.pattern.is_match(topic) != self.is_negated
    }
}
