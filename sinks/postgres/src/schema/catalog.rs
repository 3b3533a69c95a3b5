//! What the replica's catalog says about a table.

use std::fmt;

use deltafan_core::Failure;
use sqlx::postgres::PgRow;
use sqlx::{FromRow, Row};

use super::declared_type::ExtensionTypes;
use super::types::{Scalar, Type};
use crate::code;
use crate::connection::{Statement, Transaction};
use crate::names::{Ident, TableName};

pub const REPLICA_ROLE_FIX: &str = "on a hosted server or PostgreSQL 14, drop the foreign keys here, which \
    `deltafan replica promote` adds again; or, as a superuser, run: GRANT SET ON PARAMETER session_replication_role TO \
    <role>;";

/// A table of the replica.
#[derive(Clone, Debug)]
pub struct Target {
    pub name: TableName,
    pub fingerprint: Fingerprint,
    pub columns: Vec<TargetColumn>,
    pub unique_indexes: Vec<UniqueIndex>,
    /// Whether it refers to a table, or is referred to.
    pub has_foreign_keys: bool,
    pub is_partitioned: bool,
    pub has_rules: bool,
    /// Other than those of its foreign keys and deferrable constraints.
    has_triggers: bool,
}

/// Changes whenever anything changes that a [`Target`] was read from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fingerprint(String);

#[derive(Clone, Debug)]
pub struct TargetColumn {
    pub name: Ident,
    pub ty: Type,
    /// The type as it was declared, with its domain and limits.
    pub declared: String,
    /// The type that text is cast to. It has no limit, because a cast cuts a value short where an assignment fails.
    pub cast: String,
    pub is_domain: bool,
    pub not_null: bool,
    /// Whether it is in the primary key, or else in the replica identity.
    pub is_in_key: bool,
    /// Whether it is an identity or in the primary key, and so has to stay NOT NULL.
    pub is_identifying: bool,
    /// Whether an insert may leave it out although it is NOT NULL.
    pub has_default: bool,
    /// Whether its collation holds different texts to be equal.
    pub has_loose_collation: bool,
    pub is_generated: bool,
    /// An insert can override such a column, but an update cannot.
    pub is_always_identity: bool,
}

/// A unique index or an exclusion constraint.
#[derive(Clone, Debug)]
pub struct UniqueIndex {
    pub name: Ident,
    /// Whether it is valid, on plain columns, and checked at once.
    is_plain: bool,
    is_partial: bool,
    /// The column, if its condition is just that this is NULL.
    pub only_where_null: Option<Ident>,
    /// Whether it is a key `WITHOUT OVERLAPS`, which `ON CONFLICT` cannot update by.
    pub is_temporal: bool,
    /// Each column with the operator by which the index compares it, which may be an extension's.
    pub columns: Vec<(Ident, String)>,
}

impl Target {
    /// Reads a table's description, if the table exists.
    pub async fn describe(tx: &mut Transaction<'_>, name: &TableName) -> Result<Option<Self>, Failure> {
        // Read first, so that a change during the other reads makes the description count as outdated.
        let Some(fingerprint) = fingerprints(tx, &[name]).await?.pop().flatten() else { return Ok(None) };
        let about = |sql: &'static str| sqlx::query(sql).bind(name.to_string());
        let traits = "SELECT
            EXISTS (SELECT FROM pg_constraint WHERE contype = 'f' AND to_regclass($1) IN (conrelid, confrelid)),
            EXISTS (SELECT FROM pg_class WHERE oid = to_regclass($1) AND relkind = 'p'),
            EXISTS (SELECT FROM pg_rewrite WHERE ev_class = to_regclass($1)),
            EXISTS (SELECT FROM pg_trigger WHERE tgrelid = to_regclass($1) AND NOT tgisinternal)";
        let (has_foreign_keys, is_partitioned, has_rules, has_triggers) = tx.fetch_one(about(traits)).await?;
        Ok(Some(Self {
            name: name.clone(),
            fingerprint,
            columns: tx.fetch(about(include_str!("columns.sql"))).await?,
            unique_indexes: tx.fetch(about(include_str!("unique_indexes.sql"))).await?,
            has_foreign_keys,
            is_partitioned,
            has_rules,
            has_triggers,
        }))
    }

    /// The table as SQL, for a statement that reads or changes its rows. Tables that inherit from it are other
    /// targets, whereas a partitioned table has no rows but its partitions'.
    pub fn own_rows(&self) -> impl fmt::Display {
        fmt::from_fn(|f| write!(f, "{}{}", if self.is_partitioned { "" } else { "ONLY " }, self.name))
    }

    /// Whether a write to it goes to no other table and runs no trigger. Its foreign keys are
    /// [suspended](Self::ensure_writable).
    pub fn is_self_contained(&self) -> bool {
        !(self.is_partitioned || self.has_rules || self.has_triggers)
    }

    pub fn column(&self, name: &Ident) -> Option<&TargetColumn> {
        self.columns.iter().find(|column| column.name == *name)
    }

    /// Whether an index includes the whole primary key, so that it cannot set two rows against each other.
    pub fn is_implied_by_key(&self, index: &UniqueIndex) -> bool {
        let key = Vec::from_iter(self.columns.iter().filter(|column| column.is_in_key).map(|column| &column.name));
        !key.is_empty() && index.includes(&key)
    }

    /// Refuses a table whose foreign keys would fire. Tables arrive independently, so they would refuse good rows.
    pub fn ensure_writable(&self, has_replica_role: bool) -> Result<(), Failure> {
        if self.has_foreign_keys && !has_replica_role {
            let message = format!("{} has foreign keys, and the role may not suspend them", self.name.plain());
            return Err(Failure::blocked(code::FOREIGN_KEYS, message).with_fix(REPLICA_ROLE_FIX));
        }
        Ok(())
    }
}

impl TargetColumn {
    /// Whether the type may refuse a value that has been rendered for it.
    pub fn server_may_refuse(&self) -> bool {
        use Scalar::{Bool, Bytea, Double, Int, Numeric, Real, Text, Varchar};
        self.is_domain
            || !matches!(self.ty.scalar, Bool | Int { .. } | Real | Double | Numeric(_) | Text | Varchar(_) | Bytea)
    }
}

impl TargetColumn {
    /// A column that has only a type, and may not exist yet.
    pub fn planned(name: Ident, ty: Type) -> Self {
        Self {
            name,
            declared: ty.to_string(),
            cast: ty.to_string(),
            ty,
            is_domain: false,
            not_null: false,
            is_in_key: false,
            is_identifying: false,
            has_default: false,
            has_loose_collation: false,
            is_generated: false,
            is_always_identity: false,
        }
    }
}

impl UniqueIndex {
    /// Whether it finds a row by these columns: any row, or with `only_where_null` those in which that column is NULL.
    pub fn is_on(&self, columns: &[&Ident], only_where_null: Option<&Ident>) -> bool {
        self.is_key(only_where_null) && self.columns.len() == columns.len() && self.includes(columns)
    }

    /// The same for whichever columns it has.
    pub fn is_key(&self, only_where_null: Option<&Ident>) -> bool {
        self.is_plain
            && self.is_partial == only_where_null.is_some()
            && self.only_where_null.as_ref() == only_where_null
    }

    pub fn includes(&self, columns: &[&Ident]) -> bool {
        columns.iter().all(|name| self.operator(name).is_some())
    }

    pub fn operator(&self, name: &Ident) -> Option<&str> {
        self.columns.iter().find(|(column, _)| column == name).map(|(_, operator)| operator.as_str())
    }
}

/// One fingerprint for each name, or `None` where there is no such table.
pub async fn fingerprints(tx: &mut Transaction<'_>, names: &[&TableName]) -> Result<Vec<Option<Fingerprint>>, Failure> {
    let names: Vec<_> = names.iter().map(ToString::to_string).collect();
    let statement =
        Statement::new(include_str!("fingerprints.sql"), &[&Vec::from_iter(names.iter().map(String::as_str))]);
    let rows: Vec<(Option<String>,)> = tx.send(statement).await?;
    Ok(rows.into_iter().map(|(text,)| text.map(Fingerprint)).collect())
}

pub async fn schema_exists(tx: &mut Transaction<'_>, schema: &Ident) -> Result<bool, Failure> {
    Ok(tx.execute(sqlx::query("SELECT FROM pg_namespace WHERE nspname = $1").bind(schema.as_str())).await? > 0)
}

pub async fn extension_types(tx: &mut Transaction<'_>) -> Result<ExtensionTypes, Failure> {
    let query = sqlx::query(
        "SELECT typname::text, format_type(type.oid, NULL)
         FROM pg_type AS type JOIN pg_depend ON (classid, objid, deptype) = ('pg_type'::regclass, type.oid, 'e')
         WHERE typtype = 'b'",
    );
    Ok(tx.fetch(query).await?.into_iter().collect())
}

impl FromRow<'_, PgRow> for TargetColumn {
    fn from_row(row: &PgRow) -> sqlx::Result<Self> {
        let (base_name, base): (&str, String) = (row.try_get("base_name")?, row.try_get("base")?);
        let array = row.try_get("is_array")?;
        let cast = if array { format!("{base}[]") } else { base.clone() };
        let scalar = match Scalar::builtin(base_name, row.try_get("modifier")?) {
            Some(scalar) if row.try_get("is_builtin")? => scalar,
            _ if base_name == "hstore" => Scalar::Hstore(base),
            _ => Scalar::Other(base),
        };
        Ok(Self {
            name: Ident::existing(row.try_get("name")?),
            ty: Type { scalar, array },
            declared: row.try_get("declared")?,
            cast,
            is_domain: row.try_get("is_domain")?,
            not_null: row.try_get("not_null")?,
            is_in_key: row.try_get("is_in_key")?,
            is_identifying: row.try_get("is_identifying")?,
            has_default: row.try_get("has_default")?,
            has_loose_collation: row.try_get("has_loose_collation")?,
            is_generated: row.try_get("is_generated")?,
            is_always_identity: row.try_get("is_always_identity")?,
        })
    }
}

impl FromRow<'_, PgRow> for UniqueIndex {
    fn from_row(row: &PgRow) -> sqlx::Result<Self> {
        let (columns, operators): (Vec<String>, Vec<String>) = (row.try_get("columns")?, row.try_get("operators")?);
        Ok(Self {
            name: Ident::existing(row.try_get("name")?),
            is_plain: row.try_get("is_plain")?,
            is_partial: row.try_get("is_partial")?,
            only_where_null: row.try_get::<Option<String>, _>("only_where_null")?.map(Ident::existing),
            is_temporal: row.try_get("is_temporal")?,
            columns: columns.into_iter().map(Ident::existing).zip(operators).collect(),
        })
    }
}
