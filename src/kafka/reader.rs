//! Reads partitions from given offsets, outside any group.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use deltafan_core::{Class, Failure, Offset, Partition};
use futures_util::{FutureExt, StreamExt};
use rdkafka::Message;
use rdkafka::consumer::{Consumer, StreamConsumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;

use super::client::{Complaints, Handle, list_of, offsets_of};
use super::failure::from_error;
use super::{Settings, native};
use crate::delivery::ports::{Offsets, Reader};
use crate::record::Record;

const DOING: &str = "read from Kafka";

/// It is never moved to other offsets. A new one is made instead, so no record or position can be left over.
pub struct PartitionReader {
    consumer: Handle<StreamConsumer<Complaints>>,
    /// So that all of a topic's records share one name.
    topics: HashSet<Arc<str>>,
    /// Once set, nothing more is returned: the next record might lie beyond one that was missed.
    failure: Option<Failure>,
}

impl PartitionReader {
    pub fn new(settings: &Settings, group: &str, from: &Offsets) -> Result<Self, Failure> {
        let start = || {
            let consumer: StreamConsumer<_> = settings.reader(group).create_with_context(Complaints::default())?;
            consumer
                .assign(&list_of(from.iter().map(|(partition, at)| (partition, rdkafka::Offset::Offset(at.0))))?)?;
            Ok(consumer)
        };
        Ok(Self {
            consumer: Handle::new(start().map_err(|error| from_error(&error, DOING))?),
            topics: from.keys().map(|partition| partition.topic.clone()).collect(),
            failure: None,
        })
    }

    fn copy(&self, message: &BorrowedMessage<'_>) -> Record {
        let topic = self.topics.get(message.topic()).cloned().unwrap_or_else(|| message.topic().into());
        Record {
            origin: Partition::new(topic, message.partition()).at(Offset(message.offset())),
            timestamp: message.timestamp().to_millis(),
            key: message.key().map(<[u8]>::to_vec),
            value: message.payload().map(<[u8]>::to_vec),
            headers: native::headers(message),
        }
    }
}

/// librdkafka rides out an outage by itself. After any other error it has stopped, or has skipped a record.
fn fatal(error: &KafkaError) -> Option<Failure> {
    let failure = from_error(error, DOING);
    let stopped = error.rdkafka_error_code() == Some(RDKafkaErrorCode::AutoOffsetReset);
    (stopped || failure.class == Class::Blocked).then_some(failure)
}

#[async_trait]
impl Reader for PartitionReader {
    async fn read(&mut self, bytes: usize) -> Result<Vec<Record>, Failure> {
        let (mut records, mut taken) = (Vec::new(), 0);
        let mut stream = self.consumer.stream();
        while self.failure.is_none() && taken < bytes {
            // It waits only while it holds nothing, which is what makes it safe to drop.
            let next = if records.is_empty() { stream.next().await } else { stream.next().now_or_never().flatten() };
            match next {
                Some(Ok(message)) => {
                    let record = self.copy(&message);
                    taken += size_of::<Record>() + record.size();
                    records.push(record);
                }
                Some(Err(error)) => self.failure = fatal(&error),
                None => break,
            }
        }
        match &self.failure {
            Some(failure) if records.is_empty() => Err(failure.clone()),
            _ => Ok(records),
        }
    }

    fn positions(&self) -> Offsets {
        match self.consumer.position() {
            Ok(list) if self.failure.is_none() => offsets_of(&list).collect(),
            _ => Offsets::new(),
        }
    }

    fn set_paused(&mut self, partition: &Partition, paused: bool) -> Result<(), Failure> {
        list_of([(partition, rdkafka::Offset::Invalid)])
            .and_then(|list| if paused { self.consumer.pause(&list) } else { self.consumer.resume(&list) })
            .map_err(|error| from_error(&error, DOING))
    }
}
