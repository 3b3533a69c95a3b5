//! `deltafan dead-letters`.

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;

use super::{Error, Global, say, say_json};
use crate::dead_letter::{Letter, read_letters};
use crate::kafka::Cluster;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the dead letters, oldest first
    List,
}

#[derive(Serialize)]
struct Line {
    id: String,
    failed_at: String,
    sink: String,
    code: String,
    attempts: u32,
    origin: String,
    cause: String,
}

pub async fn run(Command::List: Command, global: &Global) -> Result<(), Error> {
    let (_, config) = global.load()?;
    let cluster = Cluster::new(&config.kafka)?;
    let (mut seen, mut lines) = (HashSet::new(), Vec::new());
    for (topic, group) in config.sinks.iter().map(|sink| (&sink.letter_topic, &sink.group)).collect::<BTreeMap<_, _>>()
    {
        let visit = |letter: Letter| {
            if letter.pipeline == config.name && seen.insert(letter.id()) {
                lines.push(Line {
                    id: letter.id(),
                    failed_at: humantime::format_rfc3339_seconds(letter.failed_at).to_string(),
                    origin: letter.record.origin.to_string(),
                    sink: letter.sink,
                    code: letter.code,
                    attempts: letter.attempts,
                    cause: letter.summary,
                });
            }
        };
        read_letters(&cluster, group, topic, visit).await?;
    }
    lines.sort_by(|a, b| a.failed_at.cmp(&b.failed_at));
    lines.iter().try_for_each(|line| match line {
        _ if global.json => say_json(line),
        Line { id, failed_at, sink, origin, cause, .. } => {
            say(format_args!("{id}  {failed_at}  {sink}  {origin}  {cause}"))
        }
    })
}
