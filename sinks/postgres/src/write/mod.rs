//! Writes changes, with the same result as if they were taken one by one.

mod binary_array;
mod binary_value;
mod bisect;
mod copy;
mod edit;
mod error_location;
mod history;
pub mod key_overlap;
mod keyless;
mod padded_key;
mod parameters;
mod precheck;
mod reduce;
pub mod row_arrays;
mod set_based;
mod slow_row;
pub mod table_batch;
pub mod truncate;
pub mod unsent_column;

use deltafan_core::{Class, Failure};

use self::edit::{Edit, EditAction, RowAction};
use self::history::History;
use self::reduce::Reduction;
use self::table_batch::TableBatch;
use crate::connection::Transaction;
use crate::metadata::letter_notes::{NoteSequence, TableNotes};
use crate::names::SourceId;
use crate::replica::Replica;

/// How a table without a key gets its rows anew.
pub const KEYLESS_REFILL: &str = "empty the target; then give the table a key on both sides and run `deltafan backfill`, \
    or take a blocking snapshot as docs/guides/backfill.md shows";

/// Steps that cannot be applied, by their index in the batch.
pub type Refusals = Vec<(usize, Failure)>;

/// How table batches are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteMode {
    /// In as few statements as can be, and without a savepoint.
    Bulk,
    /// The same, after a look for the rows that are easily found to be bad.
    Prechecked,
    /// So that each failure is traced to its change.
    Bisected,
}

/// How writing ended. The transaction may be committed only after `Written`.
#[derive(Debug)]
pub enum WriteOutcome {
    Written,
    Refused(Refusals),
    /// Something failed that was not written [by bisection](WriteMode::Bisected), and it is not known what.
    FailedAtUnknownChange,
    /// A table is no longer as its mapping or its state said, so nothing that was found out counts.
    Altered,
}

/// A table batch that is ready for the server.
struct TableEdits<'a> {
    table_batch: &'a TableBatch<'a>,
    edits: Vec<Edit<'a>>,
    notes: TableNotes<'a>,
}

/// Writes the table batches and their notes. Only the `noted` tables have any so far, and only those before
/// `notes_before` are older than these changes.
pub async fn write(
    tx: &mut Transaction<'_>,
    replica: &Replica,
    table_batches: &[TableBatch<'_>],
    (noted, notes_before): (&[SourceId], NoteSequence),
    mode: WriteMode,
) -> Result<WriteOutcome, Failure> {
    let (mut work, mut refusals) = (Vec::new(), Refusals::new());
    for table_batch in table_batches {
        let mut notes = TableNotes::default();
        if noted.contains(&table_batch.source) {
            let changes: Vec<_> = table_batch.entries.iter().map(|entry| entry.change).collect();
            notes = TableNotes::load(tx, &replica.owner, &table_batch.source, &changes, notes_before).await?;
        }
        match edit::edits(table_batch, &mut notes, &replica.config, tx.has_replica_role()) {
            Ok(edits) => work.push(TableEdits { table_batch, edits, notes }),
            Err(refused) => refusals.extend(refused),
        }
    }

    // With a refusal in hand the batch will be rolled back, so writing it would be wasted.
    if refusals.is_empty() && mode != WriteMode::Bulk {
        tx.savepoint().await?;
        for TableEdits { table_batch, edits, .. } in &work {
            for mapping in table_batch.mappings() {
                refusals.extend(precheck::violations(tx, replica, mapping, edits).await?);
            }
        }
    }
    if refusals.is_empty() && mode == WriteMode::Bisected {
        for TableEdits { edits, .. } in &work {
            refusals.extend(bisect::write(tx, replica, edits).await?);
        }
    } else if refusals.is_empty() {
        match write_tables(tx, replica, &Vec::from_iter(work.iter().map(|table| &table.edits[..]))).await {
            Ok(()) => {}
            Err(failure) if failure.class == Class::Outage && !slow_row::is_cancelled(&failure) => return Err(failure),
            Err(_) => return Ok(WriteOutcome::FailedAtUnknownChange),
        }
    }

    let mappings: Vec<_> = table_batches.iter().flat_map(TableBatch::mappings).collect();
    if !replica.mappings.confirm(tx, &mappings).await? {
        return Ok(WriteOutcome::Altered);
    }
    if !refusals.is_empty() {
        refusals.sort_by_key(|(step, _)| *step);
        return Ok(WriteOutcome::Refused(refusals));
    }
    for TableEdits { table_batch, notes, .. } in &work {
        notes.save(tx, &replica.owner, &table_batch.source, notes_before).await?;
    }
    Ok(WriteOutcome::Written)
}

async fn write_edits(tx: &mut Transaction<'_>, replica: &Replica, edits: &[Edit<'_>]) -> Result<(), Failure> {
    write_tables(tx, replica, &[edits]).await
}

/// Writes the edits of some table batches. It leaves nothing deferred, so that a failure is theirs.
async fn write_tables(tx: &mut Transaction<'_>, replica: &Replica, tables: &[&[Edit<'_>]]) -> Result<(), Failure> {
    for edits in tables {
        if let Err(failure) = write_or_defer(tx, replica, edits).await {
            return tx.flush().await.and(Err(failure));
        }
    }
    tx.flush().await
}

/// Takes the edits of one table batch: runs of them reduced, and the rest one at a time.
async fn write_or_defer(tx: &mut Transaction<'_>, replica: &Replica, mut edits: &[Edit<'_>]) -> Result<(), Failure> {
    while let [first, rest @ ..] = edits {
        let change = first.entry.change;
        if let (EditAction::Row(mapping, ..), Some(expected)) = (&first.action, &first.expected) {
            padded_key::ensure_stored(tx, mapping, change, expected).await?;
        }
        edits = match &first.action {
            EditAction::Truncate => {
                truncate::empty(tx, replica, &change.table, Some(first.entry)).await.map(|()| rest)?
            }
            EditAction::Row(mapping, cells, action) => match (&mapping.history, action) {
                (Some(columns), _) => History { mapping, columns }.write_leading(tx, replica, edits).await?,
                (None, RowAction::KeyChangeInsert) => {
                    set_based::insert_moved(tx, replica, mapping, change, cells).await.map(|()| rest)?
                }
                (None, RowAction::ReplaceOne { old }) => {
                    keyless::replace(tx, mapping, change, old, cells).await.map(|()| rest)?
                }
                (None, RowAction::DeleteOne) => keyless::delete(tx, mapping, change, cells).await.map(|()| rest)?,
                (None, _) => {
                    let (reduction, rest) = Reduction::leading(mapping, edits);
                    set_based::write(tx, replica, &reduction).await.map(|()| rest)?
                }
            },
        };
    }
    Ok(())
}
