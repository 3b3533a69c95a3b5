//! `deltafan run`.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use deltafan_engine::delivery::{Outcome, State};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::info;

use super::progress::Bar;
use super::{Error, Global, remark, say, say_json};
use crate::admin::Listener;
use crate::supervisor::{Ending, Goal, Options, Supervisor};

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
    /// Reload whenever the configuration file changes, and not only on SIGHUP
    #[arg(long)]
    watch: bool,
}

/// A bare number is seconds, as for `timeout(1)`.
fn duration(text: &str) -> Result<Duration, humantime::DurationError> {
    text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text))
}

pub async fn run(args: Args, global: &Global) -> Result<(), Error> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let hangup = signal(SignalKind::hangup())?;
    let options = Options { sinks: args.sinks, goal: args.until_caught_up.then(Goal::default), watch: args.watch };
    let (supervisor, startup) = Supervisor::new(global.load()?, options)?;
    let (began, stop) = (Instant::now(), CancellationToken::new());
    info!(pipeline = supervisor.loaded().factory.config.name, version = env!("CARGO_PKG_VERSION"), "starting");
    let _listener = Listener::start(&supervisor, &stop).await?;

    let mut signalled = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
    let mut why_stopped = "stopped";
    let ending = tokio::select! {
        ending = supervisor.run(startup, &stop) => ending,
        never = show_progress(&supervisor) => match never {},
        never = reload_on(hangup, &supervisor) => match never {},
        () = async {
            if tokio::time::timeout(args.timeout.unwrap_or(Duration::MAX), signalled()).await.is_err() {
                why_stopped = "timed out";
            }
            info!("finishing what is in flight; a second signal ends the process at once");
            stop.cancel();
            signalled().await;
        } => return Err(Error::Failed("ended before what was in flight had finished; nothing is lost".into())),
    };

    let summary = summarize(&supervisor, global.json);
    if ending == Ending::CaughtUp {
        info!("caught up in {:.1}s", began.elapsed().as_secs_f64());
    }
    supervisor.result(ending, why_stopped).map_err(Error::Failed).and(summary)
}

async fn reload_on(mut signal: Signal, supervisor: &Supervisor) -> Infallible {
    while signal.recv().await.is_some() {
        // The log tells what came of it.
        supervisor.reloads.request().await.ok();
    }
    std::future::pending().await
}

/// A bar for each sink, on the way to a goal.
async fn show_progress(supervisor: &Supervisor) -> Infallible {
    let Some(goal) = &supervisor.options.goal else { return std::future::pending().await };
    let monitors = supervisor.loaded().monitors.clone();
    let width = monitors.keys().map(String::len).max().unwrap_or(0);
    let bars: Vec<_> = monitors.iter().map(|(name, it)| (Bar::new(&format!("{name:width$}")), it)).collect();
    loop {
        tokio::time::sleep(Duration::from_millis(200)).await;
        for (bar, monitor) in &bars {
            let status = supervisor.status_of(monitor);
            let (state, done) = (status.state(), status.passed);
            match status.settled.as_ref().and_then(|position| goal.distance_from(position)) {
                Some(0) if !state.is_halted() => bar.say("caught up"),
                Some(left) if state <= State::Retrying => bar.show(done, done + left, state),
                Some(left) => bar.say(format_args!("{state}, with {left} to go")),
                None => bar.say(state),
            }
        }
    }
}

/// Prints how many records each sink settled, under their reasons.
fn summarize(supervisor: &Supervisor, json: bool) -> Result<(), Error> {
    let loaded = supervisor.loaded();
    let metrics = loaded.monitors.iter().map(|(name, monitor)| (name, &monitor.metrics));
    if json {
        let counts = metrics.map(|(name, metrics)| (name, metrics.outcomes().collect::<BTreeMap<_, _>>()));
        return say_json(&BTreeMap::from([("sinks", counts.collect::<BTreeMap<_, _>>())]));
    }
    for (name, metrics) in metrics.clone() {
        let shown = metrics.outcomes().filter(|(outcome, count)| *count > 0 || *outcome == "delivered");
        let counts: Vec<_> = shown.map(|(outcome, count)| format!("{count} {}", outcome.replace('_', "-"))).collect();
        say(format_args!("{name}: {}", counts.join(", ")))?;
    }
    if metrics.into_iter().any(|(_, metrics)| metrics.of(Outcome::DeadLettered) > 0) {
        remark("`deltafan dead-letters list` shows what could not be delivered");
    }
    Ok(())
}
