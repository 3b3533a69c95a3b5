//! How one shape of a source table is written to its target.

use deltafan_core::{Failure, Kind};

use super::catalog::{Target, TargetColumn, UniqueIndex};
use super::declared_type::{ExtensionTypes, declared_type};
use super::own_columns::VersionColumns;
use super::plan::{Alteration, TableShape, refuse};
use super::types::Scalar;
use crate::code;
use crate::names::{Ident, join};
use crate::remaining_uses::RemainingUses;

/// That a table shares rows with another shows soon if at all, and looking for it is not cheap.
const MAX_FAILED_SEARCHES: u8 = 32;

#[derive(Debug)]
pub struct Mapping {
    pub target: Target,
    /// The source's columns, but for those that the replica computes itself and does not need for the key.
    pub columns: Vec<MappedColumn>,
    /// The columns that the sink adds.
    pub own_columns: Vec<Ident>,
    /// See [`Ident::end_column`].
    pub ended_at: Option<Ident>,
    /// Set if the target is a history.
    pub history: Option<VersionColumns<MappedColumn>>,
    /// See [`UniqueIndex::is_temporal`].
    pub has_temporal_key: bool,
    /// How many more writes do without `COPY`, which has failed.
    pub writes_without_copy: RemainingUses,
    /// How many more times other tables are searched for one of which this is a partition.
    pub root_searches: RemainingUses,
    /// How many more times they are searched for changed rows that this one lacks.
    pub row_searches: RemainingUses,
}

#[derive(Debug)]
pub struct MappedColumn {
    /// The index into a change's row.
    pub source: usize,
    pub kind: Kind,
    pub target: TargetColumn,
    pub key: Option<KeyPart>,
    /// Whether `char(n)` values go into a column that does not pad. They lose their padding, as in PostgreSQL's own
    /// cast, so that a row is the same whether it is written before or after the column is widened.
    pub drops_padding: bool,
    /// What to block with when a value does not fit, because `schema_changes = "block"` kept the column as it is.
    pub too_narrow: Option<Failure>,
}

#[derive(Debug)]
pub struct KeyPart {
    /// The index into a change's key.
    pub position: usize,
    /// The equality operator of the key's index.
    pub equals: String,
    /// Whether keys that the source spells differently can be equal under it.
    pub is_loose: bool,
}

impl Mapping {
    /// Maps a shape onto a target for which the `pending` alterations were not made.
    pub fn new(shape: &TableShape<'_>, target: Target, pending: &[Alteration]) -> Result<Self, Failure> {
        if pending.iter().any(|alteration| alteration.for_values_of.is_none())
            && let Some(failure) = refuse(pending)
        {
            return Err(failure);
        }
        let index = key_index(shape, &target)?;
        let stored = |name: &Ident| {
            let message = || format!("{} lost the column {name} while it was being altered", target.name.plain());
            target.column(name).ok_or_else(|| Failure::outage(code::CONTENTION, message()))
        };
        let mut columns = Vec::new();
        for (source, name, column) in shape.columns() {
            let existing = stored(name)?;
            let position = shape.source.key.iter().position(|&part| part == source);
            let key = position.zip(index.and_then(|index| index.operator(name)));
            if key.is_some() || !existing.is_generated {
                let is_loose = has_loose_equality(existing, &column.kind);
                let is_padded = matches!(declared_type(column, &ExtensionTypes::new()).scalar, Scalar::Char(Some(_)));
                columns.push(MappedColumn {
                    source,
                    kind: column.kind.clone(),
                    target: existing.clone(),
                    key: key.map(|(position, equals)| KeyPart { position, equals: equals.to_owned(), is_loose }),
                    drops_padding: is_padded && matches!(existing.ty.scalar, Scalar::Text | Scalar::Varchar(_)),
                    too_narrow: refuse(pending.iter().filter(|each| each.for_values_of.as_ref() == Some(name))),
                });
            }
        }
        let own = |name: &Ident| Ok(MappedColumn::plain(usize::MAX, Kind::Text, stored(name)?.clone()));
        Ok(Self {
            history: shape.history.as_ref().map(|names| names.try_map(own)).transpose()?,
            has_temporal_key: index.is_some_and(|index| index.is_temporal),
            target,
            columns,
            own_columns: shape.own_columns.iter().map(|own| own.name.clone()).collect(),
            ended_at: shape.ended_at.clone(),
            writes_without_copy: RemainingUses::default(),
            root_searches: RemainingUses::new(MAX_FAILED_SEARCHES),
            row_searches: RemainingUses::new(MAX_FAILED_SEARCHES),
        })
    }

    /// The columns that pass a test, each with its index into a rendered row.
    pub fn select(&self, test: impl Fn(usize, &MappedColumn) -> bool) -> Vec<(usize, &MappedColumn)> {
        self.columns.iter().enumerate().filter(|&(index, column)| test(index, column)).collect()
    }

    /// The columns that an insert names.
    pub fn inserted(&self) -> Vec<(usize, &MappedColumn)> {
        self.select(|_, column| !column.target.is_generated)
    }

    pub fn key(&self) -> Vec<(usize, &MappedColumn)> {
        self.select(|_, column| column.key.is_some())
    }

    /// The condition that the source still has the row `t`.
    pub fn is_live(&self) -> String {
        self.ended_at.as_ref().map_or("true".into(), |name| format!("t.{name} IS NULL"))
    }

    pub fn has_loose_key(&self) -> bool {
        self.columns.iter().any(MappedColumn::is_loose_key)
    }

    /// Whether its key's columns are of the source's own types, so that no two keys become one, as two texts can in a
    /// `uuid` or a `numeric`.
    pub fn keeps_keys_apart(&self) -> bool {
        let is_own_type = |column: &MappedColumn| match (&column.kind, &column.target.ty.scalar) {
            (Kind::Int16 | Kind::Int32 | Kind::Int64, Scalar::Int { .. })
            | (Kind::Decimal { .. }, Scalar::Numeric(_))
            | (Kind::Date, Scalar::Date)
            | (Kind::Timestamp, Scalar::Timestamp(_))
            | (Kind::TimestampTz, Scalar::TimestampTz(_)) => true,
            (Kind::Text, Scalar::Text | Scalar::Varchar(_)) => !column.drops_padding,
            (Kind::Uuid, Scalar::Other(name)) => name == "uuid",
            _ => false,
        };
        !self.has_loose_key() && self.columns.iter().filter(|column| column.key.is_some()).all(is_own_type)
    }
}

impl MappedColumn {
    /// One that is no part of the key, and takes its values as they are.
    pub fn plain(source: usize, kind: Kind, target: TargetColumn) -> Self {
        Self { source, kind, target, key: None, drops_padding: false, too_narrow: None }
    }

    pub fn name(&self) -> &Ident {
        &self.target.name
    }

    pub fn is_loose_key(&self) -> bool {
        self.key.as_ref().is_some_and(|part| part.is_loose)
    }

    /// A loose key is written too, since the row that it finds may spell it differently.
    pub fn is_updatable(&self) -> bool {
        (self.key.is_none() || self.is_loose_key()) && !self.target.is_always_identity && !self.target.is_generated
    }

    /// Whether the source may store the value out of line, so that Debezium leaves it out when it is unchanged.
    pub fn may_be_left_out(&self) -> bool {
        use Kind::{Bool, Date, Float32, Int16, Int32, Int64, Interval, Time, TimeTz, Timestamp, TimestampTz, Uuid};
        let has_fixed_size = matches!(
            self.kind,
            Bool | Int16 | Int32 | Int64 | Float32 | Uuid | Date | Time | TimeTz | Timestamp | TimestampTz | Interval
        );
        self.key.is_none() && !has_fixed_size
    }
}

/// Whether the column can hold equal values that differ: `a` and `A`, 1.0 and 1.00, 0 and -0, a day and 24 hours.
fn has_loose_equality(column: &TargetColumn, mut kind: &Kind) -> bool {
    while let Kind::Array(element) = kind {
        kind = element;
    }
    match &column.ty.scalar {
        // Only as text does a number arrive with the source's own trailing zeros.
        Scalar::Numeric(None) => *kind == Kind::Text,
        Scalar::Char(None) | Scalar::Real | Scalar::Double | Scalar::Interval(_) | Scalar::Jsonb => true,
        Scalar::Other(name) => name != "uuid",
        _ => column.has_loose_collation,
    }
}

/// The index by which the target finds a row, unless the source has no key.
pub fn key_index<'a>(shape: &TableShape<'_>, target: &'a Target) -> Result<Option<&'a UniqueIndex>, Failure> {
    let key = shape.key();
    let valid_to = shape.history.as_ref().map(|history| &history.valid_to);
    let index = target.unique_indexes.iter().find(|index| index.is_on(&key, valid_to));
    if index.is_some() || key.is_empty() {
        return Ok(index);
    }
    let others = target.columns.iter().filter(|column| column.is_identifying).map(|column| &column.name);
    let (table, others, key) = (&shape.target, join(others, ", "), join(key, ", "));
    let message = format!("{} has no unique index on ({key}) that is neither partial nor deferrable", table.plain());
    let create = format!("run: CREATE UNIQUE INDEX ON {table} ({key});");
    // An index on a key that only chooses the partition would collapse the rows that share it.
    let fix = if shape.source.key_may_repeat || !(others.is_empty() || others == key) {
        format!(
            "if the records' key is not the source's primary key, as under the connector's message.key.columns, it \
             cannot find a row or keep its changes in order: read topics that have the primary key as their key (the \
             PartitionRouting transformation can partition them by other columns); only if ({key}) is unique at the \
             source, {create}"
        )
    } else {
        create
    };
    Err(Failure::blocked(code::NO_UNIQUE_INDEX, message).with_fix(fix))
}
