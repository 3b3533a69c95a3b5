//! The schedule of a stream sink, and of any replay: one row's changes strictly in turn, different rows side by side.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::hash::BuildHasher;
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use deltafan_core::{Change, Op, StreamLimits};
use tokio::time::Instant;

use super::{Next, Permit, Schedule, Write, Writer};
use crate::delivery::window::{Arrival, Slot, Stage, Window};

/// Timers fire up to about this late. The rate limit lets a late request make that up, and no more.
const TIMER_SLACK: Duration = Duration::from_millis(2);

pub struct RowSchedule {
    writer: Arc<dyn Writer>,
    limits: StreamLimits,
    /// The unsettled entries of each row, by a hash of the row. Rows that collide merely wait for each other.
    rows: HashMap<u64, VecDeque<Slot>>,
    /// The first entries of their rows that may be sent.
    ready: BTreeSet<Slot>,
    /// A truncate concerns every row, so it waits for all before it, and all after it wait for it.
    truncates: BTreeSet<Slot>,
    in_flight: usize,
    next_start: Instant,
    last_probe: Option<Slot>,
}

impl RowSchedule {
    pub fn new(writer: Arc<dyn Writer>) -> Self {
        Self {
            limits: writer.limits(),
            writer,
            rows: HashMap::new(),
            ready: BTreeSet::new(),
            truncates: BTreeSet::new(),
            in_flight: 0,
            next_start: Instant::now(),
            last_probe: None,
        }
    }

    /// Rows without a key cannot be told apart, so those of one partition count as one.
    fn row_of(&self, slot: Slot, change: &Change) -> u64 {
        let queue = change.key.is_empty().then_some(slot.queue);
        self.rows.hasher().hash_one((&change.table.id, change.key_identity(), queue))
    }

    fn row(&self, slot: Slot, window: &Window) -> Option<&VecDeque<Slot>> {
        self.rows.get(&self.row_of(slot, window[slot].change.as_ref()?))
    }

    /// The latest arrival that no truncate holds back.
    fn truncate_limit(&self, window: &Window) -> Arrival {
        match self.truncates.first() {
            None => Arrival(u64::MAX),
            Some(truncate) if window.fronts().all(|(front, _)| front >= *truncate) => truncate.arrival,
            Some(truncate) => Arrival(truncate.arrival.0 - 1),
        }
    }

    fn take(&mut self, window: &Window, permit: Permit) -> Vec<Slot> {
        let up_to = permit.up_to.min(self.truncate_limit(window));
        let allowed = |slot: &Slot| slot.arrival <= up_to;
        // Probes take turns, or one row that always fails would pass for an outage that never ends.
        let later = |last| self.ready.range((Bound::Excluded(last), Bound::Unbounded)).next().copied().filter(allowed);
        let from = self.last_probe.filter(|_| permit.probe).and_then(later).map_or(Bound::Unbounded, Bound::Included);

        let adds_keyless_row = |slot: &Slot| {
            let adds = |change: &Arc<Change>| change.key.is_empty() && matches!(change.op, Op::Insert | Op::Snapshot);
            allowed(slot) && window[*slot].stage == Stage::Ready && window[*slot].change.as_ref().is_some_and(adds)
        };
        // Each keyless insert is a row of its own, so a run of them may share a batch.
        let run = |first: Slot| {
            let row = adds_keyless_row(&first).then(|| self.row(first, window)).flatten();
            std::iter::once(first).chain(row.into_iter().flatten().copied().skip(1).take_while(adds_keyless_row))
        };
        let firsts = self.ready.range((from, Bound::Unbounded)).copied().take_while(allowed);
        let mut slots: Vec<_> = firsts.flat_map(run).take(self.limits.batch.get()).collect();
        slots.sort_unstable();
        for slot in &slots {
            self.ready.remove(slot);
        }
        if permit.probe {
            self.last_probe = slots.last().copied().or(self.last_probe);
        }
        slots
    }
}

impl Schedule for RowSchedule {
    fn is_transactional(&self) -> bool {
        false
    }

    fn admit(&mut self, slot: Slot, window: &Window) {
        let Some(change) = &window[slot].change else { return };
        if change.op == Op::Truncate {
            self.truncates.insert(slot);
        }
        let row = self.rows.entry(self.row_of(slot, change)).or_default();
        row.push_back(slot);
        if row.len() == 1 {
            self.ready.insert(slot);
        }
    }

    fn retry(&mut self, slot: Slot, window: &Window) {
        if self.row(slot, window).and_then(VecDeque::front) == Some(&slot) {
            self.ready.insert(slot);
        }
    }

    fn settle(&mut self, slot: Slot, window: &mut Window) {
        let name = window[slot].change.as_ref().map(|change| self.row_of(slot, change));
        if let Some((name, row)) = name.and_then(|name| Some((name, self.rows.get_mut(&name)?))) {
            let was_first = row.front() == Some(&slot);
            if let Ok(index) = row.binary_search(&slot) {
                row.remove(index);
            }
            match row.front() {
                Some(&next) if was_first && window[next].stage == Stage::Ready => drop(self.ready.insert(next)),
                Some(_) => {}
                None => drop(self.rows.remove(&name)),
            }
        }
        self.truncates.remove(&slot);
        window.release(slot);
        window.pass(slot.queue, usize::MAX);
    }

    fn next(&mut self, window: &Window, permit: Permit) -> Next {
        if self.ready.is_empty() || self.in_flight >= self.limits.in_flight.get() {
            return Next::Nothing;
        }
        let now = Instant::now();
        if now < self.next_start {
            return Next::NotBefore(self.next_start);
        }
        let slots = self.take(window, permit);
        if slots.is_empty() {
            return Next::Nothing;
        }
        let held: Vec<_> = slots.iter().filter_map(|&slot| Some((slot, self.writer.hold(slot)?))).collect();
        if !held.is_empty() {
            let others = slots.into_iter().filter(|slot| held.iter().all(|(other, _)| other != slot));
            others.for_each(|slot| self.retry(slot, window));
            return Next::Held(held);
        }
        if let Some(rate) = self.limits.per_second {
            let start = if now - self.next_start > TIMER_SLACK { now } else { self.next_start };
            self.next_start = start + Duration::from_secs(1) / rate.get();
        }
        self.in_flight += 1;
        let changes = slots.iter().filter_map(|&slot| Some((slot, window[slot].change.clone()?))).collect();
        let writer = self.writer.clone();
        Next::Write(Write { slots, call: Box::pin(async move { writer.write(changes).await }) })
    }

    fn finish(&mut self, _took_effect: bool, _window: &mut Window) {
        self.in_flight -= 1;
    }
}
