//! A sink's consumer group, with the memory of which topics it has read.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use deltafan_core::{Failure, Partition};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, watch};
use tracing::warn;

use crate::config::SinkConfig;
use crate::dead_letter::Journal;
use crate::delivery::ports::{Assignment, Checkpoints, Group, Topics};
use crate::kafka::{Cluster, Member};

type Ids = BTreeMap<Arc<str>, String>;

pub struct SinkGroup {
    pub member: Member,
    topics: watch::Receiver<Topics>,
    journal: Journal,
    /// Begins the journal's keys for this group's topics.
    prefix: String,
    /// What the journal is known to hold.
    ids: Mutex<Ids>,
}

/// The journal's fact about a topic that a group reads.
#[derive(Serialize, Deserialize)]
struct TopicRead {
    topic_id: String,
}

impl SinkGroup {
    pub fn new(cluster: Arc<Cluster>, sink: &SinkConfig, topics: watch::Receiver<Topics>) -> Result<Self, Failure> {
        Ok(Self {
            member: Member::new(&cluster, &sink.group)?,
            topics,
            journal: Journal::new(cluster, &sink.letter_topic, &sink.group),
            prefix: format!("topic {} ", sink.group),
            ids: Mutex::default(),
        })
    }

    /// Makes these the topics that the group is known to read, in place of any of the same names.
    pub async fn adopt(&self, topics: &Topics) -> Result<(), Failure> {
        let facts = topics
            .0
            .iter()
            .filter_map(|(name, topic)| Some((name.to_string(), TopicRead { topic_id: topic.id.clone()? })));
        self.journal.write(&self.prefix, &facts.collect()).await
    }

    async fn read_and_note(&self, ids: &mut Ids, topics: &Topics) -> Result<(), Failure> {
        let stored = self.journal.read::<TopicRead>(&self.prefix).await?;
        ids.extend(stored.into_iter().map(|(name, fact)| (name.into(), fact.topic_id)));
        let mut new = topics.clone();
        new.0.retain(|name, _| !ids.contains_key(name));
        ids.extend(new.0.iter().filter_map(|(name, topic)| Some((name.clone(), topic.id.clone()?))));
        // Delivery does not depend on this note, so a topic that we may not write to must not stop it.
        if let Err(failure) = self.adopt(&new).await {
            warn_unguarded(&failure);
        }
        Ok(())
    }
}

fn warn_unguarded(failure: &Failure) {
    warn!(fix = failure.fix, "a topic that is deleted and made again may go unnoticed: {}", failure.message);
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

    async fn first_ids(&self, topics: &Topics) -> Result<Ids, Failure> {
        let mut ids = self.ids.lock().await;
        if ids.is_empty() || topics.0.keys().any(|name| !ids.contains_key(name)) {
            match self.read_and_note(&mut ids, topics).await {
                Err(failure) if failure.code == "kafka_forbidden" => warn_unguarded(&failure),
                other => other?,
            }
        }
        Ok(ids.clone())
    }
}
