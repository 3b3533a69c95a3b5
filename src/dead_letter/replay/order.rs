//! The order of a replay, and which letters have to wait for others.

use std::collections::HashMap;

use deltafan_core::{Failure, Op, Timestamp};

use crate::dead_letter::entry::RowId;
use crate::dead_letter::{Entry, LetterId};

/// Puts letters in each partition's order, and across partitions in the order of their commits.
pub fn as_at_the_source(mut entries: Vec<&Entry>) -> Vec<&Entry> {
    entries.sort_by_key(|entry| (&entry.origin.partition, !entry.of_former_topic, entry.origin.offset));
    let mut timed = Vec::with_capacity(entries.len());
    for partition in entries.chunk_by(|a, b| a.origin.partition == b.origin.partition) {
        // Commit times are only nearly in order, so within a partition they are not allowed to fall.
        let mut latest = Timestamp::NEG_INFINITY;
        for &entry in partition {
            latest = entry.gist.as_ref().map_or(latest, |gist| latest.max(gist.committed_at));
            timed.push((latest, entry));
        }
    }
    timed.sort_by_key(|(latest, _)| *latest);
    timed.into_iter().map(|(_, entry)| entry).collect()
}

/// For each row, the first letter that stays open. No later one may overtake it.
#[derive(Default)]
pub struct Holds(HashMap<RowId, LetterId>);

impl Holds {
    pub fn stays_open(&mut self, entry: &Entry) {
        self.0.entry(entry.row).or_insert(entry.id);
    }

    pub fn check(&self, entry: &Entry) -> Result<(), Failure> {
        // An insert into a table without a key is a row of its own, which nothing earlier can be about.
        let is_new_row = matches!((entry.row, entry.op()), (RowId::Keyless(_), Some(Op::Insert | Op::Snapshot)));
        match self.0.get(&entry.row) {
            Some(earlier) if !is_new_row => {
                Err(Failure::rejected("held_back", format!("held back behind {earlier}, an earlier letter of its row"))
                    .with_fix("replay or discard that one first"))
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn committed_at(micros: i64, mut entry: Entry) -> Entry {
        entry.gist.as_mut().unwrap().committed_at = Timestamp::from_unix_micros(micros);
        entry
    }

    fn order(entries: &[Entry]) -> Vec<String> {
        as_at_the_source(entries.iter().collect()).iter().map(|entry| entry.origin.to_string()).collect()
    }

    #[test]
    fn offsets_outrank_commit_times_within_a_partition_only() {
        let entry = |partition, offset, micros| committed_at(micros, Entry::example(partition, offset, Some("a")));
        let entries = [entry(0, 2, 10), entry(1, 8, 40), entry(0, 1, 30), entry(1, 7, 20)];
        assert_eq!(order(&entries), ["t[1]@7", "t[0]@1", "t[0]@2", "t[1]@8"]);
    }

    #[test]
    fn a_former_topics_letters_come_before_its_successors() {
        let former = Entry { of_former_topic: true, ..Entry::example(0, 9, Some("a")) };
        assert_eq!(order(&[Entry::example(0, 1, Some("a")), former]), ["t[0]@9", "t[0]@1"]);
    }

    #[test]
    fn an_open_letter_holds_back_only_its_own_row() {
        let mut holds = Holds::default();
        holds.stays_open(&Entry::example(0, 1, Some("a")));
        holds.stays_open(&Entry::example(0, 2, None));
        let passes = |partition, key| holds.check(&Entry::example(partition, 3, key)).is_ok();
        assert_eq!([passes(0, Some("a")), passes(1, Some("a")), passes(0, None)], [false; 3]);
        assert_eq!([passes(0, Some("b")), passes(1, None)], [true; 2]);

        let mut insert = Entry::example(0, 3, None);
        insert.gist.as_mut().unwrap().op = Op::Insert;
        assert!(holds.check(&insert).is_ok());
    }
}
