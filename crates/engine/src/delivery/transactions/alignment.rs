//! Finds out whether a sink's checkpoints lie between two transactions, and makes them count as if they did.

use std::collections::BTreeMap;
use std::time::Duration;

use deltafan_core::{Failure, Partition};
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::topic_state::TopicState;
use super::topics::TransactionTopics;
use crate::delivery::progress::Progress;
use crate::ports::{Checkpoints, Extent, Log};

/// Long enough for the END of every change that was in Kafka before it to have followed.
const END_DELAY: Duration = Duration::from_secs(1);

/// Stored with a checkpoint that lies between two transactions. One without it may lie anywhere.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Alignment {
    /// What comes before this offset may belong to transactions of which a part was applied or skipped.
    pub from: i64,
    /// A digest of `source.topics`. A table that is added to those brings changes whose ENDs have been passed.
    pub topics: u64,
    /// Only for the transaction topic.
    #[serde(rename = "ledger", default, skip_serializing_if = "Option::is_none")]
    pub topic_state: Option<TopicState>,
}

/// One alignment for each partition, and whether they are new.
///
/// After `consistency = "row"`, a rewind, `start = "latest"`, the topics' retention or a change of `source.topics`,
/// some transactions have lost a part. What the topics hold by now is then applied as it comes, and transactions are
/// whole from there on.
pub async fn at_start(
    log: &dyn Log,
    names: &TransactionTopics,
    (stored, start): (&Checkpoints, &BTreeMap<Partition, Progress>),
) -> Result<(Vec<Alignment>, bool), Failure> {
    let beginning = names.beginning();
    let still_valid = |checkpoint| Progress::alignment_of(checkpoint).filter(|found| found.topics == beginning.topics);
    if let Some(found) = stored.values().map(still_valid).collect() {
        return Ok((found, false));
    }
    if start.values().all(|progress| progress.offset.0 == 0) {
        return Ok((vec![beginning; start.len()], true));
    }
    warn!(
        "the sink does not stand between two transactions, so it delivers changes one by one until it has caught up \
         with what the topics hold now"
    );
    let partitions: Vec<_> = start.keys().cloned().collect();
    let earlier = log.extents(&partitions).await?;
    tokio::time::sleep(END_DELAY).await;
    let later = log.extents(&partitions).await?;
    let applied = start.values().flat_map(|progress| &progress.marks).map(|mark| mark.latest_commit).max();
    let align = |((partition, earlier), (_, later)): ((Partition, Extent), (_, Extent))| {
        if partition.topic == names.boundaries {
            Alignment { from: later.end.0, topic_state: Some(TopicState::unaligned(applied.unwrap_or(0))), ..beginning }
        } else {
            Alignment { from: earlier.end.0, topic_state: None, ..beginning }
        }
    };
    Ok((earlier.into_iter().zip(later).map(align).collect(), true))
}
