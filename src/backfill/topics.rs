//! The topics that carry the table, and how far the sink has come in them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use deltafan_core::{Failure, Partition};
use deltafan_engine::backfill::Backfill;
use deltafan_engine::ports::{Checkpoints, Extent, Extents, Kafka, Ranges, whole};
use deltafan_engine::search::{Wanted, leave_out_other_partitions};

use super::{Backfiller, refusal};

impl Backfiller<'_> {
    /// A router may send the table to any topic that the pipeline reads, also beside one that is named after it.
    pub(super) async fn extents(&self) -> Result<Extents, Failure> {
        let subscription = &self.factory.config.subscription;
        let mut partitions = subscription.resolve(&*self.cluster).await?.partitions();
        partitions.retain(|partition| !subscription.implied.contains(&*partition.topic));
        let foreign = self.foreign_topics.get_or_try_init(|| self.foreign_among(&partitions)).await?;
        partitions.retain(|partition| !foreign.contains(&partition.topic));
        self.cluster.extents(&partitions).await
    }

    /// The topics that are known to be other tables' own. Without a topic of the table's, none is.
    async fn foreign_among(&self, partitions: &[Partition]) -> Result<BTreeSet<Arc<str>>, Failure> {
        let (decoding, table) = (&self.factory.decoding, &self.request.table);
        let own = decoding.topic_of(self.source, table);
        let (of_own, others): (Vec<_>, Vec<_>) = partitions.iter().cloned().partition(|it| *it.topic == own);
        if of_own.is_empty() {
            return Ok(BTreeSet::new());
        }
        let (mut ranges, rows) =
            (whole(&self.cluster.extents(&others).await?), Wanted::Rows(table.clone(), Vec::new()));
        leave_out_other_partitions((&*self.cluster, &self.sink.group), decoding, &mut ranges, &rows).await?;
        Ok(others.into_iter().filter(|partition| !ranges.contains_key(partition)).map(|it| it.topic).collect())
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
