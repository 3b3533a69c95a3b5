//! A row as an expression sees it. A column is converted only when the expression reads it.

use std::collections::HashMap;

use crate::{Decimal, Table, Value};
use cel::ExecutionError;
use cel::common::traits::{Container, Indexer};
use cel::common::types::{CelBool, CelBytes, CelDouble, CelInt, CelList, CelMap, CelNull, CelString, Kind, Type};
use cel::common::value::{CowVal, Val};
use serde_json::value::RawValue;

use super::decimal::CelDecimal;

pub static ROW_TYPE: Type = Type::simple_type(Kind::Struct, "row");
/// Stands for a function in the error of reading an unchanged column, whose message is the column's name.
pub const UNCHANGED: &str = "unchanged column";
/// The same, for a value that CEL cannot hold.
pub const UNREADABLE: &str = "unreadable column";
const MAX_JSON_DEPTH: usize = 64;

/// The value of `row`, `before`, `after` or `key`.
#[derive(Clone, Copy, Debug)]
pub struct RowView<'a> {
    /// The row's table.
    pub table: &'a Table,
    /// One for each of its columns. What is not known is [`Value::Unchanged`].
    pub values: &'a [Value],
    /// Whether `table` lists all of the source's columns. That of a tombstone has only the key's.
    pub lists_all_columns: bool,
    /// Whether it has no other columns than the key's.
    pub is_key: bool,
    /// Whether an instant ends in `Z`. Without it, instants sort as text.
    pub shows_zone: bool,
}

impl<'a> RowView<'a> {
    /// A whole row, for comparisons.
    pub fn new(table: &'a Table, values: &'a [Value]) -> Self {
        Self { table, values, lists_all_columns: true, is_key: false, shows_zone: false }
    }

    fn index_of(&self, name: &str) -> Result<Option<usize>, ExecutionError> {
        match self.table.index_of(name) {
            index if self.is_key => Ok(index.filter(|index| self.table.key.contains(index))),
            None if !self.lists_all_columns => Err(ExecutionError::function_error(UNCHANGED, name)),
            index => Ok(index),
        }
    }

    fn read(&self, name: &dyn Val) -> Result<Box<dyn Val + 'a>, ExecutionError> {
        let name = column_name(name)?;
        match self.index_of(name)?.and_then(|index| self.values.get(index)) {
            None => Err(ExecutionError::no_such_key(name)),
            Some(Value::Unchanged) => Err(ExecutionError::function_error(UNCHANGED, name)),
            Some(value) => {
                convert(value, self.shows_zone).ok_or_else(|| ExecutionError::function_error(UNREADABLE, name))
            }
        }
    }
}

fn column_name(name: &dyn Val) -> Result<&str, ExecutionError> {
    let not_a_name = || ExecutionError::UnexpectedType { got: name.get_type().name().into(), want: "string".into() };
    name.downcast_ref::<CelString>().map(CelString::inner).ok_or_else(not_a_name)
}

fn convert(value: &Value, shows_zone: bool) -> Option<Box<dyn Val + '_>> {
    Some(match value {
        Value::Null => Box::new(CelNull),
        Value::Bool(flag) => Box::new(CelBool::from(*flag)),
        Value::Int(number) => Box::new(CelInt::from(*number)),
        // Widening would turn 0.1 into 0.10000000149011612.
        Value::Float32(number) => Box::new(CelDouble::from(number.to_string().parse::<f64>().ok()?)),
        Value::Float64(number) => Box::new(CelDouble::from(*number)),
        Value::Decimal(decimal) => CelDecimal::value_of(decimal),
        Value::Text(text) => Box::new(CelString::from(text.as_str())),
        Value::Bytes(bytes) => Box::new(CelBytes::from(bytes.as_slice())),
        Value::Json(text) => convert_json(text.trim(), MAX_JSON_DEPTH)?,
        Value::Date(date) => Box::new(CelString::from(date.to_string())),
        Value::Time(time) => Box::new(CelString::from(time.to_string())),
        Value::TimestampTz(at) if shows_zone => Box::new(CelString::from(at.utc().to_string())),
        Value::Timestamp(at) | Value::TimestampTz(at) => Box::new(CelString::from(at.to_string())),
        Value::Array(items) => {
            let items = items.iter().map(|item| convert(item, shows_zone));
            Box::new(CelList::from(items.collect::<Option<Vec<_>>>()?))
        }
        Value::Unchanged => return None,
    })
}

/// Goes by the text, since a parsed document would have rounded its numbers.
fn convert_json(json: &str, depth_left: usize) -> Option<Box<dyn Val>> {
    let inner = |raw: &RawValue| convert_json(raw.get(), depth_left.checked_sub(1)?);
    Some(match json.bytes().next()? {
        b'{' => {
            let members: HashMap<String, &RawValue> = serde_json::from_str(json).ok()?;
            let members = members.into_iter().map(|(name, raw)| Some((name.into(), inner(raw)?)));
            Box::new(CelMap::from(members.collect::<Option<HashMap<_, _>>>()?))
        }
        b'[' => {
            let items: Vec<&RawValue> = serde_json::from_str(json).ok()?;
            Box::new(CelList::from(items.into_iter().map(inner).collect::<Option<Vec<_>>>()?))
        }
        b'"' => Box::new(CelString::from(serde_json::from_str::<String>(json).ok()?)),
        b'n' => Box::new(CelNull),
        first @ (b't' | b'f') => Box::new(CelBool::from(first == b't')),
        _ => match json.parse::<i64>() {
            Ok(whole) => Box::new(CelInt::from(whole)),
            Err(_) => CelDecimal::value_of(&Decimal::parse(json)?),
        },
    })
}

impl Val for RowView<'_> {
    fn get_type(&self) -> &Type {
        Self::cel_type()
    }

    fn cel_type() -> &'static Type {
        &ROW_TYPE
    }

    fn as_container(&self) -> Option<&dyn Container> {
        Some(self)
    }

    fn as_indexer<'b, 'v>(&'b self) -> Option<&'b (dyn Indexer + 'v)>
    where
        Self: 'v,
    {
        Some(self)
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v>
    where
        Self: 'v,
    {
        Box::new(*self)
    }
}

impl Container for RowView<'_> {
    fn contains(&self, name: &dyn Val) -> Result<bool, ExecutionError> {
        Ok(self.index_of(column_name(name)?)?.is_some())
    }
}

impl Indexer for RowView<'_> {
    fn get<'b, 'v>(&'b self, name: &dyn Val) -> Result<CowVal<'b, 'v>, ExecutionError>
    where
        Self: 'v,
    {
        Ok(CowVal::Owned(self.read(name)?))
    }

    fn steal<'v>(self: Box<Self>, name: &dyn Val) -> Result<Box<dyn Val + 'v>, ExecutionError>
    where
        Self: 'v,
    {
        self.read(name)
    }
}
