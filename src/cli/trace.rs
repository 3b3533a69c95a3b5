//! `deltafan trace`.

use std::sync::Arc;
use std::time::SystemTime;

use deltafan_engine::dead_letter::Masks;
use deltafan_engine::search::{Condition, Wanted};
use deltafan_kafka::Cluster;

use super::search::watch;
use super::{Error, Global, instant, remark, say, say_json};
use crate::config::ConfigError;
use crate::trace::{Fate, Traced, Tracer};

#[derive(clap::Args)]
pub struct Args {
    /// The row's table as the source names it, or else a message's id
    #[arg(value_name = "SCHEMA.TABLE|ID")]
    subject: String,
    /// The row's key, or any other columns of it
    #[arg(value_name = "COLUMN=VALUE")]
    conditions: Vec<Condition>,
    /// Read only what came to Kafka from this time on, such as 2026-03-01T12:00:00Z or 2d
    #[arg(long, value_name = "TIME", value_parser = instant)]
    since: Option<SystemTime>,
}

pub async fn run(Args { subject, conditions, since }: Args, global: &Global) -> Result<(), Error> {
    let wanted = Wanted::of(subject.trim(), conditions).map_err(ConfigError::new)?;
    let (_, factory) = global.load()?;
    let cluster = Arc::new(Cluster::new(&factory.config.kafka)?);
    let tracer = Tracer::new(&factory, &cluster, wanted, since).await?;
    let search = tracer.search()?;
    let changes = watch(&tracer.scope, search.counts.clone(), tracer.trace(search, Masks::Off)).await?;
    if changes.is_empty() {
        let advice = "check the names, and write each value as a message does; `deltafan tail` shows some";
        return Err(Error::Failed(format!("Kafka has no such change; {advice}")));
    }
    changes.iter().try_for_each(|change| if global.json { say_json(change) } else { print(change) })?;
    let is_under_way = |fate: &Fate| matches!(fate, Fate::Waiting { state: "running", .. });
    if changes.iter().flat_map(|change| change.sinks.values()).any(is_under_way) {
        remark(
            "a running sink may have sent a change before its position shows that; `deltafan status` says what holds it up",
        );
    }
    Ok(())
}

fn print(Traced { origin, table, op, committed_at, sinks, .. }: &Traced) -> Result<(), Error> {
    match op.zip(committed_at.as_ref()) {
        Some((op, time)) => say(format_args!("{time}  {op} in {table}, at {origin}"))?,
        None => say(format_args!("a record of {table} that cannot be decoded, at {origin}"))?,
    }
    let width = sinks.keys().map(String::len).max().unwrap_or(0);
    sinks.iter().try_for_each(|(sink, fate)| say(format_args!("  {sink:width$}  {fate}")))
}
