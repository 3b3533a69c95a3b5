//! What one later record means for a letter.

use deltafan_core::{Change, Op, Position, Value};

use super::sink_history::RecordStatus;
use crate::dead_letter::LetterEntry;
use crate::dead_letter::change_reader::RecordView;
use crate::dead_letter::entry::{ChangeSummary, RowId};

/// What the sink has got after a letter's record, in its partition: under the same key bytes, or in the same table
/// where one of the two is a truncate. A later variant outranks an earlier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LaterChange {
    Nothing,
    /// The record is no longer in its place, so a later one may have gone too.
    Unknown,
    /// Newer than the letter, yet no substitute for it: partial rows, undecodable records, or rows after a truncate.
    Amended,
    /// A later change that a rewind may have skipped.
    Skipped,
    /// A later change that the sink's former rules may have left out.
    UnderOtherRules,
    /// A later change that the sink may or may not have sent yet.
    Unconfirmed,
    /// All of the letter's columns, a delete or a truncate.
    Replaced,
}

/// A letter, with what the records after it have shown so far.
pub struct TrackedLetter<'e> {
    pub entry: &'e LetterEntry,
    pub since: LaterChange,
    /// The columns that only the letter has a value for. `None` if its own are unknown.
    undelivered: Option<Vec<String>>,
    /// The latest change of its row that is an undelivered letter too.
    refused: Option<ChangeSummary>,
}

impl<'e> TrackedLetter<'e> {
    /// `own` is its change as the sink would get it.
    pub fn new(entry: &'e LetterEntry, since: LaterChange, own: Option<&Change>) -> Self {
        let carried = |change: &Change| {
            let cells = change.table.columns.iter().zip(change.after.iter().flatten());
            let known = cells.filter(|(_, value)| **value != Value::Unchanged);
            known.map(|(column, _)| column.name.clone()).collect()
        };
        Self { entry, since, undelivered: own.map(carried), refused: None }
    }

    /// Takes in a later record of its key, or of its topic where one of the two is a truncate.
    pub fn follow(&mut self, later: &RecordView, status: RecordStatus) {
        let (change_summary, seen) = match later {
            RecordView::Nothing => return,
            RecordView::Unreadable => (None, None),
            RecordView::Change { change_summary, seen } => (Some(change_summary), seen.as_deref()),
        };
        if change_summary.is_some_and(|change| seen.is_none() || !self.is_newer_of_its_table(change)) {
            return;
        }
        let since = match status {
            RecordStatus::Received => seen.map_or(LaterChange::Amended, |change| self.receive(change)),
            RecordStatus::Unconfirmed => LaterChange::Unconfirmed,
            RecordStatus::Doubtful => LaterChange::Skipped,
            RecordStatus::UnderOtherRules => LaterChange::UnderOtherRules,
            RecordStatus::Unread => LaterChange::Nothing,
            RecordStatus::Refused => {
                self.refused = change_summary.cloned().or(self.refused.take());
                LaterChange::Nothing
            }
        };
        self.since = self.since.max(since);
    }

    fn is_newer_of_its_table(&self, later: &ChangeSummary) -> bool {
        let own = self.entry.change_summary.as_ref();
        // A record that cannot be decoded is of the table of its key, and of no known one for a truncate.
        let is_of_table = own.map_or(later.op != Op::Truncate, |own| own.table == later.table);
        is_of_table && !own.into_iter().chain(&self.refused).any(|earlier| is_sent_again(earlier, later))
    }

    fn receive(&mut self, later: &Change) -> LaterChange {
        if later.op == Op::Truncate {
            return LaterChange::Replaced;
        }
        // Without a key, any later change may be of this row.
        if matches!(self.entry.row, RowId::Keyless(_)) {
            return LaterChange::Amended;
        }
        let is_covered = self.undelivered.as_mut().map_or(!later.is_partial(), |names| {
            names.retain(|name| later.unchanged().any(|column| column.name == *name));
            names.is_empty()
        });
        if is_covered { LaterChange::Replaced } else { LaterChange::Amended }
    }
}

/// After a crash Debezium repeats a change and those before it, and the pipeline drops them.
fn is_sent_again(earlier: &ChangeSummary, later: &ChangeSummary) -> bool {
    let is_repeated = |(position, own)| position < own || (position == own && later.op == earlier.op);
    later.op != Op::Snapshot
        && later.committed_at <= earlier.committed_at
        && match (&later.binlog_identity, &earlier.binlog_identity) {
            (Some(later), Some(earlier)) => later.is_no_later_than(earlier),
            _ => later.position.zip(earlier.position).is_some_and(is_repeated),
        }
}

/// The rest of a letter's own snapshot is of other rows.
pub fn is_same_snapshot(letter: &LetterEntry, later: &Change) -> bool {
    let position = later.source.position.as_ref().map(Position::own);
    let is_same = |own: &ChangeSummary| own.op == Op::Snapshot && position.is_some() && own.position == position;
    later.op == Op::Snapshot && letter.change_summary.as_ref().is_some_and(is_same)
}
