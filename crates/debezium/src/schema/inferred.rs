//! Row layouts that no schema gives as they are: those of flattened rows, and of rows without a schema.

use std::collections::{HashMap, HashSet};
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use deltafan_core::{Column, Failure, Kind, Table, TargetType};
use tokio::time::Instant;
use tracing::warn;

use super::layout::{ColumnLayout, Layout, RowLayout};
use super::type_hints::TypeHint;
use crate::database::Database;
use crate::error::DecodeError;
use crate::event::envelope::Event;
use crate::json::datum::Fields;
use crate::lookup::{LookupResult, Undecoded};
use crate::value::codec::Codec;
use crate::wire::frame::Frame;
use crate::{Settings, TargetTypes};

/// The most columns that are remembered. Past it the cache starts afresh, which costs only time.
const MAX_CACHED_COLUMNS: usize = 50_000;
const MAX_WARNINGS: usize = 10_000;
/// How soon a replica's table that was altered by hand is read again.
const TYPES_TTL: Duration = Duration::from_secs(5);

/// A layout, under an id that no other has.
pub type NumberedLayout = (u64, Arc<RowLayout>);

/// The columns whose types the replica is asked for.
pub struct TypesQuery {
    table: Table,
    database: Database,
    cache_key: Vec<u8>,
}

pub struct InferredLayouts {
    settings: Settings,
    /// Gives the types of values that come without a schema. Other sinks get those as they came.
    replica: Option<Arc<dyn TargetTypes>>,
    known: HashMap<Vec<u8>, (NumberedLayout, Option<Instant>)>,
    cached_columns: usize,
    /// They count down, away from those of schemas.
    next_id: u64,
    warned: HashSet<u64>,
}

impl InferredLayouts {
    pub fn new(settings: &Settings, replica: Option<Arc<dyn TargetTypes>>) -> Self {
        Self {
            settings: settings.clone(),
            replica,
            known: HashMap::new(),
            cached_columns: 0,
            next_id: u64::MAX,
            warned: HashSet::new(),
        }
    }

    /// A flattened row's layout, without the fields that are no columns.
    pub fn of_flattened(
        &mut self,
        schema: (u64, &RowLayout),
        is_column: impl Fn(&str) -> bool,
    ) -> Result<NumberedLayout, DecodeError> {
        self.subset(b'v', schema, is_column)
    }

    /// The part of a row's layout that is its key.
    pub fn of_tombstone(
        &mut self,
        schema: (u64, &RowLayout),
        is_in_key: impl Fn(&str) -> bool,
    ) -> Result<NumberedLayout, DecodeError> {
        self.subset(b't', schema, is_in_key)
    }

    /// The layout of a change whose value has no schema. One that has no row is known by its key alone.
    pub fn without_schema(&mut self, event: &Event<'_>, key: Option<&Frame<'_>>) -> Result<NumberedLayout, Undecoded> {
        let row = event.after.as_ref().or(event.before.as_ref());
        if let (None, Some(schema)) = (row, key.and_then(|key| key.schema.as_ref()))
            && let Layout::Row(layout) = &schema.layout
        {
            return Ok(self.subset(b'k', (schema.id, layout), |_| true)?);
        }
        self.by_names(event, row.or(key.map(|key| &key.payload)).unwrap_or(&Fields::default()))
    }

    pub fn is_for_replica(&self) -> bool {
        self.replica.is_some()
    }

    /// Refuses a replica's table with a column for which neither a schema nor the replica had a type.
    pub fn require_types(&self, table: &Table) -> Result<(), Failure> {
        let untyped =
            self.replica.as_ref().and_then(|_| table.columns.iter().find(|column| column.kind == Kind::Unknown));
        let Some(column) = untyped else { return Ok(()) };
        let message = format!(
            "the records of {} have no schema, and the replica has no column {:?} to give a type",
            table.id, column.name
        );
        Err(Failure::blocked("no_schema", message).with_fix(
            "create the table or the column with the source's type, or set value.converter.schemas.enable=true",
        ))
    }

    /// A schema's layout, with only the columns that pass. `role` tells keys from values, whose ids overlap.
    fn subset(
        &mut self,
        role: u8,
        (id, layout): (u64, &RowLayout),
        keep: impl Fn(&str) -> bool,
    ) -> Result<NumberedLayout, DecodeError> {
        let cache_key = [&[role][..], &id.to_ne_bytes()].concat();
        if let Some((known, _)) = self.known.get(&cache_key) {
            return Ok(known.clone());
        }
        let columns = layout.columns.iter().filter(|layout| keep(&layout.column.name)).cloned().collect();
        Ok(self.remember(cache_key, RowLayout::new(columns)?, None))
    }

    /// The layout for a row's names, whose types a replica is asked for first.
    fn by_names(&mut self, event: &Event<'_>, row: &Fields<'_>) -> Result<NumberedLayout, Undecoded> {
        let names = &event.names;
        let mut cache_key = vec![0xfe, event.database as u8];
        for name in [names.source_name, names.database, names.schema, names.table]
            .into_iter()
            .chain(row.0.iter().map(|(name, _)| &**name))
        {
            cache_key.extend_from_slice(name.as_bytes());
            cache_key.push(0xff); // No UTF-8 text holds this byte.
        }
        if let Some((known, _)) =
            self.known.get(&cache_key).filter(|(_, fetched_at)| fetched_at.is_none_or(|at| at.elapsed() < TYPES_TTL))
        {
            return Ok(known.clone());
        }
        let layout = RowLayout::new(row.0.iter().map(|(name, _)| column(name, Codec::Untyped)).collect())?;
        let Some(replica) = self.replica.clone().filter(|_| !layout.columns.is_empty()) else {
            return Ok(self.remember(cache_key, layout, None));
        };
        let table = Table {
            source_name: names.source_name.into(),
            id: names.table_id(),
            alias: event.alias.cloned(),
            columns: layout.columns.into_iter().map(|layout| layout.column).collect(),
            binary_mode: self.settings.binary_mode,
            ..Table::default()
        };
        let query = Box::new(TypesQuery { table, database: event.database, cache_key });
        Err(Undecoded::NeedsLookup(Box::pin(async move {
            let types = replica.column_types(&query.table).await?;
            Ok(LookupResult::Types(query, types))
        })))
    }

    /// Takes a replica's answer. A column that it lacks stays of [`Kind::Unknown`].
    pub fn store(&mut self, TypesQuery { table, database, cache_key }: TypesQuery, types: &[Option<TargetType>]) {
        let mut columns = Vec::new();
        for (index, Column { name, .. }) in table.columns.iter().enumerate() {
            let target = types.get(index).and_then(Option::as_ref);
            let codec = target.map_or(Codec::Untyped, |target| TypeHint::codec(target, &self.settings, database));
            if let Some(assumption) = TypeHint::assumption(&codec)
                && self.warned.len() < MAX_WARNINGS
                && self.warned.insert(self.warned.hasher().hash_one((&table.id, name, &assumption)))
            {
                warn!(
                    "the records of {} have no schema, so its column {name:?} is taken to have {assumption} as in the \
                     replica; if the source's differs, the values will be wrong",
                    table.id
                );
            }
            columns.push(column(name, codec));
        }
        // The same names have passed once already, when the query was made.
        if let Ok(layout) = RowLayout::new(columns) {
            self.remember(cache_key, layout, Some(Instant::now()));
        }
    }

    /// Has the replica asked again.
    pub fn forget_types(&mut self) {
        self.known.retain(|_, (_, fetched_at)| fetched_at.is_none());
    }

    fn remember(&mut self, cache_key: Vec<u8>, layout: RowLayout, fetched_at: Option<Instant>) -> NumberedLayout {
        if self.cached_columns > MAX_CACHED_COLUMNS {
            (self.known, self.cached_columns) = Default::default();
        }
        // Long names count for more.
        self.cached_columns += 1 + layout.columns.len() + cache_key.len() / 64;
        self.next_id -= 1;
        let numbered = (self.next_id, Arc::new(layout));
        self.known.insert(cache_key, (numbered.clone(), fetched_at));
        numbered
    }
}

/// It counts as NOT NULL: a zero may then be padding, and a replica's column is not relaxed on a guess.
fn column(name: &str, codec: Codec) -> ColumnLayout {
    let column = Column { nullable: false, ..Column::new(name, codec.kind()) };
    ColumnLayout { column, source_name: None, codec, default: None }
}
