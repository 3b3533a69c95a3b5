//! Which tables have a key that may not be unique.
//!
//! `message.key.columns` takes any columns, and people name one to partition by. The records look the same as with a
//! primary key, unless such a column may be NULL. `ExtractField` can leave a part of a key, too.

use deltafan_core::Table;
use regex::{Regex, RegexBuilder};

/// The tables that the setting names, or `None` if it is not known. An expression that only Java reads is `None` too.
pub struct KeyColumns(Option<Vec<Option<Regex>>>);

impl KeyColumns {
    /// From a list like `public.orders:tenant,id;(.*).lines:order_id`.
    pub fn new(setting: Option<&str>) -> Self {
        let table = |entry: &str| {
            let (table, _) = entry.rsplit_once(':')?;
            Some(RegexBuilder::new(&format!("^(?:{})$", table.trim())).case_insensitive(true).build().ok())
        };
        Self(setting.map(|setting| setting.split(';').filter_map(table).collect()))
    }

    /// An empty setting is the operator's word that all keys are unique.
    pub fn may_repeat(&self, table: &Table, is_nullable: bool, may_be_partial: bool) -> bool {
        let Some(expressions) = &self.0 else { return is_nullable || may_be_partial };
        let mut names = table.names().flat_map(|id| [id.to_string(), format!("{}.{id}", id.database)]);
        let is_named =
            names.any(|name| expressions.iter().any(|regex| regex.as_ref().is_none_or(|it| it.is_match(&name))));
        !table.key.is_empty() && (is_named || (may_be_partial && !expressions.is_empty()))
    }
}
