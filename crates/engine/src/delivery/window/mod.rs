//! The records that are read but not yet passed, in each partition's order.
//!
//! A partition's position moves only when its oldest entry leaves, and only a settled entry can leave. That is the
//! whole of the promise that nothing is lost. An entry that is `deferred` leaves its queue unsettled, but holds the
//! position back all the same.

mod deferred;

use std::collections::{BTreeMap, VecDeque};
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use deltafan_core::{Change, Checkpoint, Offset, Op, Origin, Partition, Position, Record};
use foldhash::HashMap;

use self::deferred::{Deferred, DeferredEntry};
use super::metrics::{Counts, Outcome};
use super::monitor::Monitor;
use super::progress::{Progress, ProgressUpdate};
use super::retained_record::{RetainedRecord, Retainer};
use super::transactions::{Alignment, TransactionInfo};
use crate::ports::{Offsets, Positions};

/// A queue that has emptied keeps room for a few times so many entries.
const KEPT_CAPACITY: usize = 32;

/// Counts the entries in the order in which a worker read them, across partitions and sessions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Arrival(pub u64);

/// Names an entry until it leaves the window. Slots sort by arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot {
    pub arrival: Arrival,
    pub queue: usize,
    number: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// May be written when its turn comes.
    Ready,
    /// Being written, waiting for a retry or on its way to the dead-letter topic.
    Pending,
    Settled(Outcome),
    /// Offsets that hold no record.
    Hole,
    /// Offsets that were not read, as their topic holds nothing for the sink. Each counts as filtered.
    Unread,
}

pub struct Entry {
    pub arrival: Arrival,
    pub offset: Offset,
    pub update: ProgressUpdate,
    leader_epoch: Option<i32>,
    pub stage: Stage,
    pub was_written: bool,
    /// Kept until the entry is settled, in case it becomes a dead letter.
    record: Option<RetainedRecord>,
    pub change: Option<Arc<Change>>,
    /// Only for a sink that keeps transactions whole.
    pub transaction_info: Option<Box<TransactionInfo>>,
    bytes: usize,
}

impl Entry {
    fn new(arrival: Arrival, offset: Offset, stage: Stage) -> Self {
        let (update, leader_epoch, was_written, record, change, transaction_info, bytes) = Default::default();
        Self { arrival, offset, update, leader_epoch, stage, was_written, record, change, transaction_info, bytes }
    }

    /// What it takes of the buffer.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The record's key as it was read.
    pub fn key(&self) -> Option<Vec<u8>> {
        self.record.as_ref()?.key()
    }

    /// Whether its change can be had again from its record alone. A truncate has to be seen to hold others back.
    fn is_evictable(&self) -> bool {
        let is_plain = |change: &Arc<Change>| {
            change.op != Op::Truncate && !matches!(change.source.position, Some(Position::Binlog { repeat: 1.., .. }))
        };
        self.stage == Stage::Ready && !self.was_written && self.change.as_ref().is_some_and(is_plain)
    }

    pub fn is_settled(&self) -> bool {
        matches!(self.stage, Stage::Settled(_) | Stage::Hole | Stage::Unread)
    }

    /// Moves a position past this entry.
    pub fn advance(&self, progress: &mut Progress) {
        progress.leader_epoch = self.leader_epoch;
        match self.stage {
            Stage::Hole | Stage::Unread => progress.pass_marker(self.offset),
            _ => progress.pass(self.offset, &self.update),
        }
    }
}

/// One partition's entries.
pub struct PartitionQueue {
    pub partition: Partition,
    /// As of the newest entry.
    pub read: Progress,
    /// As of the last entry that left.
    pub passed: Progress,
    /// What `passed` was before entries left for a transaction that is not committed yet.
    withheld: Option<Progress>,
    entries: VecDeque<Entry>,
    departed: usize,
    deferred: Deferred,
    bytes: usize,
    /// Of those, the bytes of the entries that are deferred.
    deferred_bytes: usize,
    /// Set if a stream sink's position lies between two transactions.
    alignment: Option<Alignment>,
}

impl PartitionQueue {
    /// Everything before this is durable.
    pub fn position(&self) -> &Progress {
        self.withheld.as_ref().or(self.deferred.position()).unwrap_or(&self.passed)
    }

    /// The position as the group stores it.
    pub fn checkpoint(&self) -> Checkpoint {
        self.position().checkpoint_with(self.alignment.clone())
    }

    /// Whether its checkpoint holds the state of the transaction topic, which changes with the other partitions.
    pub fn has_topic_state(&self) -> bool {
        self.alignment.as_ref().is_some_and(|alignment| alignment.topic_state.is_some())
    }
}

pub struct Window {
    queues: Vec<PartitionQueue>,
    queue_by_partition: HashMap<Partition, usize>,
    newest: Arrival,
    bytes: usize,
    /// Of those, the bytes of the entries that are deferred, and how many of these are evicted.
    deferred_bytes: usize,
    evicted: usize,
    /// How many queues have entries that are not deferred.
    occupied: usize,
    retainer: Retainer,
    /// The outcomes of the entries that have left, while the positions are withheld.
    uncounted: Option<Counts>,
    monitor: Arc<Monitor>,
}

impl Window {
    /// An empty window whose entries will all arrive after `newest`.
    pub fn new(start: BTreeMap<Partition, Progress>, newest: Arrival, monitor: Arc<Monitor>) -> Self {
        let queue_by_partition = start.keys().cloned().zip(0..).collect();
        let queue = |(partition, passed): (Partition, Progress)| PartitionQueue {
            partition,
            read: passed.clone(),
            passed,
            entries: VecDeque::new(),
            departed: 0,
            deferred: Deferred::default(),
            withheld: None,
            bytes: 0,
            deferred_bytes: 0,
            alignment: None,
        };
        let queues = start.into_iter().map(queue).collect();
        Self {
            queues,
            queue_by_partition,
            newest,
            bytes: 0,
            deferred_bytes: 0,
            evicted: 0,
            occupied: 0,
            retainer: Retainer::default(),
            uncounted: None,
            monitor,
        }
    }

    /// An empty window whose positions are stored nowhere.
    pub fn without_positions(partitions: impl Iterator<Item = Partition>, monitor: Arc<Monitor>) -> Self {
        let nowhere = |partition| (partition, Progress::at(Offset(0), crate::ports::Topic { id: None, partitions: 0 }));
        Self::new(partitions.map(nowhere).collect(), Arrival::default(), monitor)
    }

    pub fn queues(&self) -> &[PartitionQueue] {
        &self.queues
    }

    pub fn queue_of(&self, partition: &Partition) -> Option<usize> {
        self.queue_by_partition.get(partition).copied()
    }

    /// The queue that has yet to read this offset.
    pub fn queue_awaiting(&self, partition: &Partition, offset: Offset) -> Option<usize> {
        self.queue_of(partition).filter(|&queue| self.queues[queue].read.offset <= offset)
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// How many entries the queues have.
    pub fn queued(&self) -> usize {
        self.queues.iter().map(|queue| queue.entries.len()).sum()
    }

    /// Whether a queue has used up its share of a buffer, apart from what is deferred. An empty one never has.
    pub fn is_full(&self, queue: usize, buffer: usize) -> bool {
        let bytes = self.queues[queue].bytes - self.queues[queue].deferred_bytes;
        bytes > 0 && (bytes >= buffer / self.occupied.max(1) || self.queued_bytes() >= buffer.saturating_mul(2))
    }

    pub fn is_nearly_full(&self, buffer: usize) -> bool {
        self.bytes >= buffer / 4 * 3
    }

    /// Says it of each queue. Those with entries share the `room`.
    pub fn holds_more_than_its_share(&self, room: usize) -> impl Fn(usize) -> bool {
        let share = room / self.queues.iter().filter(|queue| queue.bytes > 0).count().max(1);
        move |queue| self.queues[queue].bytes > share
    }

    /// Whether it has a queue for every partition of an entry's topic.
    pub fn has_whole_topic_of(&self, slot: Slot) -> bool {
        let PartitionQueue { partition, read, .. } = &self.queues[slot.queue];
        self.queues.iter().filter(|other| other.partition.topic == partition.topic).count() >= read.topic.partitions
    }

    pub fn oldest(&self) -> Option<Arrival> {
        let oldest = |queue: &PartitionQueue| {
            let deferred = queue.deferred.entries.values().next().map(DeferredEntry::arrival);
            deferred.or_else(|| Some(queue.entries.front()?.arrival))
        };
        self.queues.iter().filter_map(oldest).min()
    }

    pub fn newest(&self) -> Arrival {
        self.newest
    }

    /// The first offset of each partition that is not passed.
    pub fn offsets(&self) -> Offsets {
        self.queues.iter().map(|queue| (queue.partition.clone(), queue.position().offset)).collect()
    }

    /// The same, with their leader epochs.
    pub fn positions(&self) -> Positions {
        self.queues.iter().map(|queue| (queue.partition.clone(), queue.position().position())).collect()
    }

    /// Notes the leader epoch in which a queue's next entry was written. One that is older than the queue's is part
    /// of the newer leader's log too.
    pub fn enter_epoch(&mut self, queue: usize, leader_epoch: Option<i32>) {
        let read = &mut self.queues[queue].read;
        read.leader_epoch = read.leader_epoch.max(leader_epoch);
    }

    pub fn origin(&self, slot: Slot) -> Origin {
        let queue = &self.queues[slot.queue];
        queue.partition.at(match queue.deferred.entries.get(&slot.number) {
            Some(DeferredEntry::Evicted { offset, .. }) => *offset,
            _ => self[slot].offset,
        })
    }

    /// `None` while the entry is evicted.
    pub fn get(&self, slot: Slot) -> Option<&Entry> {
        let queue = &self.queues[slot.queue];
        match slot.number.checked_sub(queue.departed) {
            Some(index) => queue.entries.get(index),
            None => queue.deferred.whole(slot.number),
        }
    }

    /// An entry's record as it was read, until the entry is released.
    pub fn record(&self, slot: Slot) -> Option<Record> {
        Some(self[slot].record.as_ref()?.record(self.origin(slot)))
    }

    /// A queue's entry, counting from its oldest.
    pub fn nth(&self, queue: usize, index: usize) -> Option<(Slot, &Entry)> {
        let PartitionQueue { entries, departed, .. } = &self.queues[queue];
        let entry = entries.get(index)?;
        Some((Slot { arrival: entry.arrival, queue, number: departed + index }, entry))
    }

    /// The oldest entry of each queue that has one.
    pub fn fronts(&self) -> impl Iterator<Item = (Slot, &Entry)> {
        (0..self.queues.len()).filter_map(|queue| self.nth(queue, 0))
    }

    /// Adds an entry that needs nothing more than to be passed.
    pub fn push_settled(&mut self, queue: usize, offset: Offset, update: ProgressUpdate, stage: Stage) -> Slot {
        self.newest.0 += 1;
        let PartitionQueue { entries, departed, read, .. } = &mut self.queues[queue];
        self.occupied += usize::from(entries.is_empty());
        let arrival = self.newest;
        let entry = Entry { update, leader_epoch: read.leader_epoch, ..Entry::new(arrival, offset, stage) };
        entry.advance(read);
        entries.push_back(entry);
        let slot = Slot { arrival, queue, number: *departed + entries.len() - 1 };
        self.resize(slot, size_of::<Entry>());
        slot
    }

    /// Adds a record to be delivered or, if it has no change, to be dead-lettered.
    pub fn push(&mut self, queue: usize, record: &Record, update: ProgressUpdate, change: Option<Change>) -> Slot {
        let stage = if change.is_some() { Stage::Ready } else { Stage::Pending };
        let slot = self.push_settled(queue, record.origin.offset, update, stage);
        self.fill(slot, record, change);
        slot
    }

    fn fill(&mut self, slot: Slot, record: &Record, change: Option<Change>) {
        let (record, bytes) = self.retainer.retain(record);
        self.resize(slot, size_of::<Entry>() + bytes + change.as_ref().map_or(0, Change::size));
        let entry = &mut self[slot];
        entry.record = Some(record);
        entry.change = change.map(Arc::new);
    }

    pub fn set_transaction(&mut self, slot: Slot, transaction_info: Box<TransactionInfo>) {
        self.resize(slot, self[slot].bytes + transaction_info.size());
        self[slot].transaction_info = Some(transaction_info);
    }

    /// Frees a stream sink's settled entry, and moves the position as far as that allows. While an older entry holds
    /// the position back, the data is freed all the same.
    pub fn release(&mut self, slot: Slot) {
        if self.is_deferred(slot) {
            return self.remove_deferred(slot);
        }
        let entry = &mut self[slot];
        (entry.record, entry.change) = (None, None);
        self.resize(slot, size_of::<Entry>());
        self.pass(slot.queue, usize::MAX);
    }

    fn resize(&mut self, slot: Slot, bytes: usize) {
        let earlier = std::mem::replace(&mut self[slot].bytes, bytes);
        self.account(slot, earlier, bytes);
    }

    fn account(&mut self, slot: Slot, earlier: usize, now: usize) {
        let queue = &mut self.queues[slot.queue];
        let deferred = (slot.number < queue.departed).then_some([&mut self.deferred_bytes, &mut queue.deferred_bytes]);
        for total in [&mut self.bytes, &mut queue.bytes].into_iter().chain(deferred.into_iter().flatten()) {
            *total = *total - earlier + now;
        }
    }

    /// Moves a queue's position past up to `most` entries, stopping at the first that is not settled.
    pub fn pass(&mut self, queue: usize, most: usize) {
        let queue = &mut self.queues[queue];
        if self.uncounted.is_some() && queue.withheld.is_none() {
            queue.withheld = Some(queue.passed.clone());
        }
        for _ in 0..most {
            let Some(entry) = queue.entries.pop_front_if(|entry| entry.is_settled()) else { break };
            queue.departed += 1;
            let offsets = entry.offset.next().0.abs_diff(queue.passed.offset.0);
            entry.advance(&mut queue.passed);
            self.bytes -= entry.bytes;
            queue.bytes -= entry.bytes;
            self.occupied -= usize::from(queue.entries.is_empty());
            let (outcome, records) = match entry.stage {
                Stage::Settled(outcome) => (outcome, 1),
                Stage::Unread => (Outcome::Filtered, offsets),
                _ => continue,
            };
            match &mut self.uncounted {
                Some(counts) => counts[outcome as usize] += records,
                None => self.monitor.metrics.count(outcome, records),
            }
        }
        // Partitions take turns, so each would otherwise keep room for much of the buffer.
        if queue.entries.capacity() > 4 * queue.entries.len().max(KEPT_CAPACITY) {
            queue.entries.shrink_to(2 * queue.entries.len().max(KEPT_CAPACITY));
        }
    }

    /// From now on, entries leave without moving the positions, since their writes may yet be undone.
    pub fn withhold(&mut self) {
        self.uncounted.get_or_insert_default();
    }

    /// Has a queue's position committed as one that lies between two transactions.
    pub fn align(&mut self, queue: usize, alignment: Alignment) {
        self.queues[queue].alignment = Some(alignment);
    }

    /// Moves the positions past all that has left.
    pub fn publish(&mut self) {
        self.queues.iter_mut().for_each(|queue| queue.withheld = None);
        self.uncounted.take().inspect(|counts| self.monitor.metrics.count_all(counts));
    }
}

const NO_ENTRY: &str = "a slot is used only while its entry is in the window, and not evicted";

#[expect(clippy::expect_used, reason = "as with a slice, a wrong index is a bug")]
impl Index<Slot> for Window {
    type Output = Entry;

    fn index(&self, slot: Slot) -> &Entry {
        let queue = &self.queues[slot.queue];
        match slot.number.checked_sub(queue.departed) {
            Some(index) => &queue.entries[index],
            None => queue.deferred.whole(slot.number).expect(NO_ENTRY),
        }
    }
}

#[expect(clippy::expect_used, reason = "as with a slice, a wrong index is a bug")]
impl IndexMut<Slot> for Window {
    fn index_mut(&mut self, slot: Slot) -> &mut Entry {
        let queue = &mut self.queues[slot.queue];
        match slot.number.checked_sub(queue.departed) {
            Some(index) => &mut queue.entries[index],
            None => queue.deferred.whole_mut(slot.number).expect(NO_ENTRY),
        }
    }
}

#[cfg(test)]
impl Slot {
    pub fn example(arrival: u64) -> Self {
        Self { arrival: Arrival(arrival), queue: 0, number: 0 }
    }
}
