//! What a worker counts.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use prometheus_client::metrics::histogram::Histogram;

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
    OutboxEvent,
    /// A snapshot row that `deltafan backfill` fetched for another sink.
    OtherBackfill,
}

impl Outcome {
    const NAMES: [&str; 11] = [
        "delivered",
        "dead_lettered",
        "resent",
        "filtered",
        "tombstone",
        "heartbeat",
        "schema_change",
        "transaction",
        "logical_message",
        "outbox_event",
        "other_backfill",
    ];
}

/// By outcome.
pub type Counts = [u64; Outcome::NAMES.len()];

/// All since the process started.
#[derive(Default)]
pub struct Metrics {
    outcomes: [AtomicU64; Outcome::NAMES.len()],
    retries: AtomicU64,
    replayed: AtomicU64,
    letters: Mutex<BTreeMap<&'static str, u64>>,
    buffered: AtomicUsize,
    /// From a change's commit at the source to its delivery.
    pub delays: Delays,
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

    /// How many letters the replays in this process have delivered.
    pub fn replayed(&self) -> u64 {
        self.replayed.load(Relaxed)
    }

    pub fn count_replayed(&self) {
        self.replayed.fetch_add(1, Relaxed);
    }

    /// The dead letters written, by code.
    pub fn letters(&self) -> BTreeMap<&'static str, u64> {
        self.letters.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// The bytes of the records that are read but not passed.
    pub fn buffered(&self) -> usize {
        self.buffered.load(Relaxed)
    }

    pub(super) fn count(&self, outcome: Outcome, records: u64) {
        self.outcomes[outcome as usize].fetch_add(records, Relaxed);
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

/// A histogram of durations.
pub struct Delays(Histogram);

const BOUNDS_SECONDS: [f64; 14] = [0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.0, 5.0, 10.0, 30.0, 60.0, 300.0, 3600.0];

impl Default for Delays {
    fn default() -> Self {
        Self(Histogram::new(BOUNDS_SECONDS))
    }
}

impl Delays {
    pub(super) fn observe(&self, delay: Duration) {
        self.0.observe(delay.as_secs_f64());
    }

    /// In seconds. It shares its counts with this one.
    pub fn histogram(&self) -> Histogram {
        self.0.clone()
    }
}

#[cfg(test)]
mod tests {
    use prometheus_client::encoding::prometheus_text;
    use prometheus_client::registry::Registry;

    use super::*;

    #[test]
    fn a_bound_includes_its_own_duration_and_all_shorter_ones() {
        let (delays, mut registry, mut text) = (Delays::default(), Registry::default(), String::new());
        [0, 10_000, 10_001, 7_200_000_000].map(Duration::from_micros).into_iter().for_each(|it| delays.observe(it));
        registry.register("delay", "", delays.histogram());
        prometheus_text::encode(&mut text, &registry).unwrap();
        for (bound, count) in [("0.01", 2), ("0.025", 3), ("3600", 3), ("+Inf", 4)] {
            assert!(text.contains(&format!("delay_bucket{{le=\"{bound}\"}} {count}\n")), "{text}");
        }
        assert!(text.contains("delay_sum 7200.020001"), "{text}");
    }
}
