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
use deltafan_engine::ports::{Assignment, Checkpoints, Group, Past, TopicIds, Topics};
use deltafan_kafka::{Cluster, GroupMember};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tracing::{debug, warn};

use crate::config::{Config, SinkConfig};

pub struct SinkGroup {
    pub member: GroupMember,
    topics: watch::Receiver<Topics>,
    state_topic: StateTopic,
    /// The default topic's state topic, unless that is the sink's own.
    copy: Option<StateTopic>,
    /// Begins the state topic's keys for this group.
    prefix: String,
}

/// The state topic's facts about a group.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "fact", rename_all = "snake_case")]
enum Fact {
    HasRun,
    Reads { topic: String, partition: i32, topic_id: Option<String> },
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Dated {
    #[serde(flatten)]
    fact: Fact,
    /// Where the two state topics differ, the later fact holds.
    #[serde(default, with = "humantime_serde", skip_serializing_if = "Option::is_none")]
    noted_at: Option<SystemTime>,
}

/// By the rest of their keys.
type Facts = BTreeMap<String, Dated>;

impl SinkGroup {
    pub fn new(
        cluster: Arc<Cluster>,
        (config, sink): (&Config, &SinkConfig),
        topics: watch::Receiver<Topics>,
    ) -> Result<Self, Failure> {
        let state_topic = |letter_topic: &str| StateTopic::new(cluster.clone(), letter_topic, &sink.group);
        Ok(Self {
            member: GroupMember::new(&cluster, &sink.group)?,
            topics,
            state_topic: state_topic(&sink.letter_topic),
            copy: Self::other_letter_topic(config, sink).as_deref().map(state_topic),
            prefix: format!("group {} ", sink.group),
        })
    }

    /// For reading and moving the group's offsets without ever joining it.
    pub fn unjoined(cluster: Arc<Cluster>, sink: (&Config, &SinkConfig)) -> Result<Self, Failure> {
        Self::new(cluster, sink, watch::Sender::default().subscribe())
    }

    /// The topic that holds a copy of the group's facts, if there is one besides the sink's own state topic.
    pub fn copy_topic(config: &Config, sink: &SinkConfig) -> Option<String> {
        Self::other_letter_topic(config, sink).as_deref().map(StateTopic::name_beside)
    }

    fn other_letter_topic(config: &Config, sink: &SinkConfig) -> Option<String> {
        Some(format!("{}.dead-letter", config.name)).filter(|default| *default != sink.letter_topic)
    }

    /// Like [`Group::past`], but it only reads.
    pub async fn recall(&self) -> Result<Past, Failure> {
        Ok(past_of(latest(&self.read_state_topics().await?)))
    }

    /// The facts in each state topic that we may read.
    async fn read_state_topics(&self) -> Result<Vec<(&StateTopic, Facts)>, Failure> {
        let mut found = Vec::new();
        for state_topic in std::iter::once(&self.state_topic).chain(&self.copy) {
            match state_topic.read(&self.prefix).await {
                // `remember` and `check` warn of it.
                Err(failure) if failure.code == "kafka_forbidden" => {}
                facts => found.push((state_topic, facts?)),
            }
        }
        Ok(found)
    }

    /// Makes these the topics that the group is known to read, in place of any of the same names.
    pub async fn adopt(&self, topics: &Topics) -> Result<(), Failure> {
        let with_id = |partition: Partition| {
            let id = topics.0.get(&partition.topic).and_then(|topic| topic.id.clone());
            (partition, id)
        };
        self.note(topics.partitions().into_iter().map(with_id).collect()).await
    }

    async fn note(&self, partitions: TopicIds) -> Result<(), Failure> {
        let reads = partitions.into_iter().map(|(partition, topic_id)| {
            (
                partition.to_string(),
                Fact::Reads { topic: partition.topic.to_string(), partition: partition.number, topic_id },
            )
        });
        let noted_at = Some(SystemTime::now());
        let facts = reads.chain([("has run".to_owned(), Fact::HasRun)]);
        let facts: Facts = facts.map(|(name, fact)| (name, Dated { fact, noted_at })).collect();
        let noted = self.state_topic.write(&self.prefix, &facts).await;
        if let Some(copy) = &self.copy {
            self.copy_to(copy, &facts).await;
        }
        noted
    }

    /// What fails is copied at the next start.
    async fn copy_to(&self, state_topic: &StateTopic, facts: &Facts) {
        if let Err(failure) = state_topic.write(&self.prefix, facts).await {
            debug!("the group's facts were not copied: {failure}");
        }
    }
}

/// Of facts that are equally old, the first state topic's hold.
fn latest(state_topics: &[(&StateTopic, Facts)]) -> Facts {
    let mut latest = Facts::new();
    for (name, fact) in state_topics.iter().flat_map(|(_, facts)| facts) {
        if latest.get(name).is_none_or(|known| known.noted_at < fact.noted_at) {
            latest.insert(name.clone(), fact.clone());
        }
    }
    latest
}

fn past_of(facts: Facts) -> Past {
    let read = |dated: Dated| match dated.fact {
        Fact::Reads { topic, partition, topic_id } => Some((Partition::new(topic, partition), topic_id)),
        Fact::HasRun => None,
    };
    Past { has_run: !facts.is_empty(), partitions: facts.into_values().filter_map(read).collect() }
}

fn warn_unguarded(failure: &Failure) {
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

    /// It also gives each state topic the facts that only the other has.
    async fn past(&self) -> Result<Past, Failure> {
        let state_topics = self.read_state_topics().await?;
        let facts = latest(&state_topics);
        for (state_topic, known) in &state_topics {
            let mut news = facts.clone();
            news.retain(|name, fact| known.get(name) != Some(fact));
            self.copy_to(state_topic, &news).await;
        }
        Ok(past_of(facts))
    }

    async fn remember(&self, partitions: TopicIds) {
        self.note(partitions).await.unwrap_or_else(|failure| warn_unguarded(&failure));
    }
}
