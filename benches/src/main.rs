//! Measures deltafan from outside, beside Debezium's JDBC sink and the floors. `scripts/bench` runs it.

mod contenders;
mod debezium;
mod destinations;
mod floors;
mod options;
mod report;
mod scenario;
mod server;
mod slow_link;
mod stack;
mod statistics;
mod stopwatch;
mod topics;
mod trials;
mod usage;
mod workload;

use std::fs;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

use crate::options::Options;
use crate::report::{Outcome, Report, Setting, Trial};
use crate::stack::Stack;
use crate::trials::Bench;

#[tokio::main]
async fn main() -> ExitCode {
    match until_interrupted(&Options::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Dropping a trial ends the processes that it started, which a signal's default action would not.
async fn until_interrupted(options: &Options) -> Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::select! {
        result = run(options) => result,
        _ = interrupt.recv() => bail!("interrupted"),
        _ = terminate.recv() => bail!("terminated"),
    }
}

async fn run(options: &Options) -> Result<()> {
    let plan = options.plan();
    ensure!(!plan.is_empty(), "none of these contenders takes part in these scenarios; see --list");
    if options.list {
        for (scenario, contenders) in plan {
            let names: Vec<_> = contenders.iter().map(ToString::to_string).collect();
            println!("{:<16}{}", scenario.to_string(), names.join(" "));
        }
        return Ok(());
    }

    let report = match &options.from {
        Some(file) => Report::load(file)?,
        None => measure(options).await?,
    };
    if options.json {
        println!("{}", report.json()?);
    } else {
        print!("{}", report.markdown());
    }
    if let Some(file) = &options.chart {
        fs::write(file, report.chart()).with_context(|| format!("cannot write {}", file.display()))?;
    }
    let failed = report.failures().count();
    ensure!(failed == 0, "{failed} of {} trials failed", report.trials.len());
    Ok(())
}

async fn measure(options: &Options) -> Result<Report> {
    let began = Instant::now();
    let stack = Stack::from_environment()?;
    let mut report = Report { setting: Setting::observe(&stack, options.size()).await?, trials: Vec::new() };
    let saved = stack.log("results.json");
    let mut bench = Bench::new(stack, options.size(), &options.small_heap);

    for (scenario, mut contenders) in options.plan() {
        for run in 1..=options.runs() {
            for &contender in &contenders {
                let outcome = Outcome::from(bench.trial(scenario, contender).await);
                eprintln!("[{:>4} s] {scenario}, {contender}, run {run}: {outcome}", began.elapsed().as_secs());
                report.trials.push(Trial { scenario, contender, outcome });
                fs::write(&saved, report.json()?)?;
            }
            // So that none is always first, or always follows the same other.
            contenders.rotate_left(1);
        }
        if let Err(error) = bench.finish(scenario).await {
            eprintln!("warning: {error:#}");
        }
    }
    eprintln!("the figures are also in {}", saved.display());
    Ok(report)
}
