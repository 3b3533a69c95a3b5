//! How each side finds and orders its rows.

use deltafan_core::{Failure, Kind, Table};
use sqlx::AssertSqlSafe;

use super::not_comparable;
use super::server::Server;
use super::side::{KeyPart, TableSide};
use super::text_format::TextFormat;
use crate::names::{Ident, join};
use crate::schema::catalog::{Target, TargetColumn};
use crate::schema::types::Scalar;

/// A key's column on both sides.
pub struct KeyColumn {
    pub source: TargetColumn,
    pub replica: TargetColumn,
    pub format: TextFormat,
}

/// The columns by which Debezium keys a table's records unless it is told otherwise.
pub async fn by_default(server: Server<'_>, table: &Target) -> Result<Vec<String>, Failure> {
    let query = sqlx::query(
        "SELECT attname::text
         FROM (SELECT indrelid, indkey, indnkeyatts FROM pg_index
               WHERE indrelid = to_regclass($1) AND (indisprimary OR indisreplident)
               ORDER BY indisprimary DESC LIMIT 1) AS chosen
         CROSS JOIN generate_series(0, indnkeyatts - 1) AS place
         JOIN pg_attribute ON (attrelid, attnum) = (indrelid, indkey[place])
         ORDER BY place",
    );
    Ok(server.fetch(query.bind(table.name.to_string())).await?.into_iter().map(|(name,)| name).collect())
}

/// Gives both sides their key, and says whether they sort it alike.
pub async fn choose_keys(
    table: &Table,
    columns: &[KeyColumn],
    source: &mut TableSide<'_>,
    replica: &mut TableSide<'_>,
) -> Result<bool, Failure> {
    for (KeyColumn { source, replica, format }, column) in columns.iter().zip(table.key_columns()) {
        // As text, a number's trailing zeros are a part of its key, and they are not compared.
        let has_spellings = source.ty.scalar == Scalar::Numeric(None) && column.kind == Kind::Text;
        if !format.is_reversible || has_spellings {
            let (name, from, to) = (&source.name, &source.declared, &replica.declared);
            return Err(not_comparable(format!(
                "rows cannot be looked up by the key column {name} ({from}, stored as {to})"
            )));
        }
        if !source.not_null {
            return Err(
                not_comparable(format!("the key column {} may be NULL", source.name)).with_fix("make it NOT NULL")
            );
        }
    }
    index(source, columns.iter().map(|column| (&column.source, column.format.source(&reference(&column.source)))))?;
    index(replica, columns.iter().map(|column| (&column.replica, column.format.replica(&reference(&column.replica)))))?;

    // Such a row would fall into no range.
    for column in columns.iter().map(|column| &column.replica).filter(|column| !column.not_null) {
        let sql = format!("SELECT EXISTS (SELECT FROM {} WHERE {} IS NULL)", replica.table.own_rows(), column.name);
        if let (true,) = replica.server.fetch_one(sqlx::query(AssertSqlSafe(sql))).await? {
            return Err(not_comparable(format!("the replica has rows whose key column {} is NULL", column.name))
                .with_fix("delete them"));
        }
    }

    let mut sort_alike = source.order == replica.order;
    for column in columns {
        let is_text = |column: &TargetColumn| matches!(column.ty.scalar, Scalar::Text | Scalar::Varchar(_));
        sort_alike &=
            cast(&column.source) == cast(&column.replica) || is_text(&column.source) && is_text(&column.replica);
        sort_alike &= collation(source, &column.source.name).await? == collation(replica, &column.replica.name).await?;
    }
    Ok(sort_alike)
}

/// The column of the table `t`, as a value of its base type.
pub fn reference(column: &TargetColumn) -> String {
    if column.is_domain { format!("t.{}::{}", column.name, column.cast) } else { format!("t.{}", column.name) }
}

fn index<'c>(side: &mut TableSide<'_>, key: impl Iterator<Item = (&'c TargetColumn, String)>) -> Result<(), Failure> {
    let key: Vec<_> = key.collect();
    let names: Vec<_> = key.iter().map(|(column, _)| &column.name).collect();
    let on_key = side.table.unique_indexes.iter().filter(|index| index.columns.len() == names.len());
    let Some(index) = on_key.filter(|index| index.includes(&names)).max_by_key(|index| index.is_key(None)) else {
        let (table, names) = (&side.table.name, join(&names, ", "));
        return Err(not_comparable(format!("{} has no unique index on the key ({names})", side.server.name))
            .with_fix(format!("run there: CREATE UNIQUE INDEX ON {table} ({names});")));
    };
    side.order = index.columns.iter().filter_map(|(name, _)| names.iter().position(|other| *other == name)).collect();
    let part = |(column, print): (&TargetColumn, String)| {
        let schema =
            index.operator(&column.name).and_then(|equals| equals.strip_prefix("OPERATOR(")?.strip_suffix(".=)"));
        KeyPart {
            column: reference(column),
            print,
            cast: cast(column),
            operators: schema.unwrap_or("pg_catalog").into(),
        }
    };
    side.key = key.into_iter().map(part).collect();
    Ok(())
}

/// The widest integer, so that the other side's keys can be looked up although they would not fit.
fn cast(column: &TargetColumn) -> String {
    if matches!(column.ty.scalar, Scalar::Int { .. }) { "bigint".into() } else { column.cast.clone() }
}

/// What decides the order of a column's texts. The catalog's names for a locale differ between versions.
async fn collation(side: &TableSide<'_>, column: &Ident) -> Result<Option<String>, Failure> {
    let query = sqlx::query(
        "SELECT CASE collname WHEN 'default' THEN
                    (SELECT concat_ws(' ', datcollate, own ->> 'daticulocale', own ->> 'datlocale')
                     FROM pg_database, to_jsonb(pg_database) AS own WHERE datname = current_database())
                ELSE collname::text END
         FROM pg_attribute JOIN pg_collation ON pg_collation.oid = attcollation
         WHERE attrelid = to_regclass($1) AND attname = $2",
    );
    let query = query.bind(side.table.name.to_string()).bind(column.as_str());
    Ok(side.server.fetch(query).await?.pop().map(|(name,)| name))
}
