//! The entries of a stream sink's partition that the records behind them have overtaken.
//!
//! A row that is slow or keeps failing holds its partition's position back. If all that was settled behind it stayed
//! in the queue, the buffer would fill and the other rows would stop. So its entries move here, and the queue goes on.
//! Those whose turn is far off are *evicted* too: only their offsets are kept, and their records are read again.
//!
//! A sink that sends transactions defers the entries of its next messages, so that the queues can bring the rest.

use std::collections::BTreeMap;

use deltafan_core::{Change, Offset, Record};

use super::{Arrival, Entry, Slot, Stage, Window};
use crate::delivery::progress::Progress;

/// The position is kept before the first of so many entries, and moves when all of them are settled.
const ENTRIES_PER_POSITION: usize = 64;

/// What an evicted entry takes, with its place in the schedule and its part of a position.
const EVICTED_BYTES: usize = 96;

/// Entries are named by their numbers in the queue.
#[derive(Default)]
pub struct Deferred {
    pub entries: BTreeMap<usize, DeferredEntry>,
    positions: BTreeMap<usize, Progress>,
    /// How many more entries the last position takes.
    room: usize,
}

pub enum DeferredEntry {
    Whole(Box<Entry>),
    /// Its record has to be read again, and then takes about `bytes`.
    Evicted {
        arrival: Arrival,
        offset: Offset,
        bytes: usize,
    },
}

impl DeferredEntry {
    pub fn arrival(&self) -> Arrival {
        match self {
            Self::Whole(entry) => entry.arrival,
            Self::Evicted { arrival, .. } => *arrival,
        }
    }
}

impl Deferred {
    /// `before` is the partition's progress just before the entry.
    fn push(&mut self, number: usize, entry: Entry, before: Progress) {
        if self.room == 0 {
            self.positions.insert(number, before);
            self.room = ENTRIES_PER_POSITION;
        }
        self.room -= 1;
        self.entries.insert(number, DeferredEntry::Whole(Box::new(entry)));
    }

    fn remove(&mut self, number: usize) -> Option<DeferredEntry> {
        let entry = self.entries.remove(&number)?;
        let (&first, _) = self.positions.range(..=number).next_back()?;
        let end = self.positions.range(number + 1..).next().map(|(&next, _)| next);
        if self.entries.range(first..end.unwrap_or(usize::MAX)).next().is_none() {
            self.positions.remove(&first);
            self.room = if end.is_some() { self.room } else { 0 };
        }
        Some(entry)
    }

    pub fn whole(&self, number: usize) -> Option<&Entry> {
        if let DeferredEntry::Whole(entry) = self.entries.get(&number)? { Some(entry) } else { None }
    }

    pub fn whole_mut(&mut self, number: usize) -> Option<&mut Entry> {
        if let DeferredEntry::Whole(entry) = self.entries.get_mut(&number)? { Some(entry) } else { None }
    }

    /// A position before all of the entries.
    pub fn position(&self) -> Option<&Progress> {
        self.positions.values().next()
    }
}

impl Window {
    /// The bytes of the entries that are not deferred.
    pub fn queued_bytes(&self) -> usize {
        self.bytes - self.deferred_bytes
    }

    pub fn evicted_bytes(&self) -> usize {
        self.evicted * EVICTED_BYTES
    }

    /// What an entry takes when it is not evicted.
    pub fn whole_bytes(&self, slot: Slot) -> usize {
        match self.queues[slot.queue].deferred.entries.get(&slot.number) {
            Some(DeferredEntry::Evicted { bytes, .. }) => *bytes,
            _ => self[slot].bytes,
        }
    }

    pub fn is_deferred(&self, slot: Slot) -> bool {
        slot.number < self.queues[slot.queue].departed
    }

    /// Empties every queue.
    pub fn defer_unsettled(&mut self) {
        for queue in 0..self.queues.len() {
            (0..self.queues[queue].entries.len()).for_each(|_| self.dequeue(queue));
        }
    }

    /// Takes a queue's oldest entry out of it. A settled one is passed, and any other deferred.
    pub fn dequeue(&mut self, index: usize) {
        let departed = self.queues[index].departed;
        self.pass(index, 1);
        let queue = &mut self.queues[index];
        let Some(entry) = queue.entries.pop_front_if(|_| queue.departed == departed) else { return };
        let before = queue.passed.clone();
        entry.advance(&mut queue.passed);
        self.deferred_bytes += entry.bytes;
        queue.deferred_bytes += entry.bytes;
        self.occupied -= usize::from(queue.entries.is_empty());
        queue.deferred.push(queue.departed, entry, before);
        queue.departed += 1;
    }

    /// Drops a deferred entry's record and change, if they can be had again.
    pub fn evict(&mut self, slot: Slot) {
        let deferred = &mut self.queues[slot.queue].deferred;
        let Some(&Entry { arrival, offset, bytes, .. }) = deferred.whole(slot.number).filter(|it| it.is_evictable())
        else {
            return;
        };
        deferred.entries.insert(slot.number, DeferredEntry::Evicted { arrival, offset, bytes });
        self.evicted += 1;
        self.account(slot, bytes, EVICTED_BYTES);
    }

    /// Makes an evicted entry ready again.
    pub fn restore(&mut self, slot: Slot, record: &Record, change: Change) {
        let entry = Entry { bytes: EVICTED_BYTES, ..Entry::new(slot.arrival, record.origin.offset, Stage::Ready) };
        self.queues[slot.queue].deferred.entries.insert(slot.number, DeferredEntry::Whole(Box::new(entry)));
        self.evicted -= 1;
        self.fill(slot, record, Some(change));
    }

    pub(super) fn remove_deferred(&mut self, slot: Slot) {
        if let Some(DeferredEntry::Whole(entry)) = self.queues[slot.queue].deferred.remove(slot.number) {
            self.account(slot, entry.bytes, 0);
            if let Stage::Settled(outcome) = entry.stage {
                self.monitor.metrics.count(outcome, 1);
            }
        }
    }
}
