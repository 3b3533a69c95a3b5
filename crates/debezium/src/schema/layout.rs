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
        let is_one_value = name.starts_with("io.debezium.data.") || name.starts_with("io.debezium.time.");
        Ok(match (own_name, is_struct("after")) {
            (Some("Heartbeat"), _) => Self::Skip(Skip::Heartbeat),
            (Some("SchemaChangeValue"), _) => Self::Skip(Skip::SchemaChange),
            (Some("TransactionMetadataValue"), _) => Self::Skip(Skip::Transaction),
            (Some("MessageValue"), _) => Self::Skip(Skip::LogicalMessage),
            // The `data` of a CloudEvent.
            (Some("Data"), Some(row)) => Self::Envelope(RowLayout::of(row)?),
            (_, Some(row)) if schema.member("op").is_some() && !name.ends_with(".Value") => {
                Self::Envelope(RowLayout::of(row)?)
            }
            _ if schema.r#type == Type::Struct && !is_one_value => Self::Row(RowLayout::of(schema)?),
            _ => Self::Other,
        })
    }
}

pub struct RowLayout {
    /// The row's own, and then any that only the key has.
    pub columns: Vec<ColumnLayout>,
    in_row: usize,
    index_by_name: HashMap<String, usize>,
    /// Whether a column [is vague](ColumnLayout::is_vague).
    pub is_vague: bool,
    /// Whether a column's values may be [unread](crate::event::unread).
    pub may_be_unread: bool,
}

#[derive(Clone)]
pub struct ColumnLayout {
    /// Under its name in the record.
    pub column: Column,
    /// The source's name for it, where the schema shows that the connector has adjusted that.
    pub source_name: Option<String>,
    pub codec: Codec,
    pub default: Option<Value>,
    /// Whether it may be of a logical type, such as a date, that the converter has left out.
    pub lacks_logical_type: bool,
    /// Whether its zero may stand for NULL.
    pub hides_null: bool,
}

impl RowLayout {
    pub fn new(columns: Vec<ColumnLayout>) -> Result<Self, DecodeError> {
        Self::with_key_columns(columns.len(), columns)
    }

    /// Only the first `in_row` columns are in the row.
    pub fn with_key_columns(in_row: usize, columns: Vec<ColumnLayout>) -> Result<Self, DecodeError> {
        if columns.len() > MAX_COLUMNS {
            return Err(DecodeError::new(format!("it has more columns than the limit of {MAX_COLUMNS}"))
                .with_fix("leave columns out with the connector's column.exclude.list"));
        }
        let index_by_name: HashMap<_, _> = columns.iter().map(|layout| layout.column.name.clone()).zip(0..).collect();
        if index_by_name.len() < columns.len() {
            return Err(DecodeError::new("it names a column twice"));
        }
        let is_vague = columns.iter().any(ColumnLayout::is_vague);
        let may_be_unread =
            columns.iter().any(|it| it.hides_null || matches!(it.codec.innermost(), Codec::Unsupported(_)));
        Ok(Self { columns, in_row, index_by_name, is_vague, may_be_unread })
    }

    fn of(schema: &Schema) -> Result<Self, DecodeError> {
        let column = |member: &Schema| ColumnLayout::of(member).map_err(|e| e.in_column(&member.field));
        Self::new(schema.fields.iter().take(MAX_COLUMNS + 1).map(column).collect::<Result<_, _>>()?)
    }

    pub fn index_of(&self, name: &str) -> Option<usize> {
        self.index_by_name.get(name).copied()
    }

    pub fn column(&self, name: &str) -> Option<&ColumnLayout> {
        self.columns.get(self.index_of(name)?)
    }

    /// A row's members, one for each column and in their order.
    pub fn align<'a>(&self, mut row: Fields<'a>) -> Result<Fields<'a>, DecodeError> {
        let names = || self.columns.iter().take(self.in_row).map(|layout| layout.column.name.as_str());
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
            nullable: schema.optional,
            has_default: schema.default.is_some(),
            is_altered: ["masked", "truncateLength"].into_iter().any(|name| schema.parameter::<String>(name).is_some()),
            source_type,
            ..Column::new(&schema.field, codec.kind())
        };
        // For a default that is an expression Debezium makes one up, which need not be a valid value.
        let default = schema
            .default
            .as_ref()
            .and_then(|raw| codec.decode(&Datum::parse(raw.get()).ok()?, &mut SizeLimit::for_default(raw.get())).ok());
        // A transformation that renames a column leaves the parameter as it was, and its name is to stay.
        let source_name = schema.parameter::<String>("__debezium.source.column.name");
        let source_name = source_name.filter(|name| *name != schema.field && is_field_of(&schema.field, name));
        let Schema { lacks_logical_type, hides_null, .. } = *schema;
        Ok(Self { column, source_name, codec, default, lacks_logical_type, hides_null })
    }

    /// It counts as NOT NULL: a zero may then be padding, and a replica's column is not relaxed on a guess.
    pub fn without_schema(name: &str, codec: Codec) -> Self {
        let column = Column { nullable: false, ..Column::new(name, codec.kind()) };
        Self { column, source_name: None, codec, default: None, lacks_logical_type: false, hides_null: false }
    }

    /// Whether a replica's column can tell more about it than its record does.
    pub fn is_vague(&self) -> bool {
        self.lacks_logical_type || self.hides_null || self.codec == Codec::Untyped
    }

    pub fn decode(&self, datum: &Datum<'_>, size_limit: &mut SizeLimit) -> Result<Value, DecodeError> {
        self.codec.decode(datum, size_limit).map_err(|error| error.in_column(&self.column.name))
    }
}
