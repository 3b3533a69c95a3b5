//! Where a rewind goes.

use std::time::SystemTime;

use deltafan_core::{Failure, Offset, Partition};
use deltafan_engine::ports::{Extent, Extents, Offsets};
use deltafan_kafka::{Cluster, GroupMember};

use super::stopped::ensure_empty;

#[derive(Clone, Debug)]
pub enum Target {
    Earliest,
    Latest,
    /// The first record that Kafka has stamped with this time or a later one.
    Time(SystemTime),
    /// Where another consumer group has stopped.
    Group(String),
}

impl Target {
    /// An offset within each extent.
    pub(super) async fn locate(&self, cluster: &Cluster, extents: &Extents) -> Result<Offsets, Failure> {
        let partitions: Vec<_> = extents.keys().cloned().collect();
        let each = |offset: &dyn Fn(&Partition, &Extent) -> Offset| {
            extents.iter().map(|(partition, extent)| (partition.clone(), offset(partition, extent))).collect()
        };
        match self {
            Self::Earliest => Ok(each(&|_, extent| extent.start)),
            Self::Latest => Ok(each(&|_, extent| extent.end)),
            Self::Time(time) => {
                let found = cluster.offsets_at(&partitions, *time).await?;
                Ok(each(&|partition, extent| found.get(partition).map_or(extent.end, |at| extent.end.min(*at))))
            }
            Self::Group(group) => {
                ensure_empty(cluster, group, "stop its consumers first; a paused connector is still a member").await?;
                let committed = GroupMember::new(cluster, group)?.committed(&partitions).await?;
                let take_over = |(partition, extent): (&Partition, &Extent)| {
                    let offset = committed.get(partition).map(|checkpoint| checkpoint.offset);
                    Ok((partition.clone(), committed_offset(group, partition, offset, extent)?))
                };
                extents.iter().map(take_over).collect()
            }
        }
    }
}

fn committed_offset(
    group: &str,
    partition: &Partition,
    offset: Option<Offset>,
    extent: &Extent,
) -> Result<Offset, Failure> {
    let Extent { start, end, .. } = *extent;
    match offset {
        Some(offset) if (start..=end).contains(&offset) => Ok(offset),
        Some(offset) => {
            let message =
                format!("the group {group} is at offset {offset} of {partition}, which holds only {start} to {end}");
            Err(Failure::blocked("gap", message)
                .with_fix("move the other partitions with --topic, and this one to earliest"))
        }
        // Kafka Connect commits nothing for a partition that has never held a record, and there is only one place.
        None if end == Offset(0) => Ok(end),
        None => Err(Failure::blocked("no_offsets", format!("the group {group} has no offset for {partition}"))
            .with_fix("check the name (Kafka Connect's is connect-<connector>), or name its topics with --topic")),
    }
}
