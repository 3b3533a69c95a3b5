//! Reads on in the source topics from where letters were read, to see what has since become of their rows.

use std::collections::{BTreeMap, HashMap};

use deltafan_core::{Change, Class, Failure, Op, Position};

use crate::config::SinkConfig;
use crate::dead_letter::entry::RowId;
use crate::dead_letter::{Archive, Changes, Entry, LetterId};
use crate::delivery::ports::Offsets;

/// What follows a letter's record under the same key bytes in its partition. A later variant outranks an earlier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Since {
    Nothing,
    /// The record is no longer in its place, so a later one may have gone too.
    Unknown,
    /// Partial rows or undecodable records: newer than the letter, yet no substitute for it.
    Amended,
    /// A whole row or a delete.
    Replaced,
}

#[derive(Default)]
pub struct Hindsight {
    findings: HashMap<LetterId, Since>,
    /// How far each partition was read.
    pub ends: Offsets,
}

impl Hindsight {
    /// Reads each partition once, from its first letter on.
    pub async fn gather(archive: &Archive<'_>, sink: &SinkConfig, entries: &[&Entry]) -> Result<Self, Failure> {
        let mut findings: HashMap<_, _> = entries.iter().map(|entry| (entry.id, Since::Unknown)).collect();
        let mut ahead = BTreeMap::<_, BTreeMap<_, _>>::new();
        for &entry in entries.iter().filter(|entry| !entry.of_former_topic) {
            ahead.entry(entry.origin.partition.clone()).or_default().insert(entry.origin.offset, entry);
        }
        let topics = ahead.keys().map(|partition| partition.topic.to_string()).collect();
        let mut partitions = archive.cluster.describe(topics).await?.partitions();
        partitions.retain(|partition| ahead.contains_key(partition));
        let extents = archive.cluster.extents(&partitions).await?;
        let ranges = extents.iter().filter_map(|(partition, extent)| {
            let first = *ahead.get(partition)?.keys().next()?;
            Some((partition.clone(), first.max(extent.start)..extent.end))
        });

        let mut records = archive.cluster.records(&sink.group, ranges.collect())?;
        let mut changes = Changes::new(archive.config);
        let mut passed = HashMap::<_, Vec<&Entry>>::new();
        while let Some(record) = records.next().await? {
            let (partition, offset) = (&record.origin.partition, record.origin.offset);
            let Some(ahead) = ahead.get_mut(partition) else { continue };
            let mut here = None;
            while let Some(next) = ahead.first_entry().filter(|next| *next.key() <= offset) {
                match next.remove() {
                    entry if entry.origin.offset == offset => here = Some(entry),
                    gone => passed.entry((partition.number, gone.row)).or_default().push(gone),
                }
            }
            let row = (partition.number, RowId::of(&record));
            if let Some(earlier) = passed.get_mut(&row).filter(|earlier| !earlier.is_empty()) {
                let later = match changes.of(&record).await {
                    Err(failure) if failure.class != Class::Rejected => return Err(failure),
                    later => later,
                };
                earlier.retain(|entry| {
                    let finding = findings.entry(entry.id).or_insert(Since::Unknown);
                    *finding = effect(entry, &later).max(*finding);
                    *finding != Since::Replaced
                });
            }
            if let Some(entry) =
                here.filter(|entry| entry.id == LetterId::of(&record, (&archive.config.name, &sink.name)))
            {
                findings.insert(entry.id, Since::Nothing);
                passed.entry(row).or_default().push(entry);
            }
        }
        Ok(Self { findings, ends: extents.into_iter().map(|(partition, extent)| (partition, extent.end)).collect() })
    }

    /// `None` for a letter that was not asked about.
    pub fn since(&self, entry: &Entry) -> Option<Since> {
        self.findings.get(&entry.id).copied()
    }
}

/// What a later record with the same key bytes means for a letter.
fn effect(letter: &Entry, later: &Result<Option<Change>, Failure>) -> Since {
    match later {
        // The tombstone that follows a delete is a part of it.
        Ok(None) if letter.op() == Some(Op::Delete) => Since::Nothing,
        Ok(None) => Since::Replaced,
        Ok(Some(change)) if is_sent_again(letter, change) => Since::Nothing,
        Ok(Some(change)) if !change.is_partial() => Since::Replaced,
        Ok(Some(_)) | Err(_) => Since::Amended,
    }
}

/// After a crash Debezium repeats the letter's change and those before it, and the pipeline drops them.
fn is_sent_again(letter: &Entry, later: &Change) -> bool {
    let Some(gist) = &letter.gist else { return false };
    let positions = later.source.position.as_ref().map(Position::own).zip(gist.position);
    later.op != Op::Snapshot
        && later.source.committed_at <= gist.committed_at
        && positions
            .is_some_and(|(later_position, own)| later_position < own || (later_position == own && later.op == gist.op))
}
