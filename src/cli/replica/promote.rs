//! `deltafan replica promote`.

use std::sync::Arc;
use std::time::Duration;

use deltafan_core::Failure;
use deltafan_engine::dead_letter::LetterIndex;
use deltafan_kafka::Cluster;
use deltafan_postgres::definitions;
use deltafan_postgres::promote::{NOT_PROMOTED, Promoted};
use serde_json::json;

use crate::cli::source::SourceFlags;
use crate::cli::{Error, Global, confirm, remark, say, say_json, verify};
use crate::verify::{Request, TableStatus, Verifier};

/// The most rows that are listed for a table that differs.
const LISTED_ROWS: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: SourceFlags,
    /// How long to wait for Debezium and the sink to catch up
    #[arg(long, value_name = "DURATION", default_value = "3m", value_parser = humantime::parse_duration)]
    wait: Duration,
    /// The connector's slot.name [default: every logical slot of the database]
    #[arg(long, value_name = "NAME")]
    slot: Option<String>,
    /// Do not ask for confirmation on a terminal
    #[arg(long, short)]
    yes: bool,
}

pub async fn run(Args { source: flags, wait, slot, yes }: Args, global: &Global) -> Result<(), Error> {
    let (name, source, (_, factory)) = (&flags.sink, flags.url()?, global.load()?);
    let (sink, postgres) = flags.replica(&factory)?;
    let cluster = Arc::new(Cluster::new(&factory.config.kafka)?);
    let request = Request { slot, max_wait: wait, limit: LISTED_ROWS, ..Request::default() };
    let verifier = Verifier::new((&factory, sink, &postgres), &source, &cluster, request)?;
    let (comparison, spec) = (verifier.comparison(), factory.sink_spec(sink));
    comparison.ensure_promotable().await?;

    remark("waiting until the sink has every change");
    let reached = verifier.wait_until_caught_up().await?;
    let letters = LetterIndex::new(&factory.config.name, [&spec], cluster.clone()).updated().await?.count_open(name);
    if letters > 0 {
        let failure = Failure::blocked(NOT_PROMOTED, format!("sink \"{name}\" has open dead letters: {letters}"));
        return Err(failure.with_fix("replay or discard them with `deltafan dead-letters`").into());
    }
    remark("comparing the tables");
    let report = verify::run_with_bar(&verifier).await?;
    let unequal = Vec::from_iter(report.tables.iter().filter(|table| table.status() != TableStatus::Equal));
    if !unequal.is_empty() {
        unequal.iter().flat_map(|table| verify::lines(table)).for_each(remark);
        let failure = Failure::blocked(NOT_PROMOTED, format!("tables not found to be equal: {}", unequal.len()));
        return Err(failure.with_fix("mend them with `deltafan backfill`, or name them in exclude_tables").into());
    }
    let tables = verifier.sink_tables().await?;
    let request = definitions::Request { tables: &tables, rules: &spec.selection, keeps_transactions: true };
    let promotion = comparison.plan_promotion(&request).await?;
    promotion.warnings.iter().for_each(|warning| remark(format_args!("warning: {warning}")));
    if !yes && !confirm(&format!("All {} tables are equal. Stop sink \"{name}\" for good?", tables.len())) {
        return Err(Error::Failed("not confirmed, so nothing was promoted".into()));
    }

    let promoted = comparison.promote(&promotion, async || verifier.ensure_no_change_since(&reached).await).await?;
    let Promoted { sequences, foreign_keys, warnings } = promoted;
    if global.json {
        let sequences =
            serde_json::Map::from_iter(sequences.into_iter().map(|(name, next)| (name, next.to_string().into())));
        return say_json(&json!({"sink": name, "promoted": true, "tables": tables.len(), "foreign_keys": foreign_keys,
            "sequences": sequences, "warnings": ([promotion.warnings, warnings].concat())}));
    }
    sequences.iter().try_for_each(|(sequence, next)| say(format_args!("{sequence} goes on at {next}")))?;
    warnings.iter().try_for_each(|warning| say(format_args!("warning: {warning}")))?;
    say(format_args!(
        "promoted sink \"{name}\": {} tables are equal, {foreign_keys} foreign keys hold, and the sink cannot write again",
        tables.len()
    ))
}
