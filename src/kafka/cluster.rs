//! Questions to the cluster, and the making of topics.

use std::collections::BTreeMap;
use std::time::Duration;

use deltafan_core::{Failure, Partition};
use rdkafka::admin::{self, AdminClient, AdminOptions, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};

use super::client::{Complaints, Handle, TIMEOUT, list_of, offsets_of};
use super::failure::{classify, from_error};
use super::native::describe_topics;
use super::reader::PartitionReader;
use super::settings::{MAX_RECORD_BYTES, Settings};
use crate::delivery::ports::{Extent, Offsets, Reader, Topics};
use crate::record::Record;

/// It means the broker's own default.
const DEFAULT_REPLICATION: i32 = -1;

pub struct Cluster {
    pub(super) settings: Settings,
    client: Handle<BaseConsumer<Complaints>>,
}

/// A topic of one partition, which takes records of any size.
pub struct NewTopic<'a> {
    pub name: &'a str,
    pub properties: &'a [(&'a str, &'a str)],
}

impl Cluster {
    /// It connects when first asked something.
    pub fn new(settings: &Settings) -> Result<Self, Failure> {
        let client = settings.plain().create_with_context(Complaints::default());
        let client = client.map_err(|error| from_error(&error, "make a Kafka client"))?;
        Ok(Self { settings: settings.clone(), client: Handle::new(client) })
    }

    /// The names of all topics that we may see.
    pub async fn topic_names(&self) -> Result<Vec<String>, Failure> {
        self.ask("list Kafka's topics", |client| {
            Ok(client.fetch_metadata(None, TIMEOUT)?.topics().iter().map(|topic| topic.name().to_owned()).collect())
        })
        .await
    }

    /// Those of the named topics that exist.
    pub async fn describe(&self, mut names: Vec<String>) -> Result<Topics, Failure> {
        names.sort_unstable();
        names.dedup();
        if names.is_empty() {
            return Ok(Topics::default());
        }
        let describe = move |client: &BaseConsumer<Complaints>| {
            describe_topics(client.client(), &names, TIMEOUT).map_err(KafkaError::MetadataFetch)
        };
        let mut topics = Topics::default();
        for (name, description) in self.ask("describe Kafka's topics", describe).await? {
            match description {
                Ok(topic) => drop(topics.0.insert(name.into(), topic)),
                Err(RDKafkaErrorCode::UnknownTopicOrPartition) => {}
                Err(code) => return Err(classify(code, &format!("describe the topic {name}"), None)),
            }
        }
        Ok(topics)
    }

    pub async fn extents(&self, partitions: &[Partition]) -> Result<BTreeMap<Partition, Extent>, Failure> {
        let topics = self.describe(partitions.iter().map(|partition| partition.topic.to_string()).collect()).await?;
        let missing = |partition| classify(RDKafkaErrorCode::UnknownPartition, &format!("find {partition}"), None);
        if let Some(partition) = partitions.iter().find(|partition| !topics.0.contains_key(&partition.topic)) {
            return Err(missing(partition));
        }
        let starts = self.look_up(partitions, rdkafka::Offset::Beginning).await?;
        let ends = self.look_up(partitions, rdkafka::Offset::End).await?;
        let extent = |partition| {
            Some(Extent {
                start: *starts.get(partition)?,
                end: *ends.get(partition)?,
                topic: topics.0.get(&partition.topic)?.clone(),
            })
        };
        partitions
            .iter()
            .map(|partition| Ok((partition.clone(), extent(partition).ok_or_else(|| missing(partition))?)))
            .collect()
    }

    /// Reads the partitions from the given offsets on. `group` is named to the brokers, but not joined.
    pub fn read(&self, group: &str, from: &Offsets) -> Result<Box<dyn Reader>, Failure> {
        Ok(Box::new(PartitionReader::new(&self.settings, group, from)?))
    }

    /// Shows `visit` every record from the start of each extent to its end.
    pub async fn scan(
        &self,
        group: &str,
        mut extents: BTreeMap<Partition, Extent>,
        mut visit: impl FnMut(Record),
    ) -> Result<(), Failure> {
        const LOOK: Duration = Duration::from_millis(100);
        extents.retain(|_, extent| extent.start < extent.end);
        if extents.is_empty() {
            return Ok(());
        }
        let mut reader =
            self.read(group, &extents.iter().map(|(partition, extent)| (partition.clone(), extent.start)).collect())?;
        let mut silence = Duration::ZERO;
        while !extents.is_empty() {
            match tokio::time::timeout(LOOK, reader.read(1 << 20)).await {
                Ok(records) => {
                    silence = Duration::ZERO;
                    let within = |record: &Record| {
                        extents.get(&record.origin.partition).is_some_and(|extent| record.origin.offset < extent.end)
                    };
                    records?.into_iter().filter(within).for_each(&mut visit);
                }
                Err(_) if silence < 4 * TIMEOUT => silence += LOOK,
                Err(_) => return Err(classify(RDKafkaErrorCode::OperationTimedOut, "read from Kafka", None)),
            }
            let positions = reader.positions();
            extents.retain(|partition, extent| positions.get(partition).is_none_or(|position| *position < extent.end));
        }
        Ok(())
    }

    /// Creates a topic unless it exists, which then takes no right to create. With `dry_run` it only asks whether it
    /// could. Says whether the topic existed.
    pub async fn ensure(&self, topic: &NewTopic<'_>, dry_run: bool) -> Result<bool, Failure> {
        if self.exists(topic.name).await? {
            return Ok(true);
        }
        let doing = format!("create the topic {}", topic.name);
        let admin: AdminClient<Complaints> = self
            .settings
            .plain()
            .create_with_context(Complaints::default())
            .map_err(|error| from_error(&error, &doing))?;
        let admin = Handle::new(admin);
        let new = admin::NewTopic::new(topic.name, 1, TopicReplication::Fixed(DEFAULT_REPLICATION));
        let new = topic
            .properties
            .iter()
            .fold(new.set("max.message.bytes", MAX_RECORD_BYTES), |new, (name, value)| new.set(name, value));
        let options =
            AdminOptions::new().request_timeout(Some(TIMEOUT)).operation_timeout(Some(TIMEOUT)).validate_only(dry_run);
        match admin.create_topics([&new], &options).await.map_err(|error| from_error(&error, &doing))?.pop() {
            Some(Ok(_) | Err((_, RDKafkaErrorCode::TopicAlreadyExists))) | None => {}
            Some(Err((_, code))) => {
                return Err(classify(code, &doing, None)
                    .with_fix("create it yourself, or grant the ACLs that `deltafan check` lists"));
            }
        }
        // A new topic reaches the brokers' metadata a moment after its creation is confirmed.
        for _ in 0..50 {
            if dry_run || self.exists(topic.name).await? {
                break;
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(false)
    }

    async fn exists(&self, name: &str) -> Result<bool, Failure> {
        Ok(!self.describe(vec![name.to_owned()]).await?.0.is_empty())
    }

    /// Finds each partition's offset for a time, or for one of its two ends.
    async fn look_up(&self, partitions: &[Partition], target: rdkafka::Offset) -> Result<Offsets, Failure> {
        if partitions.is_empty() {
            return Ok(Offsets::new());
        }
        let partitions = partitions.to_vec();
        self.ask("look up Kafka's offsets", move |client| {
            let found =
                client.offsets_for_times(list_of(partitions.iter().map(|partition| (partition, target)))?, TIMEOUT)?;
            found.elements().iter().try_for_each(|element| element.error())?;
            Ok(offsets_of(&found).collect())
        })
        .await
    }

    async fn ask<R: Send + 'static>(
        &self,
        doing: &'static str,
        question: impl FnOnce(&BaseConsumer<Complaints>) -> KafkaResult<R> + Send + 'static,
    ) -> Result<R, Failure> {
        self.client
            .call(move |client| {
                let answer = question(client);
                // Complaints wait in a queue until it is polled. A poll of no time would stop at the first log line.
                while client.poll(Duration::from_millis(1)).is_some() {}
                answer.inspect(|_| client.context().forget()).map_err(|error| client.context().explain(&error, doing))
            })
            .await
    }
}
