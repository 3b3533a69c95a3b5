//! The driver of `scripts/chaos`, which starts the services and names them in the environment.
//!
//! It runs pgbench and two deltafan processes, injects seeded faults, and then holds each sink against the source.

mod arrivals;
mod cluster;
mod database;
mod deployment;
mod fault;
mod final_check;
mod process;
mod receivers;
mod refusals;
mod relay;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::deployment::Deployment;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// For any one thing to come about. Only a run that fails waits this long.
const MAX_WAIT: Duration = Duration::from_secs(180);

#[derive(Parser)]
struct Args {
    #[arg(long)]
    deltafan: PathBuf,
    #[arg(long)]
    logs: PathBuf,
    #[arg(long, default_value_t = fault::KINDS.len())]
    faults: usize,
    #[arg(long)]
    seed: Option<u64>,
    /// No fault begins later than this.
    #[arg(long)]
    minutes: Option<u64>,
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let args = Args::parse();
    let (seed, began) = (args.seed.unwrap_or_else(|| fastrand::u64(..1_000_000)), Instant::now());
    println!("{} faults, seed {seed}", args.faults);

    // Dropping the run kills the processes that it started.
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let outcome = tokio::select! {
        outcome = run(&args, seed) => outcome,
        _ = terminate.recv() => Err("terminated".into()),
        _ = interrupt.recv() => Err("interrupted".into()),
    };
    match &outcome {
        Ok(faults) => println!("PASSED: {faults} faults in {} s, seed {seed}", began.elapsed().as_secs()),
        Err(error) => println!("FAILED: {error}\nto repeat it: scripts/chaos --faults {} --seed {seed}", args.faults),
    }
    Ok(if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Returns how many faults it has injected.
async fn run(args: &Args, seed: u64) -> Result<usize> {
    let mut deployment = Deployment::start_all(&args.deltafan, &args.logs).await?;
    // Until the snapshot is over, a change could arrive as a part of it.
    deployment.await_flow().await?;
    refusals::begin(&deployment.replica).await?;
    let mut operator = JoinSet::new();
    operator.spawn(refusals::keep_replaying(deployment.replay_command(), deployment.replica.clone()));
    let mut pgbench = process::pgbench(&deployment.source, seed, &args.logs)?;

    let (began, mut number) = (Instant::now(), 0);
    let has_time = || args.minutes.is_none_or(|minutes| began.elapsed().as_secs() / 60 < minutes);
    for step in fault::plan(args.faults, seed).into_iter().take_while(|_| has_time()) {
        number += 1;
        sleep(step.pause).await;
        println!(
            "{:.19} fault {number}: {step}",
            humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string()
        );
        step.inject(&mut deployment).await?;
        if step.awaits_recovery {
            let ended = Instant::now();
            deployment.await_flow().await?;
            println!("{:19} every sink had caught up {:.1} s after it", "", ended.elapsed().as_secs_f32());
        }
        pgbench.expect_running()?;
        deployment.processes.iter_mut().try_for_each(process::Process::expect_running)?;
    }

    pgbench.kill().await?;
    eventually("pgbench's last transaction is over", async || deployment.source.expect_no_pgbench().await).await?;
    // The two processes must get there with no help but the replays.
    deployment.await_flow().await?;
    operator.shutdown().await;
    final_check::run(&mut deployment).await.map(|()| number)
}

/// Waits until `check` passes, and otherwise gives its last complaint.
async fn eventually(what: &str, mut check: impl AsyncFnMut() -> Result) -> Result {
    let mut complaint = "no answer".into();
    let checks = async {
        while let Err(error) = check().await {
            complaint = error;
            sleep(Duration::from_millis(250)).await;
        }
    };
    let passed = timeout(MAX_WAIT, checks).await;
    passed.map_err(|_| format!("gave up waiting until {what}: {complaint}").into())
}

fn variable(name: &str) -> Result<String> {
    std::env::var(name).map_err(|_| format!("{name} is not set; run scripts/chaos").into())
}

/// A path in the checkout, from whose top `scripts/chaos` runs the driver.
fn config_file(name: &str) -> PathBuf {
    PathBuf::from("scripts/stack.d/chaos").join(name)
}
