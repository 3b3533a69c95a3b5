//! A stream sink, a replica and a dead-letter topic that keep their contracts and fail in every way that those allow.

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroUsize};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use deltafan_core::{
    ApplyError, Batch, Change, Claim, Class, Failure, Finding, LongTransaction, Message, Note, Offset, Origin,
    Partition, Record, Replayed, ReplicaSink, Rewind, Sink, Step, StreamLimits, StreamSink, Table, TargetType,
};

use super::Faults;
use super::checker::Checker;
use super::workload::Kind;
use crate::ports::{Checkpoints, DeadLetterWriter};

fn some_of(most: usize) -> NonZeroUsize {
    NonZeroUsize::new(fastrand::usize(1..=most)).unwrap()
}

/// What a sink says to one change.
fn answer(faults: &Faults, checker: &mut Checker, change: &Change) -> Result<(), Failure> {
    let source_change = checker.workload.source_of(change);
    let class = match source_change.kind {
        _ if faults.down.load(Ordering::Relaxed) || faults.occur(40) => Class::Outage,
        _ if faults.occur(80) => Class::Blocked,
        Kind::Refused => Class::Rejected,
        Kind::Failing => Class::Transient,
        _ if faults.occur(15) && checker.may_fail_transiently(source_change.serial) => {
            fastrand::choice([Class::Transient, Class::Timeout]).unwrap()
        }
        _ => return Ok(()),
    };
    Err(Failure::new(class, "simulated", "a simulated failure"))
}

pub struct Stream {
    faults: Arc<Faults>,
    checker: Arc<Mutex<Checker>>,
    limits: StreamLimits,
}

impl Stream {
    pub fn new(faults: Arc<Faults>, checker: Arc<Mutex<Checker>>) -> Self {
        let per_second = NonZeroU32::new(if fastrand::bool() { 0 } else { 50 });
        Self { faults, checker, limits: StreamLimits { batch: some_of(6), in_flight: some_of(4), per_second } }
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
        let take = |message: &Message| {
            let mut checker = self.checker.lock().unwrap();
            answer(&self.faults, &mut checker, &message.change).map(|()| checker.deliver(&message.change))
        };
        let results = self.faults.call(|| messages.iter().map(take).collect()).await;
        results.unwrap_or_else(|failure| vec![Err(failure); messages.len()])
    }
}

pub struct Replica {
    faults: Arc<Faults>,
    checker: Arc<Mutex<Checker>>,
    batch_size: NonZeroUsize,
    claims: Mutex<BTreeMap<Partition, Claim>>,
}

impl Replica {
    pub fn new(faults: Arc<Faults>, checker: Arc<Mutex<Checker>>) -> Self {
        Self { faults, checker, batch_size: some_of(30), claims: Mutex::default() }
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
            Step::Apply(change) => answer(&self.faults, &mut checker, change).err().map(|failure| (index, failure)),
            Step::Dead { .. } => None,
        };
        let refused: Vec<_> = batch.steps.iter().enumerate().filter_map(refusal).take(some_of(3).get()).collect();
        if let Some((_, failure)) =
            refused.iter().find(|(_, failure)| matches!(failure.class, Class::Outage | Class::Timeout))
        {
            return Err(ApplyError::Failed(failure.clone()));
        }
        if !refused.is_empty() {
            return Err(ApplyError::Refused(refused));
        }
        if commits {
            let mut changes = Vec::new();
            for step in batches.iter().flat_map(|batch| &batch.steps) {
                match step {
                    Step::Apply(change) => changes.push(change),
                    Step::Dead { origin, .. } => checker.note_dead(origin),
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

    async fn column_types(&self, _table: &Table) -> Result<Vec<Option<TargetType>>, Failure> {
        unreachable!("the simulated records have schemas")
    }

    async fn seed(&self, _partitions: &Checkpoints) -> Result<(), Failure> {
        unreachable!("the simulated sinks start at the earliest offset")
    }

    async fn replay(&self, _change: &Change) -> Result<Replayed, Failure> {
        unreachable!("a worker never replays")
    }

    async fn notes(&self) -> Result<BTreeMap<Origin, Note>, Failure> {
        unreachable!("a worker never replays")
    }

    async fn vouch(&self, _letter: &Origin, _seen_until: Offset) -> Result<(), Failure> {
        unreachable!("a worker never replays")
    }

    async fn discard(&self, _letter: &Origin) -> Result<(), Failure> {
        unreachable!("a worker never discards")
    }

    async fn rewind(&self, _rewind: &Rewind) -> Result<(), Failure> {
        unreachable!("a worker never rewinds")
    }
}

pub struct Letters {
    pub faults: Arc<Faults>,
    pub checker: Arc<Mutex<Checker>>,
}

#[async_trait]
impl DeadLetterWriter for Letters {
    async fn write_letter(&self, record: &Record, _failure: &Failure, attempts: u32) -> Result<(), Failure> {
        self.faults.call(|| self.checker.lock().unwrap().write_letter(&record.origin, attempts)).await
    }
}
