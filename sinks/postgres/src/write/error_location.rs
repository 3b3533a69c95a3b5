//! Says which table and column the server has refused, which its own error does not.

use deltafan_core::{Class, Failure};
use sqlx::AssertSqlSafe;

use super::edit::{Edit, EditAction};
use crate::code;
use crate::connection::Transaction;
use crate::render::Cells;
use crate::schema::mapping::Mapping;

/// Completes the failure of one edit with its table, its column and its final class.
pub async fn locate(tx: &mut Transaction<'_>, edit: &Edit<'_>, mut failure: Failure) -> Result<Failure, Failure> {
    if edit.entry.has_other_partitions && code::DEPEND_ON_ORDER.contains(&failure.code) {
        failure.class = Class::Transient;
    }
    // Only the server's errors have a detail. Ours name their table already.
    if failure.detail.is_none() {
        return Ok(failure);
    }
    let table = match &edit.action {
        EditAction::Row(mapping, cells, _) => {
            if may_be_a_bad_value(&failure)
                && let Some(found) = find_bad_value(tx, mapping, cells).await?
            {
                failure = found;
            }
            mapping.target.name.plain().to_string()
        }
        EditAction::Truncate => edit.entry.change.table.id.to_string(),
    };
    Ok(Failure { message: format!("{table}: {}", failure.message), ..failure })
}

/// Some types, `hstore` and `geometry` among them, report bad input as a syntax error or an internal one.
pub fn may_be_a_bad_value(failure: &Failure) -> bool {
    matches!(failure.code, code::INVALID_VALUE | code::UNEXPECTED | code::CONSTRAINT)
}

/// The server does not say which column's value it could not read, so each is cast by itself.
async fn find_bad_value(
    tx: &mut Transaction<'_>,
    mapping: &Mapping,
    cells: &Cells,
) -> Result<Option<Failure>, Failure> {
    for (column, cell) in mapping.columns.iter().zip(cells.iter()) {
        let Some(text) = cell.text().filter(|_| column.target.server_may_refuse()) else { continue };
        let (name, declared) = (column.name(), &column.target.declared);
        let cast = sqlx::query(AssertSqlSafe(format!("SELECT $1::{declared} IS NULL"))).bind(text);
        let Err(failure) = tx.execute(cast).await else { continue };
        if let Some(failure) = tx.rollback_to_savepoint(Err(failure)).await?.filter(may_be_a_bad_value) {
            let message = format!("the value for column {name} ({declared}) is not valid for that type");
            let refusal = Failure::rejected(code::INVALID_VALUE, message)
                .with_fix("extend or change the column's type, as `deltafan replica prepare` does or shows, and replay the letter");
            return Ok(Some(Failure { detail: failure.detail, ..refusal }));
        }
    }
    Ok(None)
}
