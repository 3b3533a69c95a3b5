//! Updates and deletes in a table without a key, each of which changes exactly one of the equal rows.

use deltafan_core::{Change, Failure};

use super::parameters::{Parameters, holds};
use crate::code;
use crate::connection::Transaction;
use crate::render::{Cell, Cells};
use crate::schema::mapping::Mapping;

pub async fn replace(
    tx: &mut Transaction<'_>,
    mapping: &Mapping,
    change: &Change,
    old: &Cells,
    new: &Cells,
) -> Result<(), Failure> {
    let mut parameters = Parameters::default();
    let assignments: Vec<_> = (mapping.columns.iter().zip(old.iter().zip(new.iter())))
        .filter(|(_, (old, new))| old != new && *new != Cell::Unknown)
        .map(|(column, (_, new))| format!("{} = {}", column.name(), parameters.add(new.text(), &column.target.cast)))
        .collect();
    if assignments.is_empty() {
        return Ok(());
    }
    let statement = format!("UPDATE {} SET {}", mapping.target.own_rows(), assignments.join(", "));
    change_one(tx, mapping, &statement, parameters, old).await
}

pub async fn delete(tx: &mut Transaction<'_>, mapping: &Mapping, change: &Change, old: &Cells) -> Result<(), Failure> {
    let (table, committed_at) = (mapping.target.own_rows(), change.source.committed_at.utc().to_string());
    let mut parameters = Parameters::default();
    let statement = match &mapping.deleted_at {
        Some(name) => format!("UPDATE {table} SET {name} = {}", parameters.add(Some(&committed_at), "timestamptz")),
        None => format!("DELETE FROM {table}"),
    };
    change_one(tx, mapping, &statement, parameters, old).await
}

async fn change_one<'a>(
    tx: &mut Transaction<'_>,
    mapping: &Mapping,
    statement: &str,
    mut parameters: Parameters<'a>,
    old: &'a Cells,
) -> Result<(), Failure> {
    let table = mapping.target.own_rows();
    let equal =
        mapping.columns.iter().zip(old.iter()).map(|(column, cell)| holds(&column.target, cell, &mut parameters));
    let conditions: Vec<_> = equal.chain(mapping.deleted_at.iter().map(|name| format!("{name} IS NULL"))).collect();
    // Each partition of a table numbers its rows anew.
    let sql = format!(
        "{statement} WHERE (tableoid, ctid) = (SELECT tableoid, ctid FROM {table} WHERE {} LIMIT 1 FOR UPDATE)",
        conditions.join(" AND ")
    );
    if tx.execute(parameters.query(sql)).await? == 0 {
        let message = format!("{}: no row equals the old row of the change", mapping.target.name.plain());
        return Err(Failure::rejected(code::NO_MATCHING_ROW, message)
            .with_fix("replay the table's letters in order, or take a new snapshot into an empty table"));
    }
    Ok(())
}
