//! Chooses the entries of the next write: whole transactions, or the next part of one that does not fit the buffer.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, HashMap};
use std::ops::Range;

use deltafan_core::{Offset, Op};
use deltafan_debezium::{TableName, TransactionEnd, TransactionMetadata};

use super::collector::Collector;
use super::counts::Counts;
use super::cursor::{Cursor, is_standalone};
use super::end_offsets::EndOffsets;
use super::runs::{Run, Runs};
use super::topic_state::{Completeness, TopicState};
use super::transaction_intake::TransactionInfo;
use crate::delivery::schedule::source_order;
use crate::delivery::window::{Arrival, Slot, Stage, Window};

/// What is known of the topics, whatever has been written.
pub struct TopicLayout {
    /// The queue of the transaction topic, if that exists.
    pub boundaries: Option<usize>,
    /// For each queue, the offset before which records are applied as they come.
    pub aligned_from: Vec<Offset>,
    pub buffer_bytes: usize,
    pub runs: Runs,
    /// Whether the sink reads a table, and the answers so far.
    pub reads: Box<dyn Fn(&str) -> bool + Send>,
    pub tables: HashMap<TableName, bool>,
}

/// What carries over from one write to the next.
#[derive(Clone, Debug)]
pub struct State {
    pub topic_state: TopicState,
    pub may_be_in_snapshot: bool,
    /// The transaction of which a part has been written.
    pub open: Option<Counts>,
}

pub struct Plan {
    /// In the order of their writing.
    pub slots: Vec<Slot>,
    /// Those that have turned out to be re-sends, and perhaps some that are not in the plan.
    pub repeats: BTreeSet<Slot>,
    pub after: State,
    /// The transactions and the standalone changes in it.
    pub units: usize,
    /// The stretches of `slots` whose transactions may have had other changes, before the partitions were aligned.
    pub torn: Vec<Range<usize>>,
    pub wait: Option<Wait>,
}

/// A plan begins no further transaction once it has so many of either.
#[derive(Clone, Copy)]
pub struct Bounds {
    pub changes: usize,
    pub transactions: usize,
}

/// Why a plan goes no further.
pub struct Wait {
    /// An END whose changes have not all come, or else a change whose END has not.
    pub slot: Slot,
    pub counts: Option<Counts>,
    /// The newest entry that has a bearing on it.
    pub since: Arrival,
    /// Whether all that Kafka held after that entry was read has been looked at.
    pub is_caught_up: bool,
}

struct Planner<'a> {
    cursor: Cursor<'a>,
    layout: &'a mut TopicLayout,
    state: State,
    units: usize,
    torn: Vec<Range<usize>>,
    /// Its transactions are those that may yet be begun.
    bounds: Bounds,
}

impl Plan {
    pub fn new(
        window: &Window,
        layout: &mut TopicLayout,
        end_offsets: Option<&EndOffsets>,
        state: State,
        bounds: Bounds,
    ) -> Self {
        let mut planner = Planner {
            cursor: Cursor::new(window, layout.boundaries, end_offsets),
            layout,
            state,
            units: 0,
            torn: Vec::new(),
            bounds,
        };
        let wait = planner.take_transactions();
        Self {
            slots: planner.cursor.slots,
            repeats: planner.cursor.repeats,
            after: planner.state,
            units: planner.units,
            torn: planner.torn,
            wait,
        }
    }
}

impl<'a> Planner<'a> {
    fn take_transactions(&mut self) -> Option<Wait> {
        loop {
            let open = self.state.open.take();
            if open.is_none() && !(self.take_unaligned() && self.take_standalone()) {
                return None;
            }
            let Some((slot, end, run)) = self.next_end() else {
                let oldest = self.cursor.heads().map(|(slot, _)| slot).min()?;
                return Some(self.wait(oldest, None, oldest.arrival));
            };
            let TopicLayout { aligned_from, runs, reads, tables, buffer_bytes, .. } = &mut *self.layout;
            let is_awaited = |table: &TableName| *tables.entry(table.clone()).or_insert_with(|| reads(table));
            let mut counts = open.clone().unwrap_or_else(|| Counts::new(end, run, &self.state.topic_state, is_awaited));
            let boundary = self.cursor.slots.len();
            let State { topic_state, may_be_in_snapshot, .. } = &mut self.state;
            let (cursor, since) = (&mut self.cursor, slot.arrival);
            let mut collector = Collector {
                cursor,
                counts: &mut counts,
                topic_state,
                runs,
                may_be_in_snapshot: *may_be_in_snapshot,
                since,
            };
            let (is_complete, since) = (collector.collect(), collector.since);
            let is_in_doubt = counts.completeness == Completeness::CaughtUp;
            if is_in_doubt && (open.is_some() || !is_complete || !counts.has_enough()) {
                self.torn.push(boundary..cursor.slots.len());
            }
            if !is_complete {
                let is_blocked_on_buffer =
                    |&queue: &usize| cursor.head(queue).is_none() && cursor.window.is_full(queue, *buffer_bytes);
                if boundary == 0 && cursor.active.iter().any(is_blocked_on_buffer) {
                    self.state.open = Some(counts.clone());
                } else {
                    cursor.slots.truncate(boundary);
                    self.state.open = open;
                }
                return Some(self.wait(slot, Some(counts), since));
            }
            cursor.take(slot);
            topic_state.complete(end, &counts, cursor.window[slot].offset >= aligned_from[slot.queue]);
            *may_be_in_snapshot = false;
            self.units += 1;
            self.bounds.transactions -= 1;
            // A long transaction commits by itself, so that a refusal in a later one does not undo it.
            if open.is_some() || self.bounds.transactions == 0 {
                return None;
            }
        }
    }

    fn wait(&self, slot: Slot, counts: Option<Counts>, since: Arrival) -> Wait {
        // A change whose dead letter is still being written has come, but is not counted yet.
        let is_counted = self.cursor.heads().all(|(_, entry)| entry.stage != Stage::Pending);
        Wait { slot, counts, since, is_caught_up: is_counted && self.cursor.is_caught_up(since) }
    }

    /// Takes what came before the partitions were aligned, in the source's order. Says whether that was all of it.
    fn take_unaligned(&mut self) -> bool {
        let window = self.cursor.window;
        let is_behind = |this: &Self, queue: usize| {
            let next = this.cursor.head(queue).map_or(window.queues()[queue].read.offset, |(_, entry)| entry.offset);
            next < this.layout.aligned_from[queue] && Some(queue) != this.layout.boundaries
        };
        let mut heads = BinaryHeap::new();
        let mut moved: Vec<_> = (0..window.queues().len()).filter(|&queue| is_behind(self, queue)).collect();
        loop {
            for queue in moved.drain(..) {
                // What it has yet to bring may be older than all the rest.
                let Some((slot, entry)) = self.cursor.head(queue) else { return false };
                heads.push(Reverse((source_order(entry), slot)));
            }
            let Some(Reverse((_, slot))) = heads.pop() else { return true };
            if self.cursor.changes >= self.bounds.changes || window[slot].stage == Stage::Pending {
                return false;
            }
            self.state.topic_state.take_unaligned(&window[slot]);
            match self.torn.last_mut().filter(|last| last.end == self.cursor.slots.len()) {
                Some(last) => last.end += 1,
                None => self.torn.push(self.cursor.slots.len()..self.cursor.slots.len() + 1),
            }
            self.take_alone(slot);
            moved.extend(Some(slot.queue).filter(|&queue| is_behind(self, queue)));
        }
    }

    /// Takes what waits for no transaction. Says whether there is room for more.
    fn take_standalone(&mut self) -> bool {
        for index in 0..self.cursor.active.len() {
            while let Some((slot, entry)) = self.cursor.head(self.cursor.active[index]) {
                if self.cursor.changes >= self.bounds.changes {
                    return false;
                } else if is_standalone(entry) {
                    self.take_alone(slot);
                } else if self.state.topic_state.has_applied(entry) {
                    self.cursor.drop_as_repeat(slot);
                } else {
                    break;
                }
            }
        }
        self.cursor.changes < self.bounds.changes
    }

    fn take_alone(&mut self, slot: Slot) {
        if let Some(change) = &self.cursor.window[slot].change {
            self.units += 1;
            // An incremental snapshot's rows have no position, and no end that a transaction could wait for.
            self.state.may_be_in_snapshot |= change.op == Op::Snapshot && change.source.position.is_some();
        }
        self.cursor.take(slot);
    }

    /// Passes the transaction topic's records up to an END that stands for changes.
    fn next_end(&mut self) -> Option<(Slot, &'a TransactionEnd, Run)> {
        loop {
            let (slot, entry) =
                self.cursor.head(self.layout.boundaries?).filter(|(_, entry)| entry.stage != Stage::Pending)?;
            entry.transaction_info.iter().for_each(|info| self.state.topic_state.observe(info.run));
            match entry.transaction_info.as_deref() {
                Some(TransactionInfo { metadata: TransactionMetadata::Begin(transaction), .. }) => {
                    self.state.topic_state.begin(transaction)
                }
                Some(TransactionInfo { metadata: TransactionMetadata::End(end), run, .. })
                    if !self.state.topic_state.skip_end(end) =>
                {
                    return Some((slot, end, *run));
                }
                _ => {}
            }
            self.cursor.take(slot);
        }
    }
}
