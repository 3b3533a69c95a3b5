//! `deltafan run`.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::info;

use super::{Error, Global, say, say_json};
use crate::pipeline::{Goal, Pipeline};

#[derive(clap::Args)]
pub struct Args {
    /// Run only this sink; may be repeated
    #[arg(long = "sink", value_name = "NAME")]
    sinks: Vec<String>,
    /// End once every sink has settled all that the topics held at the start
    #[arg(long)]
    until_caught_up: bool,
    /// Fail if catching up takes longer than this, such as 90s or 5m
    #[arg(long, value_name = "DURATION", requires = "until_caught_up", value_parser = duration)]
    timeout: Option<Duration>,
}

/// A bare number is seconds, as for `timeout(1)`.
fn duration(text: &str) -> Result<Duration, humantime::DurationError> {
    text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text))
}

pub async fn run(args: Args, global: &Global) -> Result<(), Error> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (document, config) = global.load()?;
    let sinks = config.select(&args.sinks)?;
    sinks.iter().try_for_each(|sink| sink.destination().map(drop))?;
    let pipeline = Pipeline::new(document, &sinks, args.until_caught_up.then(Goal::default));
    info!(pipeline = config.name, version = env!("CARGO_PKG_VERSION"), "starting");

    let stop = CancellationToken::new();
    let mut signalled = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
    let mut why_stopped = "stopped";
    let ending = tokio::select! {
        ending = pipeline.run(config, &stop) => ending?,
        () = async {
            if tokio::time::timeout(args.timeout.unwrap_or(Duration::MAX), signalled()).await.is_err() {
                why_stopped = "timed out";
            }
            info!("finishing what is in flight; a second signal ends the process at once");
            stop.cancel();
            signalled().await;
        } => return Err(Error::Failed("ended before what was in flight had finished; nothing is lost".into())),
    };

    let summary = summarize(&pipeline, global.json);
    pipeline.verdict(ending, why_stopped).map_err(Error::Failed).and(summary)
}

/// Prints how many records each sink settled, under their reasons.
fn summarize(pipeline: &Pipeline, json: bool) -> Result<(), Error> {
    if json {
        let counts =
            pipeline.monitors.iter().map(|(name, monitor)| (name, monitor.outcomes().collect::<BTreeMap<_, _>>()));
        return say_json(&BTreeMap::from([("sinks", counts.collect::<BTreeMap<_, _>>())]));
    }
    pipeline.monitors.iter().try_for_each(|(name, monitor)| {
        let shown = monitor.outcomes().filter(|(outcome, count)| *count > 0 || *outcome == "delivered");
        let counts: Vec<_> = shown.map(|(outcome, count)| format!("{count} {}", outcome.replace('_', "-"))).collect();
        say(format_args!("{name}: {}", counts.join(", ")))
    })
}
