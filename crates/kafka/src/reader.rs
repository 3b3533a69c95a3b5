//! Reads partitions from given offsets, outside any group.

use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use async_trait::async_trait;
use deltafan_core::{Class, Failure, Offset, Origin, Partition, Record};
use deltafan_engine::ports::{Fetched, Positions, Prefetch, Reader};
use futures_util::{FutureExt, StreamExt};
use rdkafka::consumer::stream_consumer::StreamPartitionQueue;
use rdkafka::consumer::{Consumer, StreamConsumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, TopicPartitionList};
use tokio::sync::oneshot;
use tracing::debug;

use super::client::{ErrorContext, Handle, list_of};
use super::failure::from_error;
use super::fetch_size::{self, SAMPLE_BYTES, SMALL_FETCH};
use super::native::{list_at, positions_of};
use super::{Settings, native};

const DOING: &str = "read from Kafka";

/// It is never moved to other offsets. A new one is made instead, so no record or position can be left over.
pub struct PartitionReader {
    fetcher: Fetcher,
    spec: ReaderSpec,
    paused: BTreeSet<Partition>,
    /// So that all of a topic's records share one name.
    topics: BTreeSet<Arc<str>>,
    /// Which queue was read last.
    turn: usize,
    fetch_size: FetchSizing,
    /// Once set, nothing more is returned: the next record might lie beyond one that was missed.
    failure: Option<Failure>,
}

struct ReaderSpec {
    settings: Settings,
    group: String,
    /// Where the present fetcher began.
    from: Positions,
    queues: Prefetch,
}

struct Fetcher {
    /// They keep the consumer open, and so are dropped first.
    own_queues: BTreeMap<Partition, StreamPartitionQueue<ErrorContext>>,
    consumer: Handle<StreamConsumer<ErrorContext>>,
}

/// How far the choice of a fetch size has come.
enum FetchSizing {
    /// Until so many more bytes have been read, there may be too few to judge by.
    Waiting(usize),
    Running(oneshot::Receiver<Option<usize>>),
    Done,
}

impl ReaderSpec {
    fn config(&self, fetch_bytes: usize) -> rdkafka::ClientConfig {
        let own_queues = if self.queues == Prefetch::PerPartition { self.from.len() } else { 0 };
        self.settings.reader(&self.group, fetch_bytes, own_queues)
    }

    /// With the epochs, librdkafka notices a log that is truncated even before its first record is fetched.
    fn assignment(&self) -> Result<TopicPartitionList, KafkaError> {
        list_at(&self.from)
    }

    fn start(&self, fetch_bytes: usize) -> Result<Fetcher, Failure> {
        let consumer = Handle::new(&self.settings, &self.config(fetch_bytes), ErrorContext::default());
        let consumer: Handle<StreamConsumer<_>> = consumer.map_err(|error| from_error(&error, DOING))?;
        // Before the assignment, so that no record has gone to the shared queue by then.
        let own_queue = |partition: &Partition| {
            let queue = consumer.share().split_partition_queue(&partition.topic, partition.number);
            Ok((partition.clone(), queue.ok_or_else(|| Failure::blocked("internal", "a partition got no queue"))?))
        };
        let split = self.from.keys().filter(|_| self.queues == Prefetch::PerPartition);
        let own_queues = split.map(own_queue).collect::<Result<_, Failure>>()?;
        self.assignment().and_then(|list| consumer.assign(&list)).map_err(|error| from_error(&error, DOING))?;
        Ok(Fetcher { own_queues, consumer })
    }
}

impl PartitionReader {
    pub fn new(settings: &Settings, group: &str, from: Positions, queues: Prefetch) -> Result<Self, Failure> {
        let topics = from.keys().map(|partition| partition.topic.clone()).collect();
        let spec = ReaderSpec { settings: settings.clone(), group: group.into(), from, queues };
        Ok(Self {
            fetcher: spec.start(SMALL_FETCH)?,
            spec,
            paused: BTreeSet::new(),
            topics,
            turn: 0,
            fetch_size: if settings.fixes_fetch_size() {
                FetchSizing::Done
            } else {
                FetchSizing::Waiting(2 * SAMPLE_BYTES)
            },
            failure: None,
        })
    }

    /// Changes to larger fetches once the records have proved not to grow much when they are unpacked.
    fn tune(&mut self) -> Result<(), Failure> {
        match &mut self.fetch_size {
            FetchSizing::Waiting(0) => {
                let (config, from) = (self.spec.config(SMALL_FETCH), self.spec.assignment());
                let (settings, (answer, answered)) = (self.spec.settings.clone(), oneshot::channel());
                std::thread::spawn(move || {
                    answer.send(from.ok().and_then(|from| fetch_size::larger_fetch(&settings, config, &from)))
                });
                self.fetch_size = FetchSizing::Running(answered);
            }
            // A new fetcher would have nothing paused.
            FetchSizing::Running(answered) if self.paused.is_empty() || self.spec.queues == Prefetch::PerPartition => {
                let Some(answer) = answered.now_or_never() else { return Ok(()) };
                self.fetch_size = FetchSizing::Done;
                if let (Ok(Some(bytes)), Ok(reached)) = (answer, self.fetcher.consumer.position()) {
                    debug!(bytes, "changing to larger fetches");
                    for (partition, position) in positions_of(&reached) {
                        self.spec.from.entry(partition).and_modify(|from| *from = position);
                    }
                    self.fetcher = self.spec.start(bytes)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    async fn take(&mut self, bytes: usize) -> (Vec<Fetched>, usize) {
        let (mut records, mut taken) = (Vec::new(), 0);
        let open = self.fetcher.own_queues.iter().filter(|(partition, _)| !self.paused.contains(partition));
        let mut streams: Vec<_> =
            open.map(|(_, queue)| queue.stream()).chain([self.fetcher.consumer.stream()]).collect();
        poll_fn(|context| {
            for _ in 0..streams.len() {
                self.turn = (self.turn + 1) % streams.len();
                while self.failure.is_none()
                    && taken < bytes
                    && let Poll::Ready(Some(next)) = streams[self.turn].poll_next_unpin(context)
                {
                    match next.map(|message| copy(&message, &self.topics)) {
                        Ok(fetched) => {
                            taken += size_of::<Fetched>() + fetched.record.size();
                            records.push(fetched);
                        }
                        Err(error) => self.failure = fatal(&self.spec.settings, &error),
                    }
                }
                if taken >= bytes {
                    break;
                }
            }
            // It waits only while it holds nothing, which is what makes it safe to drop.
            if records.is_empty() && self.failure.is_none() { Poll::Pending } else { Poll::Ready(()) }
        })
        .await;
        (records, taken)
    }
}

fn copy(message: &BorrowedMessage<'_>, topics: &BTreeSet<Arc<str>>) -> Fetched {
    let topic = message.topic();
    let topic = topics.get(topic).cloned().unwrap_or_else(|| topic.into());
    let record = Record {
        origin: Origin { partition: Partition::new(topic, message.partition()), offset: Offset(message.offset()) },
        timestamp: message.timestamp().to_millis(),
        key: message.key().map(<[u8]>::to_vec),
        value: message.payload().map(<[u8]>::to_vec),
        headers: native::headers(message),
    };
    Fetched { record, leader_epoch: native::leader_epoch(message) }
}

/// librdkafka rides out an outage by itself. After any other error it has stopped, or has skipped a record.
fn fatal(settings: &Settings, error: &KafkaError) -> Option<Failure> {
    let failure = settings.failure(error, DOING);
    let stopped = error.rdkafka_error_code() == Some(RDKafkaErrorCode::AutoOffsetReset);
    (stopped || failure.class == Class::Blocked).then_some(failure)
}

#[async_trait]
impl Reader for PartitionReader {
    async fn read(&mut self, bytes: usize) -> Result<Vec<Fetched>, Failure> {
        if self.failure.is_none() {
            self.failure = self.tune().err();
        }
        let (records, taken) = self.take(bytes).await;
        if let FetchSizing::Waiting(left) = &mut self.fetch_size {
            *left = left.saturating_sub(taken);
        }
        match &self.failure {
            Some(failure) if records.is_empty() => Err(failure.clone()),
            _ => Ok(records),
        }
    }

    fn positions(&self) -> Positions {
        let mut positions = self.spec.from.clone();
        match self.fetcher.consumer.position() {
            Ok(list) if self.failure.is_none() => positions.extend(positions_of(&list)),
            _ => positions.clear(),
        }
        positions
    }

    fn leave(&mut self, partition: &Partition) -> Result<(), Failure> {
        self.set_paused(partition, true)?;
        // A later fetcher is not given it at all.
        self.paused.remove(partition);
        self.spec.from.remove(partition);
        Ok(())
    }

    fn set_paused(&mut self, partition: &Partition, paused: bool) -> Result<(), Failure> {
        if paused {
            self.paused.insert(partition.clone());
        } else {
            self.paused.remove(partition);
        }
        if self.spec.queues == Prefetch::PerPartition {
            return Ok(());
        }
        let consumer = &self.fetcher.consumer;
        list_of([(partition, rdkafka::Offset::Invalid)])
            .and_then(|list| if paused { consumer.pause(&list) } else { consumer.resume(&list) })
            .map_err(|error| from_error(&error, DOING))
    }
}
