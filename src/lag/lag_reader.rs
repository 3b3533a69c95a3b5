//! Finds out where sinks stand, and how old the records are that they stand at.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use deltafan_core::{Checkpoint, Failure, Offset, Origin, Partition};
use deltafan_engine::Subscription;
use deltafan_engine::delivery::{Progress, Start, truncated, under_former_leaders};
use deltafan_engine::ports::{Checkpoints, Extent, FetchPosition, Group, Offsets, Truncations};
use deltafan_kafka::Cluster;

use super::{Backlog, Lag, LagSnapshot, backlog};
use crate::config::{Config, SinkConfig};
use crate::sink_group::SinkGroup;

/// What is known of a sink's position besides its group's offsets, and outranks them.
pub enum KnownPosition {
    /// The partitions that a running worker holds.
    Settled(Offsets),
    /// All of a replica's own checkpoints. After a restore they are behind the group's.
    Stored(Checkpoints),
}

pub struct LagReader {
    cluster: Arc<Cluster>,
    subscription: Subscription,
    sinks: BTreeMap<String, TrackedSink>,
    /// When the records were written at which the sinks last stood, so that a stuck sink costs one read.
    written: BTreeMap<Origin, SystemTime>,
    /// By sink and partition, the position that was last found intact and the leader epoch at that time, so that a
    /// quiet partition costs one probe for each new leader.
    intact: BTreeMap<(String, Partition), (FetchPosition, Option<i32>)>,
}

struct TrackedSink {
    group: SinkGroup,
    group_id: String,
    start: Start,
}

impl LagReader {
    pub fn new(config: &Config, sinks: &[&SinkConfig], cluster: Arc<Cluster>) -> Result<Self, Failure> {
        let tracked = |sink: &&SinkConfig| {
            let group = SinkGroup::unjoined(cluster.clone(), (config, sink))?;
            Ok((sink.name.clone(), TrackedSink { group, group_id: sink.group.clone(), start: sink.policy.start }))
        };
        Ok(Self {
            sinks: sinks.iter().map(tracked).collect::<Result<_, Failure>>()?,
            subscription: config.subscription.clone(),
            cluster,
            written: BTreeMap::new(),
            intact: BTreeMap::new(),
        })
    }

    /// `known` is by sink.
    pub async fn read(&mut self, known: &BTreeMap<String, KnownPosition>) -> Result<LagSnapshot, Failure> {
        let topics = self.subscription.resolve(&*self.cluster).await?;
        let partitions = topics.partitions();
        let mut positions = Vec::new();
        for (name, sink) in &self.sinks {
            positions.push(sink.position(&partitions, known.get(name)).await?);
        }
        // After the positions, so that one beyond its partition's end is surely of a former topic.
        let extents = self.cluster.extents(&partitions).await?;
        let now = SystemTime::now();
        // Whoever has come this far is less than a second behind, and no record has to be read to say so.
        let recent = self.cluster.offsets_at(&partitions, now - Duration::from_secs(1)).await.unwrap_or_default();

        let mut truncations = Vec::new();
        for (name, position) in self.sinks.keys().cloned().collect::<Vec<_>>().into_iter().zip(&positions) {
            truncations
                .push(self.truncations(&name, position.as_ref().unwrap_or(&Checkpoints::new()), &extents).await?);
        }

        let (mut lags, mut written) = (BTreeMap::new(), BTreeMap::new());
        for (((name, sink), position), truncations) in self.sinks.iter().zip(positions).zip(truncations) {
            let (mut backlog, mut gap) =
                position.map(|position| backlog(name, &position, &extents)).unwrap_or_default();
            for (partition, from) in truncations {
                gap.get_or_insert_with(|| truncated(name, &partition, from));
                let unread = extents.get(&partition).map(|extent| from.unwrap_or(extent.start)..extent.end);
                backlog.extend(unread.map(|unread| (partition, unread)));
            }
            let still_there = |(partition, range): (&Partition, &Range<Offset>)| {
                Some((partition.clone(), range.start.max(extents.get(partition)?.start)..range.end))
            };
            let readable: Backlog = backlog.iter().filter_map(still_there).collect();
            let mut unread = readable.clone();
            unread.retain(|partition, range| {
                let head = partition.at(range.start);
                written.extend(self.written.remove_entry(&head));
                !written.contains_key(&head) && recent.get(partition).is_none_or(|recent| range.start < *recent)
            });
            written.extend(self.heads(sink, unread).await?);
            let age = |partition: &Partition| {
                now.duration_since(*written.get(&partition.at(readable.get(partition)?.start))?).ok()
            };
            lags.insert(name.clone(), Lag { gap, ..Lag::of(&backlog, age) });
        }
        self.written = written;
        Ok(LagSnapshot { topics, lags })
    }

    async fn truncations(
        &mut self,
        sink: &str,
        position: &Checkpoints,
        extents: &BTreeMap<Partition, Extent>,
    ) -> Result<Truncations, Failure> {
        let entry = |partition: &Partition, at: FetchPosition| {
            ((sink.to_owned(), partition.clone()), (at, extents.get(partition).and_then(|extent| extent.leader_epoch)))
        };
        let mut unchecked = under_former_leaders(position, extents);
        unchecked.retain(|partition, at| {
            let (key, now) = entry(partition, *at);
            self.intact.get(&key) != Some(&now)
        });
        let truncations = self.cluster.truncations(unchecked.clone()).await?;
        unchecked.retain(|partition, _| !truncations.contains_key(partition));
        self.intact.extend(unchecked.iter().map(|(partition, at)| entry(partition, *at)));
        Ok(truncations)
    }

    /// When the first record of each range was written, by the range's start.
    async fn heads(&self, sink: &TrackedSink, ranges: Backlog) -> Result<BTreeMap<Origin, SystemTime>, Failure> {
        let (mut records, mut heads) = (self.cluster.records(&sink.group_id, ranges.clone())?, BTreeMap::new());
        while let Some(record) = records.next().await? {
            let partition = &record.origin.partition;
            records.leave(partition)?;
            let millis = record.timestamp.and_then(|millis| u64::try_from(millis).ok());
            let at = millis.and_then(|millis| SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(millis)));
            heads.extend(ranges.get(partition).map(|range| partition.at(range.start)).zip(at));
        }
        Ok(heads)
    }
}

impl TrackedSink {
    /// `None` if the sink will start at whatever the ends are at its first run.
    async fn position(
        &self,
        partitions: &[Partition],
        known: Option<&KnownPosition>,
    ) -> Result<Option<Checkpoints>, Failure> {
        if let Some(KnownPosition::Stored(stored)) = known
            && (!stored.is_empty() || self.start == Start::Earliest)
        {
            return Ok(Some(stored.clone()));
        }
        let mut position = self.group.committed(partitions).await?;
        if let Some(KnownPosition::Settled(settled)) = known {
            for (partition, &offset) in settled {
                let checkpoint =
                    position.entry(partition.clone()).or_insert(Checkpoint { offset, state: String::new() });
                *checkpoint = Progress::moved(checkpoint, offset);
            }
        }
        let is_unpinned =
            self.start == Start::Latest && position.is_empty() && !self.group.read_history().await?.has_run;
        Ok((!is_unpinned).then_some(position))
    }
}
