//! The schedule of a replica that applies whole transactions, one or several in each of its own.

use std::sync::Arc;

use deltafan_core::LongTransaction;
use futures_util::FutureExt;
use tokio::sync::Mutex;

use super::assembly::Assembly;
use super::plan::{Bounds, Plan};
use super::refusal::WriteContext;
use crate::delivery::metrics::Outcome;
use crate::delivery::policy::OnBadRecord;
use crate::delivery::schedule::{Applying, BatchBuilder, Next, PendingBatch, Permit, Schedule, Stall, Write};
use crate::delivery::window::{Slot, Stage, Window};

pub struct ReplicaTransactions {
    assembly: Assembly,
    builder: BatchBuilder,
    on_bad_record: OnBadRecord,
    /// That of the write in flight.
    planned: Option<Plan>,
    /// The replica's transaction, while it holds a part of the source's. Dropping it rolls back.
    long: Option<Arc<Mutex<Box<dyn LongTransaction>>>>,
    /// The changes after which a write begins no further transaction. Halving it isolates one that is refused.
    max_changes: usize,
}

impl ReplicaTransactions {
    pub fn new(assembly: Assembly, builder: BatchBuilder, on_bad_record: OnBadRecord) -> Self {
        let max_changes = builder.sink.batch_size().get();
        Self { assembly, builder, on_bad_record, planned: None, long: None, max_changes }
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
        let assembly = &self.assembly;
        let has_changed =
            |queue: &usize| Some(*queue) == assembly.boundaries() && after.topic_state != assembly.state.topic_state;
        for queue in (0..window.queues().len()).filter(|queue| assembly.is_newly_aligned || has_changed(queue)) {
            pending.touch(queue, window);
        }
        for (&queue, taken) in &mut pending.taken {
            taken.alignment = Some(assembly.alignment_of(queue, after));
        }
        pending
    }
}

/// Only a committed checkpoint passes an entry. The permit's limit is of no use here: a transaction's entries arrive in
/// any order, and one that is pending stops all that come after it anyway.
impl Schedule for ReplicaTransactions {
    fn admit(&mut self, slot: Slot, window: &Window) {
        self.assembly.observe(slot, window);
    }

    fn settle(&mut self, slot: Slot, window: &mut Window) {
        self.assembly.observe(slot, window);
    }

    fn next(&mut self, window: &mut Window, permit: Permit) -> Next {
        if self.builder.is_busy() || permit.writing_letters {
            return Next::Nothing;
        }
        let plan = self.assembly.plan(window, Bounds { changes: self.max_changes, transactions: usize::MAX });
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
        (self.assembly.state, self.assembly.is_newly_aligned) = (planned.after, false);
        window.withhold();
        self.builder.finish(true, window);
        if self.assembly.state.open.is_none() {
            self.long = None;
            window.publish();
        }
    }

    fn stall(&self) -> Option<&Stall> {
        self.assembly.stall.as_ref()
    }
}
