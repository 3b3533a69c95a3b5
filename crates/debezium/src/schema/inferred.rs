//! Row layouts that no schema gives as they are: those of flattened rows, and of rows whose schema is
//! missing or says too little.

use std::collections::{HashMap, HashSet};
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use deltafan_core::{Failure, Kind, Table, TargetType};
use tokio::time::Instant;
use tracing::warn;

use super::layout::{ColumnLayout, RowLayout};
use super::type_hints::TypeHint;
use crate::database::Database;
use crate::error::DecodeError;
use crate::event::envelope::Event;
use crate::lookup::{LookupResult, Undecoded};
use crate::value::codec::Codec;
use crate::wire::Encoding;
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
    /// The columns as far as the record describes them, and how many of them are in its row.
    columns: Vec<ColumnLayout>,
    in_row: usize,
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

    /// The layout of a change, unless its row's `schema` says all. One that has no row is known by its key alone.
    pub fn complete(
        &mut self,
        schema: Option<(u64, &RowLayout)>,
        event: &Event<'_>,
        key: Option<&Frame<'_>>,
    ) -> Result<Option<NumberedLayout>, Undecoded> {
        let asks = |layout: &RowLayout| layout.is_vague && self.replica.is_some();
        let key_layout = key.and_then(Frame::row_layout);
        let is_key_typed = key_layout.is_some_and(|(_, layout)| !asks(layout));
        let of_key = key.iter().flat_map(|key| &key.payload.0).map(|(name, _)| &**name).filter(|_| !is_key_typed);
        let row = event.after.as_ref().or(event.before.as_ref());
        match (schema, row, key_layout) {
            (Some((_, layout)), ..) if !asks(layout) && of_key.clone().all(|name| layout.index_of(name).is_some()) => {
                Ok(None)
            }
            (None, None, Some(key_layout)) if is_key_typed => Ok(Some(self.subset(b'k', key_layout, |_| true)?)),
            (Some((_, layout)), ..) => {
                let only_in_key = Vec::from_iter(of_key.filter(|name| layout.index_of(name).is_none()));
                self.by_names(event, schema, (Vec::new(), only_in_key), key_layout).map(Some)
            }
            (None, ..) => {
                let in_row = Vec::from_iter(row.iter().flat_map(|row| &row.0).map(|(name, _)| &**name));
                let only_in_key = of_key.filter(|name| !in_row.contains(name)).collect();
                self.by_names(event, None, (in_row, only_in_key), key_layout).map(Some)
            }
        }
    }

    pub fn is_for_replica(&self) -> bool {
        self.replica.is_some()
    }

    /// Refuses a replica's table with a column for which neither a schema nor the replica had a type.
    pub fn require_types(&self, table: &Table, encoding: Encoding) -> Result<(), Failure> {
        let untyped =
            self.replica.as_ref().and_then(|_| table.columns.iter().find(|column| column.kind == Kind::Unknown));
        let Some(column) = untyped else { return Ok(()) };
        let (lack, otherwise) = match encoding {
            Encoding::Protobuf => ("are Protobuf, which does not tell a time from a number", ""),
            _ => ("have no schema", ", or set value.converter.schemas.enable=true"),
        };
        let message = format!(
            "the records of {} {lack}, and the replica has no column {:?} to give a type",
            table.id, column.name
        );
        Err(Failure::blocked("no_schema", message)
            .with_fix(format!("create the table or the column with the source's type{otherwise}")))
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

    /// The layout of a schema's columns or of a row's names, and of those that only the key has. A replica is asked
    /// for their types first.
    fn by_names(
        &mut self,
        event: &Event<'_>,
        schema: Option<(u64, &RowLayout)>,
        (in_row, only_in_key): (Vec<&str>, Vec<&str>),
        key: Option<(u64, &RowLayout)>,
    ) -> Result<NumberedLayout, Undecoded> {
        let names = &event.names;
        let mut cache_key = vec![0xfe, event.database as u8];
        cache_key.extend([schema, key].map(|it| it.map_or(0, |(id, _)| id).to_ne_bytes()).as_flattened());
        cache_key.extend(only_in_key.len().to_ne_bytes());
        for name in
            [names.source_name, names.database, names.schema, names.table].iter().chain(&in_row).chain(&only_in_key)
        {
            cache_key.extend_from_slice(name.as_bytes());
            cache_key.push(0xff); // No UTF-8 text holds this byte.
        }
        if let Some((known, _)) =
            self.known.get(&cache_key).filter(|(_, fetched_at)| fetched_at.is_none_or(|at| at.elapsed() < TYPES_TTL))
        {
            return Ok(known.clone());
        }
        let untyped = |name: &&str| {
            let is_routers = *name == self.settings.router_field();
            ColumnLayout::without_schema(name, if is_routers { Codec::Text(Kind::Text) } else { Codec::Untyped })
        };
        let mut columns = schema.map_or_else(|| in_row.iter().map(untyped).collect(), |(_, it)| it.columns.clone());
        let in_row = columns.len();
        columns.extend(
            only_in_key
                .iter()
                .map(|name| key.and_then(|(_, key)| key.column(name)).cloned().unwrap_or_else(|| untyped(name))),
        );
        let layout = RowLayout::with_key_columns(in_row, columns)?;
        let Some(replica) = self.replica.clone().filter(|_| layout.is_vague) else {
            return Ok(self.remember(cache_key, layout, None));
        };
        let table = Table {
            source_name: names.source_name.into(),
            id: names.table_id(),
            alias: event.alias.cloned(),
            columns: layout.columns.iter().map(|layout| layout.column.clone()).collect(),
            binary_mode: self.settings.binary_mode,
            ..Table::default()
        };
        let query =
            Box::new(TypesQuery { table, columns: layout.columns, in_row, database: event.database, cache_key });
        Err(Undecoded::NeedsLookup(Box::pin(async move {
            let types = replica.column_types(&query.table).await?;
            Ok(LookupResult::Types(query, types))
        })))
    }

    /// Takes a replica's answer.
    pub fn store(&mut self, query: TypesQuery, types: &[Option<TargetType>]) {
        let TypesQuery { table, mut columns, in_row, database, cache_key } = query;
        for (index, layout) in columns.iter_mut().enumerate() {
            TypeHint::apply(layout, types.get(index).and_then(Option::as_ref), &self.settings, database);
            let name = &layout.column.name;
            if let Some(assumption) = TypeHint::assumption(&layout.codec)
                && self.warned.len() < MAX_WARNINGS
                && self.warned.insert(self.warned.hasher().hash_one((&table.id, name, &assumption)))
            {
                warn!(
                    "the records of {} do not give its type, so its column {name:?} is taken to have {assumption} as \
                     in the replica; if the source's differs, the values will be wrong",
                    table.id
                );
            }
        }
        // The same names have passed once already, when the query was made.
        if let Ok(layout) = RowLayout::with_key_columns(in_row, columns) {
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
