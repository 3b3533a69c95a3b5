//! How far a sink has come in each partition.

use std::collections::BTreeMap;

use deltafan_core::{Advance, Checkpoint, Claim, Failure, Offset, Partition};
use sqlx::AssertSqlSafe;

use super::{MetadataOwner, promotions};
use crate::connection::{Query, Statement, Transaction};

type CheckpointRow = (String, i32, i64, i64, String);

/// What [`store`] does to a partition that has a checkpoint already.
#[derive(Clone, Copy, Debug)]
pub enum OnConflict {
    Leave,
    /// End the earlier claims, and keep the position.
    Claim,
    /// End the earlier claims, and move the position.
    Replace,
}

pub async fn load(tx: &mut Transaction<'_>, owner: &MetadataOwner) -> Result<BTreeMap<Partition, Claim>, Failure> {
    let sql = "SELECT topic, partition, epoch, next_offset, state FROM deltafan.checkpoints
               WHERE (pipeline, sink) = ($1, $2)";
    tx.send(owner.statement(sql, &[])).await.map(claims)
}

/// For each partition that has been read beyond its checkpoint, how far.
pub async fn read_ahead(
    tx: &mut Transaction<'_>,
    owner: &MetadataOwner,
) -> Result<BTreeMap<Partition, Offset>, Failure> {
    let query = owner.query(
        "SELECT topic, partition, read_until FROM deltafan.checkpoints
         WHERE (pipeline, sink) = ($1, $2) AND read_until > next_offset",
    );
    let rows: Vec<(String, i32, i64)> = tx.fetch(query).await?;
    Ok(rows.into_iter().map(|(topic, number, until)| (Partition::new(topic, number), Offset(until))).collect())
}

/// Stores checkpoints, and returns the claims on those that it made or changed.
pub async fn store(
    tx: &mut Transaction<'_>,
    owner: &MetadataOwner,
    checkpoints: &BTreeMap<Partition, Checkpoint>,
    existing: OnConflict,
) -> Result<BTreeMap<Partition, Claim>, Failure> {
    promotions::ensure_none(tx, owner, None).await?;
    let on_conflict = match existing {
        OnConflict::Leave => "NOTHING",
        OnConflict::Claim => "UPDATE SET epoch = stored.epoch + 1",
        OnConflict::Replace => {
            "UPDATE SET epoch = stored.epoch + 1, next_offset = excluded.next_offset, state = excluded.state,
                        updated_at = now()"
        }
    };
    let query = owner.query(AssertSqlSafe(format!(
        "INSERT INTO deltafan.checkpoints AS stored (pipeline, sink, epoch, topic, partition, next_offset, state)
         SELECT $1, $2, 1, * FROM unnest($3, $4, $5, $6)
         ON CONFLICT (pipeline, sink, topic, partition) DO {on_conflict}
         RETURNING topic, partition, epoch, next_offset, state"
    )));
    tx.fetch(bind(query, checkpoints.iter())).await.map(claims)
}

/// Ends every claim, so that a worker that is stalled rather than gone cannot commit, and returns the new ones.
pub async fn claim_all(tx: &mut Transaction<'_>, owner: &MetadataOwner) -> Result<BTreeMap<Partition, Claim>, Failure> {
    let checkpoints = load(tx, owner).await?.into_iter().map(|(partition, claim)| (partition, claim.checkpoint));
    store(tx, owner, &checkpoints.collect(), OnConflict::Claim).await
}

/// Moves checkpoints by compare-and-set. It has a row for each that was where it was expected.
pub fn advance(owner: &MetadataOwner, advances: &[Advance]) -> Statement<()> {
    let (topics, numbers, offsets) = destinations(advances);
    let (states, epochs, from): (Vec<_>, Vec<_>, Vec<_>) =
        advances.iter().map(|it| (it.to.state.as_str(), it.from.epoch, it.from.checkpoint.offset.0)).collect();
    owner.statement(
        "UPDATE deltafan.checkpoints AS stored
         SET next_offset = move.to_offset, state = move.state, updated_at = now(),
             read_until = greatest(read_until, move.to_offset)
         FROM unnest($3, $4, $5, $6, $7, $8) AS move (topic, partition, to_offset, state, epoch, from_offset)
         WHERE (pipeline, sink, stored.topic, stored.partition) = ($1, $2, move.topic, move.partition)
           AND (stored.epoch, stored.next_offset) = (move.epoch, move.from_offset)
         RETURNING true",
        &[&topics, &numbers, &offsets, &states, &epochs, &from],
    )
}

/// The topics, the partitions, and the offsets that they move to.
pub(super) fn destinations(advances: &[Advance]) -> (Vec<&str>, Vec<i64>, Vec<i64>) {
    advances.iter().map(|it| (&*it.partition.topic, i64::from(it.partition.number), it.to.offset.0)).collect()
}

/// Binds `$3` to `$6`: the topics, partitions, offsets and states.
fn bind<'a>(query: Query<'a>, checkpoints: impl Iterator<Item = (&'a Partition, &'a Checkpoint)> + Clone) -> Query<'a> {
    let states: Vec<_> = checkpoints.clone().map(|(_, at)| &*at.state).collect();
    bind_offsets(query, checkpoints).bind(states)
}

/// Binds `$3` to `$5`: the topics, partitions and offsets.
pub(super) fn bind_offsets<'a>(
    query: Query<'a>,
    checkpoints: impl Iterator<Item = (&'a Partition, &'a Checkpoint)>,
) -> Query<'a> {
    let (topics, numbers, offsets): (Vec<_>, Vec<_>, Vec<_>) =
        checkpoints.map(|(partition, at)| (&*partition.topic, partition.number, at.offset.0)).collect();
    query.bind(topics).bind(numbers).bind(offsets)
}

fn claims(rows: Vec<CheckpointRow>) -> BTreeMap<Partition, Claim> {
    let claim = |(topic, number, epoch, offset, state): CheckpointRow| {
        (Partition::new(topic, number), Claim { epoch, checkpoint: Checkpoint { offset: Offset(offset), state } })
    };
    rows.into_iter().map(claim).collect()
}
