//! Fetches the records of evicted entries again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use deltafan_core::{Failure, Offset, Origin, Record};

use super::window::Slot;
use crate::ports::{FetchPosition, Fetched, Log, Positions, Prefetch};

const READ_BYTES: usize = 256 << 10;

pub type Reread = Vec<(Slot, Record)>;

/// It reads each partition from the first record that is wanted to the last, and keeps only those.
pub async fn fetch(log: Arc<dyn Log>, mut wanted: BTreeMap<Origin, Slot>) -> Result<Reread, Failure> {
    let start = |at: &Origin| (at.partition.clone(), FetchPosition { offset: at.offset, leader_epoch: None });
    let mut from = Positions::new();
    from.extend(wanted.keys().rev().map(start));
    let mut unfinished: BTreeSet<_> = from.keys().cloned().collect();
    let (mut reader, mut found) = (log.read(from, Prefetch::Shared)?, Vec::new());
    while !wanted.is_empty() {
        for Fetched { record, .. } in reader.read(READ_BYTES).await? {
            let Origin { partition, offset } = &record.origin;
            let mut of_partition = wanted.range(partition.at(Offset(0))..).map(|(at, _)| at);
            match of_partition.next().filter(|at| at.partition == *partition) {
                Some(next) if next.offset < *offset => return Err(gone(next)),
                Some(_) => found.extend(wanted.remove(&record.origin).map(|slot| (slot, record))),
                None if unfinished.remove(partition) => reader.set_paused(partition, true)?,
                None => {}
            }
        }
        // A reader with a backlog is always ready, and other sinks share this thread.
        tokio::task::yield_now().await;
    }
    Ok(found)
}

/// The next session finds out whether that is a gap.
fn gone(at: &Origin) -> Failure {
    Failure::outage("kafka_offset_gone", format!("the record at {at} is no longer in its topic"))
}
