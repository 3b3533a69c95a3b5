//! One row as the parameters of a statement that finds it by its values.

use std::borrow::Cow;

use sqlx::AssertSqlSafe;

use crate::connection::Query;
use crate::render::Cell;
use crate::schema::catalog::TargetColumn;
use crate::schema::types::Scalar;

/// The text parameters of a statement that is being written.
#[derive(Clone, Default)]
pub struct Parameters<'a>(Vec<Option<Cow<'a, str>>>);

impl<'a> Parameters<'a> {
    pub fn add(&mut self, text: Option<&'a str>, cast: &str) -> String {
        self.push(text.map(Cow::Borrowed), cast)
    }

    pub fn add_owned(&mut self, text: String, cast: &str) -> String {
        self.push(Some(Cow::Owned(text)), cast)
    }

    fn push(&mut self, text: Option<Cow<'a, str>>, cast: &str) -> String {
        self.0.push(text);
        format!("${}::{cast}", self.0.len())
    }

    pub fn query(self, sql: String) -> Query<'static> {
        self.0.iter().map(Option::as_deref).fold(sqlx::query(AssertSqlSafe(sql)), Query::bind)
    }
}

/// The condition that a column holds a value.
pub fn holds<'a>(column: &TargetColumn, cell: Cell<'a>, parameters: &mut Parameters<'a>) -> String {
    let name = &column.name;
    let Cell::Text(text) = cell else { return format!("{name} IS NULL") };
    match &column.ty.scalar {
        Scalar::Other(ty) if ty == "uuid" && !column.is_domain => {
            format!("{name} = {}", parameters.add(Some(text), &column.cast))
        }
        // These have no equality, or one under which different values are equal: 0 and -0, a day and 24 hours.
        Scalar::Json
        | Scalar::Jsonb
        | Scalar::Hstore(_)
        | Scalar::Other(_)
        | Scalar::Real
        | Scalar::Double
        | Scalar::Interval(_) => format!("{name}::text = {}::text", parameters.add(Some(text), &column.cast)),
        // The rest can use an index. The cast takes the domains off an array's elements.
        _ if column.is_domain => format!("{name}::{} = {}", column.cast, parameters.add(Some(text), &column.cast)),
        _ => format!("{name} = {}", parameters.add(Some(text), &column.cast)),
    }
}
