//! The unsettled entries of each row, and how much of the buffer a row may take.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::Arc;

use deltafan_core::{Change, Table};
use foldhash::{HashMap, HashSet};

use crate::delivery::monitor::HotRow;
use crate::delivery::window::{Slot, Window};

/// When the buffer is short, all rows together keep about this part of it for the changes behind their first.
const KEPT_PART: usize = 8;
/// A row with so many changes waiting is worth naming.
const HOT_ROW_CHANGES: usize = 50;

/// Rows are named by a hash. Those that collide merely wait for each other.
#[derive(Default)]
pub struct RowQueues {
    rows: HashMap<u64, Row>,
    /// Those whose first entry is evicted.
    unread: HashSet<u64>,
}

struct Row {
    table: Arc<Table>,
    slots: VecDeque<Slot>,
}

impl RowQueues {
    /// Rows without a key cannot be told apart, so those of one partition count as one.
    fn name_of(&self, slot: Slot, change: &Change) -> u64 {
        let queue = change.key.is_empty().then_some(slot.queue);
        self.rows.hasher().hash_one((&change.table.id, change.row_key(), queue))
    }

    /// The entries of an entry's row, oldest first.
    pub fn of(&self, slot: Slot, window: &Window) -> Option<&VecDeque<Slot>> {
        Some(&self.rows.get(&self.name_of(slot, window[slot].change.as_ref()?))?.slots)
    }

    /// Says whether the entry is its row's first.
    pub fn push(&mut self, slot: Slot, change: &Change) -> bool {
        let new = || Row { table: change.table.clone(), slots: VecDeque::new() };
        let row = self.rows.entry(self.name_of(slot, change)).or_insert_with(new);
        row.slots.push_back(slot);
        row.slots.len() == 1
    }

    /// Returns the entry that has thereby become its row's first, unless that is evicted.
    pub fn remove(&mut self, slot: Slot, window: &Window) -> Option<Slot> {
        let name = self.name_of(slot, window[slot].change.as_ref()?);
        let slots = &mut self.rows.get_mut(&name)?.slots;
        let index = slots.binary_search(&slot).ok()?;
        slots.remove(index);
        match slots.front() {
            Some(_) if index > 0 => {}
            Some(&next) if window.get(next).is_some() => return Some(next),
            Some(_) => drop(self.unread.insert(name)),
            None => drop(self.rows.remove(&name)),
        }
        None
    }

    /// Evicts each row's entries beyond its share.
    pub fn evict(&self, window: &mut Window, buffer: usize) {
        let share = self.share(buffer);
        for row in self.rows.values() {
            for (index, &slot) in row.slots.iter().enumerate().skip(1).rev() {
                if window.get(slot).is_none() || index * window.whole_bytes(slot) <= share {
                    break;
                }
                window.evict(slot);
            }
        }
    }

    /// The evicted entries for which rows are waiting, up to each row's share.
    pub fn take_unread(&mut self, window: &Window, buffer: usize) -> Vec<Slot> {
        if self.unread.is_empty() {
            return Vec::new();
        }
        let (share, mut wanted) = (self.share(buffer), Vec::new());
        for row in self.unread.drain().filter_map(|name| self.rows.get(&name)) {
            let mut bytes = 0;
            let fits = |slot: &&Slot| {
                let before = bytes;
                bytes += window.whole_bytes(**slot);
                before <= share
            };
            wanted.extend(row.slots.iter().take_while(fits).filter(|slot| window.get(**slot).is_none()));
        }
        wanted
    }

    fn share(&self, buffer: usize) -> usize {
        buffer / KEPT_PART / self.rows.values().filter(|row| row.slots.len() > 1).count().max(1)
    }

    pub fn hottest(&self, window: &Window) -> Option<HotRow> {
        let Row { table, slots } = self.rows.values().max_by_key(|row| row.slots.len())?;
        let partition = window.queues()[slots.front()?.queue].partition.to_string();
        (slots.len() >= HOT_ROW_CHANGES).then(|| HotRow {
            table: table.id.to_string(),
            partition,
            changes: slots.len(),
        })
    }
}
