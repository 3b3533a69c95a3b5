//! Which runs of the connector are over, as far as any partition has shown in this session.

use std::collections::{HashMap, HashSet};

use crate::delivery::window::{Arrival, Slot, Window};

/// A digest of the connector's run id.
pub type Run = Option<u64>;

#[derive(Default)]
pub struct Runs {
    newest: Arrival,
    by_queue: HashMap<usize, Run>,
    /// Each with the first entry of another run that was read behind one of its own.
    ended: HashMap<Run, Arrival>,
    successions: HashSet<[Run; 2]>,
}

impl Runs {
    /// Notes an entry, unless it has been seen before.
    pub fn observe(&mut self, slot: Slot, window: &Window) {
        let Some(info) = window[slot].transaction_info.as_ref().filter(|_| slot.arrival > self.newest) else {
            return;
        };
        self.newest = slot.arrival;
        if let Some(earlier) = self.by_queue.insert(slot.queue, info.run).filter(|earlier| *earlier != info.run) {
            self.ended.entry(earlier).or_insert(slot.arrival);
            self.successions.insert([earlier, info.run]);
        }
    }

    pub fn precedes(&self, earlier: Run, later: Run) -> bool {
        self.successions.contains(&[earlier, later])
    }

    pub fn ended_at(&self, run: Run) -> Option<Arrival> {
        self.ended.get(&run).copied()
    }
}
