//! Reads fixed ranges of partitions to their ends.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use deltafan_core::{Failure, Offset, Partition};
use rdkafka::error::RDKafkaErrorCode;

use super::Cluster;
use super::client::TIMEOUT;
use super::failure::classify;
use crate::delivery::ports::{Offsets, Queues, Reader};
use crate::record::Record;

impl Cluster {
    /// Starts to read each partition's range. `group` is named to the brokers, but not joined.
    pub fn records(&self, group: &str, mut ranges: BTreeMap<Partition, Range<Offset>>) -> Result<Records, Failure> {
        ranges.retain(|_, range| !range.is_empty());
        let from: Offsets = ranges.iter().map(|(partition, range)| (partition.clone(), range.start)).collect();
        Ok(Records {
            reader: (!from.is_empty()).then(|| self.read(group, &from, Queues::Shared)).transpose()?,
            ends: ranges.into_iter().map(|(partition, range)| (partition, range.end)).collect(),
            fetched: VecDeque::new(),
        })
    }

    /// Starts to read all that a topic holds now, which is nothing if it does not exist.
    pub async fn records_of(&self, group: &str, topic: &str) -> Result<Records, Failure> {
        let extents = self.extents(&self.describe(vec![topic.to_owned()]).await?.partitions()).await?;
        self.records(group, extents.into_iter().map(|(partition, all)| (partition, all.start..all.end)).collect())
    }
}

/// The records of fixed ranges, in each partition's order. It holds about a megabyte of them at a time.
pub struct Records {
    reader: Option<Box<dyn Reader>>,
    /// Of the partitions that have not been fetched to their end.
    ends: Offsets,
    fetched: VecDeque<Record>,
}

impl Records {
    /// The next record, or `None` once every range is read. Brokers that stay silent are a failure, not an end.
    pub async fn next(&mut self) -> Result<Option<Record>, Failure> {
        /// A range may end in offsets that hold no record, and only the reader's position tells of those.
        const LOOK: Duration = Duration::from_millis(100);
        let Self { reader: Some(reader), ends, fetched } = self else { return Ok(None) };
        let mut silence = Duration::ZERO;
        while fetched.is_empty() && !ends.is_empty() {
            // A reader with a backlog is always ready, and would keep the thread to itself.
            tokio::task::yield_now().await;
            match tokio::time::timeout(LOOK, reader.read(1 << 20)).await {
                Ok(records) => {
                    let within = |record: &Record| {
                        ends.get(&record.origin.partition).is_some_and(|end| record.origin.offset < *end)
                    };
                    fetched.extend(records?.into_iter().map(|fetched| fetched.record).filter(within));
                }
                Err(_) if silence < 4 * TIMEOUT => silence += LOOK,
                Err(_) => return Err(classify(RDKafkaErrorCode::OperationTimedOut, "read from Kafka", None)),
            }
            for (partition, position) in reader.positions() {
                if ends.get(&partition).is_some_and(|end| position.offset >= *end) {
                    ends.remove(&partition);
                    reader.set_paused(&partition, true)?;
                }
            }
        }
        Ok(fetched.pop_front())
    }

    /// Returns no more of a partition's records.
    pub fn leave(&mut self, partition: &Partition) -> Result<(), Failure> {
        self.fetched.retain(|record| record.origin.partition != *partition);
        match (self.ends.remove(partition), &mut self.reader) {
            (Some(_), Some(reader)) => reader.set_paused(partition, true),
            _ => Ok(()),
        }
    }
}
