//! What `trace` and `resend` share: naming changes, choosing what to read for them, and showing how far that has come.

use std::convert::Infallible;
use std::io::IsTerminal;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use deltafan_core::{Failure, TableId};
use deltafan_engine::ports::{Extents, Ranges};
use deltafan_engine::search::{Counts, Search, Wanted, leave_out_other_partitions};
use deltafan_kafka::Cluster;

use super::progress::Bar;
use super::remark;
use crate::factory::Factory;

const BAR_INTERVAL: Duration = Duration::from_millis(200);
/// Without a terminal, so many of those pass between two lines.
const LINE_EVERY: u32 = 25;

pub fn table(text: &str) -> Result<TableId, &'static str> {
    match text.trim().split_once('.') {
        Some((schema, name)) if !schema.is_empty() && !name.is_empty() => {
            Ok(TableId { schema: schema.into(), name: name.into(), ..TableId::default() })
        }
        _ => Err("write it as schema.table, such as public.orders"),
    }
}

/// The records that have to be read.
pub struct Scope<'a> {
    factory: &'a Factory,
    cluster: &'a Cluster,
    /// It is named to the brokers, but not joined.
    group: &'a str,
    wanted: Wanted,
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
        // Without a topic of its own, a router may have sent the table to any.
        let own =
            factory.config.topic_prefix().zip(wanted.table()).map(|(it, table)| factory.decoding.topic_of(it, table));
        if let Some(own) = own.filter(|own| partitions.iter().any(|partition| *partition.topic == **own)) {
            partitions.retain(|partition| *partition.topic == own);
        }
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
        let is_cut = |(partition, range): &(_, &std::ops::Range<_>)| {
            extents.get(*partition).is_some_and(|all| all.start.0 > 0 && all.start == range.start)
        };
        if let Some((partition, range)) = ranges.iter().find(is_cut) {
            remark(format_args!("Kafka no longer has the records before {}", partition.at(range.start)));
        }
        Ok(Self { factory, cluster, group, wanted, extents, ranges })
    }

    pub fn search(&self) -> Result<Search, Failure> {
        Search::new((self.cluster, self.group), &self.factory.decoding, self.ranges.clone(), self.wanted.clone())
    }

    /// Shows how far a search has come while the work goes on, and then what was read.
    pub async fn watch<T>(&self, counts: Arc<Counts>, work: impl Future<Output = T>) -> T {
        let result = tokio::select! {
            result = work => result,
            never = self.show_progress(&counts) => match never {},
        };
        let [read, unreadable] = [&counts.read, &counts.unreadable].map(|count| count.load(Ordering::Relaxed));
        remark(format_args!("read {read} records, from {} of {} partitions", self.ranges.len(), self.extents.len()));
        if unreadable > 0 {
            remark(format_args!("{unreadable} of them cannot be decoded at all; `deltafan check` may say why"));
        }
        result
    }

    async fn show_progress(&self, counts: &Counts) -> Infallible {
        let total = self.ranges.values().map(|range| range.end.0.abs_diff(range.start.0)).sum();
        let (bar, mut ticks) = (Bar::new("reading"), 0);
        loop {
            tokio::time::sleep(BAR_INTERVAL).await;
            let read = counts.read.load(Ordering::Relaxed);
            bar.show(read, total, "");
            ticks = (ticks + 1) % LINE_EVERY;
            if ticks == 0 && !std::io::stderr().is_terminal() {
                remark(format_args!("read {read} of {total} records"));
            }
        }
    }
}
