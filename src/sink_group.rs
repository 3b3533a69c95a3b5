//! A sink's consumer group, with the memory of which topics it has read.
//!
//! That memory is in the state topic beside the sink's dead-letter topic. So that it outlives a change of
//! `dead_letter.topic`, a copy is in the state topic of the default topic, whose name only the pipeline's decides.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use deltafan_core::{Failure, Partition};
use deltafan_engine::dead_letter::StateTopic;
use deltafan_engine::ports::{Assignment, Checkpoints, Group, GroupHistory, TopicIds, Topics};
use deltafan_kafka::{Cluster, GroupMember};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tracing::{debug, warn};

use crate::config::{Config, SinkConfig};

pub struct SinkGroup {
    pub member: GroupMember,
    topics: watch::Receiver<Topics>,
    cluster: Arc<Cluster>,
    letter_topic: String,
    /// `<name>.dead-letter`, unless that is the sink's own.
    other_letter_topic: Option<String>,
    /// Begins the state topic's keys for this group.
    prefix: String,
    group: String,
}

/// Where a group began under `start = "latest"`, by partition. It read the partitions that are missing whole.
#[derive(Serialize, Deserialize)]
pub struct Beginning {
    pub offsets: BTreeMap<String, i64>,
}

/// Begins the state topic's key of a [`Beginning`], which ends in the group's name.
const BEGAN: &str = "began ";

/// The state topic's entries about a group.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "fact", rename_all = "snake_case")]
enum StateEntry {
    HasRun,
    Reads { topic: String, partition: i32, topic_id: Option<String> },
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct TimedEntry {
    #[serde(flatten)]
    entry: StateEntry,
    /// Where the two state topics differ, the later entry holds.
    #[serde(default, with = "humantime_serde", skip_serializing_if = "Option::is_none")]
    noted_at: Option<SystemTime>,
}

/// By the rest of their keys.
type StateEntries = BTreeMap<String, TimedEntry>;

impl SinkGroup {
    pub fn new(
        cluster: Arc<Cluster>,
        (config, sink): (&Config, &SinkConfig),
        topics: watch::Receiver<Topics>,
    ) -> Result<Self, Failure> {
        Ok(Self {
            member: GroupMember::new(&cluster, &sink.group)?,
            topics,
            cluster,
            letter_topic: sink.letter_topic.clone(),
            other_letter_topic: Self::other_letter_topic(config, sink),
            prefix: format!("group {} ", sink.group),
            group: sink.group.clone(),
        })
    }

    /// For reading and moving the group's offsets without ever joining it.
    pub fn unjoined(cluster: Arc<Cluster>, sink: (&Config, &SinkConfig)) -> Result<Self, Failure> {
        Self::new(cluster, sink, watch::Sender::default().subscribe())
    }

    /// The topic that holds a copy of the group's entries, if there is one besides the sink's own state topic.
    pub fn copy_topic(config: &Config, sink: &SinkConfig) -> Option<String> {
        Self::other_letter_topic(config, sink).as_deref().map(StateTopic::name_beside)
    }

    fn other_letter_topic(config: &Config, sink: &SinkConfig) -> Option<String> {
        Some(format!("{}.dead-letter", config.name)).filter(|default| *default != sink.letter_topic)
    }

    /// It is made for each use, since one that has written keeps a producer and its threads.
    fn state_topic(&self) -> StateTopic {
        StateTopic::new(self.cluster.clone(), &self.letter_topic, &self.group)
    }

    fn copy(&self) -> Option<StateTopic> {
        self.other_letter_topic.as_ref().map(|topic| StateTopic::new(self.cluster.clone(), topic, &self.group))
    }

    /// Like [`Group::history`], but it only reads.
    pub async fn read_history(&self) -> Result<GroupHistory, Failure> {
        Ok(past_of(latest(&self.read_state_topics().await?)))
    }

    pub async fn read_beginning(&self) -> Result<Option<Beginning>, Failure> {
        Ok(self.state_topic().read(BEGAN).await?.remove(&self.group))
    }

    async fn record_beginning(&self, partitions: &[Partition]) -> Result<(), Failure> {
        if self.read_beginning().await?.is_some() {
            return Ok(());
        }
        let committed = if partitions.is_empty() { Checkpoints::new() } else { self.committed(partitions).await? };
        let offsets = committed.iter().map(|(partition, at)| (partition.to_string(), at.offset.0)).collect();
        self.state_topic().write(BEGAN, &[(self.group.clone(), Beginning { offsets })].into()).await
    }

    /// The entries in each state topic that we may read.
    async fn read_state_topics(&self) -> Result<Vec<(StateTopic, StateEntries)>, Failure> {
        let mut found = Vec::new();
        for state_topic in std::iter::once(self.state_topic()).chain(self.copy()) {
            match state_topic.read(&self.prefix).await {
                // `remember` and `check` warn of it.
                Err(failure) if failure.code == "kafka_forbidden" => {}
                entries => found.push((state_topic, entries?)),
            }
        }
        Ok(found)
    }

    /// Makes these the topics that the group is known to read, in place of any of the same names.
    pub async fn record_topics(&self, topics: &Topics) -> Result<(), Failure> {
        let with_id = |partition: Partition| {
            let id = topics.0.get(&partition.topic).and_then(|topic| topic.id.clone());
            (partition, id)
        };
        self.record_partitions(topics.partitions().into_iter().map(with_id).collect()).await
    }

    async fn record_partitions(&self, partitions: TopicIds) -> Result<(), Failure> {
        let reads = partitions.into_iter().map(|(partition, topic_id)| {
            (
                partition.to_string(),
                StateEntry::Reads { topic: partition.topic.to_string(), partition: partition.number, topic_id },
            )
        });
        let noted_at = Some(SystemTime::now());
        let entries = reads.chain([("has run".to_owned(), StateEntry::HasRun)]);
        let entries: StateEntries = entries.map(|(name, entry)| (name, TimedEntry { entry, noted_at })).collect();
        let noted = self.state_topic().write(&self.prefix, &entries).await;
        if let Some(copy) = &self.copy() {
            self.copy_to(copy, &entries).await;
        }
        noted
    }

    /// What fails is copied at the next start.
    async fn copy_to(&self, state_topic: &StateTopic, entries: &StateEntries) {
        if let Err(failure) = state_topic.write(&self.prefix, entries).await {
            debug!("the group's facts were not copied: {failure}");
        }
    }
}

/// Of entries that are equally old, the first state topic's hold.
fn latest(state_topics: &[(StateTopic, StateEntries)]) -> StateEntries {
    let mut latest = StateEntries::new();
    for (name, entry) in state_topics.iter().flat_map(|(_, entries)| entries) {
        if latest.get(name).is_none_or(|known| known.noted_at < entry.noted_at) {
            latest.insert(name.clone(), entry.clone());
        }
    }
    latest
}

fn past_of(entries: StateEntries) -> GroupHistory {
    let read = |timed: TimedEntry| match timed.entry {
        StateEntry::Reads { topic, partition, topic_id } => Some((Partition::new(topic, partition), topic_id)),
        StateEntry::HasRun => None,
    };
    GroupHistory { has_run: !entries.is_empty(), partitions: entries.into_values().filter_map(read).collect() }
}

fn warn_history_unwritten(failure: &Failure) {
    warn!(fix = failure.fix, "expired offsets and a topic that is made again may go unnoticed: {}", failure.message);
}

#[async_trait]
impl Group for SinkGroup {
    async fn assignment(&self) -> Result<Assignment, Failure> {
        self.member.assignment(&self.topics).await
    }

    async fn committed(&self, partitions: &[Partition]) -> Result<Checkpoints, Failure> {
        self.member.committed(partitions).await
    }

    async fn commit(&self, checkpoints: Checkpoints) -> Result<(), Failure> {
        self.member.commit(checkpoints).await
    }

    /// It also gives each state topic the entries that only the other has.
    async fn history(&self) -> Result<GroupHistory, Failure> {
        let state_topics = self.read_state_topics().await?;
        let entries = latest(&state_topics);
        for (state_topic, known) in &state_topics {
            let mut missing = entries.clone();
            missing.retain(|name, entry| known.get(name) != Some(entry));
            self.copy_to(state_topic, &missing).await;
        }
        Ok(past_of(entries))
    }

    async fn remember(&self, partitions: TopicIds) {
        self.record_partitions(partitions).await.unwrap_or_else(|failure| warn_history_unwritten(&failure));
    }

    async fn remember_beginning(&self, partitions: &[Partition]) {
        self.record_beginning(partitions)
            .await
            .unwrap_or_else(|failure| debug!("the beginning is not noted: {failure}"));
    }
}
