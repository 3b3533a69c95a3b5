//! The source topics, whose records appear over time.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use deltafan_core::{Failure, Offset, Partition};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::faults::{Faults, millis};
use super::workload::{Appended, Workload};
use crate::ports::{
    Audit, Extent, FetchPosition, Fetched, Log, Offsets, Positions, Prefetch, Reader, Topics, Truncations,
};

/// Each partition gets a new leader after so many offsets, by a clean election.
const OFFSETS_PER_EPOCH: i64 = 7;

fn epoch_at(offset: Offset) -> Option<i32> {
    i32::try_from(offset.0 / OFFSETS_PER_EPOCH).ok()
}

pub struct SimulatedLog {
    pub workload: Arc<Workload>,
    faults: Arc<Faults>,
    topics: watch::Sender<Topics>,
}

impl SimulatedLog {
    pub fn new(workload: Arc<Workload>, faults: Arc<Faults>) -> Self {
        Self { topics: watch::Sender::new(workload.topics.clone()), workload, faults }
    }
}

#[async_trait]
impl Log for SimulatedLog {
    fn topics(&self) -> watch::Receiver<Topics> {
        self.topics.subscribe()
    }

    async fn extents(&self, partitions: &[Partition]) -> Result<BTreeMap<Partition, Extent>, Failure> {
        let extent = |partition: &Partition| Extent {
            start: Offset(0),
            end: self.workload.end_of(partition),
            leader_epoch: epoch_at(self.workload.end_of(partition)),
            topic: self.workload.topics.0[&partition.topic].clone(),
        };
        self.faults.call(|| partitions.iter().map(|partition| (partition.clone(), extent(partition))).collect()).await
    }

    fn read(&self, from: Positions, _queues: Prefetch) -> Result<Box<dyn Reader>, Failure> {
        let (workload, faults) = (self.workload.clone(), self.faults.clone());
        let positions = from.into_iter().map(|(partition, at)| (partition, at.offset)).collect();
        Ok(Box::new(SimulatedReader { workload, faults, positions, paused: BTreeSet::new() }))
    }

    /// Nothing is ever cut off, so this finds only positions that were stored with too old an epoch.
    async fn truncations(&self, positions: Positions) -> Result<Truncations, Failure> {
        let beyond_epoch = |(partition, at): (Partition, FetchPosition)| {
            let end = Offset((i64::from(at.leader_epoch?) + 1) * OFFSETS_PER_EPOCH);
            (at.offset > end).then_some((partition, Some(end)))
        };
        self.faults.call(|| positions.into_iter().filter_map(beyond_epoch).collect()).await
    }

    /// Every hole is a marker.
    async fn audit(&self, _partition: &Partition, hole: Range<Offset>) -> Result<Audit, Failure> {
        let markers = (hole.start.0..hole.end.0).map(Offset).collect();
        self.faults.call(|| Audit { removed: None, markers, may_be_compacted: true }).await
    }

    async fn count(&self, partition: &Partition, offsets: Range<Offset>) -> Result<i64, Failure> {
        let log = &self.workload.logs[partition];
        let count = log.iter().filter(|appended| offsets.contains(&appended.record.origin.offset)).count();
        self.faults.call(|| count.try_into().unwrap()).await
    }
}

struct SimulatedReader {
    workload: Arc<Workload>,
    faults: Arc<Faults>,
    positions: Offsets,
    paused: BTreeSet<Partition>,
}

impl SimulatedReader {
    fn unread(&self, partition: &Partition) -> impl Iterator<Item = &Appended> {
        let position = self.positions[partition];
        self.workload.logs[partition].iter().skip_while(move |appended| appended.record.origin.offset < position)
    }
}

#[async_trait]
impl Reader for SimulatedReader {
    async fn read(&mut self, _bytes: usize) -> Result<Vec<Fetched>, Failure> {
        loop {
            let mut partitions: Vec<_> =
                self.positions.keys().filter(|partition| !self.paused.contains(partition)).collect();
            fastrand::shuffle(&mut partitions);
            let fetch = |partition| {
                let there = self.unread(partition).take_while(|appended| appended.at <= Instant::now());
                there.take(fastrand::usize(1..12)).map(|appended| appended.record.clone()).collect::<Vec<_>>()
            };
            let Some(records) = partitions.into_iter().map(fetch).find(|records| !records.is_empty()) else {
                sleep(millis(100..300)).await;
                continue;
            };
            if self.faults.occur(60) {
                return Err(Failure::outage("simulated", "a simulated fetch error"));
            }
            self.positions
                .extend(records.last().map(|last| (last.origin.partition.clone(), last.origin.offset.next())));
            return Ok(records
                .into_iter()
                .map(|record| Fetched { leader_epoch: epoch_at(record.origin.offset), record })
                .collect());
        }
    }

    fn positions(&self) -> Positions {
        let ends = self.workload.ends();
        let position = |(partition, at): (&Partition, &Offset)| {
            let offset = if self.unread(partition).next().is_none() { ends[partition] } else { *at };
            (partition.clone(), FetchPosition { offset, leader_epoch: epoch_at(Offset(offset.0 - 1)) })
        };
        self.positions.iter().map(position).collect()
    }

    fn set_paused(&mut self, partition: &Partition, paused: bool) -> Result<(), Failure> {
        self.paused.retain(|other| other != partition);
        self.paused.extend(paused.then(|| partition.clone()));
        Ok(())
    }
}
