//! The values that pass from the delete of a key change to its insert.
//!
//! They stay after the insert has used them, because Debezium may send both halves again, and leave by age.

use std::collections::HashMap;
use std::time::Duration;

use deltafan_core::{Change, Failure, Op};

use super::MetadataOwner;
use crate::connection::{Statement, Transaction};
use crate::names::SourceId;

/// Longer than anyone keeps a topic, and short enough to subtract from a timestamp.
const MAX_RETENTION: Duration = Duration::from_secs(100 * 365 * 86_400);

/// By column.
pub type KeptValues = HashMap<String, Option<String>>;

/// What both halves of one key change share. The commit time is in it, as a restored source reuses positions.
pub fn key_change_id(change: &Change) -> Option<String> {
    let [file, offset, row] = change.source.position.as_ref()?.own();
    let committed_at = change.source.committed_at.unix_micros().div_euclid(1_000);
    Some(format!("{}@{file:X}-{offset:X}-{row:X}@{committed_at}", SourceId::of(&change.table).as_str()))
}

/// The values that the delete of this key change removed. Empty if it has not been applied.
pub async fn load(tx: &mut Transaction<'_>, owner: &MetadataOwner, change: &Change) -> Result<KeptValues, Failure> {
    let query = owner.query(
        "SELECT unnest(column_names), unnest(cells) FROM deltafan.moved_rows
         WHERE (pipeline, sink, key_change) = ($1, $2, $3)",
    );
    Ok(tx.fetch(query.bind(key_change_id(change))).await?.into_iter().collect())
}

/// Keeps the deletes that are read again from passing on what their keys hold now, which may be another row. Values
/// that were kept the first time stay; otherwise none are, and an insert that needs them is refused.
///
/// It must come before the checkpoints advance.
pub fn exclude_reread_deletes<'a>(
    owner: &MetadataOwner,
    changes: impl Iterator<Item = &'a Change>,
) -> Option<Statement<()>> {
    let deletes = changes.filter(|change| change.rekeyed && change.op == Op::Delete);
    let (topics, numbers, offsets, ids): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) = deletes
        .filter_map(|change| Some((&change.origin, key_change_id(change)?)))
        .map(|(at, id)| (&*at.partition.topic, i64::from(at.partition.number), at.offset.0, id))
        .collect();
    if ids.is_empty() {
        return None;
    }
    // The new time keeps the entry from expiring before the delete is written.
    Some(owner.statement(
        "INSERT INTO deltafan.moved_rows (pipeline, sink, key_change, column_names, cells)
         SELECT DISTINCT pipeline, sink, key_change, '{}'::text[], '{}'::text[]
         FROM unnest($3, $4, $5, $6) AS record (topic, partition, record_offset, key_change)
         JOIN deltafan.checkpoints USING (topic, partition)
         WHERE (pipeline, sink) = ($1, $2) AND record_offset < read_until
         ON CONFLICT (pipeline, sink, key_change) DO UPDATE SET kept_at = now()",
        &[&topics, &numbers, &offsets, &Vec::from_iter(ids.iter().map(String::as_str))],
    ))
}

pub async fn expire(tx: &mut Transaction<'_>, owner: &MetadataOwner, retention: Duration) -> Result<(), Failure> {
    // Skipping locked rows keeps workers from waiting for each other, and the limit keeps a backlog from timing out.
    let query = owner.query(
        "DELETE FROM deltafan.moved_rows WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM deltafan.moved_rows
            WHERE (pipeline, sink) = ($1, $2) AND kept_at < now() - make_interval(secs => $3)
            LIMIT 50000 FOR UPDATE SKIP LOCKED))",
    );
    tx.execute(query.bind(retention.min(MAX_RETENTION).as_secs_f64())).await.map(drop)
}
