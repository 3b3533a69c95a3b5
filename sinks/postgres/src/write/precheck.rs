//! Finds the rows that violate a CHECK constraint or hold a value that their column's type does not take, at a
//! fraction of the cost of writing them all.

use std::collections::HashSet;

use deltafan_core::{Failure, Kind};
use sqlx::AssertSqlSafe;

use super::edit::{Edit, EditAction, RowAction, behind_dead_letter};
use super::error_location::{locate, may_be_a_bad_value};
use super::row_arrays::RowArrays;
use super::{Refusals, write_edits};
use crate::code;
use crate::connection::Transaction;
use crate::render::Cells;
use crate::replica::Replica;
use crate::schema::mapping::{MappedColumn, Mapping};

/// Refuses whole rows that are bad by themselves. The transaction must have a savepoint, and is left as it was.
pub async fn violations(
    tx: &mut Transaction<'_>,
    replica: &Replica,
    mapping: &Mapping,
    edits: &[Edit<'_>],
) -> Result<Refusals, Failure> {
    let whole = edits.iter().filter_map(|edit| match &edit.action {
        EditAction::Row(shape, cells, RowAction::Upsert) if std::ptr::eq(*shape, mapping) => Some((edit, cells)),
        _ => None,
    });
    let (upserts, rows): (Vec<_>, Vec<_>) = whole.unzip();
    let mut suspects = match evaluate_checks(tx, mapping, &rows).await {
        Ok(violates) => violates,
        Err(failure) => tx.rollback_to_savepoint(Err(failure)).await.map(|_| Vec::new())?,
    };
    suspects.resize(rows.len(), false);
    for (index, column) in mapping.select(|_, column| takes_unchecked_text(column)) {
        let values = || rows.iter().map(|cells| cells.iter().nth(index)?.text());
        let unreadable = unreadable(tx, column, values().flatten().collect()).await?;
        for (suspect, value) in suspects.iter_mut().zip(values()) {
            *suspect |= value.is_some_and(|value| unreadable.contains(value));
        }
    }

    // A row is refused only when the server refuses to write it.
    let mut refusals = Refusals::new();
    for (edit, _) in upserts.into_iter().zip(suspects).filter(|(_, suspect)| *suspect) {
        let outcome = write_edits(tx, replica, std::slice::from_ref(edit)).await;
        let is_own_fault = |failure: &Failure| matches!(failure.code, code::CONSTRAINT | code::INVALID_VALUE);
        if let Some(failure) = tx.rollback_to_savepoint(outcome).await?.filter(is_own_fault) {
            refusals.push((edit.entry.step, locate(tx, edit, failure).await?));
        }
    }
    // Each partial row that falls behind one of those would otherwise cost a try of its own.
    if !refusals.is_empty() && edits.iter().any(Edit::needs_earlier_changes) {
        refusals = with_those_behind(refusals, edits);
    }
    Ok(refusals)
}

fn with_those_behind(mut refusals: Refusals, edits: &[Edit<'_>]) -> Refusals {
    let steps: HashSet<_> = refusals.iter().map(|(step, _)| *step).collect();
    let mut refused_keys = HashSet::new();
    for edit in edits {
        let key = edit.entry.change.key_identity();
        match edit.action {
            EditAction::Truncate => refused_keys.clear(),
            _ if steps.contains(&edit.entry.step) => drop(refused_keys.insert(key)),
            EditAction::Row(mapping, ..)
                if edit.needs_earlier_changes() && !key.is_empty() && refused_keys.contains(&key) =>
            {
                refusals.push((edit.entry.step, behind_dead_letter(mapping, edit.entry.change)));
            }
            EditAction::Row(..) => drop(refused_keys.remove(&key)),
        }
    }
    refusals
}

/// An enum's label, say. The server seldom refuses a value of any other column, so those are left to bisection.
fn takes_unchecked_text(column: &MappedColumn) -> bool {
    let is_text = matches!(column.kind, Kind::Text | Kind::Json | Kind::Array(_));
    column.target.is_domain || (is_text && column.target.server_may_refuse())
}

/// Those of the values that cannot be cast to the column's type, found by halving.
async fn unreadable<'a>(
    tx: &mut Transaction<'_>,
    column: &MappedColumn,
    values: HashSet<&'a str>,
) -> Result<HashSet<&'a str>, Failure> {
    let sql = format!("SELECT count(value::{}) FROM unnest($1) AS value", column.target.declared);
    let values = Vec::from_iter(values);
    let (mut pieces, mut unreadable) = (vec![values.as_slice()], HashSet::new());
    while let Some(piece) = pieces.pop() {
        let Err(failure) = tx.execute(sqlx::query(AssertSqlSafe(sql.as_str())).bind(piece)).await else { continue };
        // Any other failure, such as a missing privilege, would be the same for every piece.
        if tx.rollback_to_savepoint(Err(failure)).await?.is_none_or(|failure| !may_be_a_bad_value(&failure)) {
            break;
        }
        match piece.split_at(piece.len() / 2) {
            ([], alone) => unreadable.extend(alone),
            (first, second) => pieces.extend([first, second]),
        }
    }
    Ok(unreadable)
}

/// For each row, whether it fails a check that reads only columns which the source sends. Empty if there is none.
async fn evaluate_checks(tx: &mut Transaction<'_>, mapping: &Mapping, rows: &[&Cells]) -> Result<Vec<bool>, Failure> {
    let names: Vec<_> = mapping.columns.iter().map(|column| column.name().as_str()).collect();
    let checks = sqlx::query(
        "SELECT pg_get_expr(conbin, conrelid), read
         FROM pg_constraint, LATERAL (
            SELECT array_agg(attname::text) AS read FROM pg_attribute
            WHERE attrelid = conrelid AND attnum = ANY (conkey)
         ) AS columns
         WHERE conrelid = to_regclass($1) AND contype = 'c' AND read <@ $2",
    );
    let checks: Vec<(String, Vec<String>)> = tx.fetch(checks.bind(mapping.target.name.to_string()).bind(names)).await?;
    if checks.is_empty() || rows.is_empty() {
        return Ok(Vec::new());
    }

    let mut s = RowArrays::default();
    let is_read = |name: &str| checks.iter().flat_map(|(_, read)| read).any(|read| read == name);
    for (index, column) in mapping.select(|_, column| is_read(column.name().as_str())) {
        let values = rows.iter().map(|cells| cells.iter().nth(index)?.text()).collect();
        s.add(&column.name().to_string(), &column.target.cast, values);
    }
    let conditions: Vec<_> = checks.iter().map(|(condition, _)| format!("({condition}) IS FALSE")).collect();
    let sql = format!("SELECT array_agg({}) FROM {s}", conditions.join(" OR "));
    tx.fetch_one(s.query(sql)).await.map(|(violates,)| violates)
}
