//! The part of a row schedule that is for a sink which sends several messages as one.
//!
//! A batch takes rows in their turn, each with as many of its changes as are ready. One that fails stays together
//! behind its *lead*, its oldest entry, which stands for it in the failure policy. It is then sent again as it was, or
//! split, until the change that is at fault stands alone.

use deltafan_core::{BatchLimits, Failure, MessageBatch};
use futures_util::future::{self, FutureExt};
use tokio::time::Instant;

use super::RowSchedule;
use crate::delivery::schedule::writer::{MessageWriter, write_as_one};
use crate::delivery::schedule::{Next, Permit, Schedule, Write, WriteResult};
use crate::delivery::window::{Slot, Stage, Window};
use crate::ports::Hold;

/// A batch stops looking for more when so many more rows have not fitted than have.
const MAX_MISFITS: usize = 16;

/// What a batch has taken, and the entries that have turned out not to be sent at all.
#[derive(Default)]
struct Filling {
    slots: Vec<Slot>,
    held: Vec<(Slot, Hold)>,
}

impl RowSchedule {
    pub(super) fn next_batch(&mut self, window: &Window, permit: Permit, limits: BatchLimits) -> Next {
        let writer = self.writer.clone();
        let Some((stream, mut batch)) = writer.stream().and_then(|it| Some((it, it.sink.clone().begin_batch()?)))
        else {
            return Next::Nothing;
        };
        let probe = self.choose_probe(window, permit);
        let Some(first) = probe.or_else(|| self.ready.in_turn(self.is_due(window, permit)).next()) else {
            return Next::Nothing;
        };
        let slots = if self.failed_batches.contains_key(&first) {
            if let Some(hold) = self.writer.hold(first, window) {
                return self.hold_back(vec![(first, hold)]);
            }
            // It takes the same messages as before, since shaping a change always gives the same result.
            let slots = self.failed_batches.remove(&first).unwrap_or_default();
            if !slots.iter().all(|&slot| push((stream, &mut *batch), slot, usize::MAX, window) == Ok(true)) {
                let failure = Failure::blocked("internal", "a batch cannot be made again");
                return Next::Write(Write {
                    slots: Vec::new(),
                    call: future::ready(WriteResult::Lost(None, failure)).boxed(),
                });
            }
            slots
        } else {
            let size = if probe.is_some() { 1 } else { self.limits.batch.get() };
            let may_wait = !limits.wait.is_zero() && !permit.probe && !permit.is_ending;
            let ready = may_wait.then(|| self.ready_runs(first, window, permit).flatten().take(size).count());
            if ready.is_some_and(|ready| ready < size) {
                let due = *self.batch_due.get_or_insert_with(|| Instant::now() + limits.wait);
                if Instant::now() < due {
                    return Next::NotBefore(due);
                }
            }
            let runs = self.ready_runs(first, window, permit);
            let Filling { slots, held } = self.fill((stream, &mut *batch), runs, (size, limits.bytes), window);
            if !held.is_empty() {
                return self.hold_back(held);
            }
            // What did not fit has had its wait.
            self.batch_due.take_if(|_| ready == Some(slots.len()));
            slots
        };
        self.begin_write(&slots, permit);
        // The turn passes from the first entry's lane, or rows that fit no other lane's batches would never have one.
        self.ready.take(first);
        Next::Write(write_as_one(writer.clone(), slots, batch.send(), WriteResult::Batch))
    }

    /// For `first`'s row and each other that may be sent, its changes that are ready and in no failed batch.
    fn ready_runs(
        &self,
        first: Slot,
        window: &Window,
        permit: Permit,
    ) -> impl Iterator<Item = impl Iterator<Item = Slot>> {
        let is_due = self.is_due(window, permit);
        let is_free = move |slot: &Slot| {
            is_due(slot)
                && window.get(*slot).is_some_and(|entry| entry.stage == Stage::Ready)
                && !self.failed_batches.contains_key(slot)
        };
        let run = move |first| self.rows.of(first, window).into_iter().flatten().copied().take_while(is_free);
        [first].into_iter().chain(self.ready.in_turn(is_due).filter(move |slot| *slot != first)).map(run)
    }

    /// A run ends at the first of its entries that the batch does not take.
    fn fill(
        &self,
        (stream, batch): (&MessageWriter, &mut dyn MessageBatch),
        runs: impl Iterator<Item = impl Iterator<Item = Slot>>,
        (size, bytes): (usize, usize),
        window: &Window,
    ) -> Filling {
        let (mut filling, mut misfits) = (Filling::default(), 0);
        let mut push = |slot: Slot| {
            self.writer.hold(slot, window).map_or(Ok(()), Err)?;
            push((stream, batch), slot, bytes, window).map_err(Hold::Letter)
        };
        for run in runs {
            for (index, slot) in run.take(size - filling.slots.len()).enumerate() {
                match push(slot) {
                    Ok(true) => {
                        filling.slots.push(slot);
                        continue;
                    }
                    Err(hold) if index == 0 => filling.held.push((slot, hold)),
                    _ => misfits += 1,
                }
                break;
            }
            if filling.slots.len() + filling.held.len() >= size || misfits > filling.slots.len() + MAX_MISFITS {
                break;
            }
        }
        filling
    }

    /// Keeps a failed batch together, or each of its halves. Returns the leads, with their batches' sizes.
    pub(super) fn keep_batch(
        &mut self,
        mut slots: Vec<Slot>,
        is_split: bool,
        window: &mut Window,
    ) -> Vec<(Slot, usize)> {
        let middle = slots.len() / 2;
        let between_rows = (1..slots.len()).filter(|&index| is_split && self.is_first_of_row(slots[index], window));
        let second = match between_rows.min_by_key(|index| index.abs_diff(middle)) {
            Some(index) => slots.split_off(index),
            None => {
                // Of a single row, the later half may have long to wait, and must not keep its room meanwhile.
                self.free(slots.drain(if is_split { middle } else { slots.len() }..), window);
                Vec::new()
            }
        };
        let keep = |batch: Vec<Slot>| {
            let (lead, size) = (*batch.iter().min()?, batch.len());
            self.failed_batches.insert(lead, batch);
            Some((lead, size))
        };
        [slots, second].into_iter().filter_map(keep).collect()
    }

    /// A lead is settled without its batch.
    pub(super) fn dissolve_batch(&mut self, lead: Slot, window: &mut Window) {
        let others = self.failed_batches.remove(&lead).into_iter().flatten().filter(|slot| *slot != lead);
        self.free(others, window);
    }

    /// Makes entries of a failed batch as they were before it.
    fn free(&mut self, slots: impl Iterator<Item = Slot>, window: &mut Window) {
        for slot in slots {
            (window[slot].stage, window[slot].was_written) = (Stage::Ready, false);
            self.retry(slot, window);
        }
    }
}

fn push(
    (stream, batch): (&MessageWriter, &mut dyn MessageBatch),
    slot: Slot,
    max_bytes: usize,
    window: &Window,
) -> Result<bool, Failure> {
    window[slot].change.clone().map_or(Ok(false), |change| batch.push(&stream.encode(change)?, max_bytes))
}
