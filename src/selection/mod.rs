//! What a sink sees: which changes, and what of each.
//!
//! The choice is made on the source's own values, and the masks come last.

mod columns;
mod filter;
mod findings;
mod mask;
mod shape;
mod stored;
#[cfg(test)]
mod tests;

use std::collections::HashSet;

use deltafan_core::{Change, Failure, Op, TableId, Value};
use tracing::warn;

pub use self::columns::{ColumnRule, ColumnRules, Treatment};
pub use self::filter::Filter;
pub use self::mask::{HashKey, Mask};
use self::shape::Shapes;
use crate::pattern::Patterns;

/// A sink's rules. The default lets everything through.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    /// All tables, unless given.
    pub tables: Option<Patterns>,
    pub exclude_tables: Patterns,
    /// All operations, unless given.
    pub operations: Option<Vec<Op>>,
    /// The columns of which an update has to change one.
    pub changed: Option<Vec<String>>,
    pub filter: Option<Filter>,
    pub columns: ColumnRules,
    /// A replica holds rows where other sinks pass events on, so leaving out a change is not always enough.
    pub is_replica: bool,
}

impl Rules {
    /// Stands in for rules that could not be read, so that nothing gets past them by mistake.
    pub fn withholding_all() -> Self {
        Self { tables: Some(Patterns::default()), columns: ColumnRules::dropping_all(), ..Self::default() }
    }
}

/// Applies one sink's rules.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    rules: Rules,
    shapes: Shapes,
    /// The tables of which it has been said that `changed` cannot judge them.
    warned: HashSet<TableId>,
}

impl Selection {
    pub fn new(rules: Rules) -> Self {
        Self { rules, ..Self::default() }
    }

    /// The change as the sink is to see it, if at all.
    ///
    /// A filter that fails on the change rejects it. A column rule that does not fit its table blocks.
    pub fn apply(&mut self, change: Change) -> Result<Option<Change>, Failure> {
        if !self.wants(&change) || !self.wants_operation(&change) {
            return Ok(None);
        }
        self.choose(change)?.map(|change| self.project(change)).transpose()
    }

    /// The change with only the column rules applied.
    pub fn project(&mut self, change: Change) -> Result<Change, Failure> {
        if self.has_column_rules() { self.shapes.project(change, &self.rules) } else { Ok(change) }
    }

    /// Whether the sink reads this change's table.
    pub fn wants(&self, change: &Change) -> bool {
        self.wants_table(&change.table.id)
    }

    pub fn wants_table(&self, table: &TableId) -> bool {
        let Rules { tables, exclude_tables, .. } = &self.rules;
        if tables.is_none() && exclude_tables.is_empty() {
            return true;
        }
        let name = table.to_string();
        tables.as_ref().is_none_or(|tables| tables.matches(&name)) && !exclude_tables.matches(&name)
    }

    /// Whether `operations` takes some of inserts, updates and snapshot rows, but not all.
    pub fn tells_new_rows_apart(&self) -> bool {
        let taken = |operations: &Vec<Op>| {
            [Op::Insert, Op::Update, Op::Snapshot].iter().filter(|op| operations.contains(op)).count()
        };
        matches!(self.rules.operations.as_ref().map(taken), Some(1 | 2))
    }

    /// Whether any column of any table may be dropped or masked, so that raw records are not for this sink's eyes.
    pub fn has_column_rules(&self) -> bool {
        !self.rules.columns.is_empty()
    }

    /// What the sink sees of a column.
    pub fn treatment(&self, table: &TableId, column: &str) -> Treatment {
        self.rules.columns.treatment(table, column)
    }

    fn wants_operation(&self, change: &Change) -> bool {
        // Half a key change would leave a replica with the row twice, or not at all.
        let op = if self.rules.is_replica && change.rekeyed { Op::Update } else { change.op };
        self.rules.operations.as_ref().is_none_or(|operations| operations.contains(&op))
    }

    fn choose(&mut self, change: Change) -> Result<Option<Change>, Failure> {
        if self.rules.is_replica {
            return self.choose_for_replica(change);
        }
        let wanted =
            !self.is_idle_update(&change) && self.rules.filter.as_ref().map_or(Ok(true), |f| f.admits(&change))?;
        Ok(wanted.then_some(change))
    }

    /// Keeps the replica to the rows that match the filter.
    fn choose_for_replica(&mut self, change: Change) -> Result<Option<Change>, Failure> {
        // A row without a key is found by all its values, so the replica must miss no update of it.
        let is_idle = !change.key.is_empty() && self.is_idle_update(&change);
        let Some(filter) = &self.rules.filter else { return Ok((!is_idle).then_some(change)) };
        if change.key.is_empty() {
            return choose_keyless(filter, change);
        }
        Ok(match (filter.admits(&change)?, change.op) {
            // An update that brings the row in counts, whichever columns it changed.
            (true, _) if is_idle && matches!(filter.admitted_old_row(&change), Ok(true)) => None,
            (true, _) => Some(change),
            (false, Op::Insert) => None,
            // The replica may hold the row even if the old one does not match, as the filter may have been edited.
            (false, _) => Some(removal(change)),
        })
    }

    /// Whether this is an update that is known to leave all the `changed` columns as they were.
    fn is_idle_update(&mut self, change: &Change) -> bool {
        let Some(names) = self.rules.changed.as_ref().filter(|_| change.op == Op::Update) else { return false };
        let table = &change.table;
        let (why, fix) = match (names.iter().find(|name| table.index_of(name).is_none()), &change.before) {
            (Some(name), _) => (format!("it has no column {name:?}"), "check the sink's changed and tables"),
            (None, None) => ("they come without the old row".into(), "set REPLICA IDENTITY FULL on the source table"),
            (None, Some(before)) => {
                let cells = table.columns.iter().zip(before.iter().zip(change.after.iter().flatten()));
                return cells.filter(|(column, _)| names.contains(&column.name)).all(|(_, (old, new))| kept(old, new));
            }
        };
        if !self.warned.contains(&table.id) {
            self.warned.insert(table.id.clone());
            warn!(fix, "changed cannot judge the updates of {}, as {why}; they are delivered", table.id);
        }
        false
    }
}

/// Without a key, a change to a row that the replica lacks would fail, or fall on another row that looks the same.
fn choose_keyless(filter: &Filter, change: Change) -> Result<Option<Change>, Failure> {
    let held = matches!(change.op, Op::Update | Op::Delete) && filter.admitted_old_row(&change)?;
    let stays = change.op != Op::Delete && filter.admits(&change)?;
    Ok(match (held, stays) {
        (false, false) => None,
        (true, false) => Some(removal(change)),
        (false, true) if change.op == Op::Update => Some(Change { op: Op::Insert, before: None, ..change }),
        (_, true) => Some(change),
    })
}

fn removal(change: Change) -> Change {
    Change { op: Op::Delete, after: None, ..change }
}

/// Compares by identity, under which NaN equals itself and 1.50 equals 1.5.
fn kept(old: &Value, new: &Value) -> bool {
    *new == Value::Unchanged || old == new || identity(old) == identity(new)
}

fn identity(value: &Value) -> Vec<u8> {
    let mut bytes = Vec::new();
    value.write_identity(&mut bytes);
    bytes
}
