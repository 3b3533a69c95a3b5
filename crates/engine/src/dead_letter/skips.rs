//! The state topic's facts about the records that rewinds have made a sink pass over.

use std::collections::BTreeMap;
use std::ops::Range;

use deltafan_core::{Failure, Offset, Origin, Partition};
use serde::{Deserialize, Serialize};

use super::StateTopic;

/// One rewind's move in one partition.
pub struct Seek<'a> {
    pub partition: &'a Partition,
    /// `None` if the sink has no position in this topic, as after it was made again.
    pub from: Option<Offset>,
    pub to: Offset,
}

/// What one sink has skipped, by partition.
#[derive(Default)]
pub struct Skips(BTreeMap<String, Skipped>);

#[derive(Default, Serialize, Deserialize)]
struct Skipped {
    /// The offsets that had never been read at the latest rewind.
    unread: Vec<Range<i64>>,
    /// Where that rewind put the sink.
    resumed_at: i64,
    /// The furthest that the sink had stood by then.
    furthest: i64,
}

impl Skips {
    pub async fn read(state_topic: &StateTopic, (pipeline, sink): (&str, &str)) -> Result<Self, Failure> {
        state_topic.read(&prefix(pipeline, sink)).await.map(Self)
    }

    /// Whether a record that lies before the sink's position has never been read.
    pub fn contains(&self, Origin { partition, offset: Offset(offset) }: &Origin) -> bool {
        let has = |it: &Skipped| *offset < it.resumed_at && it.unread.iter().any(|range| range.contains(offset));
        self.0.get(&partition.to_string()).is_some_and(has)
    }

    /// Whether the sink stood beyond a record before a rewind.
    pub fn was_once_passed(&self, Origin { partition, offset }: &Origin) -> bool {
        self.0.get(&partition.to_string()).is_some_and(|it| offset.0 < it.furthest)
    }
}

impl Skipped {
    fn after(self, from: i64, to: i64) -> Self {
        let read = self.resumed_at..from.max(self.resumed_at);
        let outside =
            |range: Range<i64>| [range.start..range.end.min(read.start), range.start.max(read.end)..range.end];
        let furthest = self.furthest.max(from);
        let unread = self.unread.into_iter().flat_map(outside).chain(std::iter::once(furthest..to));
        Self { unread: unread.filter(|range| !range.is_empty()).collect(), resumed_at: to, furthest: furthest.max(to) }
    }
}

/// Notes the moves that a rewind is about to make. It is safe to repeat.
pub async fn note_seeks(
    state_topic: &StateTopic,
    (pipeline, sink): (&str, &str),
    seeks: &[Seek<'_>],
) -> Result<(), Failure> {
    let Skips(mut known) = Skips::read(state_topic, (pipeline, sink)).await?;
    let fact = |&Seek { partition, from, to }: &Seek<'_>| {
        let name = partition.to_string();
        let skipped = match from {
            Some(from) => known.remove(&name).unwrap_or_default().after(from.0, to.0),
            None => Skipped::default().after(0, to.0),
        };
        (name, skipped)
    };
    let facts = seeks.iter().map(fact).collect();
    state_topic.write(&prefix(pipeline, sink), &facts).await
}

fn prefix(pipeline: &str, sink: &str) -> String {
    format!("skipped {pipeline} {sink} ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn skipped(seeks: &[(i64, i64)]) -> Vec<i64> {
        let partition = Partition::new("t", 0);
        let fact = seeks.iter().fold(Skipped::default(), |fact, &(from, to)| fact.after(from, to));
        let skips = Skips([(partition.to_string(), fact)].into());
        (0..10).filter(|&offset| skips.contains(&partition.at(Offset(offset)))).collect()
    }

    #[test]
    fn a_record_is_skipped_until_it_has_been_read_once() {
        assert_eq!(skipped(&[(2, 5)]), [2, 3, 4]);
        assert_eq!(skipped(&[(2, 5), (2, 5)]), [2, 3, 4]);
        assert_eq!(skipped(&[(2, 4), (6, 8)]), [2, 3, 6, 7]);
        assert_eq!(skipped(&[(2, 5), (6, 3)]), [2]);
        assert_eq!(skipped(&[(2, 6), (6, 3), (4, 7)]), [2, 4, 5, 6]);
        assert_eq!(skipped(&[(5, 0), (0, 6)]), [5]);
    }
}
