//! One `[sinks.NAME]` table.

use std::num::NonZeroUsize;

use bytesize::ByteSize;
use deltafan_core::{Bigints, Encoder, MessageFormat, Secret};
use deltafan_debezium as debezium;
use deltafan_engine::dead_letter::{StateTopic, index_topic_beside};
use deltafan_engine::delivery::{OnBadRecord, OnOutage, Policy, Retry, Start, TransactionTopics};
use deltafan_engine::selection::Rules;
use figment::value::{Dict, Value};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::error::{ConfigError, ConfigLocation, Key, Problem, explain, extract, one_of};
use super::expand::Expander;
use super::rules::RuleKeys;
use super::{DeadLetterKeys, Document, FileDigests, Root, check_name};
use crate::field_names::field_names;
use crate::registry::{self, SINK_TYPES, SinkType};

const DEFAULT_BUFFER: ByteSize = ByteSize::mib(24);
const DEFAULT_PART_SIZE: ByteSize = ByteSize::mib(1);
const DEFAULT_MAX_IN_A_ROW: NonZeroUsize = NonZeroUsize::new(100).unwrap();

pub struct SinkConfig {
    pub name: String,
    pub r#type: String,
    pub enabled: bool,
    pub group: String,
    pub letter_topic: String,
    pub policy: Policy,
    pub rules: Rules,
    pub encoder: Encoder,
    /// The keys that only its type has. A variable or a file that is missing matters only to a command that uses the
    /// sink.
    pub keys: Result<Value, ConfigError>,
    /// Those that its own keys and its rules name.
    pub files: FileDigests,
    /// What `${…}` has brought into those, which may be secrets.
    pub expansions: Vec<Secret>,
    pub place: ConfigLocation,
    /// Before `${…}` is expanded.
    pub(super) written: Dict,
}

/// The keys that every sink has, besides its rules.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct CommonKeys {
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
    /// Whether the source's transactions are kept whole: in a replica's own, or each as one message.
    #[serde(default)]
    consistency: Consistency,
    /// The largest message of a transaction. A larger one goes in numbered parts.
    #[schemars(with = "Option<String>", extend("type" = ["string", "integer"], "default" = DEFAULT_PART_SIZE))]
    part_size: Option<ByteSize>,
    /// Whether a change that cannot be delivered is a dead letter, a dead letter that holds its row's later changes
    /// back, or stops the sink. By default a dead letter, unless `consistency` is `"transaction"`.
    on_bad_record: Option<OnBadRecord>,
    /// Overrides the pipeline's `dead_letter`.
    #[serde(default)]
    dead_letter: DeadLetterKeys,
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
        shared_expander: &mut Expander<'_>,
        document: &Document,
    ) -> Result<Self, Problem> {
        let key = Key::default().child("sinks").child(&name);
        check_sink_name(&name).map_err(|why| key.problem(why))?;
        let (common, rest) = split::<CommonKeys>(table.clone());
        let (rules, own) = split::<RuleKeys>(rest);
        // These keys also decide which topics the other sinks read.
        let common: CommonKeys = extract(shared_expander.expand(common.into(), &key)?, &key)?;
        let sink_type = find_type(&common.r#type.to_lowercase(), document.handler_names.contains(&name), &key)?;

        let mut expander = Expander::new(&document.environment);
        let keys = read_own_keys(sink_type, own.into(), &mut expander, &key)?;
        let (rules, keys) = match expander.expand(rules.into(), &key) {
            Ok(rules) => (extract::<RuleKeys>(rules, &key)?.validate(sink_type.is_replica, &key)?, keys),
            Err(missing) => (Rules::withholding_all(), Err(missing)),
        };
        common.check_format(sink_type, &key.child("format"))?;

        let letter_topic = common.dead_letter.topic.clone().or_else(|| root.dead_letter.topic.clone());
        let owner = if common.dead_letter.topic.is_some() { key.clone() } else { Key::default() };
        letter_topic.iter().try_for_each(|topic| check_name(topic, &owner.child("dead_letter").child("topic")))?;
        Ok(Self {
            enabled: common.enabled.unwrap_or(true),
            group: common.group_id.clone().unwrap_or_else(|| format!("{}.{name}", root.name)),
            letter_topic: letter_topic.unwrap_or_else(|| format!("{}.dead-letter", root.name)),
            policy: common.policy(sink_type, root, connector, &key)?,
            rules,
            encoder: Encoder { bigints: common.bigints, format: common.format },
            keys: keys.map_err(|missing| document.error(&missing)),
            expansions: std::mem::take(&mut expander.expansions),
            files: expander.into_files(),
            place: document.place(&key),
            written: table,
            r#type: sink_type.name.into(),
            name,
        })
    }

    /// The topics that the sink writes: its dead letters, and the state topic and the index beside them.
    pub fn own_topics(&self) -> [String; 3] {
        let letters = &self.letter_topic;
        [letters.clone(), StateTopic::name_beside(letters), index_topic_beside(letters)]
    }
}

fn find_type(name: &str, has_handler: bool, sink: &Key) -> Result<&'static SinkType, Problem> {
    let (found, key) = (registry::find(name), sink.child("type"));
    if has_handler && !found.is_some_and(|sink_type| sink_type.calls_handler) {
        return Err(key.problem("the program has a handler for this sink, so write \"handler\""));
    }
    found.ok_or_else(|| key.problem(one_of(name, &Vec::from_iter(SINK_TYPES.iter().map(|sink_type| sink_type.name)))))
}

/// The outer error is a mistake in the file. The inner one is a missing variable or file, in which case only the
/// keys' names can be checked.
fn read_own_keys(
    sink_type: &SinkType,
    table: Value,
    expander: &mut Expander<'_>,
    key: &Key,
) -> Result<Result<Value, Problem>, Problem> {
    let siblings = [field_names::<CommonKeys>(), field_names::<RuleKeys>()].concat();
    let check = |keys: &Value| (sink_type.check_keys)(keys).map_err(|error| explain(*error, key, &siblings));
    match expander.expand(table.clone(), key) {
        Ok(keys) => check(&keys).map(|()| Ok(keys)),
        Err(missing) => match check(&table) {
            Err(problem) if problem.is_about_a_name() => Err(problem),
            _ => Ok(Err(missing)),
        },
    }
}

impl CommonKeys {
    fn check_format(&self, sink_type: &SinkType, key: &Key) -> Result<(), Problem> {
        match self.format {
            MessageFormat::Debezium | MessageFormat::CloudEvents if !sink_type.has_format => {
                Err(key.problem("only a webhook or a RabbitMQ sink has a format; remove it"))
            }
            MessageFormat::Debezium if self.bigints == Bigints::String => {
                Err(key.problem("Debezium's envelope keeps its values as they are; remove bigints"))
            }
            _ => Ok(()),
        }
    }

    fn policy(
        &self,
        sink_type: &SinkType,
        root: &Root,
        connector: &debezium::Settings,
        key: &Key,
    ) -> Result<Policy, Problem> {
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
        if self.on_bad_record == Some(OnBadRecord::HoldRow) && sink_type.is_replica {
            let why = "a replica needs no hold_row, as a replay never overwrites a newer row; use \"dead_letter\"";
            return Err(key.child("on_bad_record").problem(why));
        }
        let transactions = self.transactions(sink_type, root, connector, key)?;
        let part_size = self.part_size.unwrap_or(DEFAULT_PART_SIZE);
        if self.part_size.is_some() && (transactions.is_none() || sink_type.is_replica) {
            let why = "only a webhook or a RabbitMQ sink with consistency = \"transaction\" has parts; remove it";
            return Err(key.child("part_size").problem(why));
        }
        if part_size < ByteSize::kib(1) {
            return Err(key.child("part_size").problem("give at least \"1KiB\", with its unit"));
        }
        // A dead letter would tear its transaction, or let later ones overtake it.
        let on_bad_record = if transactions.is_some() { OnBadRecord::Block } else { OnBadRecord::DeadLetter };
        Ok(Policy {
            transactions,
            part_bytes: usize::try_from(part_size.as_u64()).unwrap_or(usize::MAX),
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
        sink_type: &SinkType,
        root: &Root,
        connector: &debezium::Settings,
        key: &Key,
    ) -> Result<Option<TransactionTopics>, Problem> {
        let refuse = |message| key.child("consistency").problem(message);
        match self.consistency {
            Consistency::Row => Ok(None),
            _ if sink_type.calls_handler => Err(refuse("a handler gets one change at a time; remove it")),
            _ if self.on_bad_record == Some(OnBadRecord::HoldRow) => Err(refuse(
                "holding one row would tear transactions; set on_bad_record to \"block\" or \"dead_letter\"",
            )),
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
