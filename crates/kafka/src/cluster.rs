//! Requests to the cluster.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use deltafan_core::{Failure, Partition};
use deltafan_engine::ports::{Extent, FetchPosition, Offsets, Positions, Prefetch, Reader, Topic, Topics};
use rdkafka::admin::{AdminClient, AdminOptions};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::groups::GroupInfo;
use tracing::warn;

use super::client::{ErrorContext, Handle, TIMEOUT, list_of};
use super::failure::{classify, from_error};
use super::native::{describe_topics, positions_of};
use super::reader::PartitionReader;
use super::settings::Settings;

pub struct Cluster {
    pub(super) settings: Settings,
    client: Handle<BaseConsumer<ErrorContext>>,
    built_in: OnceLock<bool>,
}

impl Cluster {
    /// It connects when first asked something.
    pub fn new(settings: &Settings) -> Result<Self, Failure> {
        super::native::disable_openssl_atexit();
        let client = Handle::new(settings, &settings.plain(), ErrorContext::default());
        let client = client.map_err(|error| from_error(&error, "make a Kafka client"))?;
        Ok(Self { settings: settings.clone(), client, built_in: OnceLock::new() })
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
        if self.is_built_in().await {
            return self
                .ask("describe Kafka's topics", move |client| {
                    let metadata = client.fetch_metadata(None, TIMEOUT)?;
                    let named = metadata.topics().iter().filter(|topic| names.iter().any(|name| name == topic.name()));
                    Ok(Topics(
                        named
                            .map(|topic| {
                                (topic.name().into(), Topic { id: None, partitions: topic.partitions().len() })
                            })
                            .collect(),
                    ))
                })
                .await;
        }
        let describe = move |client: &BaseConsumer<ErrorContext>| {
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
        // The built-in broker makes its epochs up.
        let has_epochs = !self.is_built_in().await;
        let extent = |partition| {
            let end = ends.get(partition)?;
            Some(Extent {
                start: starts.get(partition)?.offset,
                end: end.offset,
                leader_epoch: end.leader_epoch.filter(|_| has_epochs),
                topic: topics.0.get(&partition.topic)?.clone(),
            })
        };
        partitions
            .iter()
            .map(|partition| Ok((partition.clone(), extent(partition).ok_or_else(|| missing(partition))?)))
            .collect()
    }

    /// Reads the partitions from the given offsets on. `group` is named to the brokers, but not joined.
    pub fn read(&self, group: &str, from: &Offsets, queues: Prefetch) -> Result<Box<dyn Reader>, Failure> {
        let at =
            |(partition, &offset): (&Partition, _)| (partition.clone(), FetchPosition { offset, leader_epoch: None });
        Ok(Box::new(PartitionReader::new(&self.settings, group, from.iter().map(at).collect(), queues)?))
    }

    /// The first record at or after a time, for the partitions that have one.
    pub async fn offsets_at(&self, partitions: &[Partition], time: SystemTime) -> Result<Offsets, Failure> {
        let millis = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis();
        let found =
            self.look_up(partitions, rdkafka::Offset::Offset(i64::try_from(millis).unwrap_or(i64::MAX))).await?;
        Ok(found.into_iter().map(|(partition, at)| (partition, at.offset)).collect())
    }

    /// The hosts of a group's members, one for each.
    pub async fn members(&self, group: &str) -> Result<Vec<String>, Failure> {
        let name = group.to_owned();
        let list = move |client: &BaseConsumer<ErrorContext>| {
            let list = client.fetch_group_list(Some(&name), TIMEOUT)?;
            let members = list.groups().iter().flat_map(GroupInfo::members);
            let hosts = members.map(|member| member.client_host().trim_start_matches('/').to_owned());
            Ok((hosts.collect(), list.groups().iter().any(|group| group.state() == "Dead")))
        };
        let (hosts, undescribed) = self.ask("list a group's members", list).await?;
        // Kafka lists a group of its newer consumer protocol, but describes it to this request as dead.
        if undescribed {
            warn!("Kafka does not say whether the group {group} has members; make sure that its consumers are stopped");
        }
        Ok(hosts)
    }

    /// Deletes each partition's records before its offset.
    pub async fn delete_before(&self, offsets: &Offsets) -> Result<(), Failure> {
        let failure = |error| self.settings.failure(&error, "delete records");
        let offsets = offsets.iter().map(|(partition, offset)| (partition, rdkafka::Offset::Offset(offset.0)));
        let (list, options) =
            (list_of(offsets).map_err(failure)?, AdminOptions::new().operation_timeout(Some(TIMEOUT)));
        let answers = self.admin("delete records")?.delete_records(&list, &options).await.map_err(failure)?;
        answers.elements().iter().try_for_each(|answer| answer.error()).map_err(failure)
    }

    pub(super) fn admin(&self, doing: &str) -> Result<Handle<AdminClient<ErrorContext>>, Failure> {
        Handle::new(&self.settings, &self.settings.plain(), ErrorContext::default())
            .map_err(|error| from_error(&error, doing))
    }

    /// librdkafka's built-in broker has no controller to take admin requests, and makes a topic at its first write.
    pub(super) async fn is_built_in(&self) -> bool {
        // Asked only until it is known, as each answer leaks its text. A broker in our own host answers at once.
        if self.built_in.get().is_none() {
            let id = self.client.call(|client| Ok(client.client().fetch_cluster_id(Duration::from_millis(500)))).await;
            id.ok().flatten().inspect(|id| _ = self.built_in.set(id.starts_with("mockCluster")));
        }
        self.built_in.get() == Some(&true)
    }

    /// Finds each partition's offset for a time, or for one of its two ends.
    async fn look_up(&self, partitions: &[Partition], target: rdkafka::Offset) -> Result<Positions, Failure> {
        if partitions.is_empty() {
            return Ok(Positions::new());
        }
        let partitions = partitions.to_vec();
        self.ask("look up Kafka's offsets", move |client| {
            let found =
                client.offsets_for_times(list_of(partitions.iter().map(|partition| (partition, target)))?, TIMEOUT)?;
            found.elements().iter().try_for_each(|element| element.error())?;
            Ok(positions_of(&found).collect())
        })
        .await
    }

    pub(super) async fn ask<R: Send + 'static>(
        &self,
        doing: &'static str,
        question: impl FnOnce(&BaseConsumer<ErrorContext>) -> KafkaResult<R> + Send + 'static,
    ) -> Result<R, Failure> {
        self.client
            .call(move |client| {
                let answer = question(client);
                // Errors wait in a queue until it is polled. A poll of no time would stop at the first log line.
                // On a busy machine a millisecond may do so too, which matters when there is a failure to explain.
                let wait = Duration::from_millis(if answer.is_ok() { 1 } else { 50 });
                while client.poll(wait).is_some() {}
                answer.inspect(|_| client.context().forget()).map_err(|error| client.context().explain(&error, doing))
            })
            .await
            .map_err(|failure| self.settings.with_login_cause(failure, doing))
    }
}
