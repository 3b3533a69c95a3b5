//! The values that pass from the delete of a key change to its insert.
//!
//! They stay after the insert has used them, because Debezium may send both halves again, and leave by age.

use std::collections::HashMap;
use std::time::Duration;

use deltafan_core::{Change, Failure};

use super::Owner;
use crate::connection::Transaction;
use crate::names::SourceId;

/// Longer than anyone keeps a topic, and short enough to subtract from a timestamp.
const MAX_RETENTION: Duration = Duration::from_secs(100 * 365 * 86_400);

/// What both halves of one key change share. The commit time is in it, as a restored source reuses positions.
pub fn key_change_id(change: &Change) -> Option<String> {
    let [file, offset, row] = change.source.position.as_ref()?.own();
    let committed_at = change.source.committed_at.unix_micros().div_euclid(1_000);
    Some(format!("{}@{file:X}-{offset:X}-{row:X}@{committed_at}", SourceId::of(&change.table).as_str()))
}

/// The values that the delete of this key change removed, by column. Empty if it has not been applied.
pub async fn load(
    tx: &mut Transaction<'_>,
    owner: &Owner,
    change: &Change,
) -> Result<HashMap<String, Option<String>>, Failure> {
    let query = owner.query(
        "SELECT unnest(column_names), unnest(cells) FROM deltafan.moved_rows
         WHERE (pipeline, sink, key_change) = ($1, $2, $3)",
    );
    Ok(tx.fetch(query.bind(key_change_id(change))).await?.into_iter().collect())
}

pub async fn expire(tx: &mut Transaction<'_>, owner: &Owner, retention: Duration) -> Result<(), Failure> {
    // Skipping locked rows keeps workers from waiting for each other, and the limit keeps a backlog from timing out.
    let query = owner.query(
        "DELETE FROM deltafan.moved_rows WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM deltafan.moved_rows
            WHERE (pipeline, sink) = ($1, $2) AND kept_at < now() - make_interval(secs => $3)
            LIMIT 50000 FOR UPDATE SKIP LOCKED))",
    );
    tx.execute(query.bind(retention.min(MAX_RETENTION).as_secs_f64())).await.map(drop)
}
