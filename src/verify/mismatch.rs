//! A row that has differed, and what has been seen of it since.

use std::collections::VecDeque;

use deltafan_postgres::verify::RowComparison;

/// How many of a row's earlier states in the source are remembered.
const MAX_HISTORY: usize = 128;

#[derive(Debug, Default)]
pub struct Mismatch {
    /// `None` until it is first looked at.
    pub last: Option<RowComparison>,
    /// Whether either side has written it since the sync point was set.
    pub has_moved: bool,
    /// Whether Kafka holds a change of it that the sink has not taken.
    pub is_waiting: bool,
    /// Whether a silent connector may be holding back a change of it.
    pub is_unsent: bool,
    history: VecDeque<Option<i64>>,
}

impl Mismatch {
    pub fn record(&mut self, now: RowComparison) {
        let Some(before) = self.last.replace(now) else { return };
        if now.source.content != before.source.content {
            self.history.truncate(MAX_HISTORY - 1);
            self.history.push_front(before.source.content);
        }
        self.has_moved |= now != before;
    }

    /// Whether the replica has a state that the source had a moment ago. A row that changes all the time is never
    /// nearer than that.
    pub fn is_following(&self) -> bool {
        self.last.is_some_and(|last| self.history.contains(&last.replica.content))
    }
}

#[cfg(test)]
mod tests {
    use deltafan_postgres::verify::RowVersion;

    use super::*;

    fn comparison((source, writer): (i64, u32), replica: i64) -> RowComparison {
        RowComparison {
            source: RowVersion { content: Some(source), writer: Some(writer) },
            replica: RowVersion { content: Some(replica), writer: Some(1) },
        }
    }

    #[test]
    fn a_replica_follows_only_with_a_state_that_the_source_had() {
        let mut mismatch = Mismatch::default();
        mismatch.record(comparison((10, 1), 9));
        mismatch.record(comparison((12, 2), 11));
        assert!(!mismatch.is_following());
        mismatch.record(comparison((13, 3), 12));
        assert!(mismatch.is_following());
    }

    #[test]
    fn a_row_that_was_changed_and_changed_back_has_moved() {
        let mut mismatch = Mismatch::default();
        mismatch.record(comparison((10, 1), 9));
        mismatch.record(comparison((10, 1), 9));
        assert!(!mismatch.has_moved);
        mismatch.record(comparison((10, 3), 9));
        assert!(mismatch.has_moved);
    }
}
