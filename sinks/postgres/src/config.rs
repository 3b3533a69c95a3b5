//! The settings of a `type = "postgres"` sink.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::time::Duration;

use deltafan_core::shaping::Template;
use deltafan_core::{Secret, Tls};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The settings of a PostgreSQL sink.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The replica, as `postgres://user:password@host:port/database`.
    pub url: Secret,
    /// A private CA and a client certificate.
    #[serde(default)]
    pub tls: Tls,
    /// Whether a table holds the source's present rows, or every version of them.
    #[serde(default)]
    pub mode: Mode,
    /// Begins the names of a history table's own columns, for a source that has a `valid_from` itself.
    #[serde(default)]
    pub history_column_prefix: String,
    /// Where a source table's rows go, such as `"copy.{table}"`. By default they keep the source's names.
    #[serde(default)]
    pub target_table: TargetTable,
    /// Exceptions to `target_table`, by the source's `schema.table`.
    #[serde(default)]
    pub rename: BTreeMap<String, TargetTable>,
    /// Whether schemas, tables and columns get lower-case names, as PostgreSQL gives to unquoted ones.
    #[serde(default)]
    pub fold_case: bool,
    /// Whether several source tables may write to one table.
    #[serde(default)]
    pub merge_tables: bool,
    /// What happens when a target lacks something that the source has.
    #[serde(default)]
    pub schema_changes: SchemaChanges,
    /// What a truncate does.
    #[serde(default)]
    pub truncates: Truncates,
    /// What a delete does.
    #[serde(default)]
    pub deletes: Deletes,
    /// The column in which a soft delete stores the source's commit time.
    #[serde(default = "default_soft_delete_column")]
    pub soft_delete_column: String,
    /// Whether NUL characters, which PostgreSQL cannot store, are removed from text instead of refused.
    #[serde(default)]
    pub strip_nul: bool,
    /// What happens to a time that is finer than its column.
    #[serde(default)]
    pub time_rounding: TimeRounding,
    /// The most records in one transaction. By default 5,000, and more for a server that is far away.
    pub batch_size: Option<NonZeroUsize>,
    /// How long connecting may take.
    #[serde(default = "seconds::<10>", with = "humantime_serde")]
    #[schemars(with = "String")]
    pub connect_timeout: Duration,
    /// How long a statement may take, and how long the server lets a transaction stand idle.
    #[serde(default = "seconds::<30>", with = "humantime_serde")]
    #[schemars(with = "String")]
    pub statement_timeout: Duration,
    /// How long a write waits for a lock.
    #[serde(default = "seconds::<5>", with = "humantime_serde")]
    #[schemars(with = "String")]
    pub lock_timeout: Duration,
    /// How long altering a table may take. Widening an integer rewrites the whole table.
    #[serde(default = "seconds::<900>", with = "humantime_serde")]
    #[schemars(with = "String")]
    pub schema_change_timeout: Duration,
    /// How long the values that a key change's delete removed are kept for its insert.
    #[serde(default = "seconds::<604_800>", with = "humantime_serde")]
    #[schemars(with = "String")]
    pub key_change_retention: Duration,
}

fn default_soft_delete_column() -> String {
    "deleted_at".to_owned()
}

fn seconds<const N: u64>() -> Duration {
    Duration::from_secs(N)
}

/// What a table holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// The source's present rows.
    #[default]
    Mirror,
    /// Every version of each row, with the time for which it held.
    History,
}

/// What happens when a target lacks something that the source has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SchemaChanges {
    /// Create schemas and tables, add columns, widen types and relax NOT NULL.
    #[default]
    Evolve,
    /// Change nothing, and block with the statements to run.
    Block,
}

/// What a truncate does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Truncates {
    /// Empty the table.
    #[default]
    Apply,
    /// Nothing.
    Ignore,
}

/// What a delete does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Deletes {
    /// Remove the row.
    #[default]
    Apply,
    /// Keep the row, with the time of its deletion.
    Soft,
    /// Nothing.
    Ignore,
}

/// What happens to a time that is finer than its column.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum TimeRounding {
    /// It is a dead letter.
    #[default]
    Refuse,
    /// The digits that the column lacks are cut off.
    Truncate,
    /// It becomes the nearest time that the column holds.
    Round,
}

/// A template for `schema.table`. Its halves are filled in apart, so a dot in a source's name stays in that name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct TargetTable {
    /// `None` keeps the source's names.
    pub(crate) schema_and_table: Option<(Template, Template)>,
}

impl TryFrom<String> for TargetTable {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if !Template::try_from(text.clone())?.needs_only_a_table() {
            return Err("a table's name can depend only on {source}, {database}, {schema} and {table}".to_owned());
        }
        let (schema, table) = text.split_once('.').unwrap_or(("public", &text));
        if schema.is_empty() || table.is_empty() || table.contains('.') {
            return Err("write it as schema.table, such as \"{schema}.{table}\"".to_owned());
        }
        Ok(Self { schema_and_table: Some((schema.to_owned().try_into()?, table.to_owned().try_into()?)) })
    }
}

#[cfg(test)]
impl Config {
    /// The defaults, with the keys of a JSON object on top.
    pub(crate) fn with(mut settings: serde_json::Value) -> Self {
        settings.as_object_mut().unwrap().entry("url").or_insert("postgres://localhost/replica".into());
        serde_json::from_value(settings).unwrap()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_malformed_target_is_refused() {
        for text in ["", ".t", "s.", "a.b.c", "{schema}.{tabel}", "{schema}.{table}_{op}"] {
            assert!(TargetTable::try_from(text.to_owned()).is_err(), "{text}");
        }
    }
}
