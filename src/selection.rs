//! Which changes a sink is to see.

use deltafan_core::{Change, Failure};

use crate::pattern::Patterns;

#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// All tables, unless given.
    pub tables: Option<Patterns>,
    pub exclude_tables: Patterns,
}

impl Selection {
    /// The change as the sink is to see it, if at all.
    pub fn apply(&mut self, change: Change) -> Result<Option<Change>, Failure> {
        Ok(self.wants(&change).then_some(change))
    }

    pub fn wants(&self, change: &Change) -> bool {
        if self.tables.is_none() && self.exclude_tables.is_empty() {
            return true;
        }
        let name = change.table.id.to_string();
        self.tables.as_ref().is_none_or(|tables| tables.matches(&name)) && !self.exclude_tables.matches(&name)
    }
}
