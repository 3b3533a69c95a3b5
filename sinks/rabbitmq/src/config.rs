//! The keys of a sink with `type = "rabbitmq"`.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroUsize;
use std::time::Duration;

use deltafan_core::shaping::Template;
use deltafan_core::{Failure, Secret, Tls};
use schemars::JsonSchema;
use serde::de::{self, Deserializer, Unexpected, Visitor};
use serde::{Deserialize, Serialize};

use crate::shape::MessageKeys;

/// A RabbitMQ sink's settings.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The broker, as `amqp://user:password@host:port/vhost` or `amqps://…`.
    pub url: Secret,
    /// The exchange to publish to.
    pub exchange: String,
    /// A template for each message's routing key. `{type}` is `{schema}.{table}.{op}` for a change.
    #[serde(default = "Template::of_type")]
    #[schemars(extend("default" = "{type}"))]
    pub routing_key: Template,
    /// The headers and the body of a change's message.
    pub message: Option<MessageKeys>,
    /// What becomes of a message that no queue takes.
    #[serde(default)]
    pub on_unroutable: OnUnroutable,
    /// Whether to declare the exchange, the queues and their bindings.
    #[serde(default = "default_declare")]
    pub declare: bool,
    /// Queues to declare and bind, so that they fill before their consumers first start.
    #[serde(default)]
    pub queues: Vec<Queue>,
    /// The most messages that await their confirms together.
    #[serde(default = "default_batch_size")]
    pub batch_size: NonZeroUsize,
    /// How long connecting, declaring, or the confirms of one batch may take.
    #[serde(default = "default_timeout", with = "humantime_serde")]
    #[schemars(with = "String")]
    pub timeout: Duration,
    /// A private certificate authority and a client certificate.
    #[serde(default)]
    pub tls: Tls,
}

/// What becomes of a message that no queue takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnUnroutable {
    /// It is rejected, and so kept as a dead letter.
    #[default]
    DeadLetter,
    /// It counts as delivered.
    Drop,
}

/// A durable queue, bound to the sink's exchange.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Queue {
    /// The queue's name.
    pub name: String,
    /// The patterns of the routing keys that it takes.
    #[serde(default = "default_bindings")]
    pub bindings: Vec<String>,
    /// The type to give it, if it is missing.
    #[serde(default, rename = "type")]
    pub kind: QueueType,
    /// The arguments to give it, if it is missing, such as `x-max-length`.
    #[serde(default)]
    pub arguments: BTreeMap<String, Argument>,
}

/// How RabbitMQ stores a queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum QueueType {
    /// Replicated across the cluster.
    #[default]
    Quorum,
    /// On one node.
    Classic,
}

/// The value of a queue's argument.
#[derive(Clone, Debug, PartialEq, Eq, JsonSchema)]
#[schemars(untagged)]
pub enum Argument {
    /// `true` or `false`.
    Bool(bool),
    /// A whole number.
    Int(i64),
    /// A string.
    Text(String),
}

impl<'de> Deserialize<'de> for Argument {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ArgumentVisitor)
    }
}

struct ArgumentVisitor;

impl Visitor<'_> for ArgumentVisitor {
    type Value = Argument;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string, a whole number or a boolean")
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Argument, E> {
        Ok(Argument::Bool(value))
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Argument, E> {
        Ok(Argument::Int(value))
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Argument, E> {
        value.try_into().map(Argument::Int).map_err(|_| E::invalid_value(Unexpected::Unsigned(value), &self))
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<Argument, E> {
        Ok(Argument::Text(value.to_owned()))
    }
}

/// A setting that cannot work.
pub(crate) fn invalid(problem: impl Into<String>, fix: impl Into<String>) -> Failure {
    Failure::blocked("config", problem).with_fix(fix)
}

fn default_declare() -> bool {
    true
}

fn default_batch_size() -> NonZeroUsize {
    const { NonZeroUsize::new(1000).unwrap() }
}

fn default_timeout() -> Duration {
    Duration::from_secs(30)
}

fn default_bindings() -> Vec<String> {
    vec!["#".to_owned()]
}
