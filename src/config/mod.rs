//! The configuration: a TOML file, then the environment, then `${…}` in strings, then validation.
//!
//! A [`Config`] holds only values. The `factory` makes sinks and clients from it.

mod admin;
mod difference;
mod document;
mod environment;
mod error;
mod expand;
mod files;
mod properties;
mod rules;
mod schema;
mod sink;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;
use std::time::Duration;

use deltafan_core::{List, Secret};
use deltafan_debezium as debezium;
use deltafan_debezium::Format;
use deltafan_engine::Subscription;
use deltafan_engine::dead_letter::{StateTopic, index_topic_beside};
use deltafan_engine::pattern::Patterns;
use deltafan_kafka::{self as kafka};
use figment::value::{Dict, Value};
use schemars::JsonSchema;
use serde::Deserialize;

pub use self::admin::AdminConfig;
pub use self::document::Document;
pub use self::environment::Environment;
pub use self::error::ConfigError;
use self::error::{ConfigLocation, Key, Problem, extract};
use self::expand::Expander;
pub use self::expand::SHORTEST_SECRET;
pub use self::files::FileDigests;
use self::properties::dotted;
pub use self::schema::schema;
pub use self::sink::{SinkConfig, check_sink_name};
use crate::connector::Definition;
use crate::schema_registry::RegistrySettings;
use crate::{kafka_login, logging};

pub struct Config {
    pub name: String,
    pub kafka: kafka::Settings,
    pub subscription: Subscription,
    /// What decoding takes from `[source]`. It has no client of the schema registry.
    pub connector_settings: debezium::Settings,
    pub schema_registry: Option<(RegistrySettings, ConfigLocation)>,
    /// Whether a topic that is named after a table holds no other.
    pub table_per_topic: bool,
    /// `[source.connector]` as it was given.
    pub connector: Definition,
    pub log: logging::Settings,
    pub admin: AdminConfig,
    pub sinks: Vec<SinkConfig>,
    /// The dead-letter topic of a sink that names none of its own.
    pub letter_topic: String,
    /// Those that matter to the whole pipeline, such as Kafka's and the schema registry's.
    pub files: FileDigests,
    /// All but `[sinks]` and `[admin]`, before `${…}` is expanded.
    written: Dict,
}

/// A pipeline from Debezium's topics to its sinks.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "deltafan")]
struct Root {
    /// Begins the names of the pipeline's groups and of its dead-letter topic.
    name: String,
    /// The cluster.
    kafka: KafkaKeys,
    /// What to read.
    source: SourceKeys,
    /// Where the schemas of records in Avro, Protobuf or JSON Schema are.
    schema_registry: Option<RegistrySettings>,
    /// What becomes of changes that cannot be delivered.
    #[serde(default)]
    dead_letter: DeadLetterKeys,
    /// The log.
    #[serde(default)]
    log: logging::Settings,
    /// How long work in flight may take to finish at a shutdown or a rebalance, up to `"4m"`.
    #[serde(default = "ten_seconds", with = "humantime_serde")]
    #[schemars(with = "String")]
    shutdown_timeout: Duration,
    /// The listener for health checks, metrics, the API and the console.
    #[serde(default, rename = "admin")]
    #[schemars(with = "admin::AdminKeys")]
    // It is read on its own, since only a command that listens needs the token.
    _admin: serde::de::IgnoredAny,
    /// Where changes go, each under a name of lower-case letters, digits and `_`.
    #[serde(default, rename = "sinks")]
    #[schemars(schema_with = "schema::sinks")]
    // Each is read on its own, since only the sinks in use need their variables.
    _sinks: serde::de::IgnoredAny,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct KafkaKeys {
    /// Each as `host:port`.
    brokers: List,
    /// Names this process in each of its groups (static membership), so that it takes its partitions back at once when
    /// it restarts. Every process needs its own, such as `"${HOSTNAME}"`.
    instance_id: Option<String>,
    /// librdkafka's properties. Those that would break a guarantee are refused.
    #[serde(default)]
    #[schemars(with = "serde_json::Map<String, serde_json::Value>")]
    properties: Dict,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SourceKeys {
    /// Names, with `*` as a wildcard.
    topics: Patterns,
    /// Fixes the records' format.
    #[serde(default)]
    format: Format,
    /// Says that no router has ever sent a table to another's topic. A sink with `tables` then fetches only theirs.
    #[serde(default)]
    table_per_topic: bool,
    /// The Debezium connector's settings, under their own names. Those that are not needed are ignored.
    #[serde(default)]
    #[schemars(with = "debezium::Settings")]
    connector: Dict,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct DeadLetterKeys {
    /// Where letters are kept. By default `<name>.dead-letter`, and for a sink the pipeline's.
    topic: Option<String>,
    /// After so many letters with no success between them, a sink blocks. By default 100, and for a sink the pipeline's.
    max_in_a_row: Option<NonZeroUsize>,
}

fn ten_seconds() -> Duration {
    Duration::from_secs(10)
}

impl Config {
    fn read(document: &Document) -> Result<Self, Problem> {
        let top = Key::default();
        let mut table = document.table.clone();
        let mut expander = Expander::new(&document.environment);
        let [sinks, admin] = ["sinks", "admin"].map(|name| table.remove(name).unwrap_or_else(|| Dict::new().into()));
        let root: Root = extract(expander.expand(table.clone().into(), &top)?, &top)?;
        check_name(&root.name, &top.child("name"))?;
        if root.shutdown_timeout > Duration::from_secs(240) {
            return Err(top.child("shutdown_timeout").problem("give at most \"4m\": the group does not wait longer"));
        }

        let definition = Definition::new(dotted(root.source.connector.clone()));
        if definition.get("config.connector.class").is_some() {
            let key = top.child("source").child("connector").child("config");
            return Err(key.problem("put the connector's settings directly under [source.connector]"));
        }
        let mut connector = decoding_settings(&definition)?;
        if let Some(registry) = &root.schema_registry {
            connector.apicurio_ids.iter_mut().for_each(|ids| registry.complete(ids));
        }
        let sinks: BTreeMap<String, Dict> = extract(sinks, &top.child("sinks"))?;
        let sinks = sinks
            .into_iter()
            .map(|(name, table)| SinkConfig::read(name, table, (&root, &connector), &mut expander, document));
        let sinks: Vec<_> = sinks.collect::<Result<_, _>>()?;
        for (index, sink) in sinks.iter().enumerate() {
            if let Some(other) = sinks[..index].iter().find(|other| other.group == sink.group) {
                let message =
                    format!("sink \"{}\" has this group too, and each would get only part of the changes", other.name);
                return Err(top.child("sinks").child(&sink.name).child("group_id").problem(message));
            }
        }

        let mut log = root.log;
        // So that `${LOG_TOPIC:-}` can turn it off.
        log.topic.take_if(|topic| topic.is_empty());
        let mut subscription = subscription(root.source.topics, &sinks, &top.child("source").child("topics"))?;
        // Whatever `dead_letter.topic` says now, these may hold earlier letters and what the groups have read.
        let letters = format!("{}.dead-letter", root.name);
        subscription.own.extend([StateTopic::name_beside(&letters), index_topic_beside(&letters), letters]);
        subscription.own.extend(definition.control_topics().map(String::from));
        if let Some(topic) = &log.topic {
            reserve(topic, &mut subscription, &top.child("log").child("topic"))?;
        }

        let registry_place = || document.place(&top.child("schema_registry"));
        Ok(Self {
            kafka: root.kafka.settings(root.shutdown_timeout, &top.child("kafka"))?,
            subscription,
            connector_settings: debezium::Settings { format: root.source.format, ..connector },
            schema_registry: root.schema_registry.map(|settings| (settings, registry_place())),
            letter_topic: root.dead_letter.topic.unwrap_or_else(|| format!("{}.dead-letter", root.name)),
            name: root.name,
            table_per_topic: root.source.table_per_topic,
            connector: definition,
            log,
            admin: AdminConfig::read(admin, document)?,
            sinks,
            files: expander.into_files(),
            written: table,
        })
    }

    /// The named sinks, or all that are enabled.
    pub fn select(&self, names: &[String]) -> Result<Vec<&SinkConfig>, ConfigError> {
        for name in names {
            if !self.sink(name)?.enabled {
                return Err(ConfigError::new(format!(
                    "sink \"{name}\" is parked; remove sinks.{name}.enabled = false"
                )));
            }
        }
        let sinks: Vec<_> =
            self.sinks.iter().filter(|sink| sink.enabled && (names.is_empty() || names.contains(&sink.name))).collect();
        if sinks.is_empty() {
            return Err(ConfigError::new(
                "no sink is enabled; add a table such as [sinks.replica] with a type and a url",
            ));
        }
        Ok(sinks)
    }

    /// The connector's `topic.prefix`: as it is given, or else as all of the topics begin.
    pub fn topic_prefix(&self) -> Option<&str> {
        let delimiter = self.connector_settings.delimiter();
        let heads = self.subscription.patterns.iter().filter_map(|topic| topic.as_str().split_once(delimiter));
        let heads: BTreeSet<_> = heads.map(|(head, _)| head).filter(|head| !head.contains('*')).collect();
        self.connector_settings.topic_prefix.as_deref().or(heads.first().copied().filter(|_| heads.len() == 1))
    }

    pub fn sink(&self, name: &str) -> Result<&SinkConfig, ConfigError> {
        self.sinks.iter().find(|sink| sink.name == name).ok_or_else(|| self.no_such_sink(name))
    }

    pub fn no_such_sink(&self, name: &str) -> ConfigError {
        let names: Vec<_> = self.sinks.iter().map(|sink| sink.name.as_str()).collect();
        ConfigError::new(format!("there is no sink {name:?}; the sinks are: {}", names.join(", ")))
    }
}

impl KafkaKeys {
    fn settings(self, drain: Duration, key: &Key) -> Result<kafka::Settings, Problem> {
        if self.brokers.0.is_empty() {
            return Err(key.child("brokers").problem("name at least one broker, as host:port"));
        }
        let mut properties: BTreeMap<_, _> =
            dotted(self.properties).into_iter().map(|(name, text)| (name, Secret::from(text))).collect();
        let login = kafka_login::take(&mut properties, &self.brokers.0)
            .map_err(|(name, message)| key.child("properties").child(name).problem(message))?;
        for (name, value) in &properties {
            kafka::check_property(name, value)
                .map_err(|message| key.child("properties").child(name).problem(message))?;
        }
        // An empty one lets a variable turn it off.
        let instance_id = self.instance_id.filter(|id| !id.is_empty());
        instance_id.iter().try_for_each(|id| check_name(id, &key.child("instance_id")))?;
        let instance_id = instance_id.or_else(|| Some(properties.get("group.instance.id")?.expose().to_owned()));
        Ok(kafka::Settings { instance_id, login, ..kafka::Settings::new(self.brokers.0, properties, drain) })
    }
}

/// What decoding takes from a connector's settings.
pub fn decoding_settings(definition: &Definition) -> Result<debezium::Settings, Problem> {
    let (properties, key) = (definition.settings(), &Key::default().child("source").child("connector"));
    // Debezium takes its modes in any letter case.
    let setting = |(name, text): (&String, &String)| {
        (name.clone(), Value::from(if name.ends_with(".mode") { text.to_lowercase() } else { text.clone() }))
    };
    let settings = extract(properties.iter().map(setting).collect::<Dict>().into(), key)?;
    Ok(debezium::Settings {
        added_fields: debezium::added_fields(properties),
        outbox: definition.outbox_router(),
        key_fields: definition.key_fields(),
        router_field: definition.router_field(),
        apicurio_ids: ["key.converter", "value.converter"].map(|it| debezium::ApicurioIds::of(properties, it)),
        ..settings
    })
}

fn subscription(patterns: Patterns, sinks: &[SinkConfig], key: &Key) -> Result<Subscription, Problem> {
    let own: BTreeSet<_> = sinks.iter().flat_map(SinkConfig::own_topics).collect();
    if patterns.is_empty() {
        return Err(key.problem("name at least one topic, such as \"dbserver1.public.*\""));
    }
    for pattern in patterns.iter() {
        if !is_topic_name(&pattern.as_str().replace('*', "x")) {
            return Err(key.problem(format!(
                "{:?} is no topic name; use letters, digits, \".\", \"_\", \"-\", and \"*\" as a wildcard (it is not a regular expression)",
                pattern.as_str()
            )));
        }
        if own.contains(pattern.as_str()) {
            return Err(key.problem(format!("the pipeline itself writes to {pattern}, so it must not read it")));
        }
    }
    let implied = sinks.iter().flat_map(|sink| &sink.policy.transactions).map(|names| names.boundaries.to_string());
    Ok(Subscription { patterns, implied: implied.collect(), own })
}

/// Keeps the log's topic apart from every other topic of the pipeline.
fn reserve(topic: &str, subscription: &mut Subscription, key: &Key) -> Result<(), Problem> {
    check_name(topic, key)?;
    if subscription.patterns.iter().any(|pattern| pattern.as_str() == topic) || subscription.implied.contains(topic) {
        return Err(key.problem("the pipeline reads this topic, and would log about its own log; name another"));
    }
    if !subscription.own.insert(topic.into()) {
        return Err(key.problem("dead letters are kept in this topic; name another"));
    }
    Ok(())
}

/// For names that become part of a topic's.
fn check_name(name: &str, key: &Key) -> Result<(), Problem> {
    if is_topic_name(name) && name.len() <= 200 {
        return Ok(());
    }
    Err(key.problem("use from 1 to 200 letters, digits, \".\", \"_\" and \"-\""))
}

fn is_topic_name(name: &str) -> bool {
    (1..250).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}
