//! What decoding needs to know that the records do not reveal.

use std::collections::HashMap;
use std::sync::Arc;

use deltafan_core::{BinaryMode, Op, TableId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ApicurioIds, KeyField, OutboxRouter, SchemaRegistry};

/// Read from `[source.connector]`, where unknown keys are ignored so that a whole connector definition can be pasted.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Settings {
    /// How binary columns are sent.
    #[serde(rename = "binary.handling.mode")]
    pub binary_mode: BinaryMode,
    /// How decimals are sent.
    #[serde(rename = "decimal.handling.mode")]
    pub decimal_mode: DecimalMode,
    /// How times are sent. Its default depends on the source.
    #[serde(rename = "time.precision.mode")]
    pub time_mode: Option<TimeMode>,
    /// What stands in for a large value that an update left unchanged.
    #[serde(rename = "unavailable.value.placeholder", alias = "toasted.value.placeholder")]
    pub placeholder: Option<String>,
    /// How column names are made fit for Avro.
    #[serde(rename = "field.name.adjustment.mode")]
    pub name_adjustment: Option<NameAdjustment>,
    /// The tables whose key is not their primary key, each with that key's columns.
    #[serde(rename = "message.key.columns")]
    pub key_columns: Option<String>,
    /// The class that writes the keys.
    #[serde(rename = "key.converter")]
    pub key_converter: Option<String>,
    /// The connector's class, which tells the kind of source.
    #[serde(rename = "connector.class")]
    pub class: Option<String>,
    /// The source's name, with which its topics begin.
    #[serde(rename = "topic.prefix", alias = "database.server.name")]
    pub topic_prefix: Option<String>,
    /// What separates the parts of a topic's name.
    #[serde(rename = "topic.delimiter")]
    pub topic_delimiter: Option<String>,
    /// What follows the prefix in the name of the transaction topic.
    #[serde(rename = "topic.transaction")]
    pub transaction_topic: Option<String>,
    /// Whether the connector says which transaction each change belongs to.
    #[serde(rename = "provide.transaction.metadata")]
    #[schemars(with = "Option<bool>")]
    pub provides_transactions: Option<String>,
    /// The source's database.
    #[serde(rename = "database.dbname")]
    pub database: Option<String>,
    /// The publication that the connector reads.
    #[serde(rename = "publication.name")]
    pub publication: Option<String>,
    /// Whether a partitioned table's changes come under its own name, and not under its partitions'.
    #[serde(rename = "publish.via.partition.root")]
    #[schemars(with = "Option<bool>")]
    pub publishes_via_root: Option<String>,
    /// The operations that the connector does not send: `c`, `u`, `d`, `t`, or `none`.
    #[serde(rename = "skipped.operations")]
    #[schemars(with = "Option<deltafan_core::List>")]
    pub skipped_operations: Option<String>,
    /// See [`added_fields`](super::added_fields).
    #[serde(skip)]
    pub added_fields: HashMap<String, String>,
    /// The connector's outbox event router, if it has one.
    #[serde(skip)]
    pub outbox: Option<OutboxRouter>,
    /// What the connector's `ExtractField$Key` transformations reduce keys to.
    #[serde(skip)]
    pub key_fields: Vec<KeyField>,
    /// The `key.field.name` of its `ByLogicalTableRouter`.
    #[serde(skip)]
    pub router_field: Option<String>,
    /// Which ids Apicurio's converters write for keys, and for values.
    #[serde(skip)]
    pub apicurio_ids: [ApicurioIds; 2],
    /// `source.format`.
    #[serde(skip)]
    pub format: Format,
    /// `[schema_registry]`.
    #[serde(skip)]
    pub registry: Option<Arc<dyn SchemaRegistry>>,
}

impl Settings {
    /// What separates the parts of a topic's name.
    pub fn delimiter(&self) -> &str {
        self.topic_delimiter.as_deref().filter(|delimiter| !delimiter.is_empty()).unwrap_or(".")
    }

    /// Where Debezium sends a table's changes unless it is told otherwise.
    pub fn topic_of(&self, prefix: &str, table: &TableId) -> String {
        crate::topic_name(&[prefix, &table.schema, &table.name].join(self.delimiter()))
    }

    /// The key field by which `ByLogicalTableRouter` keeps the rows of merged tables apart.
    pub fn router_field(&self) -> &str {
        self.router_field.as_deref().unwrap_or("__dbz__physicalTableIdentifier")
    }

    /// Set if outbox events are to be expected.
    pub fn outbox_router(&self) -> Option<OutboxRouter> {
        self.outbox.clone().or_else(|| (self.format == Format::Outbox).then(OutboxRouter::default))
    }

    /// The operations that the connector is known not to send.
    pub fn skipped(&self) -> Vec<Op> {
        let op = |code: &str| match code.trim().to_ascii_lowercase().as_str() {
            "c" => Some(Op::Insert),
            "u" => Some(Op::Update),
            "d" => Some(Op::Delete),
            "t" => Some(Op::Truncate),
            _ => None,
        };
        self.skipped_operations.iter().flat_map(|codes| codes.split(',')).filter_map(op).collect()
    }
}

/// What a record's value has to be. Two of these fix its encoding, and the others its shape.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    #[default]
    Auto,
    Json,
    Avro,
    Envelope,
    Flattened,
    Outbox,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DecimalMode {
    #[default]
    Precise,
    Double,
    String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TimeMode {
    Adaptive,
    AdaptiveTimeMicroseconds,
    Connect,
    Isostring,
    Microseconds,
    Nanoseconds,
    Structured,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum NameAdjustment {
    None,
    Avro,
    AvroUnicode,
}
