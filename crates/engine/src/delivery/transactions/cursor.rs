//! A walk along the window's queues, which notes the entries that it takes and changes nothing.

use std::collections::BTreeSet;

use deltafan_debezium::{TransactionChange, TransactionMetadata};

use super::end_offsets::EndOffsets;
use super::transaction_intake::TransactionInfo;
use crate::delivery::metrics::Outcome;
use crate::delivery::window::{Arrival, Entry, Slot, Stage, Window};

pub struct Cursor<'a> {
    pub window: &'a Window,
    end_offsets: Option<&'a EndOffsets>,
    /// The queues of tables that have any entries.
    pub active: Vec<usize>,
    /// For each queue, how many of its entries are taken.
    taken: Vec<usize>,
    /// In the order of their writing.
    pub slots: Vec<Slot>,
    /// Those that are not written, as another copy is.
    pub repeats: BTreeSet<Slot>,
    pub changes: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(window: &'a Window, boundaries: Option<usize>, end_offsets: Option<&'a EndOffsets>) -> Self {
        let active = window.fronts().map(|(slot, _)| slot.queue).filter(|queue| Some(*queue) != boundaries).collect();
        let taken = vec![0; window.queues().len()];
        Self { window, end_offsets, active, taken, slots: Vec::new(), repeats: BTreeSet::new(), changes: 0 }
    }

    pub fn head(&self, queue: usize) -> Option<(Slot, &'a Entry)> {
        self.window.nth(queue, self.taken[queue])
    }

    pub fn heads(&self) -> impl Iterator<Item = (Slot, &'a Entry)> {
        self.active.iter().filter_map(|&queue| self.head(queue))
    }

    pub fn take(&mut self, slot: Slot) {
        self.taken[slot.queue] += 1;
        self.changes += usize::from(self.window[slot].change.is_some());
        self.slots.push(slot);
    }

    pub fn drop_as_repeat(&mut self, slot: Slot) {
        self.repeats.insert(slot);
        self.take(slot);
    }

    /// Whether each queue has been read to a later transaction, or to its end as that was after this entry.
    pub fn is_caught_up(&self, entry: Arrival) -> bool {
        let end_offsets = self.end_offsets.filter(|end_offsets| end_offsets.after >= entry);
        let is_read = |queue: usize| {
            end_offsets.is_some_and(|end_offsets| self.window.queues()[queue].read.offset >= end_offsets.ends[queue])
        };
        (0..self.taken.len())
            .all(|queue| self.head(queue).map_or_else(|| is_read(queue), |(_, entry)| entry.transaction_info.is_some()))
    }
}

pub fn change_of(entry: &Entry) -> Option<(&TransactionChange, &TransactionInfo)> {
    let info = entry.transaction_info.as_deref()?;
    if let TransactionMetadata::Change(change) = &info.metadata { Some((change, info)) } else { None }
}

/// The same, for a scattered change that is not waiting for a retry or a letter, and so may be dropped.
pub fn scattered_change_of(entry: &Entry) -> Option<(&TransactionChange, &TransactionInfo)> {
    change_of(entry).filter(|(_, info)| info.is_scattered && entry.stage != Stage::Pending)
}

/// Whether an entry waits for no transaction: a snapshot's row, or a record that is skipped and not counted.
pub fn is_standalone(entry: &Entry) -> bool {
    entry.stage == Stage::Settled(Outcome::Resent) || (entry.stage != Stage::Pending && change_of(entry).is_none())
}

pub fn is_end(entry: &Entry) -> bool {
    entry.transaction_info.as_ref().is_some_and(|info| matches!(info.metadata, TransactionMetadata::End(_)))
}
