//! Finds out whether a replica's checkpoints lie between two transactions, and makes them count as if they did.

use std::collections::BTreeMap;
use std::time::Duration;

use deltafan_core::{Failure, Partition};
use tracing::warn;

use super::ledger::{Alignment, Ledger};
use crate::delivery::ports::{Checkpoints, Extent, Log};
use crate::delivery::progress::Progress;

/// Long enough for the END of every change that was in Kafka before it to have followed.
const SETTLING: Duration = Duration::from_secs(1);

/// For a partition that is read from its very first record.
pub const FROM_THE_BEGINNING: Alignment = Alignment { from: 0, ledger: None };

/// One alignment for each partition, and whether they are new.
///
/// After `consistency = "row"`, a rewind, `start = "latest"` or the topics' retention, some transactions have lost a
/// part. What the topics hold by now is then applied as it comes, and transactions are whole from there on.
pub async fn alignments(
    log: &dyn Log,
    boundaries: &str,
    (stored, start): (&Checkpoints, &BTreeMap<Partition, Progress>),
) -> Result<(Vec<Alignment>, bool), Failure> {
    if let Some(found) = stored.values().map(Progress::alignment_of).collect() {
        return Ok((found, false));
    }
    if start.values().all(|progress| progress.offset.0 == 0) {
        return Ok((vec![FROM_THE_BEGINNING; start.len()], true));
    }
    warn!(
        "the sink does not stand between two transactions, so a reader may see a part of one until it has caught up \
         with what the topics hold now"
    );
    let partitions: Vec<_> = start.keys().cloned().collect();
    let earlier = log.extents(&partitions).await?;
    tokio::time::sleep(SETTLING).await;
    let later = log.extents(&partitions).await?;
    let applied = start.values().flat_map(|progress| &progress.marks).map(|mark| mark.latest_commit / 1_000).max();
    let align = |((partition, earlier), (_, later)): ((Partition, Extent), (_, Extent))| {
        if *partition.topic == *boundaries {
            Alignment { from: later.end.0, ledger: applied.map(Ledger::after) }
        } else {
            Alignment { from: earlier.end.0, ledger: None }
        }
    };
    Ok((earlier.into_iter().zip(later).map(align).collect(), true))
}
