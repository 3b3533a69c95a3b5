//! What a rewind will do.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use deltafan_core::{Checkpoint, Offset, Partition, Table};
use deltafan_engine::delivery::Progress;
use deltafan_engine::ports::{Checkpoints, Extent, Topics};

#[derive(Debug, Default)]
pub struct Plan {
    pub moves: BTreeMap<Partition, Move>,
    /// The replica's keyless tables that are emptied.
    pub empty: Vec<Arc<Table>>,
    pub warnings: Vec<String>,
}

/// One partition's part. Its counts are of offsets, of which some may hold no record.
#[derive(Clone, Debug)]
pub struct Move {
    pub to: Offset,
    /// Whether the topic was deleted and made again since the sink read it.
    pub remade: bool,
    pub(super) stored: Option<Checkpoint>,
    pub(super) extent: Extent,
}

impl Plan {
    pub(super) fn checkpoints(&self) -> Checkpoints {
        self.moves.iter().map(|(partition, step)| (partition.clone(), step.checkpoint(partition))).collect()
    }

    pub(super) fn topics(&self) -> Topics {
        Topics(
            self.moves.iter().map(|(partition, step)| (partition.topic.clone(), step.extent.topic.clone())).collect(),
        )
    }

    pub(super) fn remade_topics(&self) -> BTreeSet<&str> {
        self.moves.iter().filter(|(_, step)| step.remade).map(|(partition, _)| &*partition.topic).collect()
    }
}

impl Move {
    /// Where the sink stands, unless it has no position.
    pub fn from(&self) -> Option<Offset> {
        self.stored.as_ref().map(|checkpoint| checkpoint.offset)
    }

    pub fn repeated(&self) -> i64 {
        count(self.read_again())
    }

    pub fn skipped(&self) -> i64 {
        count(self.first_unread().max(self.extent.start)..self.to)
    }

    /// What was deleted before the sink read it.
    pub fn lost(&self) -> i64 {
        count(self.first_unread()..self.extent.start)
    }

    pub(super) fn read_again(&self) -> Range<Offset> {
        self.to..self.first_unread().min(self.extent.end)
    }

    fn first_unread(&self) -> Offset {
        self.from().filter(|_| !self.remade).unwrap_or(self.extent.start)
    }

    /// The marks of another offset would take repeated records for Debezium's re-sends, and drop them. A partition
    /// that stays where it is keeps them, so that a real re-send is still known.
    fn checkpoint(&self, partition: &Partition) -> Checkpoint {
        let topic = &self.extent.topic;
        let unmoved = self.stored.as_ref().filter(|stored| stored.offset == self.to && !self.remade);
        let kept = unmoved.and_then(|stored| Progress::open(partition, stored, topic).ok());
        let mut progress = Progress::starting_at(self.to, &self.extent);
        if let Some(Progress { topic, marks, flattened, has_table_field, .. }) = kept {
            progress = Progress { topic, marks, flattened, has_table_field, ..progress };
        }
        progress.checkpoint()
    }
}

fn count(range: Range<Offset>) -> i64 {
    range.end.0.saturating_sub(range.start.0).max(0)
}

#[cfg(test)]
mod tests {
    use deltafan_engine::ports::Topic;

    use super::*;

    /// In a partition that holds the offsets from 10 up to 20.
    fn step(from: Option<i64>, to: i64, remade: bool) -> Move {
        let stored = from.map(|offset| Checkpoint { offset: Offset(offset), state: r#"{"deltafan":1}"#.into() });
        let extent =
            Extent { start: Offset(10), end: Offset(20), leader_epoch: None, topic: Topic { id: None, partitions: 1 } };
        Move { to: Offset(to), remade, stored, extent }
    }

    #[test]
    fn each_offset_is_repeated_skipped_lost_or_untouched() {
        for (step, repeated_skipped_lost) in [
            (step(Some(15), 15, false), [0, 0, 0]),
            (step(Some(15), 10, false), [5, 0, 0]),
            (step(Some(15), 20, false), [0, 5, 0]),
            (step(Some(3), 12, false), [0, 2, 7]),
            (step(Some(25), 10, false), [10, 0, 0]),
            (step(Some(15), 10, true), [0, 0, 0]),
            (step(Some(25), 20, true), [0, 10, 0]),
            (step(None, 14, false), [0, 4, 0]),
        ] {
            assert_eq!([step.repeated(), step.skipped(), step.lost()], repeated_skipped_lost, "{step:?}");
        }
    }

    #[test]
    fn a_damaged_position_is_set_anew_even_where_it_does_not_move() {
        let (partition, step) = (Partition::new("t", 0), step(Some(15), 15, false));
        assert!(Progress::open(&partition, step.stored.as_ref().unwrap(), &step.extent.topic).is_err());
        assert!(Progress::open(&partition, &step.checkpoint(&partition), &step.extent.topic).is_ok());
    }
}
