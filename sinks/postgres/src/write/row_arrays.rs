//! Many rows as the parameters of one statement: an array for each column.
//!
//! That needs no staging table, so it works through a pooler and leaves nothing in the catalog.

use std::fmt;

use deltafan_core::Failure;
use sqlx::postgres::PgArguments;
use sqlx::{Arguments, AssertSqlSafe};

use super::binary_array::BinaryArray;
use crate::classify::classify;
use crate::connection::Query;
use crate::names::join;
use crate::render::Cell;
use crate::schema::mapping::MappedColumn;

/// Columns of a mapping, each with its index into a rendered row.
pub type Columns<'a> = [(usize, &'a MappedColumn)];

/// Prints as the subquery `s`, in which the cell with index 2 is `c2`.
#[derive(Default)]
pub struct RowArrays<'a> {
    selects: Vec<String>,
    arrays: Vec<Array<'a>>,
    /// How many parameters come before its own.
    earlier: usize,
}

enum Array<'a> {
    Text(Vec<Option<&'a str>>),
    Binary(BinaryArray),
}

impl<'a> RowArrays<'a> {
    pub fn new(columns: &Columns<'_>, rows: &[impl AsRef<[Cell<'a>]>]) -> Self {
        Self::after(0, columns, rows)
    }

    /// Adds the rows to a statement's other arguments, and returns their subquery.
    pub fn bind_to(
        arguments: &mut PgArguments,
        columns: &Columns<'_>,
        rows: &[impl AsRef<[Cell<'a>]>],
    ) -> Result<String, Failure> {
        let all = Self::after(arguments.len(), columns, rows);
        let added = all.arrays.iter().try_for_each(|array| match array {
            Array::Text(values) => arguments.add(values),
            Array::Binary(array) => arguments.add(array),
        });
        added.map(|()| all.to_string()).map_err(|error| classify(sqlx::Error::Encode(error)))
    }

    fn after(earlier: usize, columns: &Columns<'_>, rows: &[impl AsRef<[Cell<'a>]>]) -> Self {
        let mut all = Self { earlier, ..Self::default() };
        for &(index, column) in columns {
            let (alias, values) = (format!("c{index}"), rows.iter().map(|row| row.as_ref()[index].text()));
            match BinaryArray::new(&column.target.ty, values.clone()) {
                Some(array) => {
                    // The driver knows a statement by its text alone, so that names the parameters' types.
                    all.selects.push(format!("unnest(${}::{}[]) AS {alias}", all.next_parameter(), array.item));
                    all.arrays.push(Array::Binary(array));
                }
                None => all.add(&alias, &column.target.cast, values.collect()),
            }
        }
        all
    }

    /// Adds a column that is not one of the table's.
    pub fn add(&mut self, alias: &str, cast: &str, values: Vec<Option<&'a str>>) {
        // In the select list `unnest` streams, where in `FROM` it would first store each array.
        self.selects.push(format!("unnest(${})::{cast} AS {alias}", self.next_parameter()));
        self.arrays.push(Array::Text(values));
    }

    /// The number of the first parameter that a statement may use for itself.
    pub fn next_parameter(&self) -> usize {
        self.earlier + self.arrays.len() + 1
    }

    pub fn query(&self, sql: String) -> Query<'static> {
        self.arrays.iter().fold(sqlx::query(AssertSqlSafe(sql)), |query, array| match array {
            Array::Text(values) => query.bind(values),
            Array::Binary(array) => query.bind(array),
        })
    }
}

impl fmt::Display for RowArrays<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "(SELECT {}) AS s", self.selects.join(", "))
    }
}

/// The condition that a row of the table `t` and one of `s` have the same key.
pub fn same_key(columns: &Columns<'_>) -> String {
    let equal = |&(index, column): &(usize, &MappedColumn)| {
        column.key.as_ref().map(|part| format!("t.{} {} s.c{index}", column.name(), part.equals))
    };
    join(columns.iter().filter_map(equal), " AND ")
}

/// The condition that they also spell it alike.
pub fn identical_key(columns: &Columns<'_>) -> String {
    // `concat` prints a value as it is stored, where a cast to text would drop its padding.
    let alike = columns.iter().filter(|(_, column)| column.is_loose_key()).map(|(index, column)| {
        format!("concat(t.{}) COLLATE \"C\" = concat(s.c{index}::{})", column.name(), column.target.ty)
    });
    join([same_key(columns)].into_iter().chain(alike), " AND ")
}

/// The condition that they have the same key, and differ in one of the columns.
pub fn other_row_with_same_key(columns: &Columns<'_>) -> String {
    let differs = columns.iter().map(|(index, column)| {
        let ty = &column.target.ty;
        format!("t.{}::{ty}::text IS DISTINCT FROM s.c{index}::{ty}::text", column.name())
    });
    format!("{} AND ({})", same_key(columns), join(differs, " OR "))
}

pub fn names(columns: &Columns<'_>) -> String {
    join(columns.iter().map(|(_, column)| column.name()), ", ")
}
