//! Chooses the records that a search for changes has to read.

use std::time::SystemTime;

use deltafan_core::{Failure, Origin};
use deltafan_engine::ports::{Extents, Ranges};
use deltafan_engine::search::{Search, Wanted, leave_out_other_partitions};
use deltafan_kafka::Cluster;

use crate::factory::Factory;

pub struct Scope<'a> {
    factory: &'a Factory,
    cluster: &'a Cluster,
    /// It is named to the brokers, but not joined.
    group: &'a str,
    pub wanted: Wanted,
    pub extents: Extents,
    pub ranges: Ranges,
}

impl<'a> Scope<'a> {
    /// The times are those of the records in Kafka.
    pub async fn find(
        (factory, cluster, group): (&'a Factory, &'a Cluster, &'a str),
        wanted: Wanted,
        [since, until]: [Option<SystemTime>; 2],
    ) -> Result<Self, Failure> {
        let subscription = &factory.config.subscription;
        let mut partitions = subscription.resolve(cluster).await?.partitions();
        partitions.retain(|partition| !subscription.implied.contains(&*partition.topic));
        let at = async |time| match time {
            Some(time) => cluster.offsets_at(&partitions, time).await.map(Some),
            None => Ok(None),
        };
        let (extents, since, until) = tokio::try_join!(cluster.extents(&partitions), at(since), at(until))?;
        let mut ranges = Ranges::new();
        for (partition, all) in &extents {
            let [start, end] = [(&since, all.start), (&until, all.end)].map(|(offsets, otherwise)| match offsets {
                Some(offsets) => offsets.get(partition).map_or(all.end, |offset| all.end.min(*offset)),
                None => otherwise,
            });
            ranges.insert(partition.clone(), start..end.max(start));
        }
        leave_out_other_partitions((cluster, group), &factory.decoding, &mut ranges, &wanted).await?;
        Ok(Self { factory, cluster, group, wanted, extents, ranges })
    }

    /// The oldest record of a partition, if older ones that would have been read are gone.
    pub fn cut_off(&self) -> Option<Origin> {
        let mut starts = self.ranges.iter().map(|(partition, range)| partition.at(range.start));
        starts.find(|at| at.offset.0 > 0 && self.extents.get(&at.partition).is_some_and(|all| all.start == at.offset))
    }

    pub fn search(&self) -> Result<Search, Failure> {
        Search::new(
            (self.cluster, self.group),
            &self.factory.decoding,
            (self.ranges.clone(), &self.extents),
            self.wanted.clone(),
        )
    }
}
