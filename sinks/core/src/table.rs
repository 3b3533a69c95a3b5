//! The shape of a source table, as one record describes it.

use std::fmt;

use crate::BinaryMode;

/// A source table's name, shown as `schema.table`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableId {
    /// The database that holds the table.
    pub database: String,
    /// The table's schema, or the database's name where the source has no schemas.
    pub schema: String,
    /// The table's own name.
    pub name: String,
}

impl fmt::Display for TableId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.schema, self.name)
    }
}

/// One shape of a source table. Altering the source gives a new shape, and old and new may interleave.
///
/// Changes of one shape usually share one allocation, so `Arc::ptr_eq` is a quick first test of equality.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Table {
    /// The connector's logical name: its `topic.prefix`.
    pub source_name: String,
    /// The table's name.
    pub id: TableId,
    /// Its other name, if a router has renamed the topic of a flattened row, so that the topic names one table and
    /// the record another.
    pub alias: Option<TableId>,
    /// The columns, in the order of a [`Row`](crate::Row)'s values. Names are distinct.
    pub columns: Vec<Column>,
    /// Indexes into `columns` of the record key's columns, in key order. Empty for a table without a key, and for
    /// a truncate, whose record has none. It may end in [`HIDDEN_KEY`](Self::HIDDEN_KEY).
    pub key: Vec<usize>,
    /// Whether the key may be no unique one, as under the connector's `message.key.columns`.
    pub key_may_repeat: bool,
    /// How the connector sends binary columns. In all modes but the default they look like any other `Text`, and
    /// only a sink that knows a column to be binary can decode it, with [`BinaryMode::decode`].
    pub binary_mode: BinaryMode,
    /// Whether its rows are an application's events, with the columns that [`outbox`](crate::outbox) names.
    pub is_outbox: bool,
}

impl Table {
    /// Ends [`key`](Self::key) when a sink's rules drop or blur a key column, so that different rows may show the
    /// same key. It is no column's index, and has no value in a change's key. A replica never meets it.
    pub const HIDDEN_KEY: usize = usize::MAX;

    /// Its name, and then its alias.
    pub fn names(&self) -> impl Iterator<Item = &TableId> {
        std::iter::once(&self.id).chain(&self.alias)
    }

    /// The key's columns, in key order.
    pub fn key_columns(&self) -> impl Iterator<Item = &Column> {
        self.key.iter().filter_map(|&index| self.columns.get(index))
    }

    /// The index of the column with this name, or else of the one whose [`field`](Column::field) has it.
    pub fn index_of(&self, name: &str) -> Option<usize> {
        let by_field = || self.columns.iter().position(|column| column.field.as_deref() == Some(name));
        self.columns.iter().position(|column| column.name == name).or_else(by_field)
    }
}

/// One column of a source table.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Column {
    /// The name, exactly as the source spells it.
    pub name: String,
    /// Its name in the records, where the connector has adjusted that for Avro.
    pub field: Option<String>,
    /// The type, as far as the record tells.
    pub kind: Kind,
    /// Whether the source allows NULL.
    pub nullable: bool,
    /// Whether the source declares a default.
    pub has_default: bool,
    /// Whether the connector masks or cuts its values.
    pub is_altered: bool,
    /// Whether it is no column of the source's, but the key field by which `ByLogicalTableRouter` tells tables apart.
    pub names_table: bool,
    /// Whether its value in this record is a `Time` that no clock shows, as MySQL's `TIME` allows.
    pub exceeds_day: bool,
    /// The source's own type, when the connector propagates it.
    pub source_type: Option<SourceType>,
}

impl Column {
    /// A nullable column without a default.
    pub fn new(name: impl Into<String>, kind: Kind) -> Self {
        Self {
            name: name.into(),
            field: None,
            kind,
            nullable: true,
            has_default: false,
            is_altered: false,
            names_table: false,
            exceeds_day: false,
            source_type: None,
        }
    }

    /// Whether it is MySQL's `BIGINT UNSIGNED` sent as an `Int64`, whose values from 2^63 on are `Decimal`s.
    pub fn is_unsigned_bigint(&self) -> bool {
        let is_named = |source: &SourceType| source.name.starts_with("BIGINT UNSIGNED");
        self.kind == Kind::Int64 && self.source_type.as_ref().is_some_and(is_named)
    }
}

/// Debezium's `__debezium.source.column.*` parameters, as it sends them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SourceType {
    /// The type's name in upper case, such as `VARCHAR` or `_INT4`. It is text from a record: never put it in SQL.
    pub name: String,
    /// The declared length or precision.
    pub length: Option<i64>,
    /// The declared scale.
    pub scale: Option<i32>,
}

/// A column's type, and with it the [`Value`](crate::Value) variant that the column holds besides `Null` and
/// `Unchanged`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// `Bool`.
    Bool,
    /// `Int`, within 16 bits.
    Int16,
    /// `Int`, within 32 bits.
    Int32,
    /// `Int`.
    Int64,
    /// `Float32`.
    Float32,
    /// `Float64`.
    Float64,
    /// `Decimal`. Without a scale, each value has its own.
    Decimal {
        /// The most digits that a value has.
        precision: Option<u32>,
        /// The digits after the point.
        scale: Option<i32>,
    },
    /// `Text`: strings, and all that Debezium sends as a plain string, such as enums, ranges and networks.
    Text,
    /// `Bytes`.
    Bytes,
    /// `Text`, a UUID.
    Uuid,
    /// `Json`. An `hstore` is a JSON object of strings and nulls, in either of the connector's modes.
    Json,
    /// `Text`, an XML document.
    Xml,
    /// `Date`.
    Date,
    /// `Time`.
    Time,
    /// `Text`, an ISO 8601 time with an offset, such as `10:00:00.5Z`.
    TimeTz,
    /// `Timestamp`.
    Timestamp,
    /// `TimestampTz`.
    TimestampTz,
    /// `Text`, an ISO 8601 duration whose parts may each be negative, such as `P1Y2M3DT4H5M-6.789S`.
    Interval,
    /// `Text`, of `0` and `1` with the most significant first. Debezium does not say how many zeros lead, and does
    /// not tell `bit(n)` from `varbit(n)`: the text has no leading zeros, and is `0` when no bit is set.
    Bits {
        /// The declared length, if there is one.
        length: Option<u32>,
    },
    /// `Text`, a point written `(x,y)`.
    Point,
    /// `Text`, a PostGIS geometry as hexadecimal extended well-known binary. Debezium sends PostgreSQL's own shapes,
    /// such as `box`, as geometries too, and those are written as PostgreSQL does.
    Geometry,
    /// `Text`, a PostGIS geography as hexadecimal extended well-known binary.
    Geography,
    /// `Text`, a pgvector `vector` or `halfvec` written `[1,2.5]`.
    Vector,
    /// `Text`, a pgvector `sparsevec` written `{1:0.5,3:2}/5`.
    SparseVector,
    /// `Array` of the given kind.
    Array(Box<Kind>),
    /// The record has no schema, so the value is as it came: `Bool`, `Int`, `Text`, or any other JSON as `Json`.
    Unknown,
}
