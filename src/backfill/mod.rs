//! Refills one sink with a table's rows, while changes flow.
//!
//! A `snapshot` has the connector send the rows, and is over when the sink has them. In a replica, `removal` then takes
//! away the rows that did not come. [`deltafan_engine::backfill`] keeps the rows from the other sinks.

mod removal;
mod snapshot;
mod topics;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use deltafan_core::{Failure, Op, Origin, TableId};
use deltafan_debezium::Format;
use deltafan_engine::SinkSpec;
use deltafan_engine::dead_letter::OpenLetterIndex;
use deltafan_kafka::Cluster;
use deltafan_postgres::PostgresSink;
use deltafan_postgres::sweep::BACKFILL;
use tokio::sync::OnceCell;

use crate::connector::SignalTopics;
use crate::factory::Factory;

pub struct Request {
    /// Without its database.
    pub table: TableId,
    /// SQL that chooses rows.
    pub condition: Option<String>,
    /// How long the connector may stand still.
    pub max_wait: Duration,
}

/// The operator.
pub trait Observer {
    /// How far it has come.
    fn progress(&self, text: &str);

    /// What it waits for, if that may need a hand.
    fn advise(&self, text: &str);

    fn allows_removal(&self, rows: u64) -> bool;
}

#[derive(Debug, Default)]
pub struct Report {
    /// How many the connector read. It counts anew when it restarts.
    pub rows: u64,
    pub removed: u64,
    pub not_removed_because: Option<String>,
    /// The open letters of the table's records since the backfill began.
    pub dead_letters: usize,
}

pub struct Backfiller<'a> {
    factory: &'a Factory,
    sink: SinkSpec,
    /// Set if the sink is a replica.
    postgres: Option<&'a PostgresSink>,
    cluster: Arc<Cluster>,
    /// The connector's `topic.prefix`.
    source: &'a str,
    topics: SignalTopics<'a>,
    /// Those of the pipeline's topics that cannot hold the table.
    foreign_topics: OnceCell<BTreeSet<Arc<str>>>,
    request: Request,
    observer: &'a dyn Observer,
}

impl<'a> Backfiller<'a> {
    /// Refuses what the configuration rules out.
    pub fn new(
        (factory, sink, postgres): (&'a Factory, SinkSpec, Option<&'a PostgresSink>),
        request: Request,
        observer: &'a dyn Observer,
    ) -> Result<Self, Failure> {
        let config = &factory.config;
        let topics = config.connector.signal_topics(config.topic_prefix().unwrap_or("<topic.prefix>"))?;
        let source = config.topic_prefix().ok_or_else(|| {
            refusal("the topics do not tell which connector to signal", "give its topic.prefix in [source.connector]")
        })?;
        if !sink.selection.wants_table(&request.table) {
            let message = format!("sink \"{}\" does not read {}", sink.name, request.table);
            return Err(refusal(message, "check its tables and exclude_tables"));
        }
        if !sink.selection.takes(Op::Snapshot) {
            return Err(refusal(
                format!("sink \"{}\" takes no snapshot rows", sink.name),
                "add \"snapshot\" to its operations",
            ));
        }
        let mut flattening = config.connector.transforms().filter(|transform| transform.flattens());
        let is_flattened = factory.decoding.format == Format::Flattened || flattening.next().is_some();
        let has_other_streams = config.sinks.iter().any(|other| other.name != sink.name && !other.rules.is_replica);
        if is_flattened && has_other_streams && !factory.decoding.added_fields.values().any(|field| field == "op") {
            return Err(refusal(
                "flattened rows without their operation cannot be told from changes, so every sink would get them",
                "put op in the transformation's add.fields, and copy that setting to [source.connector]",
            ));
        }
        Ok(Self {
            cluster: Arc::new(Cluster::new(&config.kafka)?),
            factory,
            sink,
            postgres,
            source,
            topics,
            foreign_topics: OnceCell::new(),
            request,
            observer,
        })
    }

    pub async fn run(&self) -> Result<Report, Failure> {
        if let Some(postgres) = self.postgres {
            self.try_removal(postgres).await?;
        }
        let snapshot = self.snapshot(self.request.condition.as_deref()).await?;
        let mut report = Report { rows: snapshot.rows, ..Report::default() };
        if let Some(postgres) = self.postgres {
            match self.remove_gone_rows(postgres, &snapshot).await? {
                Ok(removed) => report.removed = removed,
                Err(why) => report.not_removed_because = Some(why),
            }
        }
        let ranges = self.ranges_since(&snapshot.backfill).await?;
        let letters =
            OpenLetterIndex::new(&self.factory.config.name, [&self.sink], self.cluster.clone()).refresh().await?;
        let is_within = |at: &Origin| ranges.get(&at.partition).is_some_and(|range| range.contains(&at.offset));
        report.dead_letters =
            letters.iter().filter(|letter| *letter.sink == self.sink.name && is_within(&letter.origin)).count();
        Ok(report)
    }
}

fn refusal(message: impl Into<String>, fix: impl Into<String>) -> Failure {
    Failure::blocked(BACKFILL, message).with_fix(fix)
}
