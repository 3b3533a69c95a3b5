//! One row, rendered for its target.

use std::ops::Range;

use deltafan_core::{Change, Failure, Kind, Value};

use super::{RenderOptions, ValueError, render};
use crate::names::TableName;
use crate::schema::mapping::{MappedColumn, Mapping};
use crate::schema::types::Scalar;
use crate::{Config, TimeRounding, code};

/// One column of a rendered row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell<'a> {
    Null,
    /// The change does not say. The stored value stays.
    Unknown,
    Text(&'a str),
}

impl<'a> Cell<'a> {
    pub fn text(self) -> Option<&'a str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }
}

/// A cell for each column of a [`Mapping`], all in one buffer.
#[derive(Debug)]
pub struct Cells {
    text: String,
    spans: Vec<CellSpan>,
}

#[derive(Debug, PartialEq, Eq)]
enum CellSpan {
    Null,
    Unknown,
    Text(Range<usize>),
}

impl Cells {
    /// Renders one of a change's rows, or without a row only its key.
    pub fn new(mapping: &Mapping, change: &Change, row: Option<&[Value]>, config: &Config) -> Result<Self, Failure> {
        Self::of_columns((&mapping.target.name, &mapping.columns), change, row, config)
    }

    pub fn of_columns(
        (table, columns): (&TableName, &[MappedColumn]),
        change: &Change,
        row: Option<&[Value]>,
        config: &Config,
    ) -> Result<Self, Failure> {
        let count = columns.len();
        let mut cells = Self { text: String::with_capacity(count * 24), spans: Vec::with_capacity(count) };
        for column in columns {
            let value = match &column.key {
                Some(part) => Some(change.key.get(part.position).unwrap_or(&Value::Null)),
                None => row.and_then(|row| row.get(column.source)),
            };
            let options = RenderOptions {
                kind: &column.kind,
                binary_mode: change.table.binary_mode,
                strip_nul: config.strip_nul,
                // Rounding could make two keys one.
                rounding: if column.key.is_some() { TimeRounding::Refuse } else { config.time_rounding },
                drops_padding: column.drops_padding,
            };
            cells.push(value, column, options).map_err(|error| refusal(table, column, value, error))?;
        }
        Ok(cells)
    }

    fn push(
        &mut self,
        value: Option<&Value>,
        column: &MappedColumn,
        options: RenderOptions<'_>,
    ) -> Result<(), ValueError> {
        let span = match value {
            None | Some(Value::Unchanged) => CellSpan::Unknown,
            // A key with a NULL in it equals no other, so each change of it would add a row.
            Some(Value::Null) if column.target.not_null || column.key.is_some() => return Err(ValueError::Null),
            Some(Value::Null) => CellSpan::Null,
            Some(value) => {
                let start = self.text.len();
                render(value, &column.target.ty, options, &mut self.text)?;
                CellSpan::Text(start..self.text.len())
            }
        };
        self.spans.push(span);
        Ok(())
    }

    /// The length of all its texts.
    pub fn bytes(&self) -> usize {
        self.text.len()
    }

    pub fn is_partial(&self) -> bool {
        self.spans.contains(&CellSpan::Unknown)
    }

    pub fn iter(&self) -> impl Iterator<Item = Cell<'_>> {
        self.spans.iter().map(|span| match span {
            CellSpan::Null => Cell::Null,
            CellSpan::Unknown => Cell::Unknown,
            CellSpan::Text(range) => Cell::Text(&self.text[range.clone()]),
        })
    }
}

fn refusal(table: &TableName, column: &MappedColumn, value: Option<&Value>, error: ValueError) -> Failure {
    let (table, declared) = (table.plain(), &column.target.declared);
    let message = format!("{table}: the value for column {} ({declared}) {error}", column.name());
    // Only of these does it depend on the value whether the column takes it. Any other shows that it takes none.
    let may_be_one_value = match value {
        Some(Value::Bytes(_)) => matches!(column.target.ty.scalar, Scalar::Other(_) | Scalar::Hstore(_)),
        value => matches!(value, Some(Value::Text(_) | Value::Json(_) | Value::Array(_))),
    };
    let (code, fix) = match (error, &column.too_narrow) {
        (ValueError::Zone, _) => {
            let fix = "make the column timestamptz if the texts have offsets, timestamp if none has, and else text";
            return Failure::blocked(code::SCHEMA, message).with_fix(fix);
        }
        (ValueError::WrongType, _) if !may_be_one_value => {
            return Failure::blocked(code::SCHEMA, message)
                .with_fix("give the column the source's type, as `deltafan replica prepare` shows");
        }
        (ValueError::Nul, _) => (code::INVALID_VALUE, "set strip_nul = true and replay the letter"),
        (ValueError::WrongType, _) => (
            code::INVALID_VALUE,
            "give the column the source's type, as `deltafan replica prepare` shows, and replay the letter",
        ),
        (_, Some(blocked)) => return blocked.clone(),
        (ValueError::Null, None) if column.key.is_some() => {
            (code::CONSTRAINT, "choose key columns that are never NULL")
        }
        (ValueError::Null, None) => (code::CONSTRAINT, "drop the column's NOT NULL and replay the letter"),
        (ValueError::TooPrecise, None) if column.key.is_none() && is_time(&column.kind) => {
            (code::INVALID_VALUE, "widen the column or set time_rounding, and replay the letter")
        }
        (_, None) => (code::INVALID_VALUE, "widen the column and replay the letter"),
    };
    Failure::rejected(code, message).with_fix(fix)
}

fn is_time(kind: &Kind) -> bool {
    matches!(kind, Kind::Time | Kind::Timestamp | Kind::TimestampTz | Kind::Interval)
}
