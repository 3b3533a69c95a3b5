//! Finds the changes that only the server can refuse, by writing a table batch in ever smaller pieces.
//!
//! That also restores the original order where reducing has tripped a unique constraint.

use std::collections::HashSet;

use deltafan_core::{Class, Failure};

use super::edit::{Edit, EditAction, behind_dead_letter};
use super::error_location::locate;
use super::{Refusals, slow_row, write_edits};
use crate::connection::Transaction;
use crate::replica::Replica;

/// Large enough to be written at nearly full speed, and small enough that little work is lost to a bad row.
const MAX_PIECE_EDITS: usize = 256;

/// Writes all the edits that can be written, and returns the others. The transaction must have a savepoint.
pub async fn write(tx: &mut Transaction<'_>, replica: &Replica, edits: &[Edit<'_>]) -> Result<Refusals, Failure> {
    let mut refusals = Refusals::new();
    let mut refused_keys = HashSet::new();
    let (mut rest, mut size) = (edits, MAX_PIECE_EDITS);
    // A timeout costs too much to be met at every size, so the edits of such a piece go one by one.
    let mut alone = 0;
    while let [first, after_first @ ..] = rest {
        // The next edit of a refused key goes alone, as it either falls behind that letter or supersedes it.
        let of_refused_key = |edit: &Edit<'_>| refused_keys.contains(&edit.entry.change.key_identity());
        let length =
            rest.iter().take(if alone > 0 { 1 } else { size }).take_while(|edit| !of_refused_key(edit)).count();
        if let EditAction::Row(mapping, ..) = first.action
            && length == 0
            && first.needs_earlier_changes()
        {
            refusals.push((first.entry.step, behind_dead_letter(mapping, first.entry.change)));
            rest = after_first;
            continue;
        }
        let key = first.entry.change.key_identity();
        refused_keys.remove(&key);

        let (piece, after_piece) = rest.split_at(length.max(1));
        let outcome = write_edits(tx, replica, piece).await;
        let timeout = outcome.as_ref().err().filter(|failure| slow_row::is_cancelled(failure)).cloned();
        let mut failure = tx.release_or_rollback(outcome.map_err(slow_row::as_recoverable)).await?;
        alone = usize::saturating_sub(alone, 1);
        match timeout {
            Some(_) if piece.len() > 1 => alone = piece.len(),
            Some(timeout) => failure = slow_row::judge(tx, replica, (first, timeout), edits).await?,
            None => {}
        }
        match failure {
            None => (rest, size) = (after_piece, (size * 2).min(MAX_PIECE_EDITS)),
            Some(_) if piece.len() > 1 => size = piece.len().div_ceil(4),
            Some(failure) => {
                let failure = locate(tx, first, failure).await?;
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
