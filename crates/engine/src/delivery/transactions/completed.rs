//! Which transactions have been completed, for a source whose END records have no position.
//!
//! A binary log's times are whole seconds, so they cannot tell a new END from one that is sent again. Its ids can: a
//! GTID such as `0-1-23` and a position such as `file=binlog.000003,pos=1207` both end in a number that rises.

use serde::{Deserialize, Serialize};

use crate::delivery::resend::digest;

const MAX_SERIES: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Completed {
    /// Of the transactions that committed up to this time, nothing is known.
    unknown_until_ms: i64,
    /// A digest of what the ids begin with, and the highest number that they ended in. The most recent is last.
    series: Vec<(u64, u64)>,
}

impl Completed {
    pub fn after(committed_ms: i64) -> Self {
        Self { unknown_until_ms: committed_ms, series: Vec::new() }
    }

    /// Whether a transaction has surely not been completed.
    pub fn excludes(&self, id: &str, committed_ms: i64) -> bool {
        committed_ms > self.unknown_until_ms && !self.has_passed(id)
    }

    /// Whether this transaction or a later one of its series has been completed.
    pub fn has_passed(&self, id: &str) -> bool {
        let (name, number) = split(id);
        self.series.iter().any(|&(other, highest)| other == name && number <= highest)
    }

    /// `latest_ms` is the greatest commit time so far.
    pub fn add(&mut self, id: &str, latest_ms: i64) {
        let (name, number) = split(id);
        let known = self.series.extract_if(.., |(other, _)| *other == name).next();
        self.series.push((name, known.map_or(number, |(_, highest)| highest.max(number))));
        if self.series.len() > MAX_SERIES {
            self.series.remove(0);
            self.unknown_until_ms = latest_ms;
        }
    }
}

fn split(id: &str) -> (u64, u64) {
    let (name, number) = id.split_at(id.trim_end_matches(|c: char| c.is_ascii_digit()).len());
    number.parse().map_or_else(|_| (digest(id.as_bytes()), 0), |number| (digest(name.as_bytes()), number))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_transaction_is_new_if_its_series_has_not_come_so_far() {
        let mut completed = Completed::after(1_000);
        ["0-1-9", "file=binlog.000003,pos=1207", "no number"].iter().for_each(|id| completed.add(id, 2_000));
        for id in ["0-1-10", "1-1-2", "file=binlog.000003,pos=1300", "file=binlog.000004,pos=4"] {
            assert_eq!([completed.excludes(id, 2_000), completed.excludes(id, 1_000)], [true, false], "{id}");
        }
        for id in ["0-1-9", "0-1-8", "file=binlog.000003,pos=900", "no number"] {
            assert!(!completed.excludes(id, 2_000), "{id}");
        }
    }

    #[test]
    fn a_forgotten_series_does_not_pass_for_a_new_one() {
        let mut completed = Completed::after(0);
        (0..=MAX_SERIES).for_each(|domain| completed.add(&format!("{domain}-1-9"), 2_000));
        assert!(!completed.excludes("0-1-9", 2_000));
    }
}
