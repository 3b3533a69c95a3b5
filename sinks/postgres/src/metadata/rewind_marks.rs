//! What a rewind does to the notes of dead letters.
//!
//! A missing note means that its letter is superseded, so a rewind removes none that is still about its record. It
//! marks them: as *ahead* while the record is to be read again, and as *doubtful* where records that could have removed
//! them may never be applied.

use std::collections::{BTreeMap, HashSet};

use deltafan_core::{Batch, Checkpoint, Failure, Offset, Origin, Partition, Step};

use super::letter_notes::{self, bind_origin};
use super::{MetadataOwner, checkpoint};
use crate::connection::{Statement, Transaction};
use crate::names::SourceId;

/// A topic, a partition and an offset.
pub type PassedNote = (String, i32, i64);

/// Marks the notes of partitions that are about to move to these checkpoints.
pub async fn mark(
    tx: &mut Transaction<'_>,
    owner: &MetadataOwner,
    to: &BTreeMap<Partition, Checkpoint>,
) -> Result<(), Failure> {
    let query = owner.query(
        "UPDATE deltafan.letter_notes AS note
         SET is_ahead = record_offset >= move.to_offset, doubtful_until = greatest(doubtful_until, move.to_offset)
         FROM unnest($3, $4, $5) AS move (topic, partition, to_offset)
         JOIN deltafan.checkpoints AS stored USING (topic, partition)
         WHERE (stored.pipeline, stored.sink) = ($1, $2)
           AND (note.pipeline, note.sink, note.topic, note.partition) = ($1, $2, move.topic, move.partition)
           AND (record_offset >= move.to_offset OR move.to_offset > stored.next_offset)",
    );
    tx.execute(checkpoint::bind_offsets(query, to.iter())).await.map(drop)
}

/// Marks the notes of a table that is emptied, since the rows that their letters were about are gone.
pub async fn mark_table(tx: &mut Transaction<'_>, owner: &MetadataOwner, source: &SourceId) -> Result<(), Failure> {
    let query = owner.query(
        "UPDATE deltafan.letter_notes SET doubtful_until = greatest(doubtful_until, record_offset)
         WHERE (pipeline, sink, source_table) = ($1, $2, $3)",
    );
    tx.execute(query.bind(source.as_str())).await.map(drop)
}

/// Forgets what was read in the partitions of a deleted topic, whose offsets now mean other records.
pub async fn forget(
    tx: &mut Transaction<'_>,
    owner: &MetadataOwner,
    partitions: &BTreeMap<Partition, Checkpoint>,
) -> Result<(), Failure> {
    let query = owner.query(
        "WITH former AS (
            UPDATE deltafan.checkpoints AS stored SET read_until = move.to_offset
            FROM unnest($3, $4, $5) AS move (topic, partition, to_offset)
            WHERE (pipeline, sink, stored.topic, stored.partition) = ($1, $2, move.topic, move.partition)
            RETURNING stored.topic, stored.partition)
         DELETE FROM deltafan.letter_notes
         WHERE (pipeline, sink) = ($1, $2) AND (topic, partition) IN (TABLE former)",
    );
    tx.execute(checkpoint::bind_offsets(query, partitions.iter())).await.map(drop)
}

/// Takes the mark off the notes that a batch's checkpoints pass, and returns where their records are.
pub fn pass(owner: &MetadataOwner, batch: &Batch) -> Statement<PassedNote> {
    let (topics, numbers, offsets) = checkpoint::destinations(&batch.advances);
    owner.statement(
        "UPDATE deltafan.letter_notes AS note SET is_ahead = false
         FROM unnest($3, $4, $5) AS move (topic, partition, to_offset)
         WHERE (pipeline, sink, note.topic, note.partition) = ($1, $2, move.topic, move.partition)
           AND is_ahead AND record_offset < move.to_offset
         RETURNING note.topic, note.partition, record_offset",
        &[&topics, &numbers, &offsets],
    )
}

/// Removes the notes of the records that a batch reads again. One whose record it passes unread stays, doubtful.
pub async fn remove_reread_notes(
    tx: &mut Transaction<'_>,
    owner: &MetadataOwner,
    batch: &Batch,
    passed: Vec<PassedNote>,
) -> Result<(), Failure> {
    if passed.is_empty() {
        return Ok(());
    }
    let passed: HashSet<_> =
        passed.into_iter().map(|(topic, number, offset)| Partition::new(topic, number).at(Offset(offset))).collect();
    let read = batch.steps.iter().map(|step| match step {
        Step::Apply(change) => &change.origin,
        Step::Dead { origin, .. } => origin,
    });
    letter_notes::remove_all(tx, owner, &read.filter(|origin| passed.contains(origin)).collect::<Vec<_>>()).await
}

/// Lifts the doubt from a note, unless a rewind has skipped records from `seen_until` on.
pub async fn clear_doubt(
    tx: &mut Transaction<'_>,
    owner: &MetadataOwner,
    letter: &Origin,
    seen_until: Offset,
) -> Result<(), Failure> {
    let query = owner.query(
        "UPDATE deltafan.letter_notes SET doubtful_until = NULL
         WHERE (pipeline, sink, topic, partition, record_offset) = ($1, $2, $3, $4, $5)
           AND doubtful_until <= $6 AND NOT is_ahead",
    );
    tx.execute(bind_origin(query, letter).bind(seen_until.0)).await.map(drop)
}
