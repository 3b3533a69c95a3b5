//! librdkafka's configuration, for each kind of client.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use deltafan_core::{Failure, Secret};
use deltafan_engine::nearest;
use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaConfRes;

use super::Login;
use super::failure::from_error;

/// Above what a broker accepts by default in one request, so that the topic's limit is the only one.
const MAX_RECORD_BYTES: &str = "134217728";
/// Below that, since a broker answers a larger request by closing the connection.
const MAX_UNCOMPRESSED_BYTES: &str = "67108864";

/// The limit is for producers, but librdkafka refuses a consumer whose `fetch.max.bytes` is below it.
const SMALL_MESSAGES: (&str, &str) = ("message.max.bytes", "65536");

/// Properties that a promise rests on: the values that keep it, and the reason.
const RESERVED: &[(&str, &[&str], &str)] = &[
    ("acks", &["all", "-1"], "a dead letter must be on every replica before its offset moves"),
    ("request.required.acks", &["all", "-1"], "a dead letter must be on every replica before its offset moves"),
    ("enable.idempotence", &["true"], "dead letters must be written once and in order"),
    ("delivery.report.only.error", &["false"], "a dead letter counts only once the broker has confirmed it"),
    ("transactional.id", &[], "dead letters are not written in transactions"),
    ("enable.auto.commit", &["false"], "an offset may move only past settled records"),
    ("auto.commit.enable", &["false"], "an offset may move only past settled records"),
    ("enable.auto.offset.store", &["false"], "an offset may move only past settled records"),
    ("auto.offset.reset", &["error"], "a gap must not pass unnoticed; a sink's `start` says where it begins"),
    ("enable.partition.eof", &["false"], "deltafan finds the partitions' ends itself"),
    ("isolation.level", &["read_committed"], "records of aborted transactions must not be delivered"),
    ("group.id", &[], "each sink has a group of its own; a sink's `group_id` names it"),
    ("group.protocol", &["classic"], "a sink finishes its work before its partitions move"),
    ("partition.assignment.strategy", &["roundrobin"], "a sink finishes its work before its partitions move"),
    ("bootstrap.servers", &[], "kafka.brokers sets it"),
    ("metadata.broker.list", &[], "kafka.brokers sets it"),
];

/// To suggest in place of a mistyped name.
const COMMON: &[&str] = &[
    "client.id",
    "client.rack",
    "fetch.max.bytes",
    "heartbeat.interval.ms",
    "max.partition.fetch.bytes",
    "max.poll.interval.ms",
    "sasl.mechanism",
    "sasl.oauthbearer.client.id",
    "sasl.oauthbearer.client.secret",
    "sasl.oauthbearer.extensions",
    "sasl.oauthbearer.scope",
    "sasl.oauthbearer.token.endpoint.url",
    "sasl.password",
    "sasl.username",
    "security.protocol",
    "session.timeout.ms",
    "ssl.ca.location",
    "ssl.certificate.location",
    "ssl.key.location",
    "ssl.key.password",
];

/// Says why a property cannot be used, without quoting its value.
pub fn check_property(name: &str, value: &Secret) -> Result<(), String> {
    // librdkafka also takes a topic's properties with this prefix.
    let reserved = RESERVED.iter().find(|(reserved, ..)| *reserved == name.strip_prefix("topic.").unwrap_or(name));
    if let Some((_, allowed, reason)) = reserved
        && !allowed.iter().any(|allowed| value.expose().eq_ignore_ascii_case(allowed))
    {
        return Err(format!("remove it: {reason}"));
    }
    match ClientConfig::new().set(name, value.expose()).create_native_config() {
        Ok(_) => Ok(()),
        Err(KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, ..)) => Err(format!(
            "librdkafka has no such property{}",
            nearest(name, COMMON.iter().copied()).map(|name| format!("; did you mean \"{name}\"?")).unwrap_or_default()
        )),
        Err(_) => Err("librdkafka does not take this value, or was built without this feature".into()),
    }
}

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub brokers: Vec<String>,
    pub properties: BTreeMap<String, Secret>,
    /// For static membership.
    pub instance_id: Option<String>,
    /// For `sasl.mechanism=OAUTHBEARER`.
    pub login: Option<Arc<Login>>,
}

impl Settings {
    /// `drain` is how long a sink may take to finish its work at a rebalance.
    pub fn new(brokers: Vec<String>, mut properties: BTreeMap<String, Secret>, drain: Duration) -> Self {
        // It is how long the group waits for a sink to drain, but also how long a silent connection stalls a rebalance.
        // librdkafka refuses one below the session timeout.
        let session_timeout = properties.get("session.timeout.ms").and_then(|value| value.expose().parse().ok());
        let poll_interval = (drain + Duration::from_secs(20)).as_millis().max(session_timeout.unwrap_or(0));
        properties.entry("max.poll.interval.ms".into()).or_insert_with(|| poll_interval.to_string().into());
        Self { brokers, properties, instance_id: None, login: None }
    }

    /// Sorts an error of one of these clients. `doing` completes "cannot …".
    pub(super) fn failure(&self, error: &KafkaError, doing: &str) -> Failure {
        self.with_login_cause(from_error(error, doing), doing)
    }

    pub(super) fn with_login_cause(&self, failure: Failure, doing: &str) -> Failure {
        self.login.iter().fold(failure, |failure, login| login.explain(failure, doing))
    }

    /// For metadata and for creating topics.
    pub(super) fn plain(&self) -> ClientConfig {
        without_group(self.with(&[], &[("allow.auto.create.topics", "false"), SMALL_MESSAGES]))
    }

    pub(super) fn max_poll_interval(&self) -> Duration {
        let millis = self.properties.get("max.poll.interval.ms").and_then(|value| value.expose().parse().ok());
        Duration::from_millis(millis.unwrap_or(10_000))
    }

    pub(super) fn member(&self, group: &str) -> ClientConfig {
        // It bounds how long a killed process keeps its partitions. librdkafka wants it within the poll interval.
        let session_timeout = self.max_poll_interval().as_millis().min(10_000).to_string();
        let defaults = [
            ("session.timeout.ms", session_timeout.as_str()),
            ("heartbeat.interval.ms", "1000"),
            // How soon added partitions are noticed.
            ("topic.metadata.refresh.interval.ms", "3000"),
        ];
        // With the cooperative strategies, a commit that meets a rebalance loses the whole assignment.
        let mut fixed = vec![("partition.assignment.strategy", "roundrobin")];
        fixed.extend(self.instance_id.as_deref().map(|id| ("group.instance.id", id)));
        self.consumer(group, &defaults, &fixed)
    }

    /// It never joins the group, but librdkafka reads only for a consumer that names one.
    ///
    /// `own_queues` is how many partitions have a queue of their own.
    pub(super) fn reader(&self, group: &str, fetch_bytes: usize, own_queues: usize) -> ClientConfig {
        // Each queue may hold this much, and one fetch more.
        let queue_kib = (16_384 / own_queues.max(1)).clamp(256, 4_096).to_string();
        let partition_bytes = (1_048_576 / own_queues.max(1)).max(16_384).to_string();
        // A fetch that waits on idle partitions holds up those whose full queues have been drained meanwhile.
        let wait = if own_queues > 0 { "50" } else { "500" };
        let defaults = [
            ("session.timeout.ms", "1000"),
            ("queued.max.messages.kbytes", &queue_kib),
            ("max.partition.fetch.bytes", &partition_bytes),
            // Each record takes about 500 bytes besides its own.
            ("queued.min.messages", "5000"),
            ("fetch.max.bytes", &fetch_bytes.to_string()),
            ("fetch.wait.max.ms", wait),
            // How long fetching rests when the queue is full. A fast sink empties it in ten milliseconds.
            ("fetch.queue.backoff.ms", "3"),
            ("fetch.error.backoff.ms", "100"),
            ("receive.message.max.bytes", "268435456"),
            ("check.crcs", "true"),
        ];
        self.consumer(group, &defaults, &[("auto.offset.reset", "error")])
    }

    /// It belongs to no group, and sees aborted records too. It fetches a partition until so many records are queued.
    pub(super) fn probe(&self, queued_records: usize) -> ClientConfig {
        let defaults = [
            ("queued.max.messages.kbytes", "1024"),
            ("fetch.max.bytes", "131072"),
            ("fetch.queue.backoff.ms", "10"),
            ("fetch.error.backoff.ms", "100"),
            ("receive.message.max.bytes", "268435456"),
        ];
        let queued_records = queued_records.to_string();
        let fixed = [
            ("queued.min.messages", queued_records.as_str()),
            ("isolation.level", "read_uncommitted"),
            ("enable.partition.eof", "true"),
            ("fetch.wait.max.ms", "10"),
            ("consume.callback.max.messages", "1"),
            ("auto.offset.reset", "error"),
            ("enable.auto.offset.store", "false"),
            ("allow.auto.create.topics", "false"),
            SMALL_MESSAGES,
        ];
        without_group(self.with(&defaults, &fixed))
    }

    pub(super) fn fixes_fetch_size(&self) -> bool {
        self.properties.contains_key("fetch.max.bytes")
    }

    pub(super) fn producer(&self, compresses: bool) -> ClientConfig {
        let defaults = [
            ("message.max.bytes", if compresses { MAX_RECORD_BYTES } else { MAX_UNCOMPRESSED_BYTES }),
            ("message.timeout.ms", "15000"),
            ("linger.ms", "1"),
            // Small, so that letters fit wherever their records did.
            ("batch.size", "262144"),
            ("compression.type", if compresses { "zstd" } else { "none" }),
            ("topic.metadata.propagation.max.ms", "3000"),
        ];
        self.with(&defaults, &[("acks", "all"), ("enable.idempotence", "true")])
    }

    /// Without idempotence no error is fatal to it, and one request at a time keeps the lines in order.
    pub(super) fn log_producer(&self) -> ClientConfig {
        let defaults = [("linger.ms", "20"), ("batch.size", "262144")];
        let fixed = [("enable.idempotence", "false"), ("max.in.flight", "1"), ("message.timeout.ms", "10000")];
        self.with(&defaults, &fixed)
    }

    fn consumer(&self, group: &str, defaults: &[(&str, &str)], fixed: &[(&str, &str)]) -> ClientConfig {
        let always = [
            ("group.id", group),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("allow.auto.create.topics", "false"),
            SMALL_MESSAGES,
        ];
        self.with(defaults, &[&always, fixed].concat())
    }

    /// The user's properties go over `defaults`, and `fixed` over both.
    fn with(&self, defaults: &[(&str, &str)], fixed: &[(&str, &str)]) -> ClientConfig {
        let shared =
            [("client.id", "deltafan"), ("reconnect.backoff.max.ms", "2000"), ("socket.keepalive.enable", "true")];
        let users = self.properties.iter().map(|(name, value)| (name.as_str(), value.expose()));
        let mut config = ClientConfig::new();
        for (name, value) in shared.iter().chain(defaults).copied().chain(users).chain(fixed.iter().copied()) {
            config.set(name, value);
        }
        config.set("bootstrap.servers", self.brokers.join(","));
        config
    }
}

/// librdkafka compares these two, or one with the other's default, even for a client that joins no group.
fn without_group(mut config: ClientConfig) -> ClientConfig {
    config.remove("max.poll.interval.ms").remove("session.timeout.ms");
    config
}

#[cfg(test)]
mod tests {
    use rdkafka::consumer::BaseConsumer;
    use rdkafka::producer::BaseProducer;

    use super::*;

    /// Those of Kafka's Java consumer and of librdkafka, where librdkafka has the property and no promise rests on it.
    const KAFKA_DEFAULTS: &[(&str, &str)] = &[
        ("allow.auto.create.topics", "true"),
        ("auto.commit.interval.ms", "5000"),
        ("check.crcs", "true"),
        ("client.dns.lookup", "use_all_dns_ips"),
        ("client.id", ""),
        ("client.rack", ""),
        ("connections.max.idle.ms", "540000"),
        ("enable.metrics.push", "true"),
        ("fetch.max.bytes", "52428800"),
        ("fetch.min.bytes", "1"),
        ("fetch.wait.max.ms", "500"),
        ("group.protocol", "classic"),
        ("heartbeat.interval.ms", "3000"),
        ("max.partition.fetch.bytes", "1048576"),
        ("max.poll.interval.ms", "300000"),
        ("message.max.bytes", "1000000"),
        ("metadata.max.age.ms", "300000"),
        ("metadata.recovery.strategy", "rebootstrap"),
        ("queued.max.messages.kbytes", "65536"),
        ("queued.min.messages", "100000"),
        ("receive.message.max.bytes", "100000000"),
        ("reconnect.backoff.max.ms", "1000"),
        ("reconnect.backoff.ms", "50"),
        ("request.timeout.ms", "30000"),
        ("retry.backoff.max.ms", "1000"),
        ("retry.backoff.ms", "100"),
        ("security.protocol", "PLAINTEXT"),
        ("session.timeout.ms", "45000"),
        ("socket.connection.setup.timeout.ms", "10000"),
        ("socket.timeout.ms", "60000"),
        ("ssl.endpoint.identification.algorithm", "https"),
    ];

    fn assert_every_client_takes(properties: &[(&str, &str)]) {
        for (name, value) in properties {
            assert_eq!(check_property(name, &Secret::from(*value)), Ok(()), "{name}");
        }
        let owned = properties.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        let settings = Settings::new(Vec::new(), owned, Duration::from_secs(10));
        for config in [settings.plain(), settings.probe(1), settings.member("g"), settings.reader("g", 1 << 20, 0)] {
            assert_eq!(config.create::<BaseConsumer>().err(), None, "{properties:?}");
        }
        for config in [settings.producer(false), settings.producer(true), settings.log_producer()] {
            assert_eq!(config.create::<BaseProducer>().err(), None, "{properties:?}");
        }
    }

    #[test]
    fn every_client_takes_kafkas_defaults_alone_and_together() {
        KAFKA_DEFAULTS.chunks(1).for_each(assert_every_client_takes);
        assert_every_client_takes(KAFKA_DEFAULTS);
    }

    #[test]
    fn every_client_takes_a_small_fetch_and_a_long_session() {
        assert_every_client_takes(&[("fetch.max.bytes", "524288")]);
        assert_every_client_takes(&[("session.timeout.ms", "600000")]);
    }
}
