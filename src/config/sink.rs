//! One `[sinks.NAME]` table.

use std::num::NonZeroUsize;

use bytesize::ByteSize;
use deltafan_core::{Bigints, Destination, Encoder, Finding, MessageFormat};
use deltafan_debezium as debezium;
use deltafan_engine::SinkSpec;
use deltafan_engine::dead_letter::StateTopic;
use deltafan_engine::delivery::{OnBadRecord, OnOutage, Policy, Retry, Start, TransactionTopics};
use deltafan_engine::selection::{Rules, Selection};
use figment::value::Dict;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::error::{ConfigError, Key, Problem, extract, field_names};
use super::expand::Expander;
use super::kind::{Kind, Site};
use super::rules::RuleKeys;
use super::{DeadLetter, Document, Root, check_name};

const DEFAULT_BUFFER: ByteSize = ByteSize::mib(24);
const DEFAULT_MAX_IN_A_ROW: NonZeroUsize = NonZeroUsize::new(100).unwrap();

pub struct SinkConfig {
    pub name: String,
    /// Its `type`.
    pub kind: String,
    pub enabled: bool,
    pub group: String,
    pub letter_topic: String,
    pub policy: Policy,
    pub selection: Selection,
    pub encoder: Encoder,
    pub format: MessageFormat,
    /// What is doubtful in its settings, for `check` and `run` to say.
    pub warnings: Vec<Finding>,
    /// A variable or a file that is missing matters only to a command that uses this sink.
    destination: Result<Destination, ConfigError>,
}

/// The keys that every sink has, besides its rules.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Common {
    /// The kind of sink, which decides its other keys.
    r#type: String,
    /// `false` parks the sink and keeps its position.
    #[schemars(extend("default" = true))]
    enabled: Option<bool>,
    /// Its consumer group. By default `<name>.<sink>`.
    group_id: Option<String>,
    /// Where its first run begins.
    #[serde(default)]
    start: Start,
    /// How failures are retried.
    #[serde(default)]
    retry: Retry,
    /// Whether a replica keeps the source's transactions whole.
    #[serde(default)]
    consistency: Consistency,
    /// Whether a change that cannot be delivered is a dead letter or stops the sink. By default a dead letter, unless
    /// `consistency` is `"transaction"`.
    on_bad_record: Option<OnBadRecord>,
    /// Overrides the pipeline's `dead_letter`.
    #[serde(default)]
    dead_letter: DeadLetter,
    /// Memory for records that are read but not settled, such as `"24MiB"`.
    #[schemars(with = "Option<String>", extend("type" = ["string", "integer"], "default" = DEFAULT_BUFFER))]
    buffer: Option<ByteSize>,
    /// How 64-bit integers are written in messages.
    #[serde(default)]
    bigints: Bigints,
    /// What the messages of a webhook or a RabbitMQ sink look like.
    #[serde(default)]
    format: MessageFormat,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Consistency {
    #[default]
    Row,
    Transaction,
}

impl SinkConfig {
    pub(super) fn read(
        name: String,
        table: Dict,
        (root, connector): (&Root, &debezium::Settings),
        expander: &mut Expander<'_>,
        document: &Document,
    ) -> Result<Self, Problem> {
        let key = Key::default().child("sinks").child(&name);
        check_sink_name(&name).map_err(|why| key.problem(why))?;
        let (common, rest) = split::<Common>(table);
        let (rules, own) = split::<RuleKeys>(rest);
        let common: Common = extract(expander.expand(common.into(), &key)?, &key, &[])?;

        let kind = common.r#type.to_lowercase();
        if kind != "handler" && document.handlers.names().any(|registered| registered == name) {
            return Err(key.child("type").problem("the program has a handler for this sink, so write \"handler\""));
        }
        let is_selective = ["filter", "operations", "changed"].iter().any(|rule| rules.contains_key(*rule));
        let handlers = &document.handlers;
        let site = Site { pipeline: &root.name, name: &name, key: &key, handlers, connector, is_selective };
        let build = |own| Kind::named(&kind, &key.child("type"))?.build(own, &site);
        let destination = match expander.expand(own.clone().into(), &key) {
            Ok(own) => build(own)?.map_err(|failure| key.problem(failure.to_string())),
            Err(missing) => match build(own.into()) {
                Err(problem) if problem.is_about_a_name() => return Err(problem),
                _ => Err(missing),
            },
        };

        let (rules, destination) = match expander.expand(rules.into(), &key) {
            Ok(rules) => {
                let is_replica = matches!(destination, Ok(Destination::Replica(_)));
                (extract::<RuleKeys>(rules, &key, &[])?.validate(is_replica, &key)?, destination)
            }
            Err(missing) => (Rules::withholding_all(), Err(missing)),
        };

        if common.format == MessageFormat::Debezium {
            let refuse = |message| Err(key.child("format").problem(message));
            match (kind.as_str(), common.bigints) {
                ("postgres" | "handler", _) => {
                    return refuse("only a webhook or a RabbitMQ sink has a format; remove it");
                }
                (_, Bigints::String) => {
                    return refuse("Debezium's envelope keeps its values as they are; remove bigints");
                }
                _ => {}
            }
        }

        let letter_topic = common.dead_letter.topic.clone().or_else(|| root.dead_letter.topic.clone());
        let owner = if common.dead_letter.topic.is_some() { key.clone() } else { Key::default() };
        letter_topic.iter().try_for_each(|topic| check_name(topic, &owner.child("dead_letter").child("topic")))?;
        let selection = Selection::new(rules);
        Ok(Self {
            enabled: common.enabled.unwrap_or(true),
            group: common.group_id.clone().unwrap_or_else(|| format!("{}.{name}", root.name)),
            letter_topic: letter_topic.unwrap_or_else(|| format!("{}.dead-letter", root.name)),
            policy: common.policy(root, connector, &key)?,
            warnings: selection.unfiltered_deletes(&name, &connector.skipped()).into_iter().collect(),
            selection,
            format: common.format,
            encoder: Encoder { bigints: common.bigints },
            destination: destination.map_err(|problem| document.place(&problem)),
            kind,
            name,
        })
    }

    /// The topics that the sink writes: its dead letters, and the state topic beside them.
    pub fn own_topics(&self) -> [String; 2] {
        [self.letter_topic.clone(), StateTopic::name_beside(&self.letter_topic)]
    }

    pub fn spec(&self) -> SinkSpec {
        SinkSpec {
            name: self.name.clone(),
            enabled: self.enabled,
            group: self.group.clone(),
            letter_topic: self.letter_topic.clone(),
            policy: self.policy.clone(),
            selection: self.selection.clone(),
            encoder: self.encoder,
            format: self.format,
            destination: self.destination().map_err(Into::into),
        }
    }

    /// The sink itself. It has not connected yet.
    pub fn destination(&self) -> Result<Destination, ConfigError> {
        self.destination.clone()
    }
}

impl Common {
    fn policy(&self, root: &Root, connector: &debezium::Settings, key: &Key) -> Result<Policy, Problem> {
        let buffer = self.buffer.unwrap_or(DEFAULT_BUFFER);
        if buffer < ByteSize::kib(64) {
            return Err(key.child("buffer").problem("give at least \"64KiB\", with its unit"));
        }
        if self.retry.initial_delay.is_zero() || self.retry.max_delay.is_zero() {
            return Err(key.child("retry").problem("a delay of 0 would retry without pause; give at least \"1ms\""));
        }
        if self.group_id.as_ref().is_some_and(String::is_empty) {
            return Err(key.child("group_id").problem("it is empty; name a group, or remove the key"));
        }
        let transactions = self.transactions(root, connector, key)?;
        // A dead letter would tear its transaction.
        let on_bad_record = if transactions.is_some() { OnBadRecord::Block } else { OnBadRecord::DeadLetter };
        Ok(Policy {
            transactions,
            start: self.start,
            retry: self.retry,
            on_bad_record: self.on_bad_record.unwrap_or(on_bad_record),
            max_in_a_row: self
                .dead_letter
                .max_in_a_row
                .or(root.dead_letter.max_in_a_row)
                .unwrap_or(DEFAULT_MAX_IN_A_ROW),
            buffer_bytes: usize::try_from(buffer.as_u64()).unwrap_or(usize::MAX),
            drain_timeout: root.shutdown_timeout,
        })
    }

    fn transactions(
        &self,
        root: &Root,
        connector: &debezium::Settings,
        key: &Key,
    ) -> Result<Option<TransactionTopics>, Problem> {
        let refuse = |message| key.child("consistency").problem(message);
        match self.consistency {
            Consistency::Row => Ok(None),
            _ if !self.r#type.eq_ignore_ascii_case("postgres") => {
                Err(refuse("only a PostgreSQL sink can keep transactions whole; remove it"))
            }
            _ if self.retry.on_outage == OnOutage::DeadLetter => {
                Err(refuse("dead letters during an outage would tear transactions; remove retry.on_outage"))
            }
            Consistency::Transaction => {
                TransactionTopics::new(connector, &root.source.topics).map(Some).ok_or_else(|| {
                    refuse("the transaction topic's name is unknown; set \"topic.prefix\" in [source.connector]")
                })
            }
        }
    }
}

pub fn check_sink_name(name: &str) -> Result<(), &'static str> {
    if name.is_empty() || !name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_')) {
        return Err("a sink's name may have only lower-case letters, digits and \"_\"");
    }
    Ok(())
}

/// The keys of a table that `T` has, and the others.
fn split<T: DeserializeOwned>(table: Dict) -> (Dict, Dict) {
    table.into_iter().partition(|(name, _)| field_names::<T>().contains(&name.as_str()))
}
