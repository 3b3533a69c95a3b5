//! The placeholders `{key.COLUMN}` and `{row.COLUMN}`.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;

use serde_json::value::RawValue;

use super::unshapeable;
use crate::message::cells::Cell;
use crate::{Change, Failure, Op, Table, Value};

const LOG_WHOLE_ROWS: &str = "set REPLICA IDENTITY FULL on the source table";

/// A column, or with further dots a member of a JSON column.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ColumnPath {
    is_of_key: bool,
    name: String,
}

/// Why a placeholder has no text, and what to do about it.
type Lack = (&'static str, &'static str);

impl ColumnPath {
    /// Reads `key.COLUMN` or `row.COLUMN`.
    pub fn parse(placeholder: &str) -> Option<Self> {
        let (variable, name) = placeholder.split_once('.').filter(|(_, name)| !name.is_empty())?;
        ["key", "row"].contains(&variable).then(|| Self { is_of_key: variable == "key", name: name.into() })
    }

    /// The same as `row.COLUMN`.
    pub fn of_row(name: &str) -> Self {
        Self { is_of_key: false, name: name.into() }
    }

    /// Like [`text`](Self::text), where it does not matter why there is none.
    pub fn get<'a>(&self, change: &'a Change) -> Option<Cow<'a, str>> {
        self.find(change).ok()
    }

    /// The value as a message writes it, without the quotes of a string.
    pub fn text<'a>(&self, setting: &str, change: &'a Change) -> Result<Cow<'a, str>, Failure> {
        self.find(change).map_err(|(why, fix)| unshapeable(setting, change, format_args!("{{{self}}} {why}"), fix))
    }

    fn find<'a>(&self, change: &'a Change) -> Result<Cow<'a, str>, Lack> {
        const NO_OLD_ROW: Lack = ("is not known, as the delete comes without its old row", LOG_WHOLE_ROWS);
        const NULL: Lack = ("is NULL", "leave such rows out with a filter, or use a column that always has a value");

        let row = change.after.as_ref().or(change.before.as_ref());
        let (index, members) = match column_of(&change.table, &self.name) {
            _ if change.op == Op::Truncate => {
                return Err(("needs a row", "leave \"truncate\" out of operations, or give it settings of its own"));
            }
            Some(found) => found,
            None if !change.lists_all_columns() && !self.is_of_key => return Err(NO_OLD_ROW),
            None => {
                return Err(("names no column that the sink gets", "correct the name, or narrow the sink's tables"));
            }
        };
        let value = match change.table.key.iter().zip(&change.key).find(|(part, _)| **part == index) {
            Some((_, value)) => value,
            None if self.is_of_key => return Err(("is not in the key", "use {row.COLUMN} for other columns")),
            None => row.and_then(|row| row.get(index)).ok_or(NO_OLD_ROW)?,
        };
        let json = match (value, members) {
            (Value::Null, _) => return Err(NULL),
            (Value::Unchanged, _) => return Err(("is left out of the change as unchanged", LOG_WHOLE_ROWS)),
            (Value::Text(text), None) => return Ok(text.as_str().into()),
            (Value::Text(json) | Value::Json(json), Some(members)) => {
                members.split('.').try_fold(json.as_str(), member).map(String::from)
            }
            (_, Some(_)) => None,
            (value, None) => serde_json::to_string(&Cell::new(value)).ok(),
        };
        match json
            .ok_or(("names a member that is not there", "correct the name, or leave such rows out with a filter"))?
        {
            json if json == "null" => Err(NULL),
            json => Ok(serde_json::from_str::<String>(&json).unwrap_or(json).into()),
        }
    }
}

/// The column that a name begins with, and the members that follow. A column's own name may have dots too.
pub fn column_of<'a>(table: &Table, name: &'a str) -> Option<(usize, Option<&'a str>)> {
    let before_a_dot = |(dot, _)| Some((table.index_of(&name[..dot])?, Some(&name[dot + 1..])));
    table.index_of(name).map(|index| (index, None)).or_else(|| name.rmatch_indices('.').find_map(before_a_dot))
}

fn member<'a>(json: &'a str, name: &str) -> Option<&'a str> {
    serde_json::from_str::<HashMap<String, &RawValue>>(json).ok()?.remove(name).map(RawValue::get)
}

impl fmt::Display for ColumnPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", if self.is_of_key { "key" } else { "row" }, self.name)
    }
}
