//! All that the engine needs of Kafka, narrow enough to be simulated.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use deltafan_core::{Change, Checkpoint, Failure, Headers, Offset, Origin, Partition, Record};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub type Checkpoints = BTreeMap<Partition, Checkpoint>;
pub type Extents = BTreeMap<Partition, Extent>;
pub type Ranges = BTreeMap<Partition, Range<Offset>>;
pub type Offsets = BTreeMap<Partition, Offset>;
pub type Positions = BTreeMap<Partition, FetchPosition>;
/// The partitions that were truncated before a position, each with the first offset that was cut off if it is known.
pub type Truncations = BTreeMap<Partition, Option<Offset>>;

/// The next offset to read, and the leader epoch in whose log the offsets before it were read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FetchPosition {
    pub offset: Offset,
    pub leader_epoch: Option<i32>,
}

/// The source topics.
#[async_trait]
pub trait Log: Send + Sync {
    /// The topics that exist, kept up to date.
    fn topics(&self) -> watch::Receiver<Topics>;

    /// What the partitions hold right now.
    async fn extents(&self, partitions: &[Partition]) -> Result<Extents, Failure>;

    /// Starts to read. It joins no group.
    fn read(&self, from: Positions, prefetch: Prefetch) -> Result<Box<dyn Reader>, Failure>;

    async fn truncations(&self, positions: Positions) -> Result<Truncations, Failure>;

    /// Looks at offsets that gave a reader no record, and at some of those that follow.
    async fn audit(&self, partition: &Partition, hole: Range<Offset>) -> Result<Audit, Failure>;

    /// How many records a reader gets from these offsets now.
    async fn count(&self, partition: &Partition, offsets: Range<Offset>) -> Result<i64, Failure>;
}

/// What a stretch of a partition's log holds, aborted records and transaction markers included.
#[derive(Clone, Debug)]
pub struct Audit {
    /// The first offsets that hold nothing at all. The audit ends there.
    pub removed: Option<Range<Offset>>,
    /// The offsets of transaction markers, in order.
    pub markers: Vec<Offset>,
    /// Unless the topic's `cleanup.policy` is known to rule it out.
    pub may_be_compacted: bool,
}

/// Where a reader keeps what it has fetched ahead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prefetch {
    /// Pausing a partition throws its records away, to be fetched again up to a second after it is resumed.
    Shared,
    /// That takes more memory, but pausing costs nothing.
    PerPartition,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Topics(pub BTreeMap<Arc<str>, Topic>);

impl Topics {
    pub fn partitions(&self) -> Vec<Partition> {
        let of_topic = |(name, topic): (&Arc<str>, &Topic)| {
            (0..).take(topic.partitions).map(|number| Partition::new(name.clone(), number)).collect::<Vec<_>>()
        };
        self.0.iter().flat_map(of_topic).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topic {
    /// Differs when a topic of the same name is made again. Brokers before Kafka 2.8 have none.
    pub id: Option<String>,
    pub partitions: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Extent {
    /// The oldest offset that is still there.
    pub start: Offset,
    /// The offset after the newest record that may be read.
    pub end: Offset,
    /// Grows with each new leader of the partition. Brokers before Kafka 2.1 have none.
    pub leader_epoch: Option<i32>,
    pub topic: Topic,
}

/// All that the partitions hold.
pub fn whole(extents: &Extents) -> Ranges {
    extents.iter().map(|(partition, all)| (partition.clone(), all.start..all.end)).collect()
}

/// What the partitions have gained since an earlier look. It is `None` without one, and if anything but appending may
/// have happened: a new leader may have another log.
pub fn appended(then: &Extents, now: &Extents) -> Option<Ranges> {
    let has_only_grown = |(partition, then): (&Partition, &Extent)| {
        now.get(partition).is_some_and(|now| then.end <= now.end && *now == Extent { end: now.end, ..then.clone() })
    };
    let unread = |(partition, now): (&Partition, &Extent)| {
        (partition.clone(), then.get(partition).map_or(now.start, |then| then.end)..now.end)
    };
    (!then.is_empty() && then.iter().all(has_only_grown)).then(|| now.iter().map(unread).collect())
}

/// The least ranges that hold these records.
pub fn spanning<'a>(places: impl IntoIterator<Item = &'a Origin>) -> Ranges {
    let mut ranges = Ranges::new();
    for at in places {
        let range = ranges.entry(at.partition.clone()).or_insert(at.offset..at.offset);
        *range = range.start.min(at.offset)..range.end.max(at.offset.next());
    }
    ranges
}

/// A record, and the leader epoch in which it was written.
pub struct Fetched {
    pub record: Record,
    pub leader_epoch: Option<i32>,
}

/// Reads partitions in order. It fetches only a bounded amount ahead, so not calling it is back-pressure enough.
#[async_trait]
pub trait Reader: Send {
    /// Waits for a record, then adds those already fetched up to about `bytes`. Dropping the call loses nothing.
    async fn read(&mut self, bytes: usize) -> Result<Vec<Fetched>, Failure>;

    /// Offsets before which every record has been returned. They also pass transaction markers.
    fn positions(&self) -> Positions;

    fn set_paused(&mut self, partition: &Partition, paused: bool) -> Result<(), Failure>;

    /// Pauses a partition for good, under [`Prefetch::Shared`].
    fn leave(&mut self, partition: &Partition) -> Result<(), Failure> {
        self.set_paused(partition, true)
    }
}

/// One sink's consumer group.
#[async_trait]
pub trait Group: Send + Sync {
    /// Joins the group if need be, and waits for this member's next share. Dropping the call loses nothing.
    async fn assignment(&self) -> Result<Assignment, Failure>;

    async fn committed(&self, partitions: &[Partition]) -> Result<Checkpoints, Failure>;

    async fn commit(&self, checkpoints: Checkpoints) -> Result<(), Failure>;

    async fn history(&self) -> Result<GroupHistory, Failure>;

    /// Notes that the group has run, and has offsets in these partitions. Delivery does not depend on the note, so a
    /// failure is only logged.
    async fn remember(&self, partitions: TopicIds);

    /// Notes the group's offsets as those before which it may have read nothing, unless that has been done. Only a
    /// trace depends on the note.
    async fn remember_beginning(&self, _partitions: &[Partition]) {}
}

/// For each partition, the id of its topic.
pub type TopicIds = BTreeMap<Partition, Option<String>>;

/// What is noted of a group apart from its offsets, which expire, and which Kafka deletes with their topic.
#[derive(Clone, Debug, Default)]
pub struct GroupHistory {
    pub has_run: bool,
    pub partitions: TopicIds,
}

/// Partitions that are this member's until it drops the assignment.
pub struct Assignment {
    pub partitions: Vec<Partition>,
    /// The group wants them back, and waits for the drop.
    pub revoked: CancellationToken,
    /// The group has already given them to someone else. Never set without `revoked`.
    pub lost: CancellationToken,
    /// Tells the group of the drop.
    pub _release: Box<dyn Send + Sync>,
}

/// One sink's dead-letter topic.
#[async_trait]
pub trait DeadLetterWriter: Send + Sync {
    /// Returns once the letter is durable.
    async fn write_letter(&self, record: &Record, failure: &Failure, attempts: u32) -> Result<(), Failure>;
}

/// The rows of a stream sink that have open letters, under `on_bad_record = "hold_row"`.
#[async_trait]
pub trait RowHolds: Send + Sync {
    /// Reads the open letters, which another process may have written. It comes before each session.
    async fn load(&self) -> Result<(), Failure>;

    /// What is to become of a change, given its record's key, if it is not to be sent.
    fn of(&self, change: &Change, key: Option<&[u8]>) -> Option<Hold>;

    /// A letter is about to be written. It holds its row from now on.
    fn begin_letter(&self, record: &Record, change: Option<&Change>, failure: &Failure);

    /// That letter is durable.
    fn end_letter(&self, origin: &Origin);
}

/// Why a change is not sent when its turn has come.
pub enum Hold {
    /// It is to become a letter, behind an open one.
    Letter(Failure),
    /// The letters before it are about to be delivered.
    Wait,
}

/// The records that an operator wants one sink to pass as letters, if they fail.
#[async_trait]
pub trait SkipRequests: Send + Sync {
    async fn refresh(&self) -> Result<(), Failure>;

    /// Who wants a record skipped, and why. `record` is called only if there is a request for its place.
    fn find(&self, at: &Origin, record: &dyn Fn() -> Option<Record>) -> Option<String>;
}

/// The whole cluster, for the work beside a sink's own reading: dead letters, and looks at the source topics.
///
/// Where a method takes a `group`, that is named to the brokers, for their access rules, but not joined.
#[async_trait]
pub trait Kafka: Send + Sync {
    /// The names of all topics that we may see.
    async fn topic_names(&self) -> Result<Vec<String>, Failure>;

    /// Those of the named topics that exist.
    async fn describe(&self, names: Vec<String>) -> Result<Topics, Failure>;

    async fn extents(&self, partitions: &[Partition]) -> Result<Extents, Failure>;

    /// Those of all partitions of the named topics that exist.
    async fn extents_of(&self, topics: Vec<String>) -> Result<Extents, Failure> {
        self.extents(&self.describe(topics).await?.partitions()).await
    }

    /// Starts to read each partition's range.
    fn records(&self, group: &str, ranges: Ranges) -> Result<Box<dyn Records>, Failure>;

    /// Starts to read all that a topic holds now, which is nothing if it does not exist.
    async fn records_of(&self, group: &str, topic: &str) -> Result<Box<dyn Records>, Failure> {
        self.records(group, whole(&self.extents_of(vec![topic.to_owned()]).await?))
    }

    async fn has_members(&self, group: &str) -> Result<bool, Failure>;

    fn offsets_of(&self, group: &str) -> Result<Box<dyn CommittedOffsets>, Failure>;

    async fn create_if_missing(&self, topic: &NewTopic<'_>) -> Result<(), Failure>;

    /// Deletes each partition's records before its offset.
    async fn delete_before(&self, offsets: &Offsets) -> Result<(), Failure>;

    fn producer(&self) -> Box<dyn Producer>;
}

/// Makes a client, for work that most runs never do.
pub type Connect = Box<dyn Fn() -> Result<Box<dyn Kafka>, Failure> + Send + Sync>;

/// A topic of one partition, which takes records of any size.
pub struct NewTopic<'a> {
    pub name: &'a str,
    /// What it must have.
    pub properties: &'a [(&'a str, &'a str)],
    /// Properties, each with values from the best down. It gets the first that the cluster allows, or the default.
    pub preferences: &'a [(&'a str, &'a [&'a str])],
}

/// The records of fixed ranges, in each partition's order.
#[async_trait]
pub trait Records: Send {
    /// The next record, or `None` once every range is read. Brokers that stay silent are a failure, not an end.
    async fn next(&mut self) -> Result<Option<Record>, Failure>;

    /// Returns no more of a partition's records.
    fn leave(&mut self, partition: &Partition) -> Result<(), Failure>;
}

/// A group's offsets, seen from outside the group.
#[async_trait]
pub trait CommittedOffsets: Send + Sync {
    async fn committed(&self, partitions: &[Partition]) -> Result<Checkpoints, Failure>;
}

#[async_trait]
pub trait Producer: Send + Sync {
    /// Returns once every in-sync replica has the record.
    async fn send(
        &self,
        topic: &str,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &Headers,
    ) -> Result<(), Failure>;
}
