//! The schedule of a stream sink that sends each transaction as a message.
//!
//! The entries of a plan leave their queues and wait as deferred ones, while the positions are withheld. Those move
//! together when all is settled, so a commit of the offsets always lies between two transactions.

use std::collections::BTreeSet;

use super::assembly::Assembly;
use super::cursor::{change_of, is_end};
use super::plan::{Bounds, Plan};
use crate::delivery::metrics::Outcome;
use crate::delivery::schedule::{Next, OrderedMessages, Permit, Schedule, Stall};
use crate::delivery::window::{Slot, Stage, Window};

/// A plan takes no more of a snapshot. They are sent side by side, and a crash repeats them.
const MAX_CHANGES: usize = 2_000;

pub struct StreamTransactions {
    assembly: Assembly,
    messages: OrderedMessages,
    /// The queues that the present transaction has had a change of.
    queues: BTreeSet<usize>,
    /// An incremental snapshot's rows that stand behind such a change, and so wait for the transaction's end.
    behind: Vec<Slot>,
    is_withheld: bool,
}

impl StreamTransactions {
    pub fn new(mut assembly: Assembly, messages: OrderedMessages) -> Self {
        // A session's first commit has every partition.
        assembly.is_newly_aligned = false;
        Self { assembly, messages, queues: BTreeSet::new(), behind: Vec::new(), is_withheld: false }
    }

    fn take(&mut self, Plan { slots, repeats, after, torn, .. }: Plan, window: &mut Window) {
        window.withhold();
        self.is_withheld = true;
        for (index, slot) in slots.into_iter().enumerate() {
            let entry = &mut window[slot];
            if repeats.contains(&slot) {
                entry.stage = Stage::Settled(Outcome::Resent);
            }
            if let Some(info) = &mut entry.transaction_info {
                info.is_sent_alone = torn.iter().any(|range| range.contains(&index));
            }
            let (entry, is_ready) = (&window[slot], window[slot].stage == Stage::Ready);
            match change_of(entry).filter(|(_, info)| !info.is_sent_alone) {
                Some((change, _)) if is_ready || entry.stage == Stage::Settled(Outcome::DeadLettered) => {
                    self.messages.push_member(slot, (&change.transaction, 1), window);
                    self.queues.insert(slot.queue);
                }
                None if is_ready && self.queues.contains(&slot.queue) => self.behind.push(slot),
                None if is_ready => self.messages.push_alone(slot, window),
                None if is_end(entry) => {
                    self.messages.end_transaction();
                    self.queues.clear();
                    self.behind.drain(..).for_each(|row| self.messages.push_alone(row, window));
                }
                _ => {}
            }
            window.dequeue(slot.queue);
        }
        self.assembly.state = after;
    }

    fn publish_if_settled(&mut self, window: &mut Window) {
        if self.is_withheld && self.messages.is_idle() && self.assembly.state.open.is_none() {
            self.is_withheld = false;
            window.publish();
            if let Some(queue) = self.assembly.boundaries() {
                window.align(queue, self.assembly.alignment_of(queue, &self.assembly.state));
            }
        }
    }
}

impl Schedule for StreamTransactions {
    fn is_transactional(&self) -> bool {
        false
    }

    fn begin(&mut self, window: &mut Window) {
        (0..window.queues().len())
            .for_each(|queue| window.align(queue, self.assembly.alignment_of(queue, &self.assembly.state)));
    }

    fn admit(&mut self, slot: Slot, window: &Window) {
        self.assembly.observe(slot, window);
    }

    fn retry(&mut self, slot: Slot, window: &Window) {
        self.messages.retry(slot, window);
    }

    fn settle(&mut self, slot: Slot, window: &mut Window) {
        self.assembly.observe(slot, window);
        if window.is_deferred(slot) {
            self.messages.settle(slot, window);
            self.publish_if_settled(window);
        }
    }

    fn next(&mut self, window: &mut Window, permit: Permit) -> Next {
        while self.messages.is_idle() {
            let bounds = Bounds { changes: MAX_CHANGES, transactions: self.messages.transactions_per_write() };
            let plan = self.assembly.plan(window, bounds);
            if plan.slots.is_empty() || permit.is_ending {
                return Next::Nothing;
            }
            self.take(plan, window);
            self.publish_if_settled(window);
        }
        self.messages.next(window, permit)
    }

    fn regroup(&mut self, slots: Vec<Slot>, is_split: bool, window: &mut Window) -> Vec<(Slot, usize)> {
        self.messages.regroup(slots, is_split, window)
    }

    fn finish(&mut self, took_effect: bool, window: &mut Window) {
        self.messages.finish(took_effect, window);
        self.publish_if_settled(window);
    }

    fn stall(&self) -> Option<&Stall> {
        self.assembly.stall.as_ref()
    }
}
