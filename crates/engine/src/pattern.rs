//! Lists of names in which `*` stands for any run of characters.

use std::fmt;

use deltafan_core::List;
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(from = "List")]
#[schemars(with = "List")]
pub struct Patterns(Vec<Pattern>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern(String);

impl Patterns {
    pub fn matches(&self, name: &str) -> bool {
        self.iter().any(|pattern| pattern.matches(name))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Pattern> {
        self.0.iter()
    }
}

impl From<List> for Patterns {
    fn from(list: List) -> Self {
        Self(list.0.into_iter().map(Pattern).collect())
    }
}

impl Pattern {
    /// The name that this stands for, unless it has a wildcard.
    pub fn literal(&self) -> Option<&str> {
        (!self.0.contains('*')).then_some(&self.0)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn matches(&self, name: &str) -> bool {
        let mut pieces = self.0.split('*');
        let Some(rest) = name.strip_prefix(pieces.next().unwrap_or_default()) else { return false };
        let Some(last) = pieces.next_back() else { return rest.is_empty() };
        let rest = pieces.try_fold(rest, |rest, piece| rest.split_once(piece).map(|(_, after)| after));
        rest.is_some_and(|rest| rest.ends_with(last))
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_star_is_special() {
        for (pattern, name, matches) in [
            ("db.public.*", "db.public.orders", true),
            ("db.public.*", "dbXpublic.orders", false),
            ("db.public.order", "db.public.orders", false),
            ("*.orders", "db.public.orders_old", false),
            ("a*b*c", "a-b-b-c", true),
            ("a**a", "aa", true),
            ("a*a", "a", false),
            ("t?", "t1", false),
        ] {
            assert_eq!(Pattern(pattern.into()).matches(name), matches, "{pattern} on {name}");
        }
    }
}
