//! The order of a replay, and which letters have to wait for others.

use std::collections::HashMap;
use std::sync::Arc;

use deltafan_core::{Failure, Op, Timestamp};

use crate::dead_letter::entry::RowId;
use crate::dead_letter::{LetterEntry, LetterId};

/// Puts letters in each partition's order, and across partitions in the order of their commits.
pub fn as_at_the_source(mut entries: Vec<&LetterEntry>) -> Vec<&LetterEntry> {
    entries.sort_by_key(|entry| (&entry.origin.partition, !entry.of_former_topic, entry.origin.offset));
    let mut timed = Vec::with_capacity(entries.len());
    for partition in entries.chunk_by(|a, b| a.origin.partition == b.origin.partition) {
        // Commit times are only nearly in order, so within a partition they are not allowed to fall.
        let mut latest = Timestamp::NEG_INFINITY;
        for &entry in partition {
            latest =
                entry.change_summary.as_ref().map_or(latest, |change_summary| latest.max(change_summary.committed_at));
            timed.push((latest, entry));
        }
    }
    timed.sort_by_key(|(latest, _)| *latest);
    timed.into_iter().map(|(_, entry)| entry).collect()
}

/// The letters that stay open. No later one of the same row may overtake them, and a truncate is about every row.
#[derive(Default)]
pub struct Holds {
    rows: HashMap<RowId, LetterId>,
    tables: Firsts,
    truncates: Firsts,
}

/// The first letter of each table, by topic. A record that cannot be decoded may be of any table of its topic.
#[derive(Default)]
struct Firsts(HashMap<Arc<str>, Vec<(TableName, LetterId)>>);

type TableName = Option<Arc<str>>;

impl Firsts {
    fn add(&mut self, entry: &LetterEntry) {
        let firsts = self.0.entry(entry.origin.partition.topic.clone()).or_default();
        if firsts.iter().all(|(table, _)| table.as_ref() != entry.table()) {
            firsts.push((entry.table().cloned(), entry.id));
        }
    }

    fn of_table(&self, entry: &LetterEntry) -> Option<&LetterId> {
        let mut firsts = self.0.get(&entry.origin.partition.topic)?.iter();
        firsts.find(|(table, _)| table.as_ref().zip(entry.table()).is_none_or(|(a, b)| a == b)).map(|(_, id)| id)
    }
}

impl Holds {
    pub fn stays_open(&mut self, entry: &LetterEntry) {
        self.tables.add(entry);
        if entry.is_truncate() {
            self.truncates.add(entry);
        } else {
            self.rows.entry(entry.row).or_insert(entry.id);
        }
    }

    pub fn check(&self, entry: &LetterEntry) -> Result<(), Failure> {
        // An insert into a table without a key is a row of its own, which no earlier row can be about.
        let is_new_row = matches!((entry.row, entry.op()), (RowId::Keyless(_), Some(Op::Insert | Op::Snapshot)));
        let hold = if entry.is_truncate() {
            self.tables.of_table(entry).zip(Some("letter of its table"))
        } else {
            let row = self.rows.get(&entry.row).filter(|_| !is_new_row).zip(Some("letter of its row"));
            row.or(self.truncates.of_table(entry).zip(Some("truncate of its table")))
        };
        hold.map_or(Ok(()), |(earlier, what)| {
            Err(Failure::rejected("held_back", format!("held back behind {earlier}, an earlier {what}"))
                .with_fix("replay or discard that one first"))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn committed_at(micros: i64, mut entry: LetterEntry) -> LetterEntry {
        entry.change_summary.as_mut().unwrap().committed_at = Timestamp::from_unix_micros(micros);
        entry
    }

    fn order(entries: &[LetterEntry]) -> Vec<String> {
        as_at_the_source(entries.iter().collect()).iter().map(|entry| entry.origin.to_string()).collect()
    }

    #[test]
    fn offsets_outrank_commit_times_within_a_partition_only() {
        let entry =
            |partition, offset, micros| committed_at(micros, LetterEntry::example(partition, offset, Some("a")));
        let entries = [entry(0, 2, 10), entry(1, 8, 40), entry(0, 1, 30), entry(1, 7, 20)];
        assert_eq!(order(&entries), ["t[1]@7", "t[0]@1", "t[0]@2", "t[1]@8"]);
    }

    #[test]
    fn a_former_topics_letters_come_before_its_successors() {
        let former = LetterEntry { of_former_topic: true, ..LetterEntry::example(0, 9, Some("a")) };
        assert_eq!(order(&[LetterEntry::example(0, 1, Some("a")), former]), ["t[0]@9", "t[0]@1"]);
    }

    #[test]
    fn a_truncate_and_its_tables_letters_hold_each_other_back() {
        let letter = |op, table: &str, key| {
            let mut entry = LetterEntry::example(1, 0, key);
            let change_summary = entry.change_summary.as_mut().unwrap();
            (change_summary.op, change_summary.table) = (op, table.into());
            entry
        };
        let passes = |open: &LetterEntry, later: &LetterEntry| {
            let mut holds = Holds::default();
            holds.stays_open(open);
            holds.check(later).is_ok()
        };
        let undecodable = LetterEntry { change_summary: None, ..LetterEntry::example(0, 0, Some("a")) };
        let (own, other) = (letter(Op::Truncate, "a", None), letter(Op::Truncate, "b", None));
        for row in [letter(Op::Update, "a", Some("a")), letter(Op::Insert, "a", None), undecodable] {
            assert_eq!([passes(&own, &row), passes(&row, &own)], [false; 2]);
            assert_eq!([passes(&other, &row), passes(&row, &other)], [row.change_summary.is_some(); 2]);
        }
    }

    #[test]
    fn an_open_letter_holds_back_only_its_own_row() {
        let mut holds = Holds::default();
        holds.stays_open(&LetterEntry::example(0, 1, Some("a")));
        holds.stays_open(&LetterEntry::example(0, 2, None));
        let passes = |partition, key| holds.check(&LetterEntry::example(partition, 3, key)).is_ok();
        assert_eq!([passes(0, Some("a")), passes(1, Some("a")), passes(0, None)], [false; 3]);
        assert_eq!([passes(0, Some("b")), passes(1, None)], [true; 2]);

        let mut insert = LetterEntry::example(0, 3, None);
        insert.change_summary.as_mut().unwrap().op = Op::Insert;
        assert!(holds.check(&insert).is_ok());
    }
}
