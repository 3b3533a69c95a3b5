//! The order of a replay, and which letters have to wait for others.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use deltafan_core::{Failure, Op, Timestamp};

use crate::dead_letter::entry::RowId;
use crate::dead_letter::{LetterEntry, LetterId};

/// The code of a letter that a replay leaves open behind an earlier one.
pub const HELD_BACK: &str = "held_back";

/// Puts letters in each partition's order, and across partitions in the order of their commits.
pub fn as_at_the_source(mut entries: Vec<&LetterEntry>) -> Vec<&LetterEntry> {
    entries.sort_by_key(|entry| (&entry.origin.partition, !entry.of_former_topic, entry.origin.offset));
    let mut timed = Vec::with_capacity(entries.len());
    for partition in entries.chunk_by(|a, b| a.origin.partition == b.origin.partition) {
        // Commit times are only nearly in order, so within a partition they are not allowed to fall.
        // A truncate and the inserts of its transaction share one, and only their positions tell.
        let mut latest = (Timestamp::NEG_INFINITY, None);
        for &entry in partition {
            latest = entry.change_summary.as_ref().map_or(latest, |it| latest.max((it.committed_at, it.position)));
            timed.push((latest, entry));
        }
    }
    timed.sort_by_key(|(latest, _)| *latest);
    timed.into_iter().map(|(_, entry)| entry).collect()
}

/// For each of the letters, which are in a replay's order, whether it `stays_open` or is behind one that does.
pub fn at_or_behind(letters: &[&LetterEntry], stays_open: impl Fn(&LetterEntry) -> bool) -> Vec<bool> {
    let mut holds = Holds::default();
    let mark = |(index, entry): (usize, &&LetterEntry)| {
        let is_marked = stays_open(entry) || holds.check(index, entry).is_err();
        if is_marked {
            holds.stays_open(index, entry);
        }
        is_marked
    };
    letters.iter().enumerate().map(mark).collect()
}

/// The letters that stay open. No later one of the same row may overtake them, and a truncate is about every row.
#[derive(Default)]
pub struct Holds {
    indexes: HashSet<usize>,
    rows: HashMap<RowId, Open>,
    tables: FirstOpenByTable,
    truncates: FirstOpenByTable,
}

/// A letter, after its index in the replay's order. Letters fail out of that order, and only the first counts.
type Open = (usize, LetterId);

/// The first letter of each table, by topic. A record that cannot be decoded may be of any table of its topic.
#[derive(Default)]
struct FirstOpenByTable(HashMap<Arc<str>, HashMap<Option<Arc<str>>, Open>>);

impl FirstOpenByTable {
    fn add(&mut self, open: Open, entry: &LetterEntry) {
        let firsts = self.0.entry(entry.origin.partition.topic.clone()).or_default();
        firsts.entry(entry.table().cloned()).and_modify(|first| *first = open.min(*first)).or_insert(open);
    }

    fn of_table(&self, entry: &LetterEntry) -> Option<&Open> {
        let firsts = self.0.get(&entry.origin.partition.topic)?.iter();
        let of_table = firsts.filter(|(table, _)| table.as_ref().zip(entry.table()).is_none_or(|(a, b)| a == b));
        of_table.map(|(_, open)| open).min()
    }
}

impl Holds {
    pub fn stays_open(&mut self, index: usize, entry: &LetterEntry) {
        let open = (index, entry.id);
        self.indexes.insert(index);
        self.tables.add(open, entry);
        if entry.is_truncate() {
            self.truncates.add(open, entry);
        } else {
            self.rows.entry(entry.row).and_modify(|first| *first = open.min(*first)).or_insert(open);
        }
    }

    pub fn is_open(&self, index: usize) -> bool {
        self.indexes.contains(&index)
    }

    pub fn check(&self, index: usize, entry: &LetterEntry) -> Result<(), Failure> {
        let if_earlier = |open: Option<&Open>, what| open.filter(|(at, _)| *at < index).map(|(_, id)| (*id, what));
        // An insert into a table without a key is a row of its own, which no earlier row can be about.
        let is_new_row = matches!((entry.row, entry.op()), (RowId::Keyless(_), Some(Op::Insert | Op::Snapshot)));
        let hold = if entry.is_truncate() {
            if_earlier(self.tables.of_table(entry), "letter of its table")
        } else {
            let row = if_earlier(self.rows.get(&entry.row).filter(|_| !is_new_row), "letter of its row");
            row.or(if_earlier(self.truncates.of_table(entry), "truncate of its table"))
        };
        hold.map_or(Ok(()), |(earlier, what)| {
            Err(Failure::rejected(HELD_BACK, format!("held back behind {earlier}, an earlier {what}"))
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
            holds.stays_open(0, open);
            holds.check(1, later).is_ok()
        };
        let undecodable = LetterEntry { change_summary: None, ..LetterEntry::example(0, 0, Some("a")) };
        let (own, other) = (letter(Op::Truncate, "a", None), letter(Op::Truncate, "b", None));
        for row in [letter(Op::Update, "a", Some("a")), letter(Op::Insert, "a", None), undecodable] {
            assert_eq!([passes(&own, &row), passes(&row, &own)], [false; 2]);
            assert_eq!([passes(&other, &row), passes(&row, &other)], [row.change_summary.is_some(); 2]);
        }
    }

    #[test]
    fn a_letter_that_fails_first_does_not_hold_back_an_earlier_one() {
        let letters = [0, 1, 2, 3].map(|offset| LetterEntry::example(0, offset, Some("a")));
        let mut holds = Holds::default();
        holds.stays_open(2, &letters[2]);
        assert!(holds.check(0, &letters[0]).is_ok());
        holds.stays_open(0, &letters[0]);
        for index in [1, 3] {
            assert!(holds.check(index, &letters[index]).unwrap_err().message.contains(&letters[0].id.to_string()));
        }
    }

    #[test]
    fn an_open_letter_holds_back_only_its_own_row() {
        let mut holds = Holds::default();
        holds.stays_open(0, &LetterEntry::example(0, 1, Some("a")));
        holds.stays_open(1, &LetterEntry::example(0, 2, None));
        let passes = |partition, key| holds.check(2, &LetterEntry::example(partition, 3, key)).is_ok();
        assert_eq!([passes(0, Some("a")), passes(1, Some("a")), passes(0, None)], [false; 3]);
        assert_eq!([passes(0, Some("b")), passes(1, None)], [true; 2]);

        let mut insert = LetterEntry::example(0, 3, None);
        insert.change_summary.as_mut().unwrap().op = Op::Insert;
        assert!(holds.check(2, &insert).is_ok());
    }
}
