//! `deltafan verify`.

use std::time::Duration;

use deltafan_core::{Failure, List};
use deltafan_kafka::Cluster;
use deltafan_postgres::verify::DifferenceKind;
use serde::Serialize;

use super::progress::Bar;
use super::source::SourceFlags;
use super::{Error, Global, say, say_json};
use crate::verify::{Progress, Request, RowDifference, TableReport, TableStatus, Verifier, VerifyReport};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: SourceFlags,
    /// Compare only this table, as the source's schema.table; * is a wildcard; may be repeated
    #[arg(long = "table", value_name = "NAME")]
    tables: Vec<String>,
    /// Mend the rows that differ; the sink must be stopped
    #[arg(long)]
    repair: bool,
    /// Repair also where that may do harm; first read why a run without it refuses
    #[arg(long, requires = "repair")]
    force: bool,
    /// How long to wait for Debezium and the sink to catch up with rows that differ
    #[arg(long, value_name = "DURATION", default_value = "3m", value_parser = humantime::parse_duration)]
    wait: Duration,
    /// The most rows to list for each table; the rest are counted
    #[arg(long, value_name = "COUNT", default_value_t = 100)]
    limit: usize,
    /// The connector's slot.name [default: every logical slot of the database]
    #[arg(long, value_name = "NAME")]
    slot: Option<String>,
    /// The connector's topic.prefix, where the topics do not tell
    #[arg(long, value_name = "NAME")]
    topic_prefix: Option<String>,
}

#[derive(Serialize)]
struct JsonVerifyReport<'a> {
    sink: &'a str,
    ok: bool,
    assumed_idle: bool,
    tables: Vec<JsonTable<'a>>,
}

#[derive(Serialize)]
struct JsonTable<'a> {
    #[serde(rename = "verdict")]
    status: TableStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    advice: Option<&'a str>,
    #[serde(flatten)]
    report: &'a TableReport,
}

pub async fn run(args: Args, global: &Global) -> Result<(), Error> {
    let Args { source: flags, tables, repair, force, wait, limit, slot, topic_prefix } = args;
    let (name, source, (_, factory)) = (&flags.sink, flags.url()?, global.load()?);
    let (sink, postgres) = flags.replica(&factory)?;
    let cluster = Cluster::new(&factory.config.kafka)?;
    let request = Request { only: List(tables).into(), slot, topic_prefix, max_wait: wait, limit, repair, force };
    let verifier = Verifier::new((&factory, sink, &postgres), &source, &cluster, request)?;

    let report = run_with_bar(&verifier).await?;

    // A repair's sink is stopped, so on a live source there are always rows that wait for it.
    let passes = |table: &&TableReport| match table.status() {
        TableStatus::Equal | TableStatus::Repaired => true,
        status => repair && status == TableStatus::Waiting,
    };
    let failed = report.tables.iter().filter(|table| !passes(table)).count();
    let printed = if global.json {
        let tables = report
            .tables
            .iter()
            .map(|report| JsonTable { status: report.status(), advice: report.advice(), report })
            .collect();
        say_json(&JsonVerifyReport { sink: name, ok: failed == 0, assumed_idle: report.assumed_idle, tables })
    } else {
        print(&report)
    };
    match failed {
        0 => printed,
        _ => Err(Error::Failed(format!("tables not found to be equal: {failed} of {}", report.tables.len()))),
    }
}

pub(super) async fn run_with_bar(verifier: &Verifier<'_>) -> Result<VerifyReport, Failure> {
    let bar = Bar::new("rows");
    let show = |progress: Progress<'_>| match progress {
        Progress::Scanning { table, rows, expected } => bar.show(rows, expected.max(rows), table),
        Progress::Settling { mismatches } => bar.say(format_args!("in doubt: {mismatches}; waiting for the pipeline")),
    };
    verifier.run(&show).await
}

fn print(report: &VerifyReport) -> Result<(), Error> {
    report.tables.iter().flat_map(lines).try_for_each(say)?;
    if report.assumed_idle {
        say("note: the source is idle, so Debezium was taken to have caught up once it had read all and was silent")?;
    }
    Ok(())
}

pub(super) fn lines(table: &TableReport) -> Vec<String> {
    let counts = [
        (table.missing, "missing"),
        (table.extra, "extra"),
        (table.changed, "changed"),
        (table.repaired, "repaired"),
        (table.waiting, "waiting for the stopped sink"),
        (table.unsettled, "unsettled"),
    ];
    let counts = counts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!(", {count} {what}"));
    let mut lines = vec![match &table.obstacle {
        Some(why) if table.status() == TableStatus::NotCompared => format!("{}: not compared: {why}", table.table),
        _ => format!("{}: {} ({} read{})", table.table, table.status(), table.rows, counts.collect::<String>()),
    }];
    lines.extend(table.differences.iter().map(difference));
    let unlisted = table.differing().saturating_sub(table.differences.iter().map(|row| row.rows).sum());
    lines.extend((unlisted > 0).then(|| format!("  and {unlisted} more; --limit lists them")));
    lines.extend(table.advice().map(|advice| format!("  note: {advice}")));
    lines.extend(table.not_repaired_because.iter().map(|why| format!("  not repaired: {why}")));
    lines.extend(table.unsettled_keys.iter().map(|key| format!("  unsettled {key}")));
    lines.extend(table.unsettled_because.iter().map(|why| format!("  unsettled because {why}")));
    lines
        .extend(table.omitted_columns.iter().map(|it| format!("  column {:?} not compared: {}", it.column, it.reason)));
    let unfinished = table.obstacle.iter().filter(|_| table.status() != TableStatus::NotCompared);
    lines.extend(unfinished.map(|why| format!("  not compared to its end: {why}")));
    lines
}

fn difference(row: &RowDifference) -> String {
    let fault = match row.fault {
        DifferenceKind::Missing => "missing",
        DifferenceKind::Extra => "extra",
        DifferenceKind::Changed => "changed",
    };
    let columns = if row.columns.is_empty() { String::new() } else { format!(" in {}", row.columns.join(", ")) };
    let copies = if row.rows > 1 { format!(", {} times", row.rows) } else { String::new() };
    format!("  {fault} {}{columns}{copies}{}", row.key, if row.repaired { ", repaired" } else { "" })
}
