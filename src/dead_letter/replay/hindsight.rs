//! Reads on in the source topics from where letters were read, to see what has since become of their rows.

use std::collections::{BTreeMap, HashMap, HashSet};

use deltafan_core::{Change, Class, Failure, Op, Position};

use crate::config::SinkConfig;
use crate::dead_letter::entry::{Gist, RowId};
use crate::dead_letter::resolution::Action;
use crate::dead_letter::{Archive, Changes, Entry, LetterId};
use crate::delivery::ports::Offsets;

/// What follows a letter's record in its partition: under the same key bytes, or in the same table where one of the
/// two is a truncate. A later variant outranks an earlier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Since {
    Nothing,
    /// The record is no longer in its place, so a later one may have gone too.
    Unknown,
    /// Newer than the letter, yet no substitute for it: partial rows, undecodable records, or rows after a truncate.
    Amended,
    /// A whole row, a delete or a truncate.
    Replaced,
}

#[derive(Default)]
pub struct Hindsight {
    findings: HashMap<LetterId, Since>,
    /// How far each partition was read.
    pub ends: Offsets,
}

/// The letters of one partition that the reading has passed.
#[derive(Default)]
struct Passed<'e> {
    rows: HashMap<RowId, Vec<&'e Entry>>,
    truncates: Vec<&'e Entry>,
}

impl<'e> Passed<'e> {
    fn add(&mut self, entry: &'e Entry) {
        if entry.is_truncate() { &mut self.truncates } else { self.rows.entry(entry.row).or_default() }.push(entry);
    }

    /// Whether a record is worth decoding. One without a key may be a truncate.
    fn may_be_affected_by(&self, row: RowId) -> bool {
        matches!(row, RowId::Keyless(_))
            || !self.truncates.is_empty()
            || self.rows.get(&row).is_some_and(|letters| !letters.is_empty())
    }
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
        let mut passed = HashMap::<_, Passed<'_>>::new();
        let is_unsent = |entry: &&Entry| {
            *entry.sink == *sink.name
                && !entry.of_former_topic
                && entry.resolution.as_ref().is_none_or(|resolution| resolution.action != Action::Delivered)
        };
        let unsent: HashSet<_> = archive.entries.iter().filter(is_unsent).map(|entry| &entry.origin).collect();
        while let Some(record) = records.next().await? {
            let (partition, offset) = (&record.origin.partition, record.origin.offset);
            let Some(ahead) = ahead.get_mut(partition) else { continue };
            let passed = passed.entry(partition.clone()).or_default();
            let mut here = None;
            while let Some(next) = ahead.first_entry().filter(|next| *next.key() <= offset) {
                match next.remove() {
                    entry if entry.origin.offset == offset => here = Some(entry),
                    gone => passed.add(gone),
                }
            }
            let row = RowId::of(&record);
            if passed.may_be_affected_by(row) {
                let later = match changes.of(&record).await {
                    Err(failure) if failure.class != Class::Rejected => return Err(failure),
                    later => later,
                };
                let mut note = |entry: &Entry, since: Since| {
                    let finding = findings.entry(entry.id).or_insert(Since::Unknown);
                    *finding = since.max(*finding);
                    *finding != Since::Replaced
                };
                if matches!(&later, Ok(Some(change)) if change.op == Op::Truncate) {
                    for letters in passed.rows.values_mut().chain([&mut passed.truncates]) {
                        letters.retain(|entry| note(entry, effect_on_table(entry, &later)));
                    }
                } else {
                    // Without a key an insert is a row of its own, so there is no need to go through the letters.
                    let is_new_row =
                        matches!((row, &later), (RowId::Keyless(_), Ok(Some(change))) if change.op == Op::Insert);
                    if let Some(letters) = passed.rows.get_mut(&row).filter(|_| !is_new_row) {
                        letters.retain(|entry| note(entry, effect_on_row(entry, &later)));
                    }
                    // A row that is itself a letter has not arrived, and will follow the truncate.
                    if !unsent.contains(&record.origin) {
                        passed.truncates.retain(|entry| note(entry, effect_on_table(entry, &later)));
                    }
                }
            }
            if let Some(entry) =
                here.filter(|entry| entry.id == LetterId::of(&record, (&archive.config.name, &sink.name)))
            {
                // A truncate has no order with the rows in other partitions.
                let has_siblings = extents.get(partition).is_some_and(|extent| extent.topic.partitions > 1);
                findings.insert(
                    entry.id,
                    if entry.is_truncate() && has_siblings { Since::Unknown } else { Since::Nothing },
                );
                passed.add(entry);
            }
        }
        Ok(Self { findings, ends: extents.into_iter().map(|(partition, extent)| (partition, extent.end)).collect() })
    }

    /// `None` for a letter that was not asked about.
    pub fn since(&self, entry: &Entry) -> Option<Since> {
        self.findings.get(&entry.id).copied()
    }
}

/// What a later record means for a letter, when one of the two is a truncate.
fn effect_on_table(letter: &Entry, later: &Result<Option<Change>, Failure>) -> Since {
    match later {
        Ok(None) => Since::Nothing,
        Ok(Some(change)) if letter.table().is_none_or(|table| **table != change.table.id.to_string()) => Since::Nothing,
        Ok(Some(change)) if is_sent_again(letter, change) => Since::Nothing,
        Ok(Some(change)) if change.op == Op::Truncate => Since::Replaced,
        Ok(Some(_)) | Err(_) => Since::Amended,
    }
}

/// What a later record with the same key bytes means for a letter.
fn effect_on_row(letter: &Entry, later: &Result<Option<Change>, Failure>) -> Since {
    let is_keyless = matches!(letter.row, RowId::Keyless(_));
    match later {
        // Without a key, any later change may be of this row, except for the rest of its own snapshot.
        Ok(None) if is_keyless => Since::Nothing,
        Ok(Some(change)) if is_keyless => {
            if is_same_snapshot(letter, change) || is_sent_again(letter, change) {
                Since::Nothing
            } else {
                Since::Amended
            }
        }
        // The tombstone that follows a delete is a part of it.
        Ok(None) if letter.op() == Some(Op::Delete) => Since::Nothing,
        Ok(None) => Since::Replaced,
        Ok(Some(change)) if is_sent_again(letter, change) => Since::Nothing,
        Ok(Some(change)) if !change.is_partial() => Since::Replaced,
        Ok(Some(_)) | Err(_) => Since::Amended,
    }
}

fn is_same_snapshot(letter: &Entry, later: &Change) -> bool {
    let position = later.source.position.as_ref().map(Position::own);
    let is_same = |gist: &Gist| gist.op == Op::Snapshot && position.is_some() && gist.position == position;
    later.op == Op::Snapshot && letter.gist.as_ref().is_some_and(is_same)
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
