//! The source topics, whose records appear over time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use deltafan_core::{Failure, Offset, Partition};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::workload::{Appended, Workload};
use super::{Weather, millis};
use crate::delivery::ports::{Extent, Log, Offsets, Queues, Reader, Topics};
use crate::record::Record;

pub struct SimulatedLog {
    pub workload: Arc<Workload>,
    weather: Arc<Weather>,
    topics: watch::Sender<Topics>,
}

impl SimulatedLog {
    pub fn new(workload: Arc<Workload>, weather: Arc<Weather>) -> Self {
        Self { topics: watch::Sender::new(workload.topics.clone()), workload, weather }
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
            topic: self.workload.topics.0[&partition.topic].clone(),
        };
        self.weather.call(|| partitions.iter().map(|partition| (partition.clone(), extent(partition))).collect()).await
    }

    fn read(&self, from: &Offsets, _queues: Queues) -> Result<Box<dyn Reader>, Failure> {
        let (workload, weather) = (self.workload.clone(), self.weather.clone());
        Ok(Box::new(SimulatedReader { workload, weather, positions: from.clone(), paused: BTreeSet::new() }))
    }
}

struct SimulatedReader {
    workload: Arc<Workload>,
    weather: Arc<Weather>,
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
    async fn read(&mut self, _bytes: usize) -> Result<Vec<Record>, Failure> {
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
            if self.weather.strikes(60) {
                return Err(Failure::outage("simulated", "a simulated fetch error"));
            }
            self.positions
                .extend(records.last().map(|last| (last.origin.partition.clone(), last.origin.offset.next())));
            return Ok(records);
        }
    }

    fn positions(&self) -> Offsets {
        let ends = self.workload.ends();
        let position = |(partition, at): (&Partition, &Offset)| {
            (partition.clone(), if self.unread(partition).next().is_none() { ends[partition] } else { *at })
        };
        self.positions.iter().map(position).collect()
    }

    fn set_paused(&mut self, partition: &Partition, paused: bool) -> Result<(), Failure> {
        self.paused.retain(|other| other != partition);
        self.paused.extend(paused.then(|| partition.clone()));
        Ok(())
    }
}
