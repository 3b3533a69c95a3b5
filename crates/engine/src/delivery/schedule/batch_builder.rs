//! Turns entries into a replica's batches, and keeps the claims under which those are written.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use deltafan_core::{Advance, ApplyError, Batch, Checkpoint, Claim, Class, Failure, Offset, ReplicaSink, Step};
use tokio::time::Instant;

use super::{Write, WriteResult};
use crate::delivery::metrics::Outcome;
use crate::delivery::progress::Progress;
use crate::delivery::topic_lead::Leads;
use crate::delivery::transactions::Alignment;
use crate::delivery::window::{Slot, Stage, Window};
use crate::ports::Offsets;

/// How soon a replica that was restored or failed over under a running process is noticed.
const AUDIT: Duration = Duration::from_secs(5);

/// The next entries of some queues.
#[derive(Default)]
pub struct PendingBatch {
    steps: Vec<(Slot, Step)>,
    pub taken: TakenByQueue,
}

/// By queue.
pub type TakenByQueue = BTreeMap<usize, QueueShare>;

pub struct QueueShare {
    pub entries: usize,
    progress: Progress,
    /// Set where the partitions have been put in the source's order exactly.
    pub alignment: Option<Alignment>,
}

impl PendingBatch {
    pub fn steps(&self) -> usize {
        self.steps.len()
    }

    /// Adds the next entry of its queue, and returns how many that queue has given.
    pub fn take(&mut self, slot: Slot, window: &Window) -> usize {
        let entry = &window[slot];
        match (entry.stage, entry.change.clone()) {
            (Stage::Ready, Some(change)) => self.steps.push((slot, Step::Apply(change))),
            (Stage::Settled(Outcome::DeadLettered), change) => {
                self.steps.push((slot, Step::Dead { origin: window.origin(slot), change }));
            }
            _ => {}
        }
        self.pass_over(slot, window)
    }

    /// The same, without writing its change.
    pub fn pass_over(&mut self, slot: Slot, window: &Window) -> usize {
        let taken = self.touch(slot.queue, window);
        window[slot].advance(&mut taken.progress);
        taken.entries += 1;
        taken.entries
    }

    /// Has the queue's checkpoint stored, even if it does not move.
    pub fn touch(&mut self, queue: usize, window: &Window) -> &mut QueueShare {
        let nothing = || QueueShare { entries: 0, progress: window.queues()[queue].passed.clone(), alignment: None };
        self.taken.entry(queue).or_insert_with(nothing)
    }
}

impl QueueShare {
    fn checkpoint(&self) -> Checkpoint {
        self.progress.checkpoint_with(self.alignment.clone())
    }
}

pub struct BatchBuilder {
    pub sink: Arc<dyn ReplicaSink>,
    /// One for each queue.
    claims: Vec<Claim>,
    /// As they were when the partitions were claimed.
    leads: Leads,
    in_flight: Option<TakenByQueue>,
    audited_at: Instant,
}

impl BatchBuilder {
    pub fn new(sink: Arc<dyn ReplicaSink>, claims: Vec<Claim>, leads: Leads) -> Self {
        Self { sink, claims, leads, in_flight: None, audited_at: Instant::now() }
    }

    pub fn is_busy(&self) -> bool {
        self.in_flight.is_some()
    }

    /// The write of a pending batch by `apply`, unless there is nothing to do.
    pub fn write(
        &mut self,
        PendingBatch { steps, taken }: PendingBatch,
        (window, probe): (&Window, bool),
        apply: impl FnOnce(Arc<Batch>) -> Applying + Send + 'static,
    ) -> Option<Write> {
        // A batch compares only the checkpoints that it moves, so those of quiet partitions need a look of their own.
        let audit = (self.audited_at.elapsed() >= AUDIT || (probe && taken.is_empty()))
            .then(|| (window.offsets(), self.leads.clone()));
        match audit {
            Some(_) => self.audited_at = Instant::now(),
            None if taken.is_empty() => return None,
            None => {}
        }
        let advance = |(&queue, taken): (&usize, &QueueShare)| Advance {
            partition: window.queues()[queue].partition.clone(),
            from: self.claims[queue].clone(),
            to: taken.checkpoint(),
            topic_partitions: if taken.alignment.is_some() { 1 } else { taken.progress.topic.partitions },
        };
        let advances = taken.iter().map(advance).collect();
        self.in_flight = Some(taken);

        let slots = steps.iter().filter(|(_, step)| matches!(step, Step::Apply(_))).map(|(slot, _)| *slot).collect();
        let (step_slots, steps): (Vec<_>, _) = steps.into_iter().unzip();
        let (sink, batch) = (self.sink.clone(), Arc::new(Batch { steps, advances }));
        let call = async move {
            if let Some(expected) = audit {
                match is_at(&*sink, &expected).await {
                    Ok(true) => {}
                    Ok(false) => return WriteResult::Stale,
                    Err(failure) => return WriteResult::Failed(None, failure),
                }
            }
            let outcome = if batch.advances.is_empty() { Ok(()) } else { apply(batch.clone()).await };
            match outcome {
                Ok(()) => WriteResult::Written(Vec::new()),
                Err(ApplyError::Stale) => WriteResult::Stale,
                Err(ApplyError::Failed(failure)) => WriteResult::Failed(None, failure),
                Err(ApplyError::Refused(refused)) => result_of(refused, &batch, &step_slots),
            }
        };
        Some(Write { slots, call: Box::pin(call) })
    }

    /// For [`write`](Self::write): the batch is a transaction by itself.
    pub fn alone(&self) -> impl FnOnce(Arc<Batch>) -> Applying + Send + 'static {
        let sink = self.sink.clone();
        move |batch| Box::pin(async move { sink.apply(&batch).await })
    }

    /// Passes what the write took, or gives it back if the write had no effect.
    pub fn finish(&mut self, took_effect: bool, window: &mut Window) -> Option<TakenByQueue> {
        let taken_by_queue = self.in_flight.take()?;
        if !took_effect {
            return Some(taken_by_queue);
        }
        for (queue, taken) in taken_by_queue {
            self.claims[queue].checkpoint = taken.checkpoint();
            window.pass(queue, taken.entries);
        }
        None
    }
}

pub type Applying = futures_util::future::BoxFuture<'static, Result<(), ApplyError>>;

async fn is_at(sink: &dyn ReplicaSink, (expected, leads): &(Offsets, Leads)) -> Result<bool, Failure> {
    let stored = sink.checkpoints().await?;
    let is_stored = |(partition, at): (_, &Offset)| stored.get(partition).is_some_and(|stored| stored.offset == *at);
    Ok(expected.iter().all(is_stored) && Leads::of(&stored) == *leads)
}

fn result_of(mut refused: Vec<(usize, Failure)>, batch: &Batch, slots: &[Slot]) -> WriteResult {
    refused.sort_by_key(|(index, _)| *index);
    // Later verdicts assume that the earlier changes are left out, which is only certain for a rejected one.
    let undecided = refused.iter().position(|(_, failure)| failure.class != Class::Rejected);
    refused.truncate(undecided.map_or(usize::MAX, |index| index + 1));
    let of_change = |(index, failure): (usize, Failure)| match batch.steps.get(index) {
        Some(Step::Apply(_)) => Ok((slots[index], failure)),
        _ => Err(failure),
    };
    match refused.into_iter().map(of_change).collect::<Result<Vec<_>, _>>() {
        Ok(failures) if !failures.is_empty() => WriteResult::RolledBack(failures),
        Ok(_) => WriteResult::Failed(None, Failure::blocked("internal", "the sink refused a batch without saying why")),
        Err(failure) => WriteResult::Failed(None, failure),
    }
}
