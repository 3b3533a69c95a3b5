//! Finds out where a sink stands in the partitions that it was given, and whether it can go on from there.

use std::collections::BTreeMap;
use std::sync::Arc;

use deltafan_core::{Checkpoint, Claim, Destination, Failure, Offset, Partition, ReplicaSink};
use tracing::warn;

use super::continuity::{check_beginning, check_progress, truncated, under_former_leaders};
use super::policy::Start;
use super::progress::Progress;
use super::schedule::{BatchBuilder, BatchSchedule, MessageWriter, Order, OrderedMessages, RowSchedule, Schedule};
use super::topic_lead::Leads;
use super::transactions::{Assembly, ReplicaTransactions, StreamTransactions, TransactionIntake, TransactionTopics};
use super::worker::Worker;
use crate::ports::{Checkpoints, Extent, Extents, Topic, TopicIds, Topics};

pub struct StartPosition {
    pub start: BTreeMap<Partition, Progress>,
    pub schedule: Box<dyn Schedule>,
    pub transaction_intake: Option<TransactionIntake>,
}

impl Worker {
    /// Under `start = "latest"`, makes the topics' present ends the group's position, unless it has run before. It
    /// comes before all else, so that a sink that is down at first still gets what happens from now on.
    pub(super) async fn pin_start(&self, topics: &Topics) -> Result<(), Failure> {
        if self.policy.start == Start::Earliest {
            return Ok(());
        }
        // Offsets alone would not tell: they expire, and a first run may find no topic to have any in.
        let (partitions, has_run) = (topics.partitions(), self.group.history().await?.has_run);
        if !has_run && !partitions.is_empty() && self.group.committed(&partitions).await?.is_empty() {
            let end = |(partition, extent): (Partition, Extent)| {
                (partition, Progress::starting_at(extent.end, &extent).checkpoint())
            };
            self.group.commit(self.log.extents(&partitions).await?.into_iter().map(end).collect()).await?;
        }
        if !has_run {
            self.group.remember(TopicIds::new()).await;
        }
        self.group.remember_beginning(&partitions).await;
        Ok(())
    }

    /// `lead` is a partition whose changes have turned out to depend on those of its topic's others.
    pub(super) async fn open(
        &self,
        assigned: &[Partition],
        lead: Option<&Partition>,
    ) -> Result<StartPosition, Failure> {
        let topics = self.log.topics().borrow().clone();
        let mut leads = Leads::default();
        if let Some(sink) = self.destination.replica() {
            // The database may have been restored or made anew since the worker got ready.
            sink.prepare().await?;
            leads = Leads::read(sink.as_ref(), lead, &topics).await?;
        }
        let partitions = &match &self.policy.transactions {
            None => leads.partitions(assigned, &topics),
            Some(names) if names.lead(&topics)?.is_some_and(|lead| assigned.contains(&lead)) => topics.partitions(),
            Some(_) => Vec::new(),
        };
        let extents = self.log.extents(partitions).await?;
        match &self.destination {
            Destination::Stream(sink) => {
                let (sink, holds) = (sink.clone(), self.holds.clone());
                if let Some(holds) = &holds {
                    holds.load().await?;
                }
                let writer = Arc::new(MessageWriter { sink, encoder: self.encoder, is_replay: false, holds });
                self.start_with((partitions, &topics), &self.open_stream(&extents).await?, |assembly| match assembly {
                    Some(it) => {
                        Box::new(StreamTransactions::new(it, OrderedMessages::new(writer, self.policy.part_bytes)))
                    }
                    None => Box::new(RowSchedule::new(writer, Order::ByPartition)),
                })
                .await
            }
            Destination::Replica(sink) => {
                let claims = self.claim(sink.as_ref(), &extents).await?;
                let stored =
                    claims.iter().map(|(partition, claim)| (partition.clone(), claim.checkpoint.clone())).collect();
                let builder = BatchBuilder::new(sink.clone(), claims.into_values().collect(), leads);
                self.start_with((partitions, &topics), &stored, |assembly| match assembly {
                    Some(it) => Box::new(ReplicaTransactions::new(it, builder, self.policy.on_bad_record)),
                    None => Box::new(BatchSchedule::new(builder, self.policy.buffer_bytes)),
                })
                .await
            }
        }
    }

    /// `schedule` is given an assembly if the sink keeps transactions whole.
    async fn start_with(
        &self,
        (partitions, topics): (&[Partition], &Topics),
        stored: &Checkpoints,
        schedule: impl FnOnce(Option<Assembly>) -> Box<dyn Schedule>,
    ) -> Result<StartPosition, Failure> {
        let start = self.start_at(partitions, stored).await?;
        let (assembly, transaction_intake) = match &self.policy.transactions {
            Some(names) => Some(Assembly::open(self, (names, topics), (stored, &start)).await?).unzip(),
            None => (None, None),
        };
        Ok(StartPosition { start, schedule: schedule(assembly), transaction_intake })
    }

    /// The checkpoint of a partition that has none yet.
    fn beginning_of(&self, extent: &Extent) -> Checkpoint {
        let aligned =
            self.policy.transactions.as_ref().filter(|_| extent.start.0 == 0).map(TransactionTopics::beginning);
        Progress::starting_at(extent.start, extent).checkpoint_with(aligned)
    }

    async fn start_at(
        &self,
        partitions: &[Partition],
        stored: &Checkpoints,
    ) -> Result<BTreeMap<Partition, Progress>, Failure> {
        // Another process may have moved the position past the ends that were read before it.
        let extents = self.log.extents(partitions).await?;
        let mut start = BTreeMap::new();
        for (partition, extent) in &extents {
            let unknown = || Failure::blocked("internal", format!("the sink gave no position for {partition}"));
            let mut progress = Progress::open(partition, stored.get(partition).ok_or_else(unknown)?, &extent.topic)?;
            check_progress(&self.name, partition, &progress, extent)?;
            warn_if_grown(partition, &progress.topic, &extent.topic);
            if progress.offset == Offset(0) && progress.first_pass.is_none() {
                progress.first_pass = Progress::starting_at(progress.offset, extent).first_pass;
            }
            let (topic, leader_epoch) = (extent.topic.clone(), extent.leader_epoch);
            start.insert(partition.clone(), Progress { topic, leader_epoch, ..progress });
        }
        match self.log.truncations(under_former_leaders(stored, &extents)).await?.pop_first() {
            Some((partition, from)) => Err(truncated(&self.name, &partition, from)),
            None => Ok(start),
        }
    }

    fn check_beginning(&self, partition: &Partition, extent: &Extent, history: &TopicIds) -> Result<(), Failure> {
        if let Some(finding) = check_beginning(&self.name, partition, extent, history)? {
            warn!(fix = finding.fix, "{}", finding.message);
        }
        Ok(())
    }

    async fn open_stream(&self, extents: &Extents) -> Result<Checkpoints, Failure> {
        let mut stored = self.group.committed(&extents.keys().cloned().collect::<Vec<_>>()).await?;
        let history = self.group.history().await?.partitions;
        let mut beginnings = Checkpoints::new();
        for (partition, extent) in extents.iter().filter(|(partition, _)| !stored.contains_key(partition)) {
            self.check_beginning(partition, extent, &history)?;
            beginnings.insert(partition.clone(), self.beginning_of(extent));
        }
        // In this order, so that a partition that is noted has surely had an offset.
        if !beginnings.is_empty() {
            self.group.commit(beginnings.clone()).await?;
        }
        let new = extents.iter().filter(|(partition, _)| !history.contains_key(partition));
        let new: TopicIds = new.map(|(partition, extent)| (partition.clone(), extent.topic.id.clone())).collect();
        if !new.is_empty() {
            self.group.remember(new).await;
        }
        stored.append(&mut beginnings);
        Ok(stored)
    }

    async fn claim(&self, sink: &dyn ReplicaSink, extents: &Extents) -> Result<BTreeMap<Partition, Claim>, Failure> {
        let mut known = sink.checkpoints().await?;
        if known.is_empty() && self.policy.start == Start::Latest {
            let partitions = self.log.topics().borrow().partitions();
            known = self.group.committed(&partitions).await?;
            sink.seed(&known).await?;
        }
        for (partition, extent) in extents.iter().filter(|(partition, _)| !known.contains_key(partition)) {
            self.check_beginning(partition, extent, &TopicIds::new())?;
        }
        sink.claim(&extents.iter().map(|(partition, it)| (partition.clone(), self.beginning_of(it))).collect()).await
    }
}

fn warn_if_grown(partition: &Partition, then: &Topic, now: &Topic) {
    if partition.number == 0 && now.partitions > then.partitions {
        warn!(
            "{} has grown from {} to {} partitions, which moves keys: a row's changes from before and after may \
                 arrive out of order unless the sink was caught up; if it was not, run `deltafan backfill` for the table",
            partition.topic, then.partitions, now.partitions
        );
    }
}
