//! What a worker counts.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

/// Why an offset may move past a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Delivered,
    DeadLettered,
    Resent,
    Filtered,
    Tombstone,
    Heartbeat,
    SchemaChange,
    Transaction,
    LogicalMessage,
}

impl Outcome {
    const NAMES: [&str; 9] = [
        "delivered",
        "dead_lettered",
        "resent",
        "filtered",
        "tombstone",
        "heartbeat",
        "schema_change",
        "transaction",
        "logical_message",
    ];
}

/// By outcome.
pub type Counts = [u64; Outcome::NAMES.len()];

/// All since the process started.
#[derive(Default)]
pub struct Metrics {
    outcomes: [AtomicU64; Outcome::NAMES.len()],
    retries: AtomicU64,
    letters: Mutex<BTreeMap<&'static str, u64>>,
    buffered: AtomicUsize,
    /// From a change's commit at the source to its delivery.
    pub delays: Histogram,
}

impl Metrics {
    /// How many records ended each way, by the outcome's name.
    pub fn outcomes(&self) -> impl Iterator<Item = (&'static str, u64)> {
        Outcome::NAMES.into_iter().zip(self.outcomes.iter().map(|count| count.load(Relaxed)))
    }

    pub fn of(&self, outcome: Outcome) -> u64 {
        self.outcomes[outcome as usize].load(Relaxed)
    }

    /// How often a change, a batch or a connection was tried again.
    pub fn retries(&self) -> u64 {
        self.retries.load(Relaxed)
    }

    /// The dead letters written, by code.
    pub fn letters(&self) -> BTreeMap<&'static str, u64> {
        self.letters.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// The bytes of the records that are read but not passed.
    pub fn buffered(&self) -> usize {
        self.buffered.load(Relaxed)
    }

    pub(super) fn count(&self, outcome: Outcome) {
        self.outcomes[outcome as usize].fetch_add(1, Relaxed);
    }

    pub(super) fn count_all(&self, counts: &Counts) {
        for (total, count) in self.outcomes.iter().zip(counts) {
            total.fetch_add(*count, Relaxed);
        }
    }

    pub(super) fn count_retry(&self) {
        self.retries.fetch_add(1, Relaxed);
    }

    pub(super) fn count_letter(&self, code: &'static str) {
        *self.letters.lock().unwrap_or_else(PoisonError::into_inner).entry(code).or_default() += 1;
    }

    pub(super) fn set_buffered(&self, bytes: usize) {
        self.buffered.store(bytes, Relaxed);
    }
}

/// Counts durations by the least bound that each keeps to.
#[derive(Default)]
pub struct Histogram {
    /// The last is for those beyond every bound.
    counts: [AtomicU64; BOUNDS_MILLIS.len() + 1],
    /// Microseconds would overflow within a backlog of some hundred million changes that are a day old.
    sum_millis: AtomicU64,
}

const BOUNDS_MILLIS: [u64; 14] =
    [10, 25, 50, 100, 250, 500, 1_000, 2_000, 5_000, 10_000, 30_000, 60_000, 300_000, 3_600_000];

impl Histogram {
    pub(super) fn observe(&self, delay: Duration) {
        let millis = u64::try_from(delay.as_micros().div_ceil(1_000)).unwrap_or(u64::MAX);
        self.counts[BOUNDS_MILLIS.partition_point(|bound| *bound < millis)].fetch_add(1, Relaxed);
        self.sum_millis.fetch_add(millis, Relaxed);
    }

    /// Each bound with the number of durations within it. The last has no bound, and so counts them all.
    pub fn cumulative(&self) -> impl Iterator<Item = (Option<Duration>, u64)> {
        let bounds = BOUNDS_MILLIS.into_iter().map(|millis| Some(Duration::from_millis(millis))).chain([None]);
        bounds.zip(self.counts.iter().scan(0, |total, count| {
            *total += count.load(Relaxed);
            Some(*total)
        }))
    }

    pub fn sum(&self) -> Duration {
        Duration::from_millis(self.sum_millis.load(Relaxed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bound_includes_its_own_duration_and_all_shorter_ones() {
        let histogram = Histogram::default();
        [0, 10_000, 10_001, 7_200_000_000].map(Duration::from_micros).into_iter().for_each(|it| histogram.observe(it));
        let counts: Vec<_> = histogram.cumulative().collect();
        assert_eq!(counts[..2], [(Some(Duration::from_millis(10)), 2), (Some(Duration::from_millis(25)), 3)]);
        assert_eq!(counts[counts.len() - 2..], [(Some(Duration::from_secs(3_600)), 3), (None, 4)]);
        assert_eq!(histogram.sum(), Duration::from_millis(7_200_021));
    }
}
