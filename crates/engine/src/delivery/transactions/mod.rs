//! The schedule of a replica with `consistency = "transaction"`: the source's transactions, whole and in order.
//!
//! `transaction_intake` notes each record's transaction as it is read. A `plan` follows the transaction topic and keeps
//! its `topic_state`. For each END, the `collector` takes changes until their `counts` agree with it. Where counts
//! cannot tell, it reads every partition up to its `end_offsets`.

mod alignment;
mod collector;
mod completed;
mod counts;
mod cursor;
mod end_offsets;
mod plan;
mod refusal;
mod runs;
#[cfg(test)]
mod tests;
mod topic_state;
mod topics;
mod transaction_intake;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use deltafan_core::{Failure, LongTransaction, Offset, Partition};
use deltafan_debezium::TransactionMetadata;
use futures_util::FutureExt;
use tokio::sync::Mutex;
use tokio::time::Instant;

pub use self::alignment::Alignment;
use self::end_offsets::EndOffsetsReader;
use self::plan::{Plan, State, TopicLayout, Wait};
use self::refusal::WriteContext;
use self::runs::Runs;
pub use self::topics::TransactionTopics;
pub use self::transaction_intake::{TransactionInfo, TransactionIntake, missing_transaction_metadata};
use super::metrics::Outcome;
use super::policy::OnBadRecord;
use super::progress::Progress;
use super::schedule::{Applying, BatchBuilder, Next, PendingBatch, Permit, Schedule, Stall, Write};
use super::window::{Arrival, Slot, Stage, Window};
use super::worker::Worker;
use crate::ports::{Checkpoints, Topics};

/// A connector takes its time over a large transaction, and that is no cause for alarm.
const OVERDUE_AFTER: Duration = Duration::from_secs(10);

pub struct Transactions {
    builder: BatchBuilder,
    layout: TopicLayout,
    boundaries: Arc<str>,
    /// What all the checkpoints' alignments have in common.
    alignment: Alignment,
    end_offsets: EndOffsetsReader,
    on_bad_record: OnBadRecord,
    state: State,
    /// That of the write in flight.
    planned: Option<Plan>,
    /// Whether the checkpoints have yet to be stored as aligned.
    is_newly_aligned: bool,
    /// The replica's transaction, while it holds a part of the source's. Dropping it rolls back.
    long: Option<Arc<Mutex<Box<dyn LongTransaction>>>>,
    /// The changes after which a write begins no further transaction. Halving it isolates one that is refused.
    max_changes: usize,
    stall: Option<Stall>,
    waiting_since: (Arrival, Instant),
}

impl Transactions {
    pub async fn open(
        worker: &Worker,
        (names, topics): (&TransactionTopics, &Topics),
        builder: BatchBuilder,
        (stored, start): (&Checkpoints, &BTreeMap<Partition, Progress>),
    ) -> Result<(Self, TransactionIntake), Failure> {
        let (alignments, is_new) = alignment::at_start(&*worker.log, names, (stored, start)).await?;
        let aligned_from: Vec<_> = alignments.iter().map(|alignment| Offset(alignment.from)).collect();
        let topic_state = alignments.into_iter().find_map(|alignment| alignment.topic_state).unwrap_or_default();
        let reads = names.reads(topics);
        let offsets = start.values().map(|progress| progress.offset);
        let transaction_intake = TransactionIntake::new(offsets.zip(aligned_from.iter().copied()), reads.clone());
        let boundaries = start.keys().position(|partition| partition.topic == names.boundaries);
        let schedule = Self {
            max_changes: builder.sink.batch_size().get(),
            builder,
            layout: TopicLayout {
                boundaries,
                aligned_from,
                buffer_bytes: worker.policy.buffer_bytes,
                runs: Runs::default(),
                reads: Box::new(reads),
                tables: HashMap::new(),
            },
            boundaries: names.boundaries.clone(),
            alignment: names.beginning(),
            end_offsets: EndOffsetsReader::new(worker.log.clone()),
            on_bad_record: worker.policy.on_bad_record,
            state: State { topic_state, may_be_in_snapshot: true, open: None },
            planned: None,
            is_newly_aligned: is_new,
            long: None,
            stall: None,
            waiting_since: (Arrival::default(), Instant::now()),
        };
        Ok((schedule, transaction_intake))
    }

    fn pending(&self, Plan { slots, repeats, after, .. }: &Plan, window: &Window) -> PendingBatch {
        let mut pending = PendingBatch::default();
        for &slot in slots {
            if repeats.contains(&slot) {
                pending.pass_over(slot, window)
            } else {
                pending.take(slot, window)
            };
        }
        let has_changed =
            |queue: &usize| Some(*queue) == self.layout.boundaries && after.topic_state != self.state.topic_state;
        for queue in (0..window.queues().len()).filter(|queue| self.is_newly_aligned || has_changed(queue)) {
            pending.touch(queue, window);
        }
        for (&queue, taken) in &mut pending.taken {
            let topic_state = (Some(queue) == self.layout.boundaries).then(|| after.topic_state.clone());
            taken.alignment =
                Some(Alignment { from: self.layout.aligned_from[queue].0, topic_state, ..self.alignment });
        }
        pending
    }

    fn stall_of(&mut self, Wait { slot, counts, .. }: Wait, window: &Window) -> Option<Stall> {
        let message = match (&window[slot].transaction_info.as_ref()?.metadata, counts) {
            (TransactionMetadata::End(end), Some(counts)) => {
                format!("transaction {} is incomplete: it lacks {}", end.transaction, counts.what_is_missing())
            }
            (TransactionMetadata::Change(change), _) => {
                format!("transaction {} is incomplete: {} has no END for it", change.transaction, self.boundaries)
            }
            _ => return None,
        };
        let failure = Failure::outage("incomplete_transaction", message).with_fix(
            "see that the connector runs; if the records will never come, run once with consistency = \"row\"",
        );
        if self.waiting_since.0 != slot.arrival {
            self.waiting_since = (slot.arrival, Instant::now());
        }
        Some(Stall { failure, at: window.origin(slot), is_overdue: self.waiting_since.1.elapsed() >= OVERDUE_AFTER })
    }
}

/// Only a committed checkpoint passes an entry. The permit's limit is of no use here: a transaction's entries arrive in
/// any order, and one that is pending stops all that come after it anyway.
impl Schedule for Transactions {
    fn admit(&mut self, slot: Slot, window: &Window) {
        self.layout.runs.observe(slot, window);
    }

    fn settle(&mut self, slot: Slot, window: &mut Window) {
        self.layout.runs.observe(slot, window);
    }

    fn next(&mut self, window: &Window, permit: Permit) -> Next {
        if self.builder.is_busy() || permit.writing_letters {
            return Next::Nothing;
        }
        let mut plan =
            Plan::new(window, &mut self.layout, self.end_offsets.latest(), self.state.clone(), self.max_changes);
        plan.wait.iter().for_each(|wait| self.end_offsets.ask(wait.since, window));
        let stalled =
            plan.wait.take().filter(|wait| wait.is_caught_up && plan.slots.is_empty() && !self.is_newly_aligned);
        self.stall = stalled.and_then(|wait| self.stall_of(wait, window));

        let (pending, is_last) = (self.pending(&plan, window), plan.after.open.is_none());
        if !is_last && self.long.is_none() {
            self.long = Some(Arc::new(Mutex::new(self.builder.sink.clone().begin_long())));
        }
        let (long, alone) = (self.long.clone(), self.builder.alone());
        let context =
            WriteContext { is_long: long.is_some(), is_isolated: plan.units <= 1, policy: self.on_bad_record };
        let apply = move |batch: Arc<_>| -> Applying {
            let Some(long) = long else { return alone(batch) };
            Box::pin(async move { long.lock().await.apply(&batch, is_last).await })
        };
        let Some(Write { slots, call }) = self.builder.write(pending, (window, permit.probe), apply) else {
            return Next::Nothing;
        };
        self.planned = Some(plan);
        Next::Write(Write { slots, call: Box::pin(call.map(move |result| context.interpret(result))) })
    }

    fn finish(&mut self, took_effect: bool, window: &mut Window) {
        let Some(planned) = self.planned.take().filter(|_| took_effect) else {
            self.max_changes = self.max_changes.div_ceil(2);
            return drop(self.builder.finish(false, window));
        };
        self.max_changes = self.max_changes.saturating_mul(2).min(self.builder.sink.batch_size().get());
        for &slot in planned.slots.iter().filter(|slot| planned.repeats.contains(slot)) {
            window[slot].stage = Stage::Settled(Outcome::Resent);
        }
        (self.state, self.is_newly_aligned) = (planned.after, false);
        window.withhold();
        self.builder.finish(true, window);
        if self.state.open.is_none() {
            self.long = None;
            window.publish();
        }
    }

    fn stall(&self) -> Option<&Stall> {
        self.stall.as_ref()
    }
}
