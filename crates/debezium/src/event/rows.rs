//! Gives an event's key and rows their types, which makes it a change.

use std::sync::Arc;

use deltafan_core::{Change, Op, Record, Row, Table, Time, Value};

use super::envelope::Event;
use super::padding;
use super::toast_warning::ToastWarnings;
use crate::database::Database;
use crate::error::DecodeError;
use crate::json::datum::Fields;
use crate::schema::layout::{ColumnLayout, RowLayout};
use crate::schema::tables::{Tables, key_column};
use crate::value::codec::Codec;
use crate::value::overflow;
use crate::value::placeholder::Placeholder;
use crate::value::size_limit::SizeLimit;
use crate::wire::frame::Frame;
use crate::{NEW_KEY_HEADER, OLD_KEY_HEADER, RUN_ID_HEADER, Settings};

pub struct RowReader {
    pub placeholder: Placeholder,
    tables: Tables,
    toast_warnings: ToastWarnings,
}

impl RowReader {
    pub fn new(settings: &Settings) -> Self {
        Self {
            placeholder: Placeholder::new(settings),
            tables: Tables::new(settings),
            toast_warnings: ToastWarnings::default(),
        }
    }

    pub fn read(
        &mut self,
        record: &Record,
        (schema_id, layout): (u64, &RowLayout),
        event: Event<'_>,
        key: Option<Frame<'_>>,
    ) -> Result<Change, DecodeError> {
        let table = self.tables.get(&event, (schema_id, layout), key.as_ref())?;
        let Event { op, source, database, before, after, .. } = event;
        let is_postgres = database == Database::Postgres;

        let mut rows = Rows {
            layout,
            database,
            table: &table,
            placeholder: &self.placeholder,
            key: Vec::new(),
            size_limit: SizeLimit::for_record(),
        };
        rows.read_key(key.as_ref()).map_err(|error| error.within("the key"))?;
        let rekeyed = match op {
            Op::Insert => record.headers.get(OLD_KEY_HEADER).is_some(),
            Op::Delete => record.headers.get(NEW_KEY_HEADER).is_some(),
            _ => false,
        };
        let before = before.map(|row| rows.before(row, op, is_postgres)).transpose();
        let before = before.map_err(|error| error.within("before"))?.flatten();
        // A plain insert has every value, so there the placeholder's text is the user's own data. Without Debezium's
        // headers, though, an insert cannot be told from the second half of a key change.
        let whole = op == Op::Snapshot || (op == Op::Insert && !rekeyed && record.headers.get(RUN_ID_HEADER).is_some());
        let after = after.map(|row| rows.after(row, whole, before.as_ref())).transpose();
        let after = after.map_err(|error| error.within("after"))?;
        let key = rows.key;
        let change = Change {
            op,
            table: with_long_times(table, layout, after.as_deref()),
            key,
            before,
            after,
            rekeyed,
            source,
            origin: record.origin.clone(),
            envelope: None,
            trace: None,
        };
        if is_postgres {
            self.toast_warnings.warn_once(&change);
        }
        Ok(change)
    }
}

/// The table, marking the columns in which this row has a time that no clock shows.
fn with_long_times(mut table: Arc<Table>, layout: &RowLayout, row: Option<&[Value]>) -> Arc<Table> {
    const DAY: i64 = 86_400_000_000_000;
    for (index, value) in row.into_iter().flatten().enumerate() {
        // Without a schema the replica's column is all that is known, and is not to be altered.
        if matches!(value, Value::Time(Time(nanos)) if !(0..=DAY).contains(nanos))
            && layout.columns.get(index).is_some_and(|layout| !matches!(layout.codec, Codec::Hinted(_)))
            && let Some(column) = Arc::make_mut(&mut table).columns.get_mut(index)
        {
            column.exceeds_day = true;
        }
    }
    table
}

/// Reads the key and the rows of one record.
struct Rows<'a> {
    layout: &'a RowLayout,
    database: Database,
    table: &'a Table,
    placeholder: &'a Placeholder,
    key: Vec<Value>,
    size_limit: SizeLimit,
}

impl Rows<'_> {
    fn read_key(&mut self, frame: Option<&Frame<'_>>) -> Result<(), DecodeError> {
        for (name, datum) in frame.iter().flat_map(|frame| &frame.payload.0) {
            let column = key_column(name, self.layout, frame)?;
            // Only the row's schema has the source's own type.
            let in_row = self.layout.column(name);
            let value = column.decode(datum, &mut self.size_limit)?;
            self.key.push(self.restore(value, in_row.unwrap_or(column))?);
        }
        Ok(())
    }

    fn restore(&self, value: Value, column: &ColumnLayout) -> Result<Value, DecodeError> {
        overflow::restore(value, column, self.database).map_err(|error| error.in_column(&column.column.name))
    }

    /// The old row, if it is a real one.
    fn before(&mut self, row: Fields<'_>, op: Op, may_be_padded: bool) -> Result<Option<Row>, DecodeError> {
        let members = self.layout.align(row)?;
        let may_be_padded = may_be_padded && !self.key.is_empty();
        let may_be_key_alone = op == Op::Delete || padding::is_logged_by_updates(self.table, &self.key);
        if may_be_padded && may_be_key_alone && padding::is_padded(self.layout, &self.table.key, &members) {
            return Ok(None);
        }
        let row = self.decode(&members, false);
        if may_be_padded && op == Op::Update {
            // Under REPLICA IDENTITY USING INDEX an update may log that index's columns, and even the key is padding.
            let has_key = |row: &Row| self.table.key.iter().map(|&index| row.get(index)).eq(self.key.iter().map(Some));
            return Ok(row.ok().filter(has_key));
        }
        row.map(Some)
    }

    fn after(&mut self, row: Fields<'_>, whole: bool, before: Option<&Row>) -> Result<Row, DecodeError> {
        let mut row = self.decode(&self.layout.align(row)?, whole)?;
        for (value, old) in row.iter_mut().zip(before.into_iter().flatten()) {
            if matches!(value, Value::Unchanged) {
                value.clone_from(old);
            }
        }
        Ok(row)
    }

    fn decode(&mut self, members: &Fields<'_>, whole: bool) -> Result<Row, DecodeError> {
        let mut row = Vec::with_capacity(self.table.columns.len());
        for (column, (_, datum)) in self.layout.columns.iter().zip(&members.0) {
            let unchanged = !whole && self.placeholder.matches(&column.codec, datum);
            let value = if unchanged { Value::Unchanged } else { column.decode(datum, &mut self.size_limit)? };
            row.push(self.restore(value, column)?);
        }
        // The key supplies its columns where the row lacks them.
        row.resize(self.table.columns.len(), Value::Unchanged);
        for (&index, value) in self.table.key.iter().zip(&self.key) {
            if let Some(cell @ Value::Unchanged) = row.get_mut(index) {
                cell.clone_from(value);
            }
        }
        Ok(row)
    }
}
