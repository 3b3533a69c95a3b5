//! The cluster beyond a worker's reading: the dead-letter topic, its state topic, and ranges of the source topics.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use deltafan_core::{Failure, Headers, Offset, Origin, Partition, Record};
use tokio::time::Instant;

use super::NAME;
use super::checker::Checker;
use super::faults::Faults;
use super::group::Coordinator;
use super::log::SimulatedLog;
use crate::dead_letter::Letter;
use crate::ports::{
    Checkpoints, CommittedOffsets, DeadLetterWriter, Extent, Kafka, NewTopic, Offsets, Producer, Ranges, Records,
    Topic, Topics,
};

pub const LETTER_TOPIC: &str = "letters";

#[derive(Clone)]
pub struct SimulatedKafka {
    log: Arc<SimulatedLog>,
    coordinator: Arc<Coordinator>,
    faults: Arc<Faults>,
    checker: Arc<Mutex<Checker>>,
    written: Arc<Mutex<Written>>,
    began: Instant,
}

#[derive(Default)]
struct Written {
    /// Each has one partition.
    topics: BTreeMap<Arc<str>, Vec<Record>>,
    /// Where each letter's record was read, by the key of its resolution.
    letters: BTreeMap<Vec<u8>, Origin>,
}

impl Written {
    fn append(&mut self, topic: &str, (key, value): (Option<&[u8]>, Option<&[u8]>), headers: Headers) {
        let log = self.topics.entry(topic.into()).or_default();
        let origin = Partition::new(topic, 0).at(Offset(log.len() as i64));
        log.push(Record { origin, timestamp: None, key: key.map(Vec::from), value: value.map(Vec::from), headers });
    }
}

impl SimulatedKafka {
    pub fn new(
        log: Arc<SimulatedLog>,
        coordinator: Arc<Coordinator>,
        faults: Arc<Faults>,
        checker: Arc<Mutex<Checker>>,
    ) -> Self {
        Self { log, coordinator, faults, checker, written: Arc::default(), began: Instant::now() }
    }

    /// Writes a letter at once, as a process that has lost its partitions may do long after the failure.
    pub fn append(&self, letter: &Letter) {
        let (mut written, record) = (self.written.lock().unwrap(), &letter.record);
        written.letters.insert(format!("letter {}", letter.id()).into(), record.origin.clone());
        written.append(LETTER_TOPIC, (record.key.as_deref(), record.value.as_deref()), letter.headers());
    }

    fn topics(&self) -> Topics {
        let (mut topics, written) = (self.log.workload.topics.clone(), self.written.lock().unwrap());
        topics.0.extend(written.topics.keys().map(|name| (name.clone(), Topic { id: None, partitions: 1 })));
        topics
    }
}

#[async_trait]
impl DeadLetterWriter for SimulatedKafka {
    async fn write_letter(&self, record: &Record, failure: &Failure, attempts: u32) -> Result<(), Failure> {
        // By the paused clock, so that a seed decides which of two copies is the later.
        let failed_at = SystemTime::UNIX_EPOCH + Duration::from_secs(1) + self.began.elapsed();
        let letter = Letter { failed_at, ..Letter::new(record.clone(), (NAME, NAME), failure, attempts) };
        let write = || {
            self.checker.lock().unwrap().write_letter(&record.origin, failure, attempts);
            self.append(&letter);
        };
        self.faults.call(write).await
    }
}

/// Only resolutions are written through it.
#[async_trait]
impl Producer for SimulatedKafka {
    async fn send(
        &self,
        topic: &str,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &Headers,
    ) -> Result<(), Failure> {
        // A letter's latest cause resolves nothing, so the checker has no part in it.
        if key.unwrap().starts_with(b"refused ") {
            self.written.lock().unwrap().append(topic, (key, value), headers.clone());
            return Ok(());
        }
        let resolution: serde_json::Value = serde_json::from_slice(value.unwrap()).unwrap();
        let write = || {
            let mut written = self.written.lock().unwrap();
            self.checker
                .lock()
                .unwrap()
                .resolve(&written.letters[key.unwrap()], resolution["action"].as_str().unwrap());
            written.append(topic, (key, value), headers.clone());
        };
        self.faults.steady_call(write).await.inspect_err(|_| self.checker.lock().unwrap().fail_resolution())
    }
}

#[async_trait]
impl Kafka for SimulatedKafka {
    async fn topic_names(&self) -> Result<Vec<String>, Failure> {
        self.faults.steady_call(|| self.topics().0.keys().map(ToString::to_string).collect()).await
    }

    async fn describe(&self, names: Vec<String>) -> Result<Topics, Failure> {
        let mut topics = self.faults.steady_call(|| self.topics()).await?;
        topics.0.retain(|name, _| names.contains(&name.to_string()));
        Ok(topics)
    }

    async fn extents(&self, partitions: &[Partition]) -> Result<BTreeMap<Partition, Extent>, Failure> {
        let extent = |partition: &Partition| {
            let written = self.written.lock().unwrap().topics.get(&partition.topic).map(|log| Offset(log.len() as i64));
            let end = written.unwrap_or_else(|| self.log.workload.end_of(partition));
            let topic = self.topics().0[&partition.topic].clone();
            (partition.clone(), Extent { start: Offset(0), end, leader_epoch: None, topic })
        };
        self.faults.steady_call(|| partitions.iter().map(extent).collect()).await
    }

    fn records(&self, _group: &str, ranges: Ranges) -> Result<Box<dyn Records>, Failure> {
        let written = self.written.lock().unwrap();
        let source = self.log.workload.logs.values().flatten().map(|appended| &appended.record);
        let is_wanted = |Record { origin, .. }: &&Record| {
            ranges.get(&origin.partition).is_some_and(|it| it.contains(&origin.offset))
        };
        let unread = source.chain(written.topics.values().flatten()).filter(is_wanted).cloned().collect();
        Ok(Box::new(SimulatedRecords { unread, faults: self.faults.clone() }))
    }

    async fn has_members(&self, _group: &str) -> Result<bool, Failure> {
        self.faults.steady_call(|| self.coordinator.has_members()).await
    }

    fn offsets_of(&self, _group: &str) -> Result<Box<dyn CommittedOffsets>, Failure> {
        Ok(Box::new(self.clone()))
    }

    async fn create_if_missing(&self, topic: &NewTopic<'_>) -> Result<(), Failure> {
        self.faults.steady_call(|| _ = self.written.lock().unwrap().topics.entry(topic.name.into()).or_default()).await
    }

    async fn delete_before(&self, _offsets: &Offsets) -> Result<(), Failure> {
        Err(Failure::blocked("internal", "the simulated topics keep every record"))
    }

    fn producer(&self) -> Box<dyn Producer> {
        Box::new(self.clone())
    }
}

#[async_trait]
impl CommittedOffsets for SimulatedKafka {
    async fn committed(&self, partitions: &[Partition]) -> Result<Checkpoints, Failure> {
        self.faults.steady_call(|| self.coordinator.committed(partitions)).await
    }
}

struct SimulatedRecords {
    unread: VecDeque<Record>,
    faults: Arc<Faults>,
}

#[async_trait]
impl Records for SimulatedRecords {
    async fn next(&mut self) -> Result<Option<Record>, Failure> {
        if fastrand::u32(..40) == 0 {
            self.faults.steady_call(|| ()).await?;
        }
        Ok(self.unread.pop_front())
    }

    fn leave(&mut self, partition: &Partition) -> Result<(), Failure> {
        self.unread.retain(|record| record.origin.partition != *partition);
        Ok(())
    }
}
