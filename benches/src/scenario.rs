//! What is measured, at what size, and who takes part.

use std::fmt;
use std::time::Duration;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::debezium::Encoding;
use crate::workload::{Layout, Pattern, Workload};

/// Changes a second that are appended to Kafka in [`Scenario::Latency`].
pub const APPEND_RATE: u32 = 1_000;
/// Transactions a second that the source commits in [`Scenario::EndToEnd`].
pub const COMMIT_RATE: u32 = 500;
/// The round trip to the replica of [`Contender::DeltafanDistant`].
pub const DISTANCE: Duration = Duration::from_millis(20);
/// In [`Scenario::IdleSinks`].
pub const IDLE_SINKS: usize = 50;

#[derive(Clone, Copy, PartialEq, Eq, Hash, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scenario {
    /// A snapshot of eight-column payments, into a replica
    Snapshot,
    /// Inserts, updates and deletes over many keys
    Mixed,
    /// Updates of 100 keys
    HotKeys,
    /// Mixed changes of 50 tables
    Tables,
    /// Mixed changes of rows with 64 columns
    Wide,
    /// The mixed changes, to the peer with a small heap
    SmallHeap,
    /// A tenth of the snapshot
    SmallSnapshot,
    /// The small snapshot, of which the replica refuses one row in 1,000
    BadRows,
    /// The same with one row in 100
    ManyBadRows,
    /// Mixed changes of 5 tables
    FewTables,
    /// Mixed changes in 40 partitions in place of 4
    ManyPartitions,
    /// A snapshot into a quorum queue
    Rabbitmq,
    /// A snapshot to a webhook
    Webhook,
    /// The same, where the webhook always answers 503 for one row in 100
    WebhookBadRows,
    /// The plain webhook's snapshot, as PUTs with a path, a header and a body of their own
    WebhookShaped,
    /// A small snapshot to a webhook that takes 20 ms
    SlowWebhook,
    /// A larger one to the same, in batches of 100
    SlowWebhookBatches,
    /// From an append to Kafka until the row is visible
    Latency,
    /// From a commit at the source, through Debezium, until all three sinks have it
    EndToEnd,
    /// Three sinks with nothing to do
    Idle,
    /// Fifty webhooks with nothing to do
    IdleSinks,
    /// A replica whose rules name one table of ten
    OneTable,
    /// One webhook of 500 topics in which nothing happens
    IdleTopics,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Contender {
    /// deltafan, on JSON with schemas
    Deltafan,
    /// deltafan, on Avro
    DeltafanAvro,
    /// deltafan, on JSON with schemas that is compressed with zstd
    DeltafanZstd,
    /// deltafan with consistency = "transaction", on JSON with schemas and transaction metadata
    DeltafanTransactions,
    /// deltafan with mode = "history", on JSON with schemas
    DeltafanHistory,
    /// deltafan, on JSON with schemas, with a replica that is 20 ms away
    DeltafanDistant,
    /// Debezium's JDBC sink
    Peer,
    /// From memory: COPY to a staging table, then an upsert
    FloorCopy,
    /// From memory: an upsert of unnested arrays
    FloorUnnest,
    /// From memory: COPY straight into the table, which is no upsert and so counts toward no target
    PlainCopy,
    /// A consumer that discards
    FloorConsumer,
    /// From memory: a confirming publisher, or an HTTP client
    FloorClient,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Size {
    Full,
    Quick,
}

impl Scenario {
    /// Those in which deltafan, the peer and the floor all fill a replica.
    pub const COMPARED: [Self; 5] = [Self::Snapshot, Self::Mixed, Self::HotKeys, Self::Tables, Self::Wide];

    pub fn contenders(self) -> &'static [Contender] {
        use Contender::*;
        match self {
            Self::Snapshot => &[
                Deltafan,
                DeltafanAvro,
                DeltafanZstd,
                DeltafanHistory,
                DeltafanDistant,
                Peer,
                FloorCopy,
                FloorUnnest,
                PlainCopy,
                FloorConsumer,
            ],
            Self::Mixed => &[
                Deltafan,
                DeltafanAvro,
                DeltafanTransactions,
                DeltafanHistory,
                DeltafanDistant,
                Peer,
                FloorCopy,
                FloorUnnest,
            ],
            Self::HotKeys | Self::Tables | Self::Wide => &[Deltafan, DeltafanAvro, Peer, FloorCopy, FloorUnnest],
            Self::Rabbitmq | Self::Webhook => &[Deltafan, FloorClient],
            Self::Latency => &[Deltafan, Peer],
            Self::SmallHeap => &[Peer],
            Self::SmallSnapshot
            | Self::BadRows
            | Self::ManyBadRows
            | Self::WebhookBadRows
            | Self::WebhookShaped
            | Self::SlowWebhook
            | Self::SlowWebhookBatches
            | Self::FewTables
            | Self::ManyPartitions
            | Self::EndToEnd
            | Self::Idle
            | Self::IdleSinks
            | Self::IdleTopics
            | Self::OneTable => &[Deltafan],
        }
    }

    pub fn workload(self, size: Size) -> Workload {
        let of = |pattern, changes| Workload {
            name: self.to_string().replace('-', "_"),
            pattern,
            changes,
            layout: Layout::Payment,
            tables: 1,
            partitions: 4,
            bad_row_every: None,
        };
        let backlog = |pattern, changes| of(pattern, size.backlog(changes));
        let live = |rate| of(Pattern::Inserts, (rate * size.seconds()) as usize);
        match self {
            Self::Snapshot => backlog(Pattern::Snapshot, 1_000_000),
            Self::Mixed => backlog(Pattern::Mixed, 300_000),
            Self::HotKeys => backlog(Pattern::HotKeys, 100_000),
            Self::Tables => Workload { tables: 50, partitions: 1, ..backlog(Pattern::Mixed, 100_000) },
            Self::Wide => Workload { layout: Layout::Wide, ..backlog(Pattern::Mixed, 30_000) },
            Self::SmallSnapshot => backlog(Pattern::Snapshot, 100_000),
            Self::BadRows => Workload { bad_row_every: Some(1_000), ..backlog(Pattern::Snapshot, 100_000) },
            Self::ManyBadRows => Workload { bad_row_every: Some(100), ..backlog(Pattern::Snapshot, 100_000) },
            Self::FewTables => Workload { tables: 5, partitions: 1, ..backlog(Pattern::Mixed, 100_000) },
            Self::ManyPartitions => Workload { partitions: 40, ..backlog(Pattern::Mixed, 300_000) },
            Self::Rabbitmq => backlog(Pattern::Snapshot, 30_000),
            Self::Webhook | Self::WebhookShaped => backlog(Pattern::Snapshot, 60_000),
            Self::SlowWebhook => of(Pattern::Snapshot, 8_000),
            Self::SlowWebhookBatches => backlog(Pattern::Snapshot, 300_000),
            Self::WebhookBadRows => Workload { bad_row_every: Some(100), ..backlog(Pattern::Snapshot, 60_000) },
            Self::Latency => live(APPEND_RATE),
            Self::EndToEnd => live(COMMIT_RATE),
            Self::SmallHeap => Self::Mixed.workload(size),
            Self::Idle | Self::IdleSinks => of(Pattern::Inserts, 100),
            Self::IdleTopics => Workload { tables: 500, partitions: 1, ..of(Pattern::Inserts, 1_000) },
            Self::OneTable => Workload { tables: 10, partitions: 1, ..backlog(Pattern::Snapshot, 500_000) },
        }
    }
}

impl Contender {
    pub fn encoding(self) -> Encoding {
        match self {
            Self::DeltafanAvro => Encoding::Avro,
            Self::DeltafanZstd => Encoding::ZstdJson,
            Self::DeltafanTransactions => Encoding::TransactionalJson,
            _ => Encoding::Json,
        }
    }
}

impl Size {
    /// With fewer than a few batches, nothing would be left to time after the warm-up.
    fn backlog(self, changes: usize) -> usize {
        match self {
            Self::Full => changes,
            Self::Quick => (changes / 5).max(20_000),
        }
    }

    /// How long a scenario lasts that goes by the clock.
    pub fn seconds(self) -> u32 {
        match self {
            Self::Full => 10,
            Self::Quick => 5,
        }
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_name(self, formatter)
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_name(self, formatter)
    }
}

fn write_name(value: &impl ValueEnum, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
    formatter.write_str(value.to_possible_value().ok_or(fmt::Error)?.get_name())
}
