//! Finds the changes that only the server can refuse, by writing a lane in ever smaller pieces.
//!
//! That also restores the original order where folding has tripped a unique constraint.

use std::collections::HashSet;

use deltafan_core::{Class, Failure};
use sqlx::AssertSqlSafe;

use super::edit::{Action, Edit, behind_dead_letter};
use super::{Refusals, write_edits};
use crate::code;
use crate::connection::Transaction;
use crate::render::Cells;
use crate::replica::Replica;
use crate::schema::mapping::Mapping;

/// Large enough to be written at nearly full speed, and small enough that little work is lost to a bad row.
const LARGEST_PIECE: usize = 256;

/// Writes all the edits that can be written, and returns the others. The transaction must have a savepoint.
pub async fn write(tx: &mut Transaction<'_>, replica: &Replica, edits: &[Edit<'_>]) -> Result<Refusals, Failure> {
    let mut refusals = Refusals::new();
    let mut refused_keys = HashSet::new();
    let (mut rest, mut size) = (edits, LARGEST_PIECE);
    while let [first, after_first @ ..] = rest {
        // The next edit of a refused key goes alone, as it either falls behind that letter or supersedes it.
        let of_refused_key = |edit: &Edit<'_>| refused_keys.contains(&edit.entry.change.key_identity());
        let length = rest.iter().take(size).take_while(|edit| !of_refused_key(edit)).count();
        if let Action::Row(mapping, ..) = first.action
            && length == 0
            && first.is_patch()
        {
            refusals.push((first.entry.step, behind_dead_letter(mapping, first.entry.change)));
            rest = after_first;
            continue;
        }
        let key = first.entry.change.key_identity();
        refused_keys.remove(&key);

        let (piece, after_piece) = rest.split_at(length.max(1));
        let outcome = write_edits(tx, replica, piece).await;
        match tx.settle(outcome).await? {
            None => (rest, size) = (after_piece, (size * 2).min(LARGEST_PIECE)),
            Some(_) if piece.len() > 1 => size = piece.len().div_ceil(4),
            Some(failure) => {
                let failure = blame(tx, first, failure).await?;
                let is_final = failure.class == Class::Rejected;
                refusals.push((first.entry.step, failure));
                // What follows a change that may yet be applied cannot be judged without it.
                if !is_final {
                    break;
                }
                refused_keys.extend(Some(key).filter(|key| !key.is_empty()));
                rest = after_first;
            }
        }
    }
    Ok(refusals)
}

/// Completes the failure of one edit with its table, its column and its final class.
pub async fn blame(tx: &mut Transaction<'_>, edit: &Edit<'_>, mut failure: Failure) -> Result<Failure, Failure> {
    if edit.entry.has_siblings && code::DEPEND_ON_ORDER.contains(&failure.code) {
        failure.class = Class::Transient;
    }
    // Only the server's errors have a detail. Ours name their table already.
    if failure.detail.is_none() {
        return Ok(failure);
    }
    let table = match &edit.action {
        Action::Row(mapping, cells, _) => {
            if may_be_a_bad_value(&failure)
                && let Some(found) = find_bad_value(tx, mapping, cells).await?
            {
                failure = found;
            }
            mapping.target.name.plain().to_string()
        }
        Action::Truncate => edit.entry.change.table.id.to_string(),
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
        if let Some(failure) = tx.undo(Err(failure)).await?.filter(may_be_a_bad_value) {
            let message = format!("the value for column {name} ({declared}) is not valid for that type");
            let refusal = Failure::rejected(code::INVALID_VALUE, message)
                .with_fix("extend or change the column's type, and replay the letter");
            return Ok(Some(Failure { detail: failure.detail, ..refusal }));
        }
    }
    Ok(None)
}
