//! Tells a row on which a statement always times out, as in a slow trigger, from a server that is slow on all.

use deltafan_core::{Class, Failure};

use super::edit::Edit;
use super::write_edits;
use crate::code;
use crate::connection::Transaction;
use crate::replica::Replica;

/// Whether the server has cancelled a statement. After the client's own timeout, the connection is of no more use.
pub fn is_cancelled(failure: &Failure) -> bool {
    failure.code == code::TIMEOUT && failure.detail.is_some()
}

/// Judges an edit that has timed out alone. It is at fault if another row of its table is answered in time, and it
/// then times out again. Returns its refusal, or nothing if it has been written after all.
///
/// The transaction must be at its savepoint.
pub async fn judge(
    tx: &mut Transaction<'_>,
    replica: &Replica,
    (edit, timeout): (&Edit<'_>, Failure),
    table: &[Edit<'_>],
) -> Result<Option<Failure>, Failure> {
    let key = edit.entry.change.key_identity();
    let is_other_row = |other: &&Edit<'_>| {
        other.is_row()
            && other.entry.step != edit.entry.step
            && (key.is_empty() || other.entry.change.key_identity() != key)
    };
    // Slow rows may be neighbours, so the others are taken from the ends.
    let (mut others, mut is_server_well) = (table.iter().filter(is_other_row), false);
    for other in [others.next(), others.next_back()].into_iter().flatten().filter(|_| edit.is_row()) {
        let outcome = write_edits(tx, replica, std::slice::from_ref(other)).await;
        is_server_well = !outcome.as_ref().is_err_and(is_cancelled);
        tx.rollback_to_savepoint(outcome.map_err(as_recoverable)).await?;
        if is_server_well {
            break;
        }
    }
    if !is_server_well {
        return Err(timeout.ambiguous());
    }
    let outcome = write_edits(tx, replica, std::slice::from_ref(edit)).await;
    tx.release_or_rollback(outcome.map_err(as_recoverable)).await
}

/// Makes a cancelled statement a refusal, after which its transaction can go back to a savepoint.
pub fn as_recoverable(failure: Failure) -> Failure {
    if !is_cancelled(&failure) {
        return failure;
    }
    let message = "writing the row takes longer than statement_timeout, while other rows are written in time".into();
    Failure { class: Class::Rejected, message, ..failure }
        .with_fix("look at the table's triggers, or raise statement_timeout; then replay the letter")
}
