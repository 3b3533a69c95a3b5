//! `deltafan dead-letters`.

mod inspect;
mod purge;
mod resolve;

use std::sync::Arc;
use std::time::SystemTime;

use clap::ArgGroup;
use deltafan_core::List;
use deltafan_engine::dead_letter::{Attribution, DeadLetterQueue, LetterFilter, LetterIndex, Masks, ReplayOptions};
use deltafan_kafka::Cluster;

use super::{Error, Global, instant};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the open dead letters, oldest first
    List {
        #[command(flatten)]
        conditions: Conditions,
        /// Include those that were replayed or discarded
        #[arg(long)]
        resolved: bool,
    },
    /// Show one letter's cause, attempts and row
    Show {
        /// The letter's id, or its first digits
        id: String,
        /// Show it as it is stored, without the sink's masks and column rules
        #[arg(long)]
        unmasked: bool,
    },
    /// Deliver letters to the sinks that failed them, in order per row
    Replay {
        #[command(flatten)]
        selector: LetterSelector,
        /// Leave out letters whose row has changed since; a replica always does
        #[arg(long)]
        skip_superseded: bool,
    },
    /// Resolve letters without delivering them
    Discard {
        #[command(flatten)]
        selector: LetterSelector,
    },
    /// Remove resolved letters from Kafka for good, with the rows that they hold
    Purge(purge::Args),
    /// After a replica was restored from a backup, open the letters whose replay that has undone
    Reopen {
        /// The replica
        #[arg(long, value_name = "NAME")]
        sink: String,
        /// Say what would be done, and do nothing
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(clap::Args)]
pub struct Conditions {
    /// Only this sink's; may be repeated
    #[arg(long = "sink", value_name = "NAME")]
    sinks: Vec<String>,
    /// Only this table's, such as public.orders or public.*; may be repeated
    #[arg(long = "table", value_name = "NAME")]
    tables: Vec<String>,
    /// Only those with this error code; may be repeated
    #[arg(long = "code", value_name = "CODE")]
    codes: Vec<String>,
    /// Only those that failed from then on: 2026-03-01T12:00:00Z, a date, or how long ago, such as 2h
    #[arg(long, value_name = "TIME", value_parser = instant)]
    since: Option<SystemTime>,
    /// Only those that failed before then
    #[arg(long, value_name = "TIME", value_parser = instant)]
    until: Option<SystemTime>,
}

/// Naming no letters is an error, so that a slip does not mean all.
fn some_letters() -> ArgGroup {
    let choices = ["ids", "all", "sinks", "tables", "codes", "since", "until"];
    ArgGroup::new("letters").required(true).multiple(true).args(choices)
}

/// The letters to resolve.
#[derive(clap::Args)]
#[command(group(some_letters()))]
pub struct LetterSelector {
    /// Letters' ids, or their first digits
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// Every open letter that meets the conditions, if there are any
    #[arg(long, conflicts_with = "ids")]
    all: bool,
    #[command(flatten)]
    conditions: Conditions,
    /// Say what would be done, and do nothing
    #[arg(long)]
    dry_run: bool,
    /// Why, for the record
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Who, for the record [default: the login name]
    #[arg(long, value_name = "NAME")]
    by: Option<String>,
}

pub async fn run(command: Command, global: &Global) -> Result<(), Error> {
    let (_, factory) = global.load()?;
    let config = &factory.config;
    let filter = command.filter();
    let spec = factory.pipeline_spec();
    let cluster = Arc::new(Cluster::new(&config.kafka)?);
    let index = || LetterIndex::new(&spec.name, &spec.sinks, cluster.clone()).updated();
    let dlq = match &command {
        Command::Show { id, .. } => index().await?.find(&spec, id).await?,
        _ => DeadLetterQueue::open(&spec, cluster.clone()).await?,
    };
    dlq.first_unknown(&filter.sinks).map(|name| config.sink(name)).transpose()?;
    let entries = dlq.select(&filter)?;
    let writes = command.writes();
    let done = match command {
        Command::List { .. } if !global.json => inspect::list(&entries),
        Command::Show { unmasked: true, .. } => {
            inspect::show(&dlq, &spec.decoding, &entries, Masks::Off, global.json).await
        }
        Command::List { .. } | Command::Show { .. } => {
            inspect::show(&dlq, &spec.decoding, &entries, Masks::On, global.json).await
        }
        Command::Replay { selector, skip_superseded } => {
            let (attribution, dry_run) = (selector.attribution(), selector.dry_run);
            let options = ReplayOptions { attribution, dry_run, skip_superseded, even_if_parked: filter.sinks };
            resolve::replay(&dlq, &entries, &options, global.json).await
        }
        Command::Reopen { sink, dry_run } => {
            let sink = spec.sink(&sink).ok_or_else(|| config.no_such_sink(&sink))?;
            resolve::reopen(&dlq, sink, dry_run, global.json).await
        }
        Command::Discard { selector } => resolve::discard(&dlq, &entries, &selector, global.json).await,
        Command::Purge(args) => purge::run(&dlq, &entries, &args, global.json).await,
    };
    if writes && done.is_ok() {
        // Whoever is next would otherwise have to read all that this command has written.
        index().await.ok();
    }
    done
}

impl Command {
    fn writes(&self) -> bool {
        match self {
            Self::List { .. } | Self::Show { .. } => false,
            Self::Replay { selector, .. } | Self::Discard { selector } => !selector.dry_run,
            Self::Reopen { dry_run, .. } | Self::Purge(purge::Args { dry_run, .. }) => !dry_run,
        }
    }

    fn filter(&self) -> LetterFilter {
        match self {
            Self::List { conditions, resolved } => LetterFilter { resolved: *resolved, ..conditions.filter() },
            Self::Reopen { .. } => LetterFilter::default(),
            Self::Purge(args) => args.filter(),
            Self::Show { id, .. } => LetterFilter { ids: vec![id.clone()], ..LetterFilter::default() },
            Self::Replay { selector, .. } | Self::Discard { selector } => {
                LetterFilter { ids: selector.ids.clone(), ..selector.conditions.filter() }
            }
        }
    }
}

impl Conditions {
    fn filter(&self) -> LetterFilter {
        LetterFilter {
            sinks: self.sinks.clone(),
            tables: List(self.tables.clone()).into(),
            codes: self.codes.clone(),
            since: self.since,
            until: self.until,
            ..LetterFilter::default()
        }
    }
}

impl LetterSelector {
    fn attribution(&self) -> Attribution {
        super::attribution(self.by.clone(), self.reason.clone())
    }
}
