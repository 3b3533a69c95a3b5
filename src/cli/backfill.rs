//! `deltafan backfill`.

use std::cell::Cell;
use std::io::IsTerminal;
use std::time::{Duration, Instant};

use deltafan_core::TableId;
use deltafan_engine::search::parse_table;
use serde_json::json;

use super::progress::Bar;
use super::{Error, Global, confirm, remark, say, say_json};
use crate::backfill::{Backfiller, Observer, Report, Request};
use crate::config::ConfigError;
use crate::registry;

/// How often progress is printed where there is no terminal to show it.
const LINE_INTERVAL: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// The sink that gets the rows; it must be running
    #[arg(long, value_name = "NAME")]
    sink: String,
    /// The table, as the source names it
    #[arg(long, value_name = "SCHEMA.TABLE", value_parser = parse_table)]
    table: TableId,
    /// Only the rows that meet this condition, such as "created_at >= '2026-03-01'"
    #[arg(long = "where", value_name = "SQL")]
    condition: Option<String>,
    /// How long the connector or the sink may stand still
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = humantime::parse_duration)]
    wait: Duration,
    /// Do not ask on a terminal before removing rows from a replica
    #[arg(long, short)]
    yes: bool,
}

struct Terminal {
    bar: Bar,
    last_line: Cell<Option<Instant>>,
    yes: bool,
}

impl Observer for Terminal {
    fn progress(&self, text: &str) {
        self.bar.say(text);
        if !std::io::stderr().is_terminal() && self.last_line.get().is_none_or(|at| at.elapsed() >= LINE_INTERVAL) {
            self.last_line.set(Some(Instant::now()));
            remark(text);
        }
    }

    fn advise(&self, text: &str) {
        self.bar.suspend(|| remark(text));
    }

    fn allows_removal(&self, rows: u64) -> bool {
        self.yes
            || self
                .bar
                .suspend(|| confirm(&format!("The source no longer has {rows} of the replica's rows. Remove them?")))
    }
}

pub async fn run(Args { sink: name, table, condition, wait, yes }: Args, global: &Global) -> Result<(), Error> {
    if condition.as_ref().is_some_and(|sql| sql.trim().is_empty()) {
        return Err(ConfigError::new("--where is empty; leave it out to backfill every row").into());
    }
    let (_, factory) = global.load()?;
    let sink = factory.config.sink(&name)?;
    factory.destination(sink)?;
    let postgres = factory.make(sink, registry::make_postgres)?;
    let terminal = Terminal { bar: Bar::new("backfill:"), last_line: Cell::default(), yes };
    let request = Request { table: table.clone(), condition, max_wait: wait };
    let report =
        Backfiller::new((&factory, factory.sink_spec(sink), postgres.as_ref()), request, &terminal)?.run().await?;
    drop(terminal);

    let Report { rows, removed, not_removed_because, dead_letters } = &report;
    if global.json {
        say_json(&json!({"sink": name, "table": table.to_string(), "rows": rows, "removed": removed,
            "not_removed_because": not_removed_because, "dead_letters": dead_letters}))?;
    } else {
        let removal = match not_removed_because {
            Some(why) => format!(", and none removed: {why}"),
            None if postgres.is_some() => format!(", {removed} removed"),
            None => String::new(),
        };
        say(format_args!("backfilled {table} in sink \"{name}\": {rows} rows read{removal}"))?;
    }
    match dead_letters {
        0 => Ok(()),
        _ => Err(Error::Failed(format!(
            "{dead_letters} of its records are dead letters; see `deltafan dead-letters list`"
        ))),
    }
}
