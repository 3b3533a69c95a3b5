//! Places in Kafka, without a Kafka client.

use std::fmt;
use std::sync::Arc;

/// A record's place in its partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Offset(pub i64);

impl Offset {
    /// The offset that follows this one.
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

impl fmt::Display for Offset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One partition of one topic, shown as `topic[2]`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Partition {
    /// The topic's name.
    pub topic: Arc<str>,
    /// The partition's number, from 0.
    pub number: i32,
}

impl Partition {
    /// Names a partition.
    pub fn new(topic: impl Into<Arc<str>>, number: i32) -> Self {
        Self { topic: topic.into(), number }
    }

    /// The place of one record in this partition.
    pub fn at(&self, offset: Offset) -> Origin {
        Origin { partition: self.clone(), offset }
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]", self.topic, self.number)
    }
}

/// Where a record was read, shown as `topic[2]@18340`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Origin {
    /// The record's partition.
    pub partition: Partition,
    /// The record's offset.
    pub offset: Offset,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.partition, self.offset)
    }
}

impl std::str::FromStr for Origin {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (partition, offset) = text.trim().rsplit_once("]@")?;
            let (topic, number) = partition.rsplit_once('[').filter(|(topic, _)| !topic.is_empty())?;
            Some(Partition::new(topic, number.parse().ok()?).at(Offset(offset.parse().ok()?)))
        };
        parse().ok_or("write it as TOPIC[PARTITION]@OFFSET, such as 'dbserver1.public.orders[2]@18340'")
    }
}

/// How far a sink has come in one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    /// The next record to read. Everything before it is settled.
    pub offset: Offset,
    /// What the delivery loop knew about the partition at that offset. It carries its own format version, and a
    /// sink stores it untouched.
    pub state: String,
}
