//! Writes changes, with the same result as if they were taken one by one.

mod binary;
mod blame;
mod copy;
mod edit;
mod fold;
mod keyless;
pub mod lane;
mod narrow;
mod overlap;
mod padded;
mod parameters;
pub mod rows;
mod screen;
mod setwise;
pub mod stale;
pub mod truncate;

use deltafan_core::{Class, Failure};

use self::edit::{Action, Edit, RowAction};
use self::fold::Fold;
use self::lane::Lane;
use crate::connection::Transaction;
use crate::ledger::notes::{self, Sequence, TableNotes};
use crate::replica::Replica;

/// Steps that cannot be applied, by their index in the batch.
pub type Refusals = Vec<(usize, Failure)>;

/// How lanes are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// In as few statements as can be, and without a savepoint.
    AtOnce,
    /// The same, after a look for the rows that are easily found to be bad.
    Screened,
    /// So that each failure is traced to its change.
    Piecewise,
}

/// How writing ended. The transaction may be committed only after `Written`.
#[derive(Debug)]
pub enum Outcome {
    Written,
    Refused(Refusals),
    /// Something failed that was not written [piecewise](Pace::Piecewise), and it is not known what.
    Untraced,
    /// A table is no longer as its mapping or its state said, so nothing that was found out counts.
    Altered,
}

/// A lane that is ready for the server.
struct Work<'a> {
    lane: &'a Lane<'a>,
    edits: Vec<Edit<'a>>,
    notes: TableNotes<'a>,
}

/// Writes the lanes and their notes. Only the notes before `horizon` are older than these changes.
pub async fn write(
    tx: &mut Transaction<'_>,
    replica: &Replica,
    lanes: &[Lane<'_>],
    horizon: Sequence,
    pace: Pace,
) -> Result<Outcome, Failure> {
    let (mut work, mut refusals) = (Vec::new(), Refusals::new());
    for (lane, mut notes) in lanes.iter().zip(load_notes(tx, replica, lanes, horizon).await?) {
        match edit::edits(lane, &mut notes, &replica.config, tx.has_replica_role()) {
            Ok(edits) => work.push(Work { lane, edits, notes }),
            Err(refused) => refusals.extend(refused),
        }
    }

    // With a refusal in hand the batch will be rolled back, so writing it would be wasted.
    if refusals.is_empty() && pace != Pace::AtOnce {
        tx.savepoint().await?;
        for Work { lane, edits, .. } in &work {
            for mapping in lane.mappings() {
                refusals.extend(screen::violations(tx, replica, mapping, edits).await?);
            }
        }
    }
    if refusals.is_empty() {
        for Work { edits, .. } in &work {
            if pace == Pace::Piecewise {
                refusals.extend(narrow::write(tx, replica, edits).await?);
            } else if let Err(failure) = write_edits(tx, replica, edits).await {
                return if failure.class == Class::Outage { Err(failure) } else { Ok(Outcome::Untraced) };
            }
        }
    }

    let mappings: Vec<_> = lanes.iter().flat_map(Lane::mappings).collect();
    if !replica.mappings.confirm(tx, &mappings).await? {
        return Ok(Outcome::Altered);
    }
    if !refusals.is_empty() {
        refusals.sort_by_key(|(step, _)| *step);
        return Ok(Outcome::Refused(refusals));
    }
    for Work { lane, notes, .. } in &work {
        notes.save(tx, &replica.owner, &lane.source, horizon).await?;
    }
    Ok(Outcome::Written)
}

async fn load_notes<'a>(
    tx: &mut Transaction<'_>,
    replica: &Replica,
    lanes: &[Lane<'_>],
    horizon: Sequence,
) -> Result<Vec<TableNotes<'a>>, Failure> {
    let sources: Vec<_> = lanes.iter().map(|lane| lane.source.as_str()).collect();
    let noted = notes::noted_tables(tx, &replica.owner, &sources).await?;
    let mut all = Vec::with_capacity(lanes.len());
    for lane in lanes {
        all.push(if noted.iter().any(|source| source == lane.source.as_str()) {
            let changes: Vec<_> = lane.entries.iter().map(|entry| entry.change).collect();
            TableNotes::load(tx, &replica.owner, &lane.source, &changes, horizon).await?
        } else {
            TableNotes::default()
        });
    }
    Ok(all)
}

/// Writes the edits of one lane: runs of them folded, and the rest one at a time.
async fn write_edits(tx: &mut Transaction<'_>, replica: &Replica, mut edits: &[Edit<'_>]) -> Result<(), Failure> {
    while let [first, rest @ ..] = edits {
        let change = first.entry.change;
        if let (Action::Row(mapping, ..), Some(expected)) = (&first.action, &first.expected) {
            padded::ensure_stored(tx, mapping, change, expected).await?;
        }
        edits = match &first.action {
            Action::Truncate => {
                truncate::empty(tx, replica, &change.table, Some(change.source.committed_at)).await.map(|()| rest)?
            }
            Action::Row(mapping, cells, action) => match action {
                RowAction::MoveIn => setwise::move_in(tx, replica, mapping, change, cells).await.map(|()| rest)?,
                RowAction::ReplaceOne { old } => {
                    keyless::replace(tx, mapping, change, old, cells).await.map(|()| rest)?
                }
                RowAction::DeleteOne => keyless::delete(tx, mapping, change, cells).await.map(|()| rest)?,
                _ => {
                    let (fold, rest) = Fold::leading(mapping, edits);
                    setwise::write(tx, replica, &fold).await.map(|()| rest)?
                }
            },
        };
    }
    Ok(())
}
