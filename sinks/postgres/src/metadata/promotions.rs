//! The fence that keeps a promoted replica from being written again.

use deltafan_core::Failure;

use super::MetadataOwner;
use crate::code;
use crate::connection::Transaction;
use crate::names::{TableName, literal};

pub async fn fence(tx: &mut Transaction<'_>, owner: &MetadataOwner, targets: &[&TableName]) -> Result<(), Failure> {
    let query = owner.query("INSERT INTO deltafan.promotions (pipeline, sink, target_tables) VALUES ($1, $2, $3)");
    tx.execute(query.bind(Vec::from_iter(targets.iter().map(ToString::to_string)))).await.map(drop)
}

/// Refuses a sink that was promoted, and under any other name a target that was.
pub async fn ensure_none(
    tx: &mut Transaction<'_>,
    owner: &MetadataOwner,
    target: Option<&TableName>,
) -> Result<(), Failure> {
    let query = owner.query(
        "SELECT pipeline, sink, promoted_at::timestamptz(0)::text FROM deltafan.promotions
         WHERE (pipeline, sink) = ($1, $2) OR $3 = ANY (target_tables)",
    );
    let found: Option<(String, String, String)> = tx.fetch(query.bind(target.map(ToString::to_string))).await?.pop();
    let Some((pipeline, sink, at)) = found else { return Ok(()) };
    let message =
        format!("the replica of sink \"{sink}\" was promoted at {at}, and its tables are now the application's");
    Err(Failure::blocked(code::PROMOTED, message).with_fix(format!(
        "remove the sink; only to overwrite the application's writes with the old source's, run: DELETE FROM \
         deltafan.promotions WHERE (pipeline, sink) = ({}, {});",
        literal(&pipeline),
        literal(&sink)
    )))
}
