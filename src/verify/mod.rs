//! Finds out whether a replica equals its source, while changes flow.
//!
//! Each of the sink's `tables` is a `case`. Its scan yields suspects, most of which merely have a change on its way.
//! They are watched until they are equal, or until the pipeline has passed a `barrier` that was raised after they were
//! seen, as `settle` describes. What the `topics` still hold for the sink tells which rows it has yet to write.

mod barrier;
mod case;
mod caution;
mod gone;
mod report;
mod settle;
mod suspect;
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

use self::case::Case;
pub use self::report::{Listed, Report, TableReport, Verdict};
use crate::config::{Config, ConfigError, SinkConfig};
use crate::factory::Factory;
use crate::rewind::ensure_stopped;

/// When there are this many, they are settled before the scan goes on.
const MAX_SUSPECTS: usize = 100_000;

pub struct Request {
    /// The tables to compare. None means all.
    pub only: Patterns,
    /// The connector's slot. Otherwise all of the database's have to catch up.
    pub slot: Option<String>,
    /// The connector's `topic.prefix`, where the topics do not tell.
    pub topic_prefix: Option<String>,
    /// How long suspects are watched.
    pub patience: Duration,
    /// The most rows that are listed for a table.
    pub limit: usize,
    pub repair: bool,
    /// Whether to repair in spite of doubts.
    pub force: bool,
}

/// How far a run has come.
pub enum Progress<'a> {
    Scanning { table: &'a str, rows: u64, expected: u64 },
    Settling { suspects: usize },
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

/// What lasts from one settling to the next.
struct Run<'a> {
    cases: Vec<Case<'a>>,
    /// Only in a repair.
    fence: Option<RepairClaims>,
    /// Why no more is repaired in any table.
    doubt: Option<Failure>,
    /// Why the pipeline did not catch up once. It is not waited for again.
    delay: Option<String>,
    assumed_idle: bool,
    /// Until the suspects are looked at again.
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

    pub async fn run(&self, observer: &dyn Fn(Progress<'_>)) -> Result<Report, Failure> {
        // A server that cannot be used at all is one failure, and not one for each table.
        self.slots().await?;
        self.checkpoints().await?;
        self.selection.discover_tables().await?;
        let tables = self.tables().await?;
        let unfit = tables.unfit.into_iter().filter(|(id, _)| self.is_chosen(id));
        let mut reports: Vec<_> =
            unfit.map(|(id, why)| TableReport { obstacle: Some(why), ..TableReport::new(&id) }).collect();
        let mut cases = Vec::new();
        for table in tables.present.iter().filter(|table| self.is_chosen(&table.id)) {
            let report = TableReport::new(&table.id);
            match self.comparison.pair(table, &tables.present, &self.selection).await {
                Ok(mut pair) => {
                    pair.repair_risk.take_if(|_| self.request.force);
                    cases.push(Case::new(pair, report, self.request.limit));
                }
                Err(failure) if failure.class == Class::Outage => return Err(failure),
                Err(failure) => reports.push(TableReport { obstacle: Some(failure.to_string()), ..report }),
            }
        }

        let fence = if self.request.repair { Some(self.fence().await?) } else { None };
        let mut run =
            Run { cases, fence, doubt: None, delay: None, assumed_idle: false, pause: Duration::ZERO, observer };
        for index in 0..run.cases.len() {
            self.scan(&mut run, index).await?;
        }
        self.settle(&mut run).await?;

        reports.extend(run.cases.into_iter().map(|case| case.report));
        reports.sort_by(|one, other| one.table.cmp(&other.table));
        Ok(Report { tables: reports, assumed_idle: run.assumed_idle })
    }

    async fn fence(&self) -> Result<RepairClaims, Failure> {
        ensure_stopped(self.cluster, self.sink).await?;
        self.comparison.claim_partitions().await
    }

    async fn scan(&self, run: &mut Run<'_>, index: usize) -> Result<(), Failure> {
        let mut scan = Scan::new(&run.cases[index].pair);
        loop {
            let case = &mut run.cases[index];
            let stretch = scan.next(&case.pair).await;
            let Some(stretch) = case.unless_unfit(stretch)?.flatten() else {
                case.is_scanned = true;
                return Ok(());
            };
            case.admit(stretch);

            let rows = run.cases.iter().map(|case| case.report.rows).sum();
            let expected = run.cases.iter().map(|case| case.pair.estimate.max(case.report.rows)).sum();
            (run.observer)(Progress::Scanning { table: &run.cases[index].report.table, rows, expected });
            if run.suspects() >= MAX_SUSPECTS {
                self.settle(run).await?;
            }
        }
    }
}

impl Run<'_> {
    fn suspects(&self) -> usize {
        self.cases.iter().map(|case| case.suspects.len()).sum()
    }
}
