//! `deltafan rewind`.

use std::sync::Arc;

use deltafan_core::List;
use deltafan_kafka::Cluster;
use serde_json::json;

use super::{Error, Global, confirm, instant, remark, say, say_json};
use crate::rewind::{Move, Plan, Request, Rewinder, Target};

#[derive(clap::Args)]
pub struct Args {
    /// The sink to move; it must be stopped
    #[arg(long, value_name = "NAME")]
    sink: String,
    /// earliest, latest, a time (2026-03-01T12:00:00Z, or 2h for two hours ago), or group:NAME for that group's offsets
    #[arg(long, value_name = "PLACE", value_parser = target)]
    to: Target,
    /// Move only in this topic, or in one partition given as topic[2]; * is a wildcard; may be repeated
    #[arg(long = "topic", value_name = "NAME")]
    topics: Vec<String>,
    /// Empty the replica's tables without a key, whose rows would otherwise be doubled; needs --to earliest
    #[arg(long)]
    empty_keyless: bool,
    /// Show the plan, and do nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask for confirmation on a terminal
    #[arg(long, short)]
    yes: bool,
}

fn target(text: &str) -> Result<Target, String> {
    match (text, text.strip_prefix("group:")) {
        ("earliest", _) => Ok(Target::Earliest),
        ("latest", _) => Ok(Target::Latest),
        (_, Some("")) => Err("name a consumer group, as in group:connect-jdbc-sink".into()),
        (_, Some(group)) => Ok(Target::Group(group.into())),
        (_, None) => {
            instant(text).map(Target::Time).map_err(|hint| format!("use earliest, latest or group:NAME, or {hint}"))
        }
    }
}

pub async fn run(args: Args, global: &Global) -> Result<(), Error> {
    let (_, factory) = global.load()?;
    let config = &factory.config;
    let sink = config.sink(&args.sink)?;
    let rewinder = Rewinder::new(&factory, sink, factory.destination(sink)?, Arc::new(Cluster::new(&config.kafka)?))?;
    let request = Request { to: args.to, only: List(args.topics).into(), empty_keyless: args.empty_keyless };
    let plan = rewinder.plan(&request).await?;

    let shown = if global.json { show_json(&args.sink, &plan, args.dry_run) } else { show(&args.sink, &plan) };
    if args.dry_run {
        return shown.inspect(|()| remark("dry run: nothing was moved"));
    }
    // A closed pipe counts as success for other commands, but here it would hide that nothing was done.
    shown.map_err(|error| Error::Failed(format!("nothing was moved, as the plan cannot be shown: {error}")))?;
    if !args.yes && !confirm("Go ahead?") {
        return Err(Error::Failed("not confirmed, so nothing was moved".into()));
    }
    rewinder.apply(&plan).await?;
    if global.json {
        say_json(&json!({"sink": args.sink, "moved": true}))
    } else {
        say(format_args!("moved sink \"{}\"", args.sink))
    }
}

fn show(sink: &str, plan: &Plan) -> Result<(), Error> {
    say(format_args!("plan for sink \"{sink}\":"))?;
    for (partition, step) in &plan.moves {
        let from = step.from().map_or("no position".into(), |offset| offset.to_string());
        say(format_args!("  {partition}: from {from} to {}, {}", step.to, effects(step)))?;
    }
    plan.empty.iter().try_for_each(|table| say(format_args!("  {} has no key, and is emptied", table.id)))?;
    plan.warnings.iter().try_for_each(|warning| say(format_args!("warning: {warning}")))
}

fn effects(step: &Move) -> String {
    let counts = [(step.repeated(), "repeated"), (step.skipped(), "skipped"), (step.lost(), "lost to retention")];
    let counts = counts.into_iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}"));
    let effects: Vec<_> =
        step.remade.then(|| "in a topic that was made again".into()).into_iter().chain(counts).collect();
    if effects.is_empty() { "nothing skipped or repeated".into() } else { effects.join(", ") }
}

fn show_json(sink: &str, plan: &Plan, dry_run: bool) -> Result<(), Error> {
    let partitions = plan.moves.iter().map(|(partition, step)| {
        json!({
            "topic": *partition.topic, "partition": partition.number,
            "from": step.from().map(|offset| offset.0), "to": step.to.0,
            "repeated": step.repeated(), "skipped": step.skipped(), "lost": step.lost(), "topic_remade": step.remade,
        })
    });
    say_json(&json!({
        "sink": sink,
        "dry_run": dry_run,
        "partitions": partitions.collect::<Vec<_>>(),
        "emptied": plan.empty.iter().map(|table| table.id.to_string()).collect::<Vec<_>>(),
        "warnings": plan.warnings,
    }))
}
