//! The parts of a `CREATE TABLE`.

use std::fmt;

use super::sql::{Sql, Token};
use crate::names::{Ident, join};

pub struct TableDefinition {
    /// Up to its name.
    head: Sql,
    /// Its columns and checks.
    pub items: Vec<Sql>,
    /// Such as `PARTITION BY`.
    pub tail: Sql,
}

/// One column's line.
#[derive(PartialEq, Eq)]
pub struct ColumnDefinition {
    pub name: Ident,
    pub ty: Sql,
    /// With its keyword, as are the next two.
    pub default: Option<Sql>,
    pub generated: Option<Sql>,
    pub collation: Option<Sql>,
    pub not_null: bool,
}

impl TableDefinition {
    pub fn parse(sql: &Sql) -> Option<Self> {
        sql.list().map(|(head, items, tail)| Self { head, items, tail })
    }

    pub fn columns(&self) -> impl Iterator<Item = (&Sql, ColumnDefinition)> {
        self.items.iter().filter_map(|item| Some((item, ColumnDefinition::parse(item)?)))
    }
}

/// `None` unless the item is a constraint with a name.
pub fn constraint_name(item: &Sql) -> Option<&Ident> {
    item.names().next()?.first().filter(|_| item.find(&["CONSTRAINT"]) == Some(0))
}

impl ColumnDefinition {
    /// `None` for a constraint.
    pub fn parse(item: &Sql) -> Option<Self> {
        let (Token::Name(name), rest) = item.0.split_first()? else { return None };
        let (rest, collation) = Sql::trimmed(rest).cut_at(&["COLLATE"]);
        let (rest, not_null) = rest.cut_at(&["NOT", "NULL"]);
        let (rest, generated) = rest.cut_at(&["CONSTRAINT"]).0.cut_at(&["GENERATED"]);
        let (ty, default) = rest.cut_at(&["DEFAULT"]);
        Some(Self { name: name.first()?.clone(), ty, default, generated, collation, not_null: not_null.is_some() })
    }

    /// Its type with its collation.
    pub fn full_type(&self) -> String {
        join([&self.ty].into_iter().chain(&self.collation), " ")
    }
}

impl fmt::Display for TableDefinition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (\n    {}\n)", self.head, join(&self.items, ",\n    "))?;
        if self.tail.0.is_empty() { Ok(()) } else { write!(f, "\n{}", self.tail) }
    }
}
