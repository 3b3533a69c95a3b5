//! The entries that may be sent, and which of them go next.

use std::collections::BTreeMap;

use crate::delivery::window::{Arrival, Slot};

/// How a row schedule chooses among rows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    /// The oldest entry goes first.
    ByArrival,
    /// The partitions take turns, so that one with a backlog delays no other. Each gives its oldest entries.
    ByPartition,
}

pub struct Ready {
    order: Order,
    /// By their lanes, which take turns.
    slots: BTreeMap<(usize, Arrival), Slot>,
    /// The lane whose turn is next.
    turn: usize,
}

impl Ready {
    pub fn new(order: Order) -> Self {
        Self { order, slots: BTreeMap::new(), turn: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    pub fn insert(&mut self, slot: Slot) {
        self.slots.insert((self.lane_of(slot), slot.arrival), slot);
    }

    /// Takes out an entry, and passes the turn to the lane after its own.
    pub fn take(&mut self, slot: Slot) {
        self.slots.remove(&(self.lane_of(slot), slot.arrival));
        self.turn = self.lane_of(slot) + 1;
    }

    /// Lane by lane, from the one whose turn it is. `is_due` holds for the entries of a lane up to some arrival.
    pub fn in_turn(&self, is_due: impl Fn(&Slot) -> bool + Copy) -> impl Iterator<Item = Slot> {
        let lane_from = |first: usize| self.slots.range((first, Arrival(0))..).next().map(|((lane, _), _)| *lane);
        let lanes = move |first| std::iter::successors(lane_from(first), move |lane| lane_from(lane + 1));
        let entries = move |lane| {
            self.slots.range((lane, Arrival(0))..(lane + 1, Arrival(0))).map(|(_, slot)| *slot).take_while(is_due)
        };
        lanes(self.turn).chain(lanes(0).take_while(|lane| *lane < self.turn)).flat_map(entries)
    }

    fn lane_of(&self, slot: Slot) -> usize {
        if self.order == Order::ByPartition { slot.queue } else { 0 }
    }
}
