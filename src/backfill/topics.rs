//! The topics that carry the table, and how far the sink has come in them.

use std::collections::BTreeMap;

use deltafan_core::Failure;
use deltafan_engine::backfill::Backfill;
use deltafan_engine::ports::{Checkpoints, Extent, Extents, Kafka, Ranges};

use super::{Backfiller, refusal};

impl Backfiller<'_> {
    /// Those of the table's own topic. Without one, a router may send it to any that the pipeline reads.
    pub(super) async fn extents(&self) -> Result<Extents, Failure> {
        let subscription = &self.factory.config.subscription;
        let mut partitions = subscription.resolve(&*self.cluster).await?.partitions();
        let own = self.factory.decoding.topic_of(self.source, &self.request.table);
        let has_own = partitions.iter().any(|partition| *partition.topic == own);
        partitions.retain(|it| if has_own { *it.topic == own } else { !subscription.implied.contains(&*it.topic) });
        self.cluster.extents(&partitions).await
    }

    /// Their ends, as a [`Backfill`] stores them.
    pub(super) async fn ends(&self) -> Result<BTreeMap<String, Vec<i64>>, Failure> {
        let mut ends = BTreeMap::<_, Vec<_>>::new();
        for (partition, extent) in self.extents().await? {
            ends.entry(partition.topic.to_string()).or_default().push(extent.end.0);
        }
        Ok(ends)
    }

    /// All that has been written to them since a backfill began.
    pub(super) async fn ranges_since(&self, backfill: &Backfill) -> Result<Ranges, Failure> {
        let range = |(partition, all): (_, Extent)| match backfill.first_offset(&partition) {
            first if (all.start..=all.end).contains(&first) => Ok((partition, first..all.end)),
            _ => Err(refusal(
                format!("{partition} no longer holds all of the snapshot"),
                "raise its retention, and backfill again",
            )),
        };
        self.extents().await?.into_iter().map(range).collect()
    }

    /// How many offsets the sink has to pass to reach the ends of the ranges.
    pub(super) async fn backlog(&self, ranges: &Ranges) -> Result<i64, Failure> {
        let checkpoints: Checkpoints = match self.sink.destination.as_ref().map_err(Clone::clone)?.replica() {
            Some(replica) => replica.checkpoints().await?,
            None => {
                self.cluster.offsets_of(&self.sink.group)?.committed(&Vec::from_iter(ranges.keys().cloned())).await?
            }
        };
        let reached = |partition| checkpoints.get(partition).map_or(0, |checkpoint| checkpoint.offset.0);
        Ok(ranges.iter().map(|(partition, range)| (range.end.0 - reached(partition)).max(0)).sum())
    }
}

pub fn records_in(ranges: &Ranges) -> u64 {
    ranges.values().map(|range| (range.end.0 - range.start.0).unsigned_abs()).sum()
}
