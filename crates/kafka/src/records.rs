//! Reads fixed ranges of partitions to their ends.

use std::collections::VecDeque;
use std::time::Duration;

use async_trait::async_trait;
use deltafan_core::{Failure, Partition, Record};
use deltafan_engine::ports::{Offsets, Prefetch, Ranges, Reader, Records};
use rdkafka::error::RDKafkaErrorCode;

use super::Cluster;
use super::client::TIMEOUT;
use super::failure::classify;

impl Cluster {
    /// Starts to read each partition's range. `group` is named to the brokers, but not joined.
    pub fn records(&self, group: &str, mut ranges: Ranges) -> Result<Box<dyn Records>, Failure> {
        ranges.retain(|_, range| !range.is_empty());
        let from: Offsets = ranges.iter().map(|(partition, range)| (partition.clone(), range.start)).collect();
        Ok(Box::new(RangeReader {
            reader: (!from.is_empty()).then(|| self.read(group, &from, Prefetch::Shared)).transpose()?,
            ends: ranges.into_iter().map(|(partition, range)| (partition, range.end)).collect(),
            fetched: VecDeque::new(),
        }))
    }
}

/// It holds about a megabyte of records at a time.
struct RangeReader {
    reader: Option<Box<dyn Reader>>,
    /// Of the partitions that have not been fetched to their end.
    ends: Offsets,
    fetched: VecDeque<Record>,
}

#[async_trait]
impl Records for RangeReader {
    async fn next(&mut self) -> Result<Option<Record>, Failure> {
        /// A range may end in offsets that hold no record, and only the reader's position tells of those.
        const POSITION_CHECK_INTERVAL: Duration = Duration::from_millis(100);
        let Self { reader: Some(reader), ends, fetched } = self else { return Ok(None) };
        let mut silence = Duration::ZERO;
        while fetched.is_empty() && !ends.is_empty() {
            // A reader with a backlog is always ready, and would keep the thread to itself.
            tokio::task::yield_now().await;
            match tokio::time::timeout(POSITION_CHECK_INTERVAL, reader.read(1 << 20)).await {
                Ok(records) => {
                    let within = |record: &Record| {
                        ends.get(&record.origin.partition).is_some_and(|end| record.origin.offset < *end)
                    };
                    fetched.extend(records?.into_iter().map(|fetched| fetched.record).filter(within));
                }
                Err(_) if silence < 4 * TIMEOUT => silence += POSITION_CHECK_INTERVAL,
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

    fn leave(&mut self, partition: &Partition) -> Result<(), Failure> {
        self.fetched.retain(|record| record.origin.partition != *partition);
        match (self.ends.remove(partition), &mut self.reader) {
            (Some(_), Some(reader)) => reader.set_paused(partition, true),
            _ => Ok(()),
        }
    }
}
