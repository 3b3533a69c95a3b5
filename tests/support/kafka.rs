//! Topics and groups, as another program sees them.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant, SystemTime};

use futures_util::future::join_all;
use rdkafka::admin::{AdminClient, AdminOptions, AlterConfig, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use super::{MAX_WAIT, eventually, service};

const TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    pub topic: String,
    pub partition: i32,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(String, Vec<u8>)>,
}

impl Record {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().rfind(|(other, _)| other == name).map(|(_, value)| std::str::from_utf8(value).unwrap())
    }
}

pub fn client() -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", service("KAFKA_BROKERS")).set("message.max.bytes", "50000000");
    config
}

pub fn admin() -> AdminClient<DefaultClientContext> {
    client().create().unwrap()
}

/// The built-in broker makes a topic at its first write, and has no way to delete one.
pub fn is_embedded() -> bool {
    std::env::var_os("DELTAFAN_EMBEDDED_BROKER").is_some()
}

pub async fn create_topic(name: &str, partitions: i32, properties: &[(&str, &str)]) {
    if is_embedded() {
        return;
    }
    let topic = NewTopic::new(name, partitions, TopicReplication::Fixed(1));
    let topic = properties.iter().fold(topic, |topic, (name, value)| topic.set(name, value));
    let admin = admin();
    eventually("the topic is created", async || {
        admin.create_topics([&topic], &AdminOptions::new()).await.unwrap()[0].is_ok()
    })
    .await;
    eventually("the topic is served", async || {
        (0..partitions).all(|number| admin.inner().fetch_watermarks(name, number, TIMEOUT).is_ok())
    })
    .await;
}

pub async fn delete_topics(wanted: impl Fn(&str) -> bool) {
    let admin = admin();
    let all = admin.inner().fetch_metadata(None, TIMEOUT).unwrap();
    let names: Vec<_> = all.topics().iter().map(|topic| topic.name()).filter(|name| wanted(name)).collect();
    if !names.is_empty() && !is_embedded() {
        admin.delete_topics(&names, &AdminOptions::new()).await.unwrap();
    }
}

/// Removes the first partition's records before an offset, as retention would.
pub async fn delete_records(topic: &str, before: i64) {
    let mut list = TopicPartitionList::new();
    list.add_partition_offset(topic, 0, Offset::Offset(before)).unwrap();
    admin().delete_records(&list, &AdminOptions::new()).await.unwrap().elements()[0].error().unwrap();
}

/// Deletes a topic and makes it again, with one partition.
pub async fn remake_topic(name: &str) {
    delete_topics(|topic| topic == name).await;
    // The broker hears of a deletion after the controller confirms it, and until then takes records for the old topic.
    let admin = admin();
    eventually("the broker has dropped the topic", async || {
        admin.inner().fetch_metadata(None, MAX_WAIT).unwrap().topics().iter().all(|topic| topic.name() != name)
    })
    .await;
    create_topic(name, 1, &[]).await;
}

pub async fn set_property(topic: &str, name: &str, value: &str) {
    let change = AlterConfig::new(ResourceSpecifier::Topic(topic)).set(name, value);
    admin().alter_configs([&change], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
}

pub async fn produce(records: &[Record]) {
    produce_at(records, SystemTime::now()).await;
}

/// As if they had been written at that time.
pub async fn produce_at(records: &[Record], time: SystemTime) {
    produce_with(client(), records, time).await;
}

pub async fn produce_with(mut config: ClientConfig, records: &[Record], time: SystemTime) {
    let millis = time.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_millis().try_into().unwrap();
    config.set("enable.idempotence", "true").set("compression.type", "lz4").set("queue.buffering.max.messages", "0");
    let producer: FutureProducer = config.create().unwrap();
    let enqueue = |record: &Record| {
        let headers = record
            .headers
            .iter()
            .fold(OwnedHeaders::new(), |all, (key, value)| all.insert(Header { key, value: Some(value) }));
        let (key, payload) = (record.key.as_deref(), record.value.as_deref());
        let base = FutureRecord::to(&record.topic).partition(record.partition).headers(headers).timestamp(millis);
        producer.send_result(FutureRecord { key, payload, ..base }).map_err(|(error, _)| error).unwrap()
    };
    for delivery in join_all(records.iter().map(enqueue).collect::<Vec<_>>()).await {
        delivery.unwrap().map_err(|(error, _)| error).unwrap();
    }
}

fn consumer(group: &str) -> BaseConsumer {
    let mut config = client();
    config.remove("message.max.bytes").set("group.id", group).set("enable.auto.commit", "false").create().unwrap()
}

/// Each partition's first and next offset, or nothing if there is no such topic.
fn watermarks(consumer: &BaseConsumer, topic: &str) -> BTreeMap<i32, (i64, i64)> {
    let metadata = consumer.fetch_metadata(Some(topic), TIMEOUT).unwrap();
    let numbers = metadata.topics()[0].partitions().iter().map(|partition| partition.id());
    numbers.filter_map(|number| Some((number, consumer.fetch_watermarks(topic, number, TIMEOUT).ok()?))).collect()
}

/// All that a topic without holes holds now.
pub fn read_topic(topic: &str) -> Vec<Record> {
    read_topic_with(&consumer("test-reader"), topic)
}

pub fn read_topic_with(consumer: &BaseConsumer, topic: &str) -> Vec<Record> {
    let (mut list, mut count) = (TopicPartitionList::new(), 0);
    for (number, (first, next)) in watermarks(consumer, topic) {
        list.add_partition_offset(topic, number, Offset::Offset(first)).unwrap();
        count += usize::try_from(next - first).unwrap();
    }
    consumer.assign(&list).unwrap();
    let (mut records, deadline) = (Vec::new(), Instant::now() + MAX_WAIT);
    while records.len() < count {
        assert!(Instant::now() < deadline, "gave up reading {topic}");
        let Some(Ok(message)) = consumer.poll(Duration::from_millis(100)) else { continue };
        let headers = message.headers().into_iter().flat_map(Headers::iter);
        records.push(Record {
            topic: topic.into(),
            partition: message.partition(),
            key: message.key().map(Vec::from),
            value: message.payload().map(Vec::from),
            headers: headers.map(|header| (header.key.into(), header.value.unwrap_or_default().into())).collect(),
        });
    }
    records
}

/// One of Kafka's programs, with a small heap.
pub fn java(class: &str) -> Command {
    java_with(Path::new("."), class)
}

/// The same, with a folder of further classes.
pub fn java_with(classes: &Path, class: &str) -> Command {
    let logging =
        concat!("-Dlog4j2.configurationFile=", env!("CARGO_MANIFEST_DIR"), "/scripts/stack.d/log4j2.properties");
    let mut java = Command::new("java");
    java.args(["-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Djava.net.preferIPv4Stack=true", logging]);
    java.args(["-cp", &format!("{}:{}", service("KAFKA_CLASSPATH"), classes.display()), class]);
    java
}

/// How many of a topic's offsets a group has not committed.
pub fn lag(group: &str, topic: &str) -> i64 {
    let consumer = consumer(group);
    let lag_of = |(number, (first, next)): (i32, (i64, i64))| {
        let mut list = TopicPartitionList::new();
        list.add_partition(topic, number);
        match consumer.committed_offsets(list, TIMEOUT).unwrap().elements()[0].offset() {
            Offset::Offset(committed) => next - committed,
            _ => next - first,
        }
    };
    watermarks(&consumer, topic).into_iter().map(lag_of).sum()
}
