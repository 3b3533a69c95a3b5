//! Finds the rows that violate a CHECK constraint, at a fraction of the cost of writing them all.

use deltafan_core::Failure;

use super::edit::{Action, Edit, RowAction};
use super::rows::Rows;
use super::{Refusals, narrow, write_edits};
use crate::code;
use crate::connection::Transaction;
use crate::render::Cells;
use crate::replica::Replica;
use crate::schema::mapping::Mapping;

/// Refuses whole rows that fail a check of their table. The transaction must have a savepoint, and is left as it was.
pub async fn violations(
    tx: &mut Transaction<'_>,
    replica: &Replica,
    mapping: &Mapping,
    edits: &[Edit<'_>],
) -> Result<Refusals, Failure> {
    let whole = edits.iter().filter_map(|edit| match &edit.action {
        Action::Row(shape, cells, RowAction::Put) if std::ptr::eq(*shape, mapping) => Some((edit, cells)),
        _ => None,
    });
    let (edits, rows): (Vec<_>, Vec<_>) = whole.unzip();
    let violates = match evaluate_checks(tx, mapping, &rows).await {
        Ok(violates) => violates,
        // A value that cannot even be cast is left to the narrowing.
        Err(failure) => tx.undo(Err(failure)).await.map(|_| Vec::new())?,
    };

    // The evaluation only names suspects. A row is refused when the server refuses to write it.
    let mut refusals = Refusals::new();
    for (edit, _) in edits.into_iter().zip(violates).filter(|(_, violates)| *violates) {
        let outcome = write_edits(tx, replica, std::slice::from_ref(edit)).await;
        if let Some(failure) = tx.undo(outcome).await?.filter(|failure| failure.code == code::CONSTRAINT) {
            refusals.push((edit.entry.step, narrow::blame(tx, edit, failure).await?));
        }
    }
    Ok(refusals)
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

    let mut s = Rows::default();
    let is_read = |name: &str| checks.iter().flat_map(|(_, read)| read).any(|read| read == name);
    for (index, column) in mapping.select(|_, column| is_read(column.name().as_str())) {
        let values = rows.iter().map(|cells| cells.iter().nth(index)?.text()).collect();
        s.add(&column.name().to_string(), &column.target.cast, values);
    }
    let conditions: Vec<_> = checks.iter().map(|(condition, _)| format!("({condition}) IS FALSE")).collect();
    let sql = format!("SELECT array_agg({}) FROM {s}", conditions.join(" OR "));
    tx.fetch_one(s.query(sql)).await.map(|(violates,)| violates)
}
