//! A sink's consumer group, with the memory of which topics it has read.

use std::sync::Arc;

use async_trait::async_trait;
use deltafan_core::{Failure, Partition};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tracing::warn;

use crate::config::SinkConfig;
use crate::dead_letter::Journal;
use crate::delivery::ports::{Assignment, Checkpoints, Group, Past, TopicIds, Topics};
use crate::kafka::{Cluster, Member};

pub struct SinkGroup {
    pub member: Member,
    topics: watch::Receiver<Topics>,
    journal: Journal,
    /// Begins the journal's keys for this group.
    prefix: String,
}

/// The journal's facts about a group.
#[derive(Serialize, Deserialize)]
#[serde(tag = "fact", rename_all = "snake_case")]
enum Fact {
    HasRun,
    Reads { topic: String, partition: i32, topic_id: Option<String> },
}

impl SinkGroup {
    pub fn new(cluster: Arc<Cluster>, sink: &SinkConfig, topics: watch::Receiver<Topics>) -> Result<Self, Failure> {
        Ok(Self {
            member: Member::new(&cluster, &sink.group)?,
            topics,
            journal: Journal::new(cluster, &sink.letter_topic, &sink.group),
            prefix: format!("group {} ", sink.group),
        })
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
        self.journal.write(&self.prefix, &reads.chain([("has run".to_owned(), Fact::HasRun)]).collect()).await
    }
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

    async fn past(&self) -> Result<Past, Failure> {
        let facts = match self.journal.read(&self.prefix).await {
            // `remember` warns of it.
            Err(failure) if failure.code == "kafka_forbidden" => return Ok(Past::default()),
            facts => facts?,
        };
        let read = |fact| match fact {
            Fact::Reads { topic, partition, topic_id } => Some((Partition::new(topic, partition), topic_id)),
            Fact::HasRun => None,
        };
        Ok(Past { has_run: !facts.is_empty(), partitions: facts.into_values().filter_map(read).collect() })
    }

    async fn remember(&self, partitions: TopicIds) {
        self.note(partitions).await.unwrap_or_else(|failure| warn_unguarded(&failure));
    }
}
