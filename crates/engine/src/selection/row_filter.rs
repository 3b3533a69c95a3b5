//! What a filter on `row` makes of a stream sink's changes.
//!
//! The sink sees a table that holds only the matching rows. `operations`, `changed` and the filter's other terms then
//! judge the changes of that table.

use deltafan_core::{Change, Failure, Op};

use super::{Filter, Selection, removal};

impl Selection {
    pub(super) fn choose_by_row(&mut self, filter: &Filter, change: Change) -> Result<Option<Change>, Failure> {
        let matched = match change.op {
            Op::Insert | Op::Snapshot => Ok(false),
            Op::Update | Op::Delete => filter.covers_old_row(&change),
            // It names no row, and is for the sink unless no row of its table can be.
            Op::Truncate => Ok(filter.covers_old_row(&change).unwrap_or(true)),
        };
        let matches = filter.covers_new_row(&change);
        let is_idle = matched == Ok(true) && matches == Ok(true) && self.is_idle_update(&change);

        // A row that cannot be judged does no harm if the change is left out either way.
        let possible = |result: &Result<bool, Failure>| {
            [false, true].map(|answer| (result.as_ref().ok() != Some(&!answer)).then_some(answer)).into_iter().flatten()
        };
        let cases = possible(&matched).flat_map(|old| possible(&matches).map(move |new| (old, new)));
        let wanted = cases
            .filter_map(|(old, new)| arrives_as(change.op, old, new))
            .filter(|&op| !is_idle && self.takes(op))
            .map(|op| (op, filter.admits_as(op, &change)))
            .find(|(_, result)| *result != Ok(false));
        let Some((op, result)) = wanted else { return Ok(None) };
        matched.and(matches).and(result)?;

        Ok(Some(match op {
            _ if op == change.op => change,
            Op::Delete => removal(change),
            _ => Change { op, before: None, ..change },
        }))
    }
}

/// The operation that the sink sees, given whether the old row matched and the new one matches.
fn arrives_as(op: Op, matched: bool, matches: bool) -> Option<Op> {
    match (op, matched, matches) {
        (_, false, false) => None,
        (Op::Update, false, true) => Some(Op::Insert),
        (Op::Update, true, false) => Some(Op::Delete),
        _ => Some(op),
    }
}
