//! Updates and deletes in a table without a key, each of which changes exactly one of the equal rows.

mod mysql_snapshot;

use deltafan_core::{Change, Failure, Position};

use super::KEYLESS_REFILL;
use super::parameters::{Parameters, holds};
use crate::code;
use crate::connection::Transaction;
use crate::names::join;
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
    change_one(tx, mapping, change, &statement, parameters, old).await
}

pub async fn delete(tx: &mut Transaction<'_>, mapping: &Mapping, change: &Change, old: &Cells) -> Result<(), Failure> {
    let (table, committed_at) = (mapping.target.own_rows(), change.source.committed_at.utc().to_string());
    let mut parameters = Parameters::default();
    let statement = match &mapping.ended_at {
        Some(name) => {
            let valid_from = mapping.history.iter().map(|history| history.valid_from.name().to_string());
            let at = join(valid_from.chain([parameters.add(Some(&committed_at), "timestamptz")]), ", ");
            format!("UPDATE {table} SET {name} = greatest({at})")
        }
        None => format!("DELETE FROM {table}"),
    };
    change_one(tx, mapping, change, &statement, parameters, old).await
}

async fn change_one<'a>(
    tx: &mut Transaction<'_>,
    mapping: &Mapping,
    change: &Change,
    statement: &str,
    mut parameters: Parameters<'a>,
    old: &'a Cells,
) -> Result<(), Failure> {
    let cells = || mapping.columns.iter().zip(old.iter());
    let mut exact = parameters.clone();
    let conditions = cells().map(|(column, cell)| holds(&column.target, cell, &mut exact)).collect();
    if tx.execute(exact.query(on_one_row(statement, mapping, conditions, &[]))).await? > 0 {
        return Ok(());
    }
    if matches!(change.source.position, Some(Position::Binlog { .. })) {
        let mut order = Vec::new();
        let conditions = cells()
            .map(|(column, cell)| {
                mysql_snapshot::holds_either(column, cell, &mut parameters, &mut order)
                    .unwrap_or_else(|| holds(&column.target, cell, &mut parameters))
            })
            .collect();
        if !order.is_empty()
            && tx.execute(parameters.query(on_one_row(statement, mapping, conditions, &order))).await? > 0
        {
            return Ok(());
        }
    }
    let message = format!("{}: no row equals the old row of the change", mapping.target.name.plain());
    Err(Failure::rejected(code::NO_MATCHING_ROW, message)
        .with_fix(format!("replay the table's letters in order, or {KEYLESS_REFILL}")))
}

/// Limits a statement to the first live row that meets the conditions.
fn on_one_row(statement: &str, mapping: &Mapping, mut conditions: Vec<String>, order: &[String]) -> String {
    conditions.extend(mapping.ended_at.iter().map(|name| format!("{name} IS NULL")));
    let (table, conditions) = (mapping.target.own_rows(), conditions.join(" AND "));
    let order = if order.is_empty() { String::new() } else { format!("ORDER BY {}", order.join(", ")) };
    // Each partition of a table numbers its rows anew.
    format!(
        "{statement} WHERE (tableoid, ctid) = \
         (SELECT tableoid, ctid FROM {table} WHERE {conditions} {order} LIMIT 1 FOR UPDATE)"
    )
}
