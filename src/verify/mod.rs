//! Finds out whether a replica equals its source, while changes flow.
//!
//! Each of the sink's `tables` gets a `table_check`. Its scan yields mismatches, most of which merely have a change on
//! its way. They are compared again until they are equal, or until the pipeline has passed a `sync_point` that was set
//! after they were seen, as `settle` describes. What the `topics` still hold for the sink tells which rows it has yet
//! to write.

mod cutover;
mod dropped_tables;
mod mismatch;
mod repair_guard;
mod report;
mod settle;
mod sync_point;
mod table_check;
mod tables;
mod topics;

use std::sync::Arc;
use std::time::Duration;

use deltafan_core::{Class, Failure, ReplicaSink, Secret};
use deltafan_debezium as debezium;
use deltafan_engine::pattern::Patterns;
use deltafan_engine::selection::Selection;
use deltafan_kafka::Cluster;
use deltafan_postgres::PostgresSink;
use deltafan_postgres::verify::{Comparison, ConnectorScope, RepairClaims, Scan};

pub use self::report::{RowDifference, TableReport, TableStatus, VerifyReport};
use self::table_check::TableCheck;
use crate::config::{Config, ConfigError, SinkConfig};
use crate::factory::Factory;
use crate::rewind::ensure_stopped;

/// When there are this many, they are settled before the scan goes on.
const MAX_MISMATCHES: usize = 100_000;

#[derive(Default)]
pub struct Request {
    /// The tables to compare. None means all.
    pub only: Patterns,
    /// The connector's slot. Otherwise all of the database's have to catch up.
    pub slot: Option<String>,
    /// The connector's `topic.prefix`, where the topics do not tell.
    pub topic_prefix: Option<String>,
    /// How long mismatches are watched.
    pub max_wait: Duration,
    /// The most rows that are listed for a table.
    pub limit: usize,
    pub repair: bool,
    /// Whether to repair where that may do harm.
    pub force: bool,
}

/// How far a run has come.
pub enum Progress<'a> {
    Scanning { table: &'a str, rows: u64, expected: u64 },
    Settling { mismatches: usize },
}

pub struct Verifier<'a> {
    config: &'a Config,
    sink: &'a SinkConfig,
    decoding: &'a debezium::Settings,
    selection: Selection,
    replica: Arc<dyn ReplicaSink>,
    comparison: Comparison<'a>,
    cluster: &'a Cluster,
    request: Request,
}

/// What lasts from one round of settling to the next.
struct Run<'a> {
    checks: Vec<TableCheck<'a>>,
    /// Only in a repair.
    claims: Option<RepairClaims>,
    /// Why no more is repaired in any table.
    repair_refusal: Option<Failure>,
    /// Why the pipeline did not catch up once. It is not waited for again.
    delay: Option<String>,
    assumed_idle: bool,
    /// Until the mismatches are compared again.
    pause: Duration,
    observer: &'a dyn Fn(Progress<'_>),
}

impl<'a> Verifier<'a> {
    pub fn new(
        (factory, sink, postgres): (&'a Factory, &'a SinkConfig, &'a Arc<PostgresSink>),
        source: &Secret,
        cluster: &'a Cluster,
        request: Request,
    ) -> Result<Self, ConfigError> {
        let Factory { config, decoding, .. } = factory;
        let upstream = ConnectorScope { publication: decoding.publication.clone(), skipped: decoding.skipped() };
        let comparison = Comparison::new(postgres, source, upstream)
            .map_err(|failure| ConfigError::new(format!("--source: {failure}")))?;
        Ok(Self {
            config,
            sink,
            decoding,
            selection: factory.selection(sink),
            replica: postgres.clone(),
            comparison,
            cluster,
            request,
        })
    }

    pub async fn run(&self, observer: &dyn Fn(Progress<'_>)) -> Result<VerifyReport, Failure> {
        // A server that cannot be used at all is one failure, and not one for each table.
        self.slots().await?;
        self.checkpoints().await?;
        self.selection.discover_tables().await?;
        let tables = self.tables().await?;
        let not_comparable = tables.not_comparable.into_iter().filter(|(id, _)| self.is_chosen(id));
        let mut reports: Vec<_> =
            not_comparable.map(|(id, why)| TableReport { obstacle: Some(why), ..TableReport::new(&id) }).collect();
        let mut checks = Vec::new();
        for table in tables.present.iter().filter(|table| self.is_chosen(&table.id)) {
            let report = TableReport::new(&table.id);
            match self.comparison.pair(table, &tables.present, &self.selection).await {
                Ok(mut pair) => {
                    pair.repair_risk.take_if(|_| self.request.force);
                    checks.push(TableCheck::new(pair, report, self.request.limit));
                }
                Err(failure) if failure.class == Class::Outage => return Err(failure),
                Err(failure) => reports.push(TableReport { obstacle: Some(failure.to_string()), ..report }),
            }
        }

        let claims = if self.request.repair { Some(self.claims().await?) } else { None };
        let mut run = Run {
            checks,
            claims,
            repair_refusal: None,
            delay: None,
            assumed_idle: false,
            pause: Duration::ZERO,
            observer,
        };
        for index in 0..run.checks.len() {
            self.scan(&mut run, index).await?;
        }
        self.settle(&mut run).await?;

        reports.extend(run.checks.into_iter().map(|check| check.report));
        reports.sort_by(|one, other| one.table.cmp(&other.table));
        Ok(VerifyReport { tables: reports, assumed_idle: run.assumed_idle })
    }

    async fn claims(&self) -> Result<RepairClaims, Failure> {
        ensure_stopped(self.cluster, self.sink).await?;
        self.comparison.claim_partitions().await
    }

    async fn scan(&self, run: &mut Run<'_>, index: usize) -> Result<(), Failure> {
        let mut scan = Scan::new(&run.checks[index].pair);
        loop {
            let check = &mut run.checks[index];
            let chunk = scan.next(&check.pair).await;
            let Some(chunk) = check.skip_table_on_failure(chunk)?.flatten() else {
                check.is_scanned = true;
                return Ok(());
            };
            check.add_scanned(chunk);

            let rows = run.checks.iter().map(|check| check.report.rows).sum();
            let expected = run.checks.iter().map(|check| check.pair.estimate.max(check.report.rows)).sum();
            (run.observer)(Progress::Scanning { table: &run.checks[index].report.table, rows, expected });
            if run.mismatches() >= MAX_MISMATCHES {
                self.settle(run).await?;
            }
        }
    }
}

impl Run<'_> {
    fn mismatches(&self) -> usize {
        self.checks.iter().map(|check| check.mismatches.len()).sum()
    }
}
