//! What the sink's topics hold: their newest changes, and those that the sink has yet to take.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use deltafan_core::{Change, Class, Destination, Failure, Offset, Partition};
use deltafan_debezium::Decoded;
use deltafan_engine::decoder_for;
use deltafan_engine::ports::{Checkpoints, Extent, Extents};

use super::Verifier;

/// How many of each partition's last records are read for its newest changes.
const SAMPLE: i64 = 10;

pub type Ranges = BTreeMap<Partition, Range<Offset>>;

impl Verifier<'_> {
    pub(super) async fn extents(&self) -> Result<Extents, Failure> {
        let subscription = &self.config.subscription;
        let mut partitions = subscription.resolve(self.cluster).await?.partitions();
        // A transaction topic has no rows.
        partitions.retain(|partition| !subscription.implied.contains(&*partition.topic));
        self.cluster.extents(&partitions).await
    }

    pub(super) async fn checkpoints(&self) -> Result<Checkpoints, Failure> {
        let name_the_replica =
            |failure: Failure| Failure { message: format!("the replica: {}", failure.message), ..failure };
        self.replica.checkpoints().await.map_err(name_the_replica)
    }

    /// What the sink has not taken of the extents.
    pub(super) async fn backlog(&self, extents: &Extents) -> Result<Ranges, Failure> {
        let checkpoints = self.checkpoints().await?;
        let unread = extents.iter().map(|(partition, Extent { start, end, .. })| {
            let reached = checkpoints.get(partition).map_or(*start, |checkpoint| checkpoint.offset.max(*start));
            (partition.clone(), reached..*end)
        });
        Ok(unread.filter(|(_, range)| !range.is_empty()).collect())
    }

    pub(super) async fn newest_changes(&self, extents: &Extents, each: impl FnMut(Change)) -> Result<(), Failure> {
        let last = extents.iter().map(|(partition, Extent { start, end, .. })| {
            (partition.clone(), Offset(end.0 - SAMPLE).max(*start)..*end)
        });
        self.changes(last.collect(), each).await
    }

    /// Passes over what cannot be decoded, as the sink writes no row for that either.
    pub(super) async fn changes(&self, ranges: Ranges, mut each: impl FnMut(Change)) -> Result<(), Failure> {
        let mut decoder = decoder_for(self.decoding, &Destination::Replica(self.replica.clone()));
        let mut records = self.cluster.records(&self.sink.group, ranges)?;
        let mut flattened = HashMap::new();
        while let Some(record) = records.next().await? {
            // A tombstone at the start of a range may be a delete.
            let flattened = flattened.entry(record.origin.partition.clone()).or_insert(true);
            match decoder.decode(&record, flattened).await {
                Ok(Decoded::Change(change)) => each(change),
                Err(failure) if failure.class != Class::Rejected && record.value.is_some() => return Err(failure),
                Ok(Decoded::Skip(_)) | Err(_) => {}
            }
        }
        Ok(())
    }
}
