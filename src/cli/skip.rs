//! `deltafan skip`.

use std::sync::Arc;

use deltafan_core::Origin;
use deltafan_engine::dead_letter::{SkipStore, Skipped};
use deltafan_kafka::Cluster;
use serde_json::json;

use super::{Error, Global, attribution, say, say_json};

#[derive(clap::Args)]
pub struct Args {
    /// The sink that is blocked
    #[arg(long, value_name = "NAME")]
    sink: String,
    /// The record, as `status` and the log name it
    #[arg(value_name = "TOPIC[PARTITION]@OFFSET")]
    record: Origin,
    /// Why; it becomes the letter's cause
    #[arg(long, value_name = "TEXT")]
    reason: String,
    /// Who; it is recorded with the reason [default: your login]
    #[arg(long, value_name = "NAME")]
    by: Option<String>,
}

pub async fn run(Args { sink, record, reason, by }: Args, global: &Global) -> Result<(), Error> {
    let (_, factory) = global.load()?;
    let config = &factory.config;
    let store =
        SkipStore::new(&config.name, &factory.sink_spec(config.sink(&sink)?), Arc::new(Cluster::new(&config.kafka)?));
    let Skipped { skipped, letter } = store.request(&record, attribution(by, Some(reason))).await?;
    if global.json {
        say_json(&json!({"sink": sink, "origin": record.to_string(), "skipped": skipped, "letter": letter}))
    } else if skipped {
        say(format_args!("sink \"{sink}\" has skipped {record}, which is now the dead letter {letter}"))
    } else {
        say(format_args!("sink \"{sink}\" is not running; it will skip {record} if that fails again"))
    }
}
