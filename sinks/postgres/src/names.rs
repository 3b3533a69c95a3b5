//! Names from records, and how they reach SQL without becoming a part of it.

use std::fmt;

use deltafan_core::{Failure, Table, TableId};
use sqlx::postgres::PgRow;
use sqlx::{FromRow, Row};

use crate::{Config, Deletes, Mode, code};

/// PostgreSQL cuts a longer name short, which could make two names one.
pub const MAX_NAME_BYTES: usize = 63;
const SYSTEM_COLUMNS: [&str; 6] = ["tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"];

/// The name of a schema, table or column. It always prints quoted.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ident(String);

impl Ident {
    /// A name that was read from the replica's catalog.
    pub fn existing(name: String) -> Self {
        Self(name)
    }

    /// The replica's name for something of the source's.
    pub fn for_source(name: &str, config: &Config) -> Result<Self, Failure> {
        if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains('\0') {
            let message = format!("{name:?} cannot be a name in PostgreSQL, which takes 1 to {MAX_NAME_BYTES} bytes");
            return Err(Failure::blocked(code::NAME, message)
                .with_fix("give a table another name under `rename`; rename a column at the source or leave it out"));
        }
        Ok(Self(if config.fold_case { name.to_ascii_lowercase() } else { name.to_owned() }))
    }

    /// The same for a column, which cannot have the name of one that PostgreSQL gives every table.
    pub fn for_column(name: &str, config: &Config) -> Result<Self, Failure> {
        let column = Self::for_source(name, config)?;
        if SYSTEM_COLUMNS.contains(&column.as_str()) {
            let message = format!("the column {column} has the name of one of PostgreSQL's system columns");
            return Err(Failure::blocked(code::NAME, message).with_fix("rename it at the source, or leave it out"));
        }
        Ok(column)
    }

    /// The column that is NULL while the source has the row, in a table that keeps the row afterwards.
    pub fn end_column(config: &Config) -> Result<Option<Self>, Failure> {
        match (config.mode, config.deletes) {
            (Mode::History, _) => {
                Self::for_column(&format!("{}valid_to", config.history_column_prefix), config).map(Some)
            }
            (Mode::Mirror, Deletes::Soft) => Self::for_column(&config.soft_delete_column, config).map(Some),
            (Mode::Mirror, _) => Ok(None),
        }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Ident {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.0.replace('"', "\"\""))
    }
}

/// A table in the replica. It prints as SQL.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableName {
    pub schema: Ident,
    pub table: Ident,
}

impl TableName {
    /// A name that was read from the replica's catalog.
    pub fn existing(schema: String, table: String) -> Self {
        Self { schema: Ident(schema), table: Ident(table) }
    }

    /// Where the rows of a source table go.
    pub fn for_source(source: &Table, config: &Config) -> Result<Self, Failure> {
        let target = config.rename.get(&routed_name(source, config).to_string()).unwrap_or(&config.target_table);
        let (schema, table) = match &target.schema_and_table {
            Some((schema, table)) => (schema.for_table(source), table.for_table(source)),
            None => (source.id.schema.clone(), source.id.name.clone()),
        };
        let name = Self { schema: Ident::for_source(&schema, config)?, table: Ident::for_source(&table, config)? };
        if matches!(name.schema.as_str(), "deltafan" | "information_schema") || name.schema.0.starts_with("pg_") {
            let message = format!("{} would be written to the reserved schema {}", source.id, name.schema);
            return Err(Failure::blocked(code::NAME, message)
                .with_fix("give it another schema under `rename`, or leave it out of `tables`"));
        }
        Ok(name)
    }

    /// The name without quotes, for messages.
    pub fn plain(&self) -> impl fmt::Display {
        fmt::from_fn(|f| write!(f, "{}.{}", self.schema.0, self.table.0))
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.schema, self.table)
    }
}

/// The name that decides where a table is written: its alias, if `rename` lists only that.
pub fn routed_name<'a>(table: &'a Table, config: &Config) -> &'a TableId {
    let is_listed = |id: &TableId| !config.rename.is_empty() && config.rename.contains_key(&id.to_string());
    table.alias.as_ref().filter(|alias| is_listed(alias) && !is_listed(&table.id)).unwrap_or(&table.id)
}

/// Tells a source table from every other, in whatever shape. It is stored, so its form must never change.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SourceId(String);

impl FromRow<'_, PgRow> for SourceId {
    fn from_row(row: &PgRow) -> sqlx::Result<Self> {
        row.try_get(0).map(Self)
    }
}

impl SourceId {
    pub fn of(table: &Table) -> Self {
        Self::new(&table.source_name, &table.id)
    }

    /// By its [`routed_name`].
    pub fn routed(table: &Table, config: &Config) -> Self {
        Self::new(&table.source_name, routed_name(table, config))
    }

    /// The [routed](Self::routed) name, and the table's other one.
    pub fn with_alias(table: &Table, config: &Config) -> (Self, Option<Self>) {
        let routed = routed_name(table, config);
        let other = table.names().find(|&id| id != routed);
        (Self::new(&table.source_name, routed), other.map(|id| Self::new(&table.source_name, id)))
    }

    fn new(source_name: &str, id: &TableId) -> Self {
        let parts = [source_name, &id.database, &id.schema, &id.name];
        let escape = |part: &str| part.replace('%', "%25").replace('/', "%2F").replace('\0', "%00");
        Self(parts.map(escape).join("/"))
    }

    /// One that was read from the metadata tables.
    pub fn stored(id: String) -> Self {
        Self(id)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// What the ids of all tables of its connector and database begin with.
    pub fn database_prefix(&self) -> &str {
        &self.0[..self.0.match_indices('/').nth(1).map_or(0, |(place, _)| place + 1)]
    }

    pub fn shares_schema_with(&self, other: &Self) -> bool {
        self.0.strip_suffix(self.name()) == other.0.strip_suffix(other.name())
    }

    /// The table's own name, still escaped.
    pub fn name(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }

    /// `schema.table`, as the configuration names it.
    pub fn plain(&self) -> String {
        self.0[self.database_prefix().len()..].replace('/', ".").replace("%2F", "/").replace("%25", "%")
    }
}

/// Text as a constant in a statement that the operator is to run.
pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// Joins pieces of SQL or of a message.
pub fn join(items: impl IntoIterator<Item = impl ToString>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

#[cfg(test)]
mod tests {
    use deltafan_core::TableId;
    use serde_json::json;

    use super::*;

    fn table(schema: &str, name: &str) -> Table {
        let id = TableId { database: "shop".into(), schema: schema.into(), name: name.into() };
        Table { source_name: "db1".into(), id, ..Table::default() }
    }

    #[test]
    fn targets_follow_the_settings() {
        for (settings, sql) in [
            (json!({}), r#""Sa.les"."Or""der""#),
            (json!({"fold_case": true}), r#""sa.les"."or""der""#),
            (json!({"target_table": "{source}_{table}"}), r#""public"."db1_Or""der""#),
            (json!({"rename": {"Sa.les.Or\"der": "{database}.orders"}}), r#""shop"."orders""#),
        ] {
            let name = TableName::for_source(&table("Sa.les", "Or\"der"), &Config::with(settings));
            assert_eq!(name.unwrap().to_string(), sql);
        }
    }

    #[test]
    fn names_that_postgres_would_change_or_reserves_are_refused() {
        let long = "ü".repeat(32);
        for (schema, name) in [("s", &*long), ("s", "a\0b"), ("", "t"), ("deltafan", "t"), ("pg_temp", "t")] {
            let failure = TableName::for_source(&table(schema, name), &Config::with(json!({}))).unwrap_err();
            assert_eq!(failure.code, code::NAME);
        }
    }

    #[test]
    fn different_sources_never_share_an_id() {
        assert_ne!(SourceId::of(&table("a/b", "c")), SourceId::of(&table("a", "b/c")));
    }
}
