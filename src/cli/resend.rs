//! `deltafan resend`.

use std::sync::Arc;
use std::time::SystemTime;

use deltafan_core::{Failure, Origin, TableId};
use deltafan_engine::dead_letter::DeadLetterQueue;
use deltafan_engine::search::{Condition, SinkView, Wanted, parse_table};
use deltafan_engine::{Redelivered, redeliver};
use deltafan_kafka::Cluster;

use super::search::watch;
use super::{Error, Global, instant, remark, say, say_json};
use crate::config::{ConfigError, SinkConfig};
use crate::search_scope::Scope;
use crate::trace::{Place, Standing};

#[derive(clap::Args)]
pub struct Args {
    /// The sink that gets the changes; it may be running
    #[arg(long, value_name = "NAME")]
    sink: String,
    /// One row's table, as the source names it
    #[arg(value_name = "SCHEMA.TABLE", value_parser = parse_table, requires = "conditions", required_unless_present = "since")]
    row: Option<TableId>,
    /// The row's key, or any other columns of it
    #[arg(value_name = "COLUMN=VALUE")]
    conditions: Vec<Condition>,
    /// What came to Kafka from this time on, such as 2026-03-01T12:00:00Z or 2d
    #[arg(long, value_name = "TIME", value_parser = instant)]
    since: Option<SystemTime>,
    /// What came to Kafka before this time
    #[arg(long, value_name = "TIME", value_parser = instant)]
    until: Option<SystemTime>,
    /// Only this table's changes
    #[arg(long, value_name = "SCHEMA.TABLE", value_parser = parse_table, conflicts_with = "row")]
    table: Option<TableId>,
    /// Count what would be sent, and send nothing
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(args: Args, global: &Global) -> Result<(), Error> {
    let Args { sink, row, conditions, since, until, table, dry_run } = args;
    if since.zip(until).is_some_and(|(since, until)| since >= until) {
        return Err(ConfigError::new("--since must be earlier than --until").into());
    }
    let wanted = row.or(table).map_or(Wanted::Everything, |table| Wanted::Rows(table, conditions));
    let (_, factory) = global.load()?;
    let (sink, pipeline) = (factory.config.sink(&sink)?, factory.pipeline_spec());
    ensure_suited(sink)?;
    let spec = pipeline.sink(&sink.name).ok_or_else(|| factory.config.no_such_sink(&sink.name))?;
    let view = SinkView::new(&pipeline, spec)?;
    let cluster = Arc::new(Cluster::new(&factory.config.kafka)?);

    let mut scope = Scope::find((&factory, &cluster, &sink.group), wanted, [since, until]).await?;
    let partitions = Vec::from_iter(scope.ranges.keys().cloned());
    let extents = scope.extents.clone();
    let standing = Standing::read(&cluster, (&factory.config, sink, spec), &extents).await?;
    // The rest is the running sink's, which must not be overtaken.
    let mut unread = 0;
    for (partition, range) in &mut scope.ranges {
        let reached =
            standing.checkpoints.get(partition).map_or(range.start, |it| it.offset.min(range.end).max(range.start));
        unread += std::mem::replace(&mut range.end, reached).0 - reached.0;
    }
    let dlq = DeadLetterQueue::open(&pipeline, cluster.clone()).await?.with_former_letters().await?;
    let letters = dlq.by_origin(&sink.name);
    let withheld = |origin: &Origin| match letters.get(origin) {
        Some(letter) if letter.is_open() || letter.is_discarded() => Some("dead_letter"),
        _ => (!matches!(standing.place_of(origin), Place::Passed)).then_some("never_sent"),
    };
    let search = scope.search()?;
    let counts = search.counts.clone();
    let tell = |at: &Origin, failure: &Failure| remark(format_args!("{at} was not delivered: {}", failure.message));
    let sent = watch(&scope, counts, redeliver((spec, view), (search, partitions), &withheld, dry_run, &tell)).await;
    if unread > 0 {
        remark(format_args!("the sink has yet to settle {unread} later records, which are left to it"));
    }
    report(sent, dry_run, global.json)
}

fn ensure_suited(sink: &SinkConfig) -> Result<(), ConfigError> {
    let why = if sink.rules.is_replica {
        "is a replica, which old changes would turn back; use `deltafan backfill` or `deltafan verify --repair`"
    } else if sink.policy.transactions.is_some() {
        "sends whole transactions in their order; stop it, and use `deltafan rewind`"
    } else {
        return Ok(());
    };
    Err(ConfigError::new(format!("sink \"{}\" {why}", sink.name)))
}

fn report(sent: Redelivered, dry_run: bool, json: bool) -> Result<(), Error> {
    let Redelivered { delivered, failed, left_out, stopped } = &sent;
    if json {
        say_json(&sent)?;
    } else {
        let verb = if dry_run { "would be sent" } else { "sent again" };
        let others =
            left_out.iter().map(|(reason, count)| format!(", {count} left out ({})", reason.replace('_', " ")));
        say(format_args!("{delivered} {verb}, {failed} failed{}", String::from_iter(others)))?;
    }
    match stopped {
        Some(failure) => Err(Error::Failed(format!("ended early, and is safe to repeat: {failure}"))),
        None if *failed > 0 => {
            Err(Error::Failed(format!("{failed} could not be delivered; mend that, and repeat the command")))
        }
        None if *delivered == 0 && left_out.is_empty() => {
            Err(Error::Failed("the sink has passed no such change; `deltafan trace` finds a row's".into()))
        }
        None => Ok(()),
    }
}
