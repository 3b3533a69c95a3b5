//! The schedule of a replica: one transaction at a time, each taking the next entries of every partition.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use deltafan_core::Op;
use tokio::time::Instant;

use super::{BatchBuilder, Next, PendingBatch, Permit, Schedule, TakenByQueue};
use crate::delivery::window::{Entry, Stage, Window};

/// So many changes go together whatever their size, since one that fails is judged by those beside it.
const FEWEST_STEPS: usize = 100;

/// However small the batches, so many entries are read ahead, among which the partitions are put in order.
const FEWEST_READ_AHEAD: usize = 5_000;

/// A transaction costs a replica as much as hundreds of rows, so a batch that is filling fast is left to fill: for so
/// long for each entry, counted from the start of the batch before. Entries that come more slowly than that never wait.
const LINGER_PER_ENTRY: Duration = Duration::from_micros(100);
const MAX_LINGER: Duration = Duration::from_millis(100);

pub struct BatchSchedule {
    builder: BatchBuilder,
    /// Half of the buffer, so that the next batch can be read while one is written.
    most_bytes: usize,
    /// What the last transaction took, if it was rolled back. The next takes no more, or a stream with a bad row now
    /// and then would have each try refused for a new one.
    rolled_back: Option<TakenByQueue>,
    last_began: Option<Instant>,
}

impl BatchSchedule {
    pub fn new(builder: BatchBuilder, buffer: usize) -> Self {
        Self { builder, most_bytes: buffer / 2, rolled_back: None, last_began: None }
    }

    /// Until when the next batch waits for more entries, if it does.
    fn lingers_until(&self, window: &Window, permit: Permit) -> Option<Instant> {
        let entries = window.queued();
        let is_full = entries >= self.builder.sink.batch_size().get() || window.bytes() >= self.most_bytes;
        let may_grow = permit.is_reading && !is_full && !permit.probe && self.rolled_back.is_none();
        Some(self.last_began? + linger(entries)).filter(|until| may_grow && Instant::now() < *until)
    }

    /// Merges the partitions in the source's order. Kafka promises none across partitions, but what it takes from
    /// one row to another (a changed key, a unique value) then mostly arrives as it happened.
    fn take(&self, window: &Window, permit: Permit) -> PendingBatch {
        let candidate = |queue, index| {
            let (slot, entry) = window.nth(queue, index)?;
            let within = |earlier: &TakenByQueue| earlier.get(&queue).is_some_and(|taken| index < taken.entries);
            (slot.arrival <= permit.up_to && self.rolled_back.as_ref().is_none_or(within))
                .then(|| Reverse((source_order(entry), slot)))
        };
        let mut heads: BinaryHeap<_> = (0..window.queues().len()).filter_map(|queue| candidate(queue, 0)).collect();
        let (mut pending, mut waiting, most) =
            (PendingBatch::default(), Vec::new(), self.builder.sink.batch_size().get());
        let mut bytes = 0;
        while pending.steps() < most
            && (bytes <= self.most_bytes || pending.steps() < FEWEST_STEPS)
            && let Some(Reverse((_, slot))) = heads.pop()
        {
            let entry = &window[slot];
            let table =
                entry.change.as_ref().filter(|change| change.source.position.is_some()).map(|change| &change.table.id);
            // Only earlier changes can resolve what a change waits for, and its table's later ones may depend on it.
            if entry.stage == Stage::Pending || table.is_some_and(|table| waiting.contains(&table)) {
                waiting.extend(table);
                continue;
            }
            bytes += entry.bytes();
            heads.extend(candidate(slot.queue, pending.take(slot, window)));
        }
        pending
    }
}

fn linger(entries: usize) -> Duration {
    LINGER_PER_ENTRY.saturating_mul(entries.try_into().unwrap_or(u32::MAX)).min(MAX_LINGER)
}

/// Entries without a change come first, as they wait for nothing. A key change's delete comes before its insert.
pub fn source_order(entry: &Entry) -> Option<([u64; 3], i64, bool)> {
    let change = entry.change.as_ref()?;
    let position = change.source.position.as_ref().map(|position| position.stream_order()).unwrap_or_default();
    Some((position, change.source.committed_at.unix_micros(), change.op != Op::Delete))
}

/// Only a committed checkpoint passes an entry, even one that is skipped.
impl Schedule for BatchSchedule {
    /// More than the batch that is being written and the next would only take memory.
    fn wants_more(&self, window: &Window) -> bool {
        !self.builder.is_busy() || window.queued() / 2 < self.builder.sink.batch_size().get().max(FEWEST_READ_AHEAD)
    }

    fn next(&mut self, window: &mut Window, permit: Permit) -> Next {
        // A letter takes milliseconds, and waiting for it keeps the batch in one piece.
        if self.builder.is_busy() || permit.writing_letters {
            return Next::Nothing;
        }
        if let Some(until) = self.lingers_until(window, permit) {
            return Next::NotBefore(until);
        }
        // A change that times out alone needs later ones beside it, to show whose fault that is.
        self.rolled_back.take_if(|_| permit.probe);
        let mut pending = self.take(window, permit);
        if self.rolled_back.take().is_some() && pending.taken.is_empty() {
            pending = self.take(window, permit);
        }
        let apply = self.builder.alone();
        let Some(write) = self.builder.write(pending, (window, permit.probe), apply) else { return Next::Nothing };
        self.last_began = Some(Instant::now());
        Next::Write(write)
    }

    fn finish(&mut self, took_effect: bool, window: &mut Window) {
        self.rolled_back = self.builder.finish(took_effect, window);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_entries_that_come_fast_are_waited_for_and_not_for_long() {
        let written_after = |per_millisecond: usize| {
            (1..).find(|&millis| linger(millis * per_millisecond) <= Duration::from_millis(millis as u64))
        };
        assert_eq!([1, 10, 11, 1_000_000].map(written_after), [1, 1, 100, 100].map(Some));
    }
}
