//! The schedule of a stream sink, and of any replay: one row's changes strictly in turn, different rows side by side.

mod message_batches;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use deltafan_core::{Change, Op, StreamLimits};
use tokio::time::Instant;

use super::rate_limit::RateLimit;
use super::ready::{Order, Ready};
use super::row_queues::RowQueues;
use super::{Next, Permit, Schedule, Write, Writer};
use crate::delivery::metrics::Outcome;
use crate::delivery::monitor::HotRow;
use crate::delivery::window::{Arrival, Entry, Slot, Stage, Window};
use crate::ports::Hold;

pub struct RowSchedule {
    writer: Arc<dyn Writer>,
    limits: StreamLimits,
    rows: RowQueues,
    /// The first entries of their rows that may be sent.
    ready: Ready,
    /// Those whose rows' letters are being replayed. They are looked at again with each tick.
    waiting: Vec<Slot>,
    /// A truncate concerns every row, so it waits for all before it, and all after it wait for it.
    truncates: BTreeSet<Slot>,
    /// For each queue, the latest entry that was sent or became a letter.
    furthest: BTreeMap<usize, Arrival>,
    in_flight: usize,
    pub(super) rate_limit: RateLimit,
    /// How many probes there have been in a row.
    probes: usize,
    /// The batches of messages that have failed, by their leads.
    failed_batches: BTreeMap<Slot, Vec<Slot>>,
    /// When a batch that is not full has waited long enough.
    batch_due: Option<Instant>,
}

impl RowSchedule {
    pub fn new(writer: Arc<dyn Writer>, order: Order) -> Self {
        Self {
            limits: writer.limits(),
            rate_limit: RateLimit::new(writer.limits().per_second),
            writer,
            rows: RowQueues::default(),
            ready: Ready::new(order),
            waiting: Vec::new(),
            truncates: BTreeSet::new(),
            furthest: BTreeMap::new(),
            in_flight: 0,
            probes: 0,
            failed_batches: BTreeMap::new(),
            batch_due: None,
        }
    }

    /// Admits an entry that no truncate can be beside.
    pub(super) fn admit_alone(&mut self, slot: Slot, window: &Window) {
        if window[slot].change.as_ref().is_some_and(|change| self.rows.push(slot, change)) {
            self.ready.insert(slot);
        }
    }

    /// The latest arrival that no truncate holds back.
    fn truncate_limit(&self, window: &Window) -> Arrival {
        match self.truncates.first() {
            None => Arrival(u64::MAX),
            Some(truncate) if window.oldest() >= Some(truncate.arrival) => truncate.arrival,
            Some(truncate) => Arrival(truncate.arrival.0 - 1),
        }
    }

    fn is_due(&self, window: &Window, permit: Permit) -> impl Fn(&Slot) -> bool + Copy + use<'_> {
        let up_to = permit.up_to.min(self.truncate_limit(window));
        move |slot| {
            slot.arrival <= up_to && (!permit.is_ending || self.furthest.get(&slot.queue) >= Some(&slot.arrival))
        }
    }

    fn is_first_of_row(&self, slot: Slot, window: &Window) -> bool {
        self.rows.of(slot, window).is_some_and(|row| row.front() == Some(&slot))
    }

    /// Rows that always fail must not pass for an outage that never ends, so every other probe tries a new one.
    fn choose_probe(&self, window: &Window, permit: Permit) -> Option<Slot> {
        if !permit.probe || self.probes.is_multiple_of(2) {
            return None;
        }
        let is_due = self.is_due(window, permit);
        let untried: Vec<_> = self.ready.in_turn(is_due).filter(|slot| !window[*slot].was_written).collect();
        let of_one_partition = untried.chunk_by(|a, b| a.queue == b.queue).next().map(<[Slot]>::to_vec);
        fastrand::choice(of_one_partition.unwrap_or_else(|| self.ready.in_turn(is_due).collect()))
    }

    fn choose(&self, window: &Window, permit: Permit) -> Vec<Slot> {
        if let Some(probe) = self.choose_probe(window, permit) {
            return vec![probe];
        }
        let is_due = self.is_due(window, permit);
        let adds_keyless_row = |slot: &Slot| {
            let adds = |change: &Arc<Change>| change.key.is_empty() && matches!(change.op, Op::Insert | Op::Snapshot);
            let is_ready_to_add = |it: &Entry| it.stage == Stage::Ready && it.change.as_ref().is_some_and(adds);
            is_due(slot) && window.get(*slot).is_some_and(is_ready_to_add)
        };
        // Each keyless insert is a row of its own, so a run of them may share a batch.
        let run = |first: Slot| {
            let row = adds_keyless_row(&first).then(|| self.rows.of(first, window)).flatten();
            std::iter::once(first).chain(row.into_iter().flatten().copied().skip(1).take_while(adds_keyless_row))
        };
        self.ready.in_turn(is_due).flat_map(run).take(self.limits.batch.get()).collect()
    }

    /// The next write of a sink that answers for each message by itself.
    fn next_messages(&mut self, window: &Window, permit: Permit) -> Next {
        let mut slots = self.choose(window, permit);
        if slots.is_empty() {
            return Next::Nothing;
        }
        // Within a run of keyless inserts, an entry is held only when it has come to the front.
        let mut held: Vec<_> = slots.iter().filter_map(|&slot| Some((slot, self.writer.hold(slot, window)?))).collect();
        if let Some((within_run, _)) = held.iter().find(|(slot, _)| !self.is_first_of_row(*slot, window)) {
            slots.truncate(slots.iter().take_while(|slot| *slot != within_run).count());
            held.retain(|(slot, _)| self.is_first_of_row(*slot, window));
        }
        if !held.is_empty() {
            return self.hold_back(held);
        }
        self.begin_write(&slots, permit);
        slots.sort_unstable();
        let changes = slots.iter().filter_map(|&slot| Some((slot, window[slot].change.clone()?))).collect();
        let writer = self.writer.clone();
        Next::Write(Write { slots, call: Box::pin(async move { writer.write(changes).await }) })
    }

    fn hold_back(&mut self, held: Vec<(Slot, Hold)>) -> Next {
        let mut letters = Vec::new();
        for (slot, hold) in held {
            self.ready.take(slot);
            match hold {
                Hold::Letter(failure) => letters.push((slot, failure)),
                Hold::Wait => self.waiting.push(slot),
            }
        }
        Next::Held(letters)
    }

    fn begin_write(&mut self, slots: &[Slot], permit: Permit) {
        for &slot in slots {
            self.ready.take(slot);
            self.reach(slot);
        }
        self.rate_limit.start_call();
        self.in_flight += 1;
        self.probes = if permit.probe { self.probes + 1 } else { 0 };
    }

    fn reach(&mut self, slot: Slot) {
        let furthest = self.furthest.entry(slot.queue).or_default();
        *furthest = slot.arrival.max(*furthest);
    }
}

impl Schedule for RowSchedule {
    fn is_transactional(&self) -> bool {
        false
    }

    fn admit(&mut self, slot: Slot, window: &Window) {
        if window[slot].change.as_ref().is_some_and(|change| change.op == Op::Truncate) {
            self.truncates.insert(slot);
        }
        self.admit_alone(slot, window);
    }

    fn retry(&mut self, slot: Slot, window: &Window) {
        if self.is_first_of_row(slot, window) {
            self.ready.insert(slot);
        }
    }

    fn settle(&mut self, slot: Slot, window: &mut Window) {
        self.dissolve_batch(slot, window);
        if let Some(next) = self.rows.remove(slot, window).filter(|next| window[*next].stage == Stage::Ready) {
            self.ready.insert(next);
        }
        if window[slot].stage == Stage::Settled(Outcome::DeadLettered) {
            self.reach(slot);
        }
        self.truncates.remove(&slot);
        window.release(slot);
    }

    fn next(&mut self, window: &mut Window, permit: Permit) -> Next {
        if self.ready.is_empty() || self.in_flight >= self.limits.in_flight.get() {
            return Next::Nothing;
        }
        if let Some(at) = self.rate_limit.not_before() {
            return Next::NotBefore(at);
        }
        match self.writer.limits().as_one {
            Some(limits) => self.next_batch(window, permit, limits),
            None => self.next_messages(window, permit),
        }
    }

    fn regroup(&mut self, slots: Vec<Slot>, is_split: bool, window: &mut Window) -> Vec<(Slot, usize)> {
        self.keep_batch(slots, is_split, window)
    }

    fn finish(&mut self, _took_effect: bool, _window: &mut Window) {
        self.in_flight -= 1;
    }

    fn tick(&mut self) {
        self.waiting.drain(..).for_each(|slot| self.ready.insert(slot));
    }

    fn make_room(&mut self, window: &mut Window, buffer: usize) {
        if !self.ready.is_empty() {
            return;
        }
        window.defer_unsettled();
        // Evicted entries take some room too.
        if window.evicted_bytes() < buffer / 2 {
            self.rows.evict(window, buffer);
        }
    }

    fn take_unread(&mut self, window: &Window, buffer: usize) -> Vec<Slot> {
        self.rows.take_unread(window, buffer)
    }

    fn hot_row(&self, window: &Window) -> Option<HotRow> {
        self.rows.hottest(window)
    }
}
