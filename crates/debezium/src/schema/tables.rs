//! Gives all changes of one table shape the same [`Table`].

use std::sync::Arc;

use deltafan_core::{BinaryMode, Column, Kind, Table, unescape_field};
use foldhash::HashMap;

use super::key_columns::KeyColumns;
use super::layout::{ColumnLayout, RowLayout};
use crate::database::Database;
use crate::error::DecodeError;
use crate::event::envelope::Event;
use crate::settings::{NameAdjustment, Settings};
use crate::wire::frame::Frame;

/// The most memory for all shapes. Past it the cache starts afresh, which costs only time.
const MAX_CACHED_BYTES: usize = 16 << 20;

pub struct Tables {
    binary_mode: BinaryMode,
    escapes_names: bool,
    router_field: String,
    key_columns: KeyColumns,
    known: HashMap<Vec<u8>, Arc<Table>>,
    cached_bytes: usize,
    /// Reused, so that finding a known table allocates nothing.
    cache_key: Vec<u8>,
}

impl Tables {
    pub fn new(settings: &Settings) -> Self {
        Self {
            binary_mode: settings.binary_mode,
            escapes_names: settings.name_adjustment == Some(NameAdjustment::AvroUnicode),
            router_field: settings.router_field().to_owned(),
            key_columns: KeyColumns::new(settings.key_columns.as_deref()),
            known: HashMap::default(),
            cached_bytes: 0,
            cache_key: Vec::new(),
        }
    }

    /// The table of a row with this schema and this key. Key columns that the row lacks come after the row's own.
    pub fn get(
        &mut self,
        &Event { names, alias, database, .. }: &Event<'_>,
        (schema_id, row): (u64, &RowLayout),
        key: Option<&Frame<'_>>,
    ) -> Result<Arc<Table>, DecodeError> {
        let key_names = || key.iter().flat_map(|key| &key.payload.0).map(|(name, _)| &**name);
        let key_schema_id = key.and_then(|key| key.schema.as_ref()).map_or(0, |schema| schema.id);
        let is_reduced = key.is_some_and(|key| key.is_reduced);
        self.cache_key.clear();
        self.cache_key.extend_from_slice([schema_id, key_schema_id].map(u64::to_ne_bytes).as_flattened());
        self.cache_key.extend([database as u8, u8::from(alias.is_some()), u8::from(is_reduced)]);
        let of_alias = alias.into_iter().flat_map(|alias| [&*alias.database, &alias.schema, &alias.name]);
        for name in [names.source_name, names.database, names.schema, names.table]
            .into_iter()
            .chain(of_alias)
            .chain(key_names())
        {
            self.cache_key.extend_from_slice(name.as_bytes());
            self.cache_key.push(0xff); // No UTF-8 text holds this byte.
        }
        if let Some(table) = self.known.get(&self.cache_key) {
            return Ok(table.clone());
        }

        let mut table = Table {
            source_name: names.source_name.into(),
            id: names.table_id(),
            alias: alias.cloned(),
            columns: row.columns.iter().map(|layout| self.column(layout, database)).collect(),
            binary_mode: self.binary_mode,
            ..Table::default()
        };
        let mut is_nullable = false;
        for name in key_names() {
            let layout = key_column(name, row, key)?;
            is_nullable |= key
                .and_then(Frame::row_layout)
                .and_then(|(_, own)| own.column(name))
                .is_some_and(|own| own.column.nullable);
            let index = table.index_of(name).unwrap_or_else(|| {
                table.columns.push(self.column(layout, database));
                table.columns.len() - 1
            });
            if table.key.contains(&index) {
                return Err(DecodeError::new("the key names a column twice"));
            }
            table.key.push(index);
        }
        // The rest of a primary key would be NOT NULL.
        let mut others = table.columns.iter().enumerate().filter(|(index, _)| !table.key.contains(index));
        let may_be_partial = is_reduced && others.any(|(_, column)| !column.nullable);
        table.key_may_repeat = self.key_columns.may_repeat(&table, is_nullable, may_be_partial);
        Ok(self.remember(table))
    }

    /// The column under the source's own name, with a source type that means what it does in PostgreSQL.
    fn column(&self, layout: &ColumnLayout, database: Database) -> Column {
        let mut column = layout.column.clone();
        let unescaped = || self.escapes_names.then(|| unescape_field(&column.name));
        if let Some(name) = layout.source_name.clone().or_else(unescaped).filter(|name| *name != column.name) {
            column.field = Some(std::mem::replace(&mut column.name, name));
        }
        column.names_table = column.name == self.router_field;
        // SQL Server's `bit` is its boolean, and MySQL's `polygon` a geometry.
        if matches!((database, &column.kind), (Database::SqlServer, Kind::Bool) | (Database::Mysql, Kind::Geometry)) {
            column.source_type = None;
        }
        column
    }

    fn remember(&mut self, table: Table) -> Arc<Table> {
        if self.cached_bytes > MAX_CACHED_BYTES {
            self.known.clear();
            self.cached_bytes = 0;
        }
        let column_bytes = |column: &Column| {
            size_of::<Column>() + column.name.len() + column.source_type.as_ref().map_or(0, |source| source.name.len())
        };
        // The table's names are held twice, in it and in its lookup key.
        self.cached_bytes +=
            size_of::<Table>() + 2 * self.cache_key.len() + table.columns.iter().map(column_bytes).sum::<usize>();
        let table = Arc::new(table);
        self.known.insert(self.cache_key.clone(), table.clone());
        table
    }
}

/// How a key's member is read. The key's own schema says so, unless it is missing or vague.
pub fn key_column<'a>(
    name: &str,
    row: &'a RowLayout,
    key: Option<&'a Frame<'_>>,
) -> Result<&'a ColumnLayout, DecodeError> {
    let own = key.and_then(Frame::row_layout).and_then(|(_, layout)| layout.column(name));
    let column = own.filter(|own| !own.is_vague()).or_else(|| row.column(name)).or(own);
    column.ok_or_else(|| DecodeError::new("the key has a member that its schema lacks"))
}
