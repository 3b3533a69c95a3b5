//! What a sink sees: which changes, and what of each.
//!
//! The choice is made on the source's own values, and the masks come last.

mod columns;
mod discovery;
mod filter;
mod findings;
mod mask;
mod mask_keys;
mod members;
mod misnamed;
mod row_filter;
mod shape;
mod stored;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::sync::Arc;

use deltafan_core::{Change, ColumnView, Failure, Op, Table, TableId, Value};
use deltafan_debezium::{Redaction, topic_name};
use futures_util::future::{BoxFuture, FutureExt, OptionFuture};
use sha2::{Digest, Sha256};
use tracing::warn;

pub use self::columns::{ColumnRule, ColumnRules, Treatment};
pub use self::discovery::SourceTopics;
use self::discovery::TableDiscovery;
pub use self::filter::Filter;
pub use self::mask::{HashKey, Mask};
use self::shape::Shapes;
use crate::backfill::BackfillStore;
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
    discovery: Arc<TableDiscovery>,
    backfills: Option<Arc<BackfillStore>>,
    /// Whether a topic that is named after a table holds no other.
    has_table_per_topic: bool,
    /// The tables of which it has been said that `changed` cannot judge them.
    warned: HashSet<TableId>,
}

impl Selection {
    pub fn new(rules: Rules) -> Self {
        Self { rules, ..Self::default() }
    }

    /// Says where to look for the tables that the column rules name. Until then, none of them is known to exist.
    pub fn set_source_topics(&mut self, topics: SourceTopics) {
        self.discovery = Arc::new(TableDiscovery::new(topics, self.rules.columns.tables().cloned().collect()));
    }

    /// Has it leave out the rows of other sinks' backfills.
    pub fn set_backfills(&mut self, backfills: BackfillStore) {
        self.backfills = Some(Arc::new(backfills));
    }

    pub fn set_table_per_topic(&mut self, is_so: bool) {
        self.has_table_per_topic = is_so;
    }

    /// Whether `tables` can match nothing in this change's topic, which has to be named after the change's table.
    ///
    /// Names that differ only in characters which Kafka does not allow share a topic, so those prove nothing.
    pub(crate) fn rules_out_topic_of(&self, Change { table, origin, .. }: &Change) -> bool {
        let Some(wanted) = self.rules.tables.as_ref().filter(|_| self.has_table_per_topic) else { return false };
        let is_unwanted_and_own =
            |name: String| !wanted.matches(&name) && origin.partition.topic.ends_with(&format!(".{name}"));
        table.names().all(|id| is_unwanted_and_own(id.to_string()))
            && wanted.iter().flat_map(|pattern| pattern.as_str().split('*')).all(|piece| topic_name(piece) == piece)
    }

    /// Whether it is a row of a backfill that is not for this sink.
    pub(crate) fn is_for_another_sink(&self, change: &Change) -> bool {
        self.backfills.as_ref().is_some_and(|backfills| backfills.is_for_another_sink(change))
    }

    /// What has to be awaited before the rules are applied to this change: they may need to know which other tables
    /// there are, or whom a snapshot is for.
    pub fn lookup(&mut self, change: &Change) -> Option<BoxFuture<'static, Result<(), Failure>>> {
        let backfills = self.backfills.as_ref().filter(|_| change.op == Op::Snapshot && self.wants(change));
        if let due @ Some(_) = backfills.and_then(|backfills| backfills.lookup(change)) {
            return due;
        }
        let is_due = self.has_column_rules()
            && self.shapes.of(&change.table, &self.rules).needs_discovery(&self.rules, &self.discovery)
            && self.wants(change);
        is_due.then(|| self.discovery.clone()).map(|discovery| async move { discovery.run().await }.boxed())
    }

    /// Awaits each [`lookup`](Self::lookup) that is due.
    pub async fn prepare(&mut self, change: &Change) -> Result<(), Failure> {
        // There are two kinds, and that of the tables can be due again at once.
        for _ in 0..2 {
            OptionFuture::from(self.lookup(change)).await.transpose()?;
        }
        Ok(())
    }

    /// Prepares the rules for tables of which there is no change at hand.
    pub async fn discover_tables(&self) -> Result<(), Failure> {
        if self.has_column_rules() { self.discovery.run().await } else { Ok(()) }
    }

    /// The change as the sink is to see it, if at all.
    ///
    /// A filter that fails on the change rejects it. A rule that cannot be applied to its table blocks.
    pub fn apply(&mut self, change: Change) -> Result<Option<Change>, Failure> {
        if !self.wants(&change) || self.is_for_another_sink(&change) {
            return Ok(None);
        }
        self.choose(change)?.map(|change| self.project(change)).transpose()
    }

    /// Refuses to filter by a zero that may have been NULL, if that matters. The columns are given by their index.
    pub(crate) fn rule_out_nulls(&self, change: &Change, zero_or_null: &[usize]) -> Result<(), Failure> {
        let filter = self.rules.filter.as_ref().filter(|_| !zero_or_null.is_empty() && self.wants(change));
        filter.map_or(Ok(()), |filter| filter.rule_out_nulls(change, zero_or_null))
    }

    /// The change with only the column rules applied.
    pub fn project(&mut self, change: Change) -> Result<Change, Failure> {
        if !self.has_column_rules() {
            return Ok(change);
        }
        self.shapes.of(&change.table, &self.rules).project(change, &self.rules, &self.discovery)
    }

    /// Whether the sink reads this change's table, under either of its names.
    pub fn wants(&self, change: &Change) -> bool {
        self.wants_any(|| change.table.names())
    }

    pub fn wants_table(&self, table: &TableId) -> bool {
        self.wants_any(|| std::iter::once(table))
    }

    fn wants_any<'a, Names: Iterator<Item = &'a TableId>>(&self, names: impl Fn() -> Names) -> bool {
        let Rules { tables, exclude_tables, .. } = &self.rules;
        let lists = |patterns: &Patterns| !patterns.is_empty() && names().any(|id| patterns.matches(&id.to_string()));
        tables.as_ref().is_none_or(lists) && !lists(exclude_tables)
    }

    /// The key of the rule that leaves a change out, given that one does.
    pub(crate) fn rule_against(&mut self, change: &Change) -> &'static str {
        let is_excluded = change.table.names().any(|id| self.rules.exclude_tables.matches(&id.to_string()));
        let op = if self.rules.is_replica && change.rekeyed { Op::Update } else { change.op };
        let rules = [
            ("exclude_tables", is_excluded),
            ("tables", !self.wants(change)),
            ("operations", !self.takes(op)),
            ("changed", self.is_idle_update(change)),
        ];
        rules.into_iter().find_map(|(rule, applies)| applies.then_some(rule)).unwrap_or("filter")
    }

    /// Whether `operations` takes some of inserts, updates and snapshot rows, but not all.
    pub(crate) fn tells_new_rows_apart(&self) -> bool {
        let taken = |operations: &Vec<Op>| {
            [Op::Insert, Op::Update, Op::Snapshot].iter().filter(|op| operations.contains(op)).count()
        };
        matches!(self.rules.operations.as_ref().map(taken), Some(1 | 2))
    }

    /// Whether any column of any table may be dropped or masked, so that raw records are not for this sink's eyes.
    pub(crate) fn has_column_rules(&self) -> bool {
        !self.rules.columns.is_empty()
    }

    /// Stands for the rules that pick among a row's changes, if there are any. Dead letters store it.
    pub fn digest(&self) -> Option<u64> {
        let Rules { filter, operations, changed, .. } = &self.rules;
        let operations = operations.as_ref().map(|all| Vec::from_iter(all.iter().map(|op| op.as_str())));
        let rules = (filter.as_ref().map(Filter::source_text), operations, changed);
        let digest = Sha256::digest(serde_json::json!(rules).to_string());
        (rules != (None, None, &None)).then(|| u64::from_be_bytes(std::array::from_fn(|index| digest[index])))
    }

    /// What the sink sees of a column.
    pub(crate) fn treatment(&self, table: &Table, column: &str) -> Treatment {
        self.rules.columns.treatment(table, column)
    }

    /// Whether `operations` lets this one through.
    pub fn takes(&self, op: Op) -> bool {
        self.rules.operations.as_ref().is_none_or(|operations| operations.contains(&op))
    }

    fn choose(&mut self, change: Change) -> Result<Option<Change>, Failure> {
        if let Some(filter) = self.rules.filter.as_ref().filter(|filter| filter.is_row_filter()) {
            filter.rule_out_partition(&change)?;
        }
        if self.rules.is_replica {
            // Half a key change would leave a replica with the row twice, or not at all.
            let op = if change.rekeyed { Op::Update } else { change.op };
            return if self.takes(op) { self.choose_for_replica(change) } else { Ok(None) };
        }
        if let Some(filter) = self.rules.filter.as_ref().filter(|filter| filter.is_row_filter()) {
            return self.choose_by_row(&filter.clone(), change);
        }
        let wanted = self.takes(change.op)
            && !self.is_idle_update(&change)
            && self.rules.filter.as_ref().map_or(Ok(true), |filter| filter.admits(&change))?;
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

impl Redaction for Selection {
    fn view(&self, table: &Table, column: &str) -> ColumnView {
        match self.treatment(table, column) {
            Treatment::Keep => ColumnView::Plain,
            Treatment::Mask(Mask::Redact) => ColumnView::Replaced(mask::REDACTED),
            Treatment::Mask(Mask::LastFour | Mask::Hash) => ColumnView::Masked,
            Treatment::MaskMembers(_) => ColumnView::MembersMasked,
            Treatment::Drop => ColumnView::Absent,
        }
    }

    fn hides_values(&self) -> bool {
        self.has_column_rules() || self.rules.filter.as_ref().is_some_and(Filter::is_row_filter)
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
