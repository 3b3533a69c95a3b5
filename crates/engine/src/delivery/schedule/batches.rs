//! The schedule of a replica: one transaction at a time, each taking the next entries of every partition.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use deltafan_core::Op;
use tokio::time::Instant;

use super::next_batch::NextBatch;
use super::{BatchBuilder, Next, PendingBatch, Permit, Schedule, TakenByQueue};
use crate::delivery::window::{Entry, Stage, Window};

/// So many changes go together whatever their size, since one that fails is judged by those beside it.
const FEWEST_STEPS: usize = 100;

pub struct BatchSchedule {
    builder: BatchBuilder,
    /// Half of the buffer, so that the next batch can be read while one is written.
    most_bytes: usize,
    /// What the last transaction took, if it was rolled back. The next takes no more, or a stream with a bad row now
    /// and then would have each try refused for a new one.
    rolled_back: Option<TakenByQueue>,
    next_batch: NextBatch,
}

impl BatchSchedule {
    pub fn new(builder: BatchBuilder, buffer: usize) -> Self {
        Self { builder, most_bytes: buffer / 2, rolled_back: None, next_batch: NextBatch::default() }
    }

    fn batch_size(&self) -> usize {
        self.builder.sink.batch_size().get()
    }

    /// Merges the partitions in the source's order. Kafka promises none across partitions, but what it takes from
    /// one row to another (a changed key, a unique value) then mostly arrives as it happened.
    fn take(&mut self, window: &Window, permit: Permit) -> PendingBatch {
        let candidate = |queue, index| {
            let (slot, entry) = window.nth(queue, index)?;
            let within = |earlier: &TakenByQueue| earlier.get(&queue).is_some_and(|taken| index < taken.entries);
            (slot.arrival <= permit.up_to && self.rolled_back.as_ref().is_none_or(within))
                .then(|| Reverse((source_order(entry), slot)))
        };
        let mut heads: BinaryHeap<_> = (0..window.queues().len()).filter_map(|queue| candidate(queue, 0)).collect();
        let (mut pending, mut waiting, most) = (PendingBatch::default(), Vec::new(), self.batch_size());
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
        let taken: usize = pending.taken.values().map(|share| share.entries).sum();
        self.next_batch.held_up = if heads.is_empty() { window.queued() - taken } else { 0 };
        pending
    }
}

/// Entries without a change come first, as they wait for nothing. A key change's delete comes before its insert.
pub fn source_order(entry: &Entry) -> Option<([u64; 3], i64, bool)> {
    let change = entry.change.as_ref()?;
    let position = change.source.position.as_ref().map(|position| position.stream_order()).unwrap_or_default();
    Some((position, change.source.committed_at.unix_micros(), change.op != Op::Delete))
}

/// Only a committed checkpoint passes an entry, even one that is skipped.
impl Schedule for BatchSchedule {
    fn wants_more(&self, window: &Window) -> bool {
        !self.builder.is_busy() || !self.next_batch.is_read(window.queued(), self.batch_size())
    }

    fn next(&mut self, window: &mut Window, permit: Permit) -> Next {
        // A letter takes milliseconds, and waiting for it keeps the batch in one piece.
        if self.builder.is_busy() || permit.writing_letters {
            return Next::Nothing;
        }
        let may_grow = permit.is_reading && window.bytes() < self.most_bytes && self.rolled_back.is_none();
        let until = self.next_batch.lingers_until(window.queued(), self.batch_size(), Instant::now());
        if let Some(until) = until.filter(|_| may_grow && !permit.probe) {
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
        self.next_batch.last_began = Some(Instant::now());
        Next::Write(write)
    }

    fn finish(&mut self, took_effect: bool, window: &mut Window) {
        self.rolled_back = self.builder.finish(took_effect, window);
    }
}
