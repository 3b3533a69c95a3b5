//! What the records of one schema are, and how their rows are read.

use deltafan_core::{Column, SourceType, Value, is_field_of};
use foldhash::HashMap;

use super::connect::{Schema, Type};
use crate::Skip;
use crate::error::DecodeError;
use crate::json::datum::{Datum, Fields};
use crate::value::codec::Codec;
use crate::value::size_limit::SizeLimit;

/// MySQL's limit. PostgreSQL's is 1,600.
const MAX_COLUMNS: usize = 4096;

pub enum Layout {
    /// A change event, with rows of this layout as `before` and `after`.
    Envelope(RowLayout),
    /// One of Debezium's records that is not a change.
    Skip(Skip),
    /// A plain row, such as a key.
    Row(RowLayout),
    Other,
}

impl Layout {
    pub fn of(schema: &Schema) -> Result<Self, DecodeError> {
        let name = schema.name.as_deref().unwrap_or_default();
        let own_name = name.strip_prefix("io.debezium.connector.").and_then(|name| name.rsplit('.').next());
        let is_struct = |name| schema.member(name).filter(|member| member.r#type == Type::Struct);
        Ok(match (own_name, is_struct("source"), is_struct("after")) {
            (Some("Heartbeat"), ..) => Self::Skip(Skip::Heartbeat),
            (Some("SchemaChangeValue"), ..) => Self::Skip(Skip::SchemaChange),
            (Some("TransactionMetadataValue"), ..) => Self::Skip(Skip::Transaction),
            (Some("MessageValue"), ..) => Self::Skip(Skip::LogicalMessage),
            // The `data` of a CloudEvent.
            (Some("Data"), _, Some(row)) => Self::Envelope(RowLayout::of(row)?),
            (_, Some(_), Some(row)) if schema.member("op").is_some() && !name.ends_with(".Value") => {
                Self::Envelope(RowLayout::of(row)?)
            }
            _ if schema.r#type == Type::Struct => Self::Row(RowLayout::of(schema)?),
            _ => Self::Other,
        })
    }
}

pub struct RowLayout {
    pub columns: Vec<ColumnLayout>,
    index_by_name: HashMap<String, usize>,
}

#[derive(Clone)]
pub struct ColumnLayout {
    /// Under its name in the record.
    pub column: Column,
    /// The source's name for it, where the schema shows that the connector has adjusted that.
    pub source_name: Option<String>,
    pub codec: Codec,
    pub default: Option<Value>,
}

impl RowLayout {
    pub fn new(columns: Vec<ColumnLayout>) -> Result<Self, DecodeError> {
        if columns.len() > MAX_COLUMNS {
            return Err(DecodeError::new(format!("it has more columns than the limit of {MAX_COLUMNS}"))
                .with_fix("leave columns out with the connector's column.exclude.list"));
        }
        let index_by_name: HashMap<_, _> = columns.iter().map(|layout| layout.column.name.clone()).zip(0..).collect();
        if index_by_name.len() < columns.len() {
            return Err(DecodeError::new("it names a column twice"));
        }
        Ok(Self { columns, index_by_name })
    }

    fn of(schema: &Schema) -> Result<Self, DecodeError> {
        let column = |member: &Schema| ColumnLayout::of(member).map_err(|e| e.in_column(&member.field));
        Self::new(schema.fields.iter().take(MAX_COLUMNS + 1).map(column).collect::<Result<_, _>>()?)
    }

    pub fn index_of(&self, name: &str) -> Option<usize> {
        self.index_by_name.get(name).copied()
    }

    /// A row's members, one for each column and in their order.
    pub fn align<'a>(&self, mut row: Fields<'a>) -> Result<Fields<'a>, DecodeError> {
        let names = || self.columns.iter().map(|layout| layout.column.name.as_str());
        if !row.0.iter().map(|(name, _)| name).eq(names()) {
            row.0.sort_by_cached_key(|(name, _)| self.index_of(name));
            // Taking a missing member for NULL, or dropping an extra one, would be a guess.
            if !row.0.iter().map(|(name, _)| name).eq(names()) {
                return Err(DecodeError::new("its columns are not those of its schema"));
            }
        }
        Ok(row)
    }
}

impl ColumnLayout {
    fn of(schema: &Schema) -> Result<Self, DecodeError> {
        let codec = Codec::of(schema)?;
        let source_type = schema.parameter("__debezium.source.column.type").map(|name| SourceType {
            name,
            length: schema.parameter("__debezium.source.column.length"),
            scale: schema.parameter("__debezium.source.column.scale"),
        });
        let column = Column {
            name: schema.field.clone(),
            field: None,
            kind: codec.kind(),
            nullable: schema.optional,
            has_default: schema.default.is_some(),
            is_altered: ["masked", "truncateLength"].into_iter().any(|name| schema.parameter::<String>(name).is_some()),
            source_type,
        };
        // For a default that is an expression Debezium makes one up, which need not be a valid value.
        let default = schema
            .default
            .as_ref()
            .and_then(|raw| codec.decode(&Datum::parse(raw.get()).ok()?, &mut SizeLimit::for_default(raw.get())).ok());
        // A transformation that renames a column leaves the parameter as it was, and its name is to stay.
        let source_name = schema.parameter::<String>("__debezium.source.column.name");
        let source_name = source_name.filter(|name| *name != schema.field && is_field_of(&schema.field, name));
        Ok(Self { column, source_name, codec, default })
    }

    pub fn decode(&self, datum: &Datum<'_>, size_limit: &mut SizeLimit) -> Result<Value, DecodeError> {
        self.codec.decode(datum, size_limit).map_err(|error| error.in_column(&self.column.name))
    }
}
