//! How far sinks are behind, as Kafka tells it. It needs no running process.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use deltafan_core::{Checkpoint, Failure, Offset, Origin, Partition};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::config::{Config, SinkConfig};
use crate::delivery::ports::{Checkpoints, Extent, Group, Offsets, Topics};
use crate::delivery::{Start, check_checkpoint};
use crate::kafka::{Cluster, Subscription};
use crate::pipeline::SinkGroup;

/// The offsets that a sink has yet to settle, in the partitions that have any.
type Backlog = BTreeMap<Partition, Range<Offset>>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Behind {
    /// Counted by offsets, so those that compaction or retention has removed count too.
    pub records: u64,
    /// The age in Kafka of the oldest of them that is still there.
    pub seconds: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Lag {
    #[serde(flatten)]
    pub total: Behind,
    /// Only those in which the sink is behind.
    pub topics: BTreeMap<String, Behind>,
    /// Set if records went before the sink had read them.
    #[serde(skip)]
    pub gap: Option<Failure>,
}

/// What is known of a sink's position besides its group's offsets, and outranks them.
pub enum Known {
    /// The partitions that a running worker holds.
    Settled(Offsets),
    /// All of a replica's own checkpoints. After a restore they are behind the group's.
    Stored(Checkpoints),
}

pub struct Survey {
    pub topics: Topics,
    pub lags: BTreeMap<String, Lag>,
}

pub struct Surveyor {
    cluster: Arc<Cluster>,
    subscription: Subscription,
    sinks: BTreeMap<String, Watched>,
    /// When the records were written at which the sinks last stood, so that a stuck sink costs one read.
    written: BTreeMap<Origin, SystemTime>,
    retentions: BTreeMap<String, Duration>,
    retentions_read: Option<(Instant, Topics)>,
}

struct Watched {
    group: SinkGroup,
    group_id: String,
    start: Start,
}

impl Surveyor {
    pub fn new(config: &Config, sinks: &[&SinkConfig], cluster: Arc<Cluster>) -> Result<Self, Failure> {
        let watched = |sink: &&SinkConfig| {
            let group = SinkGroup::new(cluster.clone(), sink, watch::Sender::default().subscribe())?;
            Ok((sink.name.clone(), Watched { group, group_id: sink.group.clone(), start: sink.policy.start }))
        };
        Ok(Self {
            sinks: sinks.iter().map(watched).collect::<Result<_, Failure>>()?,
            subscription: config.subscription.clone(),
            cluster,
            written: BTreeMap::new(),
            retentions: BTreeMap::new(),
            retentions_read: None,
        })
    }

    /// `known` is by sink.
    pub async fn survey(&mut self, known: &BTreeMap<String, Known>) -> Result<Survey, Failure> {
        let topics = self.subscription.resolve(&self.cluster).await?;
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

        let (mut lags, mut written) = (BTreeMap::new(), BTreeMap::new());
        for ((name, sink), position) in self.sinks.iter().zip(positions) {
            let (backlog, gap) = position.map(|position| backlog(name, &position, &extents)).unwrap_or_default();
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
        Ok(Survey { topics, lags })
    }

    /// By sink, the greatest share of a topic's retention that its lag there has used up. A sink that lags in a topic
    /// whose retention may not be read has none, and one that has missed records has at least 1.
    pub async fn retention_used(&mut self, survey: &Survey) -> BTreeMap<String, f64> {
        const KEEP: Duration = Duration::from_secs(60);
        if self.retentions_read.as_ref().is_none_or(|(at, topics)| at.elapsed() > KEEP || *topics != survey.topics) {
            let names: Vec<_> = survey.topics.0.keys().map(|name| &**name).collect();
            if let Ok(retentions) = self.cluster.retentions(&names).await {
                self.retentions = retentions;
            }
            self.retentions_read = Some((Instant::now(), survey.topics.clone()));
        }
        let share = |most: f64, (topic, behind): (&String, &Behind)| {
            let retention = Duration::max(*self.retentions.get(topic)?, Duration::from_millis(1));
            Some(most.max(Duration::from_secs(behind.seconds).div_duration_f64(retention)))
        };
        let used = |(name, lag): (&String, &Lag)| {
            let used = lag.topics.iter().try_fold(0.0, share);
            Some((name.clone(), if lag.gap.is_some() { used.unwrap_or_default().max(1.0) } else { used? }))
        };
        survey.lags.iter().filter_map(used).collect()
    }

    /// When the first record of each range was written, by the range's start.
    async fn heads(&self, sink: &Watched, ranges: Backlog) -> Result<BTreeMap<Origin, SystemTime>, Failure> {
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

impl Watched {
    /// `None` if the sink will start at whatever the ends are at its first run.
    async fn position(&self, partitions: &[Partition], known: Option<&Known>) -> Result<Option<Checkpoints>, Failure> {
        if let Some(Known::Stored(stored)) = known
            && (!stored.is_empty() || self.start == Start::Earliest)
        {
            return Ok(Some(stored.clone()));
        }
        let mut position = self.group.committed(partitions).await?;
        if let Some(Known::Settled(settled)) = known {
            for (partition, &offset) in settled {
                position.entry(partition.clone()).or_insert(Checkpoint { offset, state: String::new() }).offset =
                    offset;
            }
        }
        let is_unpinned = self.start == Start::Latest && position.is_empty() && !self.group.past().await?.has_run;
        Ok((!is_unpinned).then_some(position))
    }
}

/// Also says if the sink cannot go on from its position.
fn backlog(sink: &str, position: &Checkpoints, extents: &BTreeMap<Partition, Extent>) -> (Backlog, Option<Failure>) {
    let (mut backlog, mut first_gap) = (Backlog::new(), None);
    for (partition, extent) in extents {
        let mut from = extent.start;
        if let Some(checkpoint) = position.get(partition) {
            let gap = check_checkpoint(sink, partition, checkpoint, extent).err();
            // Any other gap means that the offset is of a former topic.
            if gap.is_none() || checkpoint.offset < extent.start {
                from = checkpoint.offset;
            }
            first_gap = first_gap.or(gap);
        }
        backlog.extend((from < extent.end).then(|| (partition.clone(), from..extent.end)));
    }
    (backlog, first_gap)
}

impl Lag {
    fn of(backlog: &Backlog, age: impl Fn(&Partition) -> Option<Duration>) -> Self {
        let mut lag = Self::default();
        for (partition, range) in backlog {
            let seconds = age(partition).unwrap_or_default().as_secs();
            for behind in [&mut lag.total, lag.topics.entry(partition.topic.to_string()).or_default()] {
                behind.records += range.end.0.abs_diff(range.start.0);
                behind.seconds = behind.seconds.max(seconds);
            }
        }
        lag
    }
}
