//! Reads a connector's notifications as they come.

use std::collections::BTreeMap;

use deltafan_core::{Failure, Offset};
use deltafan_debezium::incremental_snapshot::{Notification, NotificationReader};
use serde::{Deserialize, Serialize};

use crate::ports::{Extents, Kafka};

/// The topic, and how far it has been read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NotificationTopic {
    topic: String,
    /// By partition.
    next: Vec<i64>,
}

impl NotificationTopic {
    /// It begins so many records before the end of each partition.
    pub fn before_end(topic: &str, extents: &Extents, records: i64) -> Self {
        Self { topic: topic.into(), next: extents.values().map(|extent| extent.end.0 - records).collect() }
    }

    /// Those that have come since the last call, oldest first.
    pub async fn read_on(
        &mut self,
        (kafka, group): (&dyn Kafka, &str),
        reader: &mut NotificationReader,
    ) -> Result<Vec<Notification>, Failure> {
        let extents = kafka.extents(&kafka.describe(vec![self.topic.clone()]).await?.partitions()).await?;
        // A position beyond the end is in a topic that has been made again.
        let unread = extents.iter().enumerate().map(|(index, (partition, all))| {
            let next =
                self.next.get(index).map(|next| Offset(*next)).filter(|next| (all.start..=all.end).contains(next));
            (partition.clone(), next.unwrap_or(all.start)..all.end)
        });
        let (mut records, mut found) = (kafka.records(group, BTreeMap::from_iter(unread))?, Vec::new());
        while let Some(record) = records.next().await? {
            found.extend(reader.read(&record).await?.map(|notification| (record.timestamp, notification)));
        }
        found.sort_by_key(|(written, _)| *written);
        *self = Self::before_end(&self.topic, &extents, 0);
        Ok(found.into_iter().map(|(_, notification)| notification).collect())
    }
}
