//! Reads on in the source topics from where letters were read, to see what the sink has since got of their rows.

use std::collections::{BTreeMap, HashMap};

use deltafan_core::{Destination, Failure, Offset, Op, Record};

use super::sink_history::SinkHistory;
use super::supersession::{LaterChange, TrackedLetter, is_same_snapshot};
use crate::SinkSpec;
use crate::dead_letter::change_reader::RecordView;
use crate::dead_letter::entry::RowId;
use crate::dead_letter::{ChangeReader, DeadLetterQueue, LetterEntry, LetterId};
use crate::ports::Offsets;

#[derive(Default)]
pub struct LaterChanges {
    findings: HashMap<LetterId, LaterChange>,
    /// How far each partition was read.
    pub ends: Offsets,
    /// How far the sink had come.
    pub reached: Offsets,
}

/// The letters of one partition.
#[derive(Default)]
struct Letters<'e> {
    /// Those that the reading has yet to pass.
    ahead: BTreeMap<Offset, &'e LetterEntry>,
    rows: HashMap<RowId, Vec<TrackedLetter<'e>>>,
    truncates: Vec<TrackedLetter<'e>>,
    /// Whether a tombstone would be a delete.
    flattened: bool,
}

impl LaterChanges {
    /// Reads each partition once, from its first letter on.
    pub async fn gather(
        dlq: &DeadLetterQueue<'_>,
        (sink, destination): (&SinkSpec, &Destination),
        entries: &[&LetterEntry],
    ) -> Result<Self, Failure> {
        let mut findings: HashMap<_, _> = entries.iter().map(|entry| (entry.id, LaterChange::Unknown)).collect();
        let mut by_partition = BTreeMap::<_, Letters<'_>>::new();
        for &entry in entries.iter().filter(|entry| !entry.of_former_topic) {
            by_partition.entry(entry.origin.partition.clone()).or_default().ahead.insert(entry.origin.offset, entry);
        }
        if by_partition.is_empty() {
            return Ok(Self { findings, ..Self::default() });
        }
        let topics = by_partition.keys().map(|partition| partition.topic.to_string()).collect();
        let mut partitions = dlq.kafka.describe(topics).await?.partitions();
        partitions.retain(|partition| by_partition.contains_key(partition));
        let extents = dlq.kafka.extents(&partitions).await?;
        let ends = extents.iter().map(|(partition, extent)| (partition.clone(), extent.end)).collect();
        let history = SinkHistory::gather(dlq, (sink, destination), &ends).await?;
        let ranges = extents.iter().filter_map(|(partition, extent)| {
            let first = *by_partition.get(partition)?.ahead.keys().next()?;
            Some((partition.clone(), first.max(extent.start)..extent.end))
        });

        let mut records = dlq.kafka.records(&sink.group, ranges.collect())?;
        let mut changes = ChangeReader::for_sink(dlq.pipeline, sink, destination);
        while let Some(record) = records.next().await? {
            let (partition, row) = (&record.origin.partition, RowId::of(&record));
            let Some(letters) = by_partition.get_mut(partition) else { continue };
            let is_own = |entry: &&LetterEntry| entry.id == LetterId::of(&record, (&dlq.pipeline.name, &sink.name));
            let here = letters.pass_to(record.origin.offset).filter(is_own);
            if here.is_none() && !letters.may_be_affected_by(row) {
                continue;
            }
            // A tombstone becomes a letter only where it is a delete.
            letters.flattened |= here.is_some() && record.value.is_none();
            let view = changes.read(&record, &mut letters.flattened, destination).await?;
            letters.follow((&record, row), &view, &history, destination.replica().is_some());
            if let Some(entry) = here {
                // A truncate has no order with the rows in other partitions.
                let has_siblings = extents.get(partition).is_some_and(|extent| extent.topic.partitions > 1);
                let since =
                    if entry.is_truncate() && has_siblings { LaterChange::Unknown } else { LaterChange::Nothing };
                letters.add(TrackedLetter::new(entry, since, view.seen()));
            }
        }
        let tracked = by_partition.values().flat_map(|letters| letters.rows.values().chain([&letters.truncates]));
        findings.extend(tracked.flatten().map(|letter| (letter.entry.id, letter.since)));
        Ok(Self { findings, ends, reached: history.reached })
    }

    /// `None` for a letter that was not asked about.
    pub fn since(&self, entry: &LetterEntry) -> Option<LaterChange> {
        self.findings.get(&entry.id).copied()
    }
}

impl<'e> Letters<'e> {
    /// Returns the letter at this offset. The records of those before it are gone.
    fn pass_to(&mut self, offset: Offset) -> Option<&'e LetterEntry> {
        while let Some(gone) = self.ahead.first_entry().filter(|next| *next.key() < offset) {
            let entry = gone.remove();
            self.add(TrackedLetter::new(entry, LaterChange::Unknown, None));
        }
        self.ahead.remove(&offset)
    }

    fn add(&mut self, letter: TrackedLetter<'e>) {
        let entry = letter.entry;
        if entry.is_truncate() { &mut self.truncates } else { self.rows.entry(entry.row).or_default() }.push(letter);
    }

    /// Whether a record is worth decoding. One without a key may be a truncate.
    fn may_be_affected_by(&self, row: RowId) -> bool {
        matches!(row, RowId::Keyless(_)) || !self.truncates.is_empty() || self.rows.contains_key(&row)
    }

    fn follow(&mut self, (record, row): (&Record, RowId), later: &RecordView, history: &SinkHistory, is_replica: bool) {
        let follow = |letter: &mut TrackedLetter<'_>| {
            if letter.since != LaterChange::Replaced {
                letter.follow(later, history.of(&record.origin, letter.entry));
            }
        };
        self.truncates.iter_mut().for_each(follow);
        let of_row = self.rows.get_mut(&row).into_iter().flatten();
        match (later.seen(), row) {
            (Some(change), _) if change.op == Op::Truncate => self.rows.values_mut().flatten().for_each(follow),
            (_, RowId::Keyed(_)) => of_row.for_each(follow),
            // To a stream's receiver each change without a key is an event of its own, and to a replica each insert.
            (seen, RowId::Keyless(_)) if !is_replica || seen.is_some_and(|change| change.op == Op::Insert) => {}
            (seen, RowId::Keyless(_)) => {
                of_row
                    .filter(|letter| !seen.is_some_and(|change| is_same_snapshot(letter.entry, change)))
                    .for_each(follow);
            }
        }
    }
}
