//! A stream sink and a replica that keep their contracts and fail in every way that those allow.

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroUsize};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use deltafan_core::{
    ApplyError, Batch, BatchLimits, Change, Claim, Class, Failure, Finding, LongTransaction, Message, MessageBatch,
    Note, Offset, Origin, Partition, Replayed, ReplicaSink, Rewind, Sink, Step, StreamLimits, StreamSink, Table,
    TargetType,
};
use tokio::time::sleep;

use super::checker::{Checker, serials_of};
use super::faults::{Faults, RowFault, millis};
use super::workload::Kind;
use crate::ports::Checkpoints;

/// The hot row's changes take many times as long as the other rows are given.
const SLOW_ANSWER: Duration = Duration::from_secs(20);

fn some_of(most: usize) -> NonZeroUsize {
    NonZeroUsize::new(fastrand::usize(1..=most)).unwrap()
}

/// What a sink says to one change.
fn answer(faults: &Faults, checker: &mut Checker, change: &Change, is_replay: bool) -> Result<(), Failure> {
    let original = checker.workload.source_of(change);
    let failure = |class| Failure::new(class, "simulated", "a simulated failure");
    Err(match (original.kind, faults.of_row(original.key)) {
        _ if faults.down.load(Ordering::Relaxed) || faults.occur(40) => failure(Class::Outage).ambiguous(),
        _ if faults.half_down.load(Ordering::Relaxed) && fastrand::bool() => failure(Class::Outage).ambiguous(),
        _ if faults.occur(80) => failure(Class::Blocked),
        (_, Some(RowFault::Ambiguous(class))) => failure(class).ambiguous(),
        (_, Some(RowFault::Endless)) => failure(Class::Transient),
        (Kind::Refused, _) if !is_replay => failure(Class::Rejected),
        (Kind::Failing, _) if !is_replay || !faults.are_over.load(Ordering::Relaxed) => failure(Class::Transient),
        _ if faults.occur(20) && checker.may_fail_transiently(original.serial) => failure(Class::Transient),
        _ => return Ok(()),
    })
}

pub struct Stream {
    faults: Arc<Faults>,
    checker: Arc<Mutex<Checker>>,
    limits: StreamLimits,
}

impl Stream {
    pub fn new(faults: Arc<Faults>, checker: Arc<Mutex<Checker>>) -> Self {
        let per_second = NonZeroU32::new(fastrand::choice([0, 0, 5, 50]).unwrap());
        // A slow row keeps a call to itself.
        let in_flight = some_of(4).saturating_add(usize::from(faults.row_fault.get() == Some(&RowFault::Slow)));
        let wait = if fastrand::bool() { millis(1..300) } else { Duration::ZERO };
        let as_one = fastrand::bool().then(|| BatchLimits { bytes: fastrand::usize(500..8_000), wait });
        let batch = some_of(if as_one.is_some() { 20 } else { 6 });
        Self { faults, checker, limits: StreamLimits { batch, in_flight, per_second, as_one } }
    }

    fn answer(&self, checker: &mut Checker, message: &Message) -> Result<(), Failure> {
        if !message.is_transaction {
            checker.offer(&message.change, &message.id);
        } else if !message.replay
            && serials_of(message).iter().any(|it| checker.workload.changes[*it as usize].kind == Kind::Refused)
        {
            return Err(Failure::rejected("simulated", "a simulated failure"));
        }
        answer(&self.faults, checker, &message.change, message.replay)
    }

    /// With `is_atomic`, one message that fails makes all of them fail.
    async fn receive(&self, messages: &[Message], is_atomic: bool) -> Vec<Result<(), Failure>> {
        let is_replay = messages.iter().any(|message| message.replay);
        if is_replay {
            self.checker.lock().unwrap().begin_replay_call(self.limits);
        }
        let key_of = |message: &Message| self.checker.lock().unwrap().workload.source_of(&message.change).key;
        if messages.iter().any(|message| self.faults.of_row(key_of(message)) == Some(RowFault::Slow)) {
            sleep(SLOW_ANSWER).await;
        }
        let take = || {
            let mut checker = self.checker.lock().unwrap();
            let mut results: Vec<_> = messages.iter().map(|message| self.answer(&mut checker, message)).collect();
            if let Some(failure) = results.iter().find(|result| is_atomic && result.is_err()).cloned() {
                results.fill(failure);
            }
            for (message, _) in messages.iter().zip(&results).filter(|(_, result)| result.is_ok()) {
                match message {
                    Message { is_transaction: true, .. } => checker.deliver_transaction(message),
                    Message { replay: true, change, .. } => checker.replay(change),
                    Message { change, .. } => checker.deliver(change),
                }
            }
            results
        };
        let results = self.faults.call(take).await.unwrap_or_else(|failure| vec![Err(failure); messages.len()]);
        for (message, _) in messages.iter().zip(&results).filter(|(_, result)| is_replay && result.is_ok()) {
            self.checker.lock().unwrap().acknowledge(&message.change.origin);
        }
        results
    }
}

#[async_trait]
impl Sink for Stream {
    async fn check(&self, _tables: &[Arc<Table>]) -> Vec<Finding> {
        Vec::new()
    }
}

#[async_trait]
impl StreamSink for Stream {
    fn limits(&self) -> StreamLimits {
        self.limits
    }

    async fn send(&self, messages: &[Message]) -> Vec<Result<(), Failure>> {
        self.receive(messages, false).await
    }

    fn begin_batch(self: Arc<Self>) -> Option<Box<dyn MessageBatch>> {
        Some(Box::new(StreamBatch(self, Vec::new())))
    }
}

/// It takes the messages of one table, as if that were in a request's path.
struct StreamBatch(Arc<Stream>, Vec<Message>);

#[async_trait]
impl MessageBatch for StreamBatch {
    fn push(&mut self, message: &Message, max_bytes: usize) -> Result<bool, Failure> {
        let bytes: usize = self.1.iter().chain([message]).map(|message| message.body.len()).sum();
        let is_alike = |first: &Message| first.is_transaction || first.change.table.id == message.change.table.id;
        let fits = self.1.first().is_none_or(|first| is_alike(first) && bytes <= max_bytes);
        self.1.extend(fits.then(|| message.clone()));
        Ok(fits)
    }

    async fn send(self: Box<Self>) -> Result<(), Failure> {
        self.0.receive(&self.1, true).await.into_iter().collect()
    }
}

pub struct Replica {
    faults: Arc<Faults>,
    checker: Arc<Mutex<Checker>>,
    batch_size: NonZeroUsize,
    claims: Mutex<BTreeMap<Partition, Claim>>,
    /// Each with its row, if that is known.
    notes: Mutex<BTreeMap<Origin, Option<i32>>>,
}

impl Replica {
    pub fn new(faults: Arc<Faults>, checker: Arc<Mutex<Checker>>) -> Self {
        Self { faults, checker, batch_size: some_of(30), claims: Mutex::default(), notes: Mutex::default() }
    }

    /// Judges the last batch. Unless `commits`, it does no more.
    fn transaction(&self, batches: &[Batch], commits: bool) -> Result<(), ApplyError> {
        let (mut stored, mut checker) = (self.claims.lock().unwrap(), self.checker.lock().unwrap());
        let mut claims = stored.clone();
        for advance in batches.iter().flat_map(|batch| &batch.advances) {
            let moved = Claim { epoch: advance.from.epoch, checkpoint: advance.to.clone() };
            if claims.insert(advance.partition.clone(), moved).as_ref() != Some(&advance.from) {
                return Err(ApplyError::Stale);
            }
        }
        let batch = batches.last().unwrap();
        let refusal = |(index, step): (usize, &Step)| match step {
            Step::Apply(change) => {
                answer(&self.faults, &mut checker, change, false).err().map(|failure| (index, failure))
            }
            Step::Dead { .. } => None,
        };
        let refused: Vec<_> = batch.steps.iter().enumerate().filter_map(refusal).take(some_of(3).get()).collect();
        if let Some((_, failure)) = refused.iter().find(|(_, failure)| failure.class == Class::Outage) {
            return Err(ApplyError::Failed(failure.clone()));
        }
        if !refused.is_empty() {
            return Err(ApplyError::Refused(refused));
        }
        if commits {
            let (mut changes, mut notes, workload) = (Vec::new(), self.notes.lock().unwrap(), checker.workload.clone());
            for step in batches.iter().flat_map(|batch| &batch.steps) {
                match step {
                    Step::Apply(change) => {
                        notes.retain(|_, row| row.is_none() || *row != workload.source_of(change).key);
                        changes.push(change);
                    }
                    Step::Dead { origin, change } => {
                        checker.note_dead(origin);
                        notes.insert(origin.clone(), change.as_ref().and_then(|change| workload.source_of(change).key));
                    }
                }
            }
            checker.commit(changes.into_iter());
            claims.iter().for_each(|(partition, claim)| checker.pass(partition, claim.checkpoint.offset));
            *stored = claims;
        }
        Ok(())
    }
}

struct Long(Arc<Replica>, Vec<Batch>);

#[async_trait]
impl LongTransaction for Long {
    async fn apply(&mut self, batch: &Batch, is_last: bool) -> Result<(), ApplyError> {
        let batches = [self.1.as_slice(), std::slice::from_ref(batch)].concat();
        self.0.faults.call(|| self.0.transaction(&batches, is_last)).await??;
        self.1 = batches;
        Ok(())
    }
}

#[async_trait]
impl Sink for Replica {
    async fn check(&self, _tables: &[Arc<Table>]) -> Vec<Finding> {
        Vec::new()
    }

    async fn prepare(&self) -> Result<(), Failure> {
        self.faults.call(|| ()).await
    }
}

#[async_trait]
impl ReplicaSink for Replica {
    fn batch_size(&self) -> NonZeroUsize {
        self.batch_size
    }

    async fn checkpoints(&self) -> Result<Checkpoints, Failure> {
        let stored = self.faults.call(|| self.claims.lock().unwrap().clone()).await?;
        Ok(stored.into_iter().map(|(partition, claim)| (partition, claim.checkpoint)).collect())
    }

    async fn claim(&self, partitions: &Checkpoints) -> Result<BTreeMap<Partition, Claim>, Failure> {
        let claim = |(partition, checkpoint)| {
            let mut claims = self.claims.lock().unwrap();
            let claim = claims.entry(Partition::clone(&partition)).or_insert(Claim { epoch: 0, checkpoint });
            claim.epoch += 1;
            (partition, claim.clone())
        };
        self.faults.call(|| partitions.clone().into_iter().map(claim).collect()).await
    }

    async fn apply(&self, batch: &Batch) -> Result<(), ApplyError> {
        self.faults.call(|| self.transaction(std::slice::from_ref(batch), true)).await?
    }

    fn begin_long(self: Arc<Self>) -> Box<dyn LongTransaction> {
        Box::new(Long(self, Vec::new()))
    }

    async fn column_types(&self, table: &Table) -> Result<Vec<Option<TargetType>>, Failure> {
        let integer = TargetType { kind: deltafan_core::Kind::Int32, fraction_digits: None, nullable: true };
        self.faults.steady_call(|| vec![Some(integer); table.columns.len()]).await
    }

    async fn seed(&self, _partitions: &Checkpoints) -> Result<(), Failure> {
        unreachable!("the simulated sinks start at the earliest offset")
    }

    async fn replay(&self, change: &Change) -> Result<Replayed, Failure> {
        let replay = || {
            let Origin { partition, offset } = &change.origin;
            if self.claims.lock().unwrap().get(partition).is_none_or(|claim| claim.checkpoint.offset <= *offset) {
                return Ok(Replayed::Pending);
            }
            let (mut notes, mut checker) = (self.notes.lock().unwrap(), self.checker.lock().unwrap());
            if !notes.contains_key(&change.origin) {
                return Ok(Replayed::Superseded);
            }
            answer(&self.faults, &mut checker, change, true)?;
            notes.remove(&change.origin);
            checker.replay(change);
            Ok(Replayed::Applied)
        };
        self.faults.call(replay).await?
    }

    async fn notes(&self) -> Result<BTreeMap<Origin, Note>, Failure> {
        self.faults
            .steady_call(|| self.notes.lock().unwrap().keys().map(|at| (at.clone(), Note::Sound)).collect())
            .await
    }

    async fn confirm_note(&self, _letter: &Origin, _seen_until: Offset) -> Result<(), Failure> {
        unreachable!("only a rewind puts a note in doubt")
    }

    async fn discard(&self, letter: &Origin) -> Result<(), Failure> {
        self.faults.steady_call(|| _ = self.notes.lock().unwrap().remove(letter)).await
    }

    async fn rewind(&self, _rewind: &Rewind) -> Result<(), Failure> {
        unreachable!("a worker never rewinds")
    }
}
