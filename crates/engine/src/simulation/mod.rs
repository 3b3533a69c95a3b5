//! The real engine against a simulated Kafka and simulated sinks, on a paused clock.
//!
//! Two processes deliver to a stream sink and two to a replica, while an `operator` replays their dead letters. For a
//! while every step may fail, processes crash and partitions are taken away; then the faults stop, and both sinks must
//! catch up. The `checker` checks the promises all along. Set `SIMULATION_SEEDS` to a range such as `17..18` to run
//! other seeds.

mod checker;
mod connector;
mod deployment;
mod faults;
mod group;
mod kafka;
mod late_letters;
mod log;
mod operator;
mod sinks;
mod workload;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use deltafan_core::Class;
use tokio::time::sleep;

use self::connector::SourceLog;
use self::deployment::{Deployment, Setup};
use self::faults::{RowFault, millis};
use self::operator::Operator;
use self::workload::{HOT_ROW, Workload};

/// Of the pipeline, its sink and the sink's group.
const NAME: &str = "simulated";
const MAX_ATTEMPTS: u32 = 4;

fn on_paused_clock<T>(seed: u64, simulation: impl Future<Output = T>) -> T {
    fastrand::seed(seed);
    tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap().block_on(simulation)
}

fn seeds() -> Range<u64> {
    let seeds = std::env::var("SIMULATION_SEEDS").unwrap_or_else(|_| "0..100".into());
    let (first, end) = seeds.split_once("..").unwrap();
    first.parse().unwrap()..end.parse().unwrap()
}

/// `overshoot` is added to every committed offset.
fn simulate(seed: u64, overshoot: i64) -> Vec<String> {
    on_paused_clock(seed, async {
        let workload = Arc::new(Workload::generate(1));
        let mut deployments = [false, true]
            .map(|is_replica| Deployment::new(&workload, Setup { is_replica, overshoot, ..Setup::default() }));
        for _ in 0..30 {
            sleep(millis(0..600)).await;
            deployments[fastrand::usize(..2)].inject_fault().await;
        }
        // Sinks are independent: one catches up while the other is away.
        fastrand::shuffle(&mut deployments);
        let [mut first, mut second] = deployments;
        second.faults.down.store(true, Ordering::Relaxed);
        first.converge().await;
        second.converge().await;
        [first.violations(), second.violations()].concat()
    })
}

/// Odd seeds have a replica, and even ones a stream sink.
fn simulate_replays(seed: u64) -> Vec<String> {
    on_paused_clock(seed, async {
        let setup = Setup { is_replica: seed % 2 == 1, ..Setup::default() };
        let mut deployment = Deployment::new(&Arc::new(Workload::generate(8)), setup);
        let operator = replay_under_faults(&mut deployment).await;
        deployment.converge().await;
        deployment.faults.down.store(true, Ordering::Relaxed);
        operator.replay_in_an_outage().await;
        deployment.faults.down.store(false, Ordering::Relaxed);
        operator.resolve_all().await;
        deployment.violations()
    })
}

async fn replay_under_faults(deployment: &mut Deployment) -> Operator {
    let operator = Operator::new(deployment);
    let faults = async {
        for _ in 0..20 {
            sleep(millis(0..1_500)).await;
            deployment.inject_fault().await;
        }
    };
    tokio::select! {
        biased;
        () = faults => {}
        () = operator.keep_replaying() => {}
    }
    operator
}

/// Each row's changes first arrive in order, whether live or replayed, and in the end all of them do.
fn simulate_held_rows(seed: u64) -> Vec<String> {
    on_paused_clock(seed, async {
        let setup = Setup { holds_rows: true, ..Setup::default() };
        let mut deployment = Deployment::new(&Arc::new(Workload::generate(2)), setup);
        let operator = replay_under_faults(&mut deployment).await;
        deployment.end_faults();
        tokio::select! {
            biased;
            () = deployment.expect_within(600, |checker| checker.undelivered(|_| true).or(checker.open_letter())) => {}
            () = operator.keep_resolving_causes() => {}
        }
        deployment.converge().await;
        deployment.violations()
    })
}

/// Once the faults stop for a row, it is delivered, whatever the hot row does. No outage makes a letter of it.
fn simulate_bad_row(seed: u64) -> Vec<String> {
    on_paused_clock(seed, async {
        let faults = [
            RowFault::Ambiguous(Class::Outage),
            RowFault::Ambiguous(Class::Blocked),
            RowFault::Endless,
            RowFault::Slow,
        ];
        let setup = Setup { row_fault: fastrand::choice(faults), ..Setup::default() };
        let mut deployment = Deployment::new(&Arc::new(Workload::with_hot_row()), setup);
        for _ in 0..6 {
            let fault = fastrand::u32(..4);
            deployment.faults.down.store(fault == 0, Ordering::Relaxed);
            deployment.faults.half_down.store(fault == 1, Ordering::Relaxed);
            sleep(millis(if fault < 2 { 0..20_000 } else { 0..1_000 })).await;
            if setup.row_fault != Some(RowFault::Slow) {
                deployment.inject_fault().await;
            }
        }
        deployment.end_faults();
        deployment.expect_within(200, |checker| checker.undelivered(|key| key != Some(HOT_ROW))).await;
        deployment.converge().await;
        deployment.violations()
    })
}

fn simulate_transactions(seed: u64, log: SourceLog) -> Vec<String> {
    on_paused_clock(seed, async {
        let setup = Setup { is_replica: true, ..Setup::default() };
        let mut deployment = Deployment::new(&Arc::new(connector::generate(log, false)), setup);
        for _ in 0..20 {
            sleep(millis(0..1_000)).await;
            deployment.inject_fault().await;
        }
        deployment.converge().await;
        deployment.violations()
    })
}

/// Odd seeds have refused transactions, which become letters and are replayed.
fn simulate_transaction_messages(seed: u64, log: SourceLog) -> Vec<String> {
    on_paused_clock(seed, async {
        let setup = Setup { passes_transactions: seed % 2 == 1, ..Setup::default() };
        let mut deployment = Deployment::new(&Arc::new(connector::generate(log, setup.passes_transactions)), setup);
        let operator = replay_under_faults(&mut deployment).await;
        deployment.converge().await;
        operator.resolve_all().await;
        deployment.expect_within(0, |checker| checker.undelivered(|_| true)).await;
        deployment.violations()
    })
}

#[test]
fn the_promises_hold_under_faults() {
    for seed in seeds() {
        assert_eq!(simulate(seed, 0).first(), None, "seed {seed}");
    }
}

#[test]
fn replays_keep_the_promises_under_faults() {
    for seed in seeds() {
        assert_eq!(simulate_replays(seed).first(), None, "seed {seed}");
    }
}

#[test]
fn a_held_row_keeps_its_order_under_faults() {
    for seed in seeds() {
        assert_eq!(simulate_held_rows(seed).first(), None, "seed {seed}");
    }
}

#[test]
fn no_bad_or_busy_row_stops_the_others() {
    for seed in seeds() {
        assert_eq!(simulate_bad_row(seed).first(), None, "seed {seed}");
    }
}

#[test]
fn transactions_stay_whole_under_faults() {
    for seed in seeds() {
        assert_eq!(simulate_transactions(seed, SourceLog::Wal).first(), None, "seed {seed}");
    }
}

#[test]
fn transactions_of_a_binary_log_stay_whole_under_faults() {
    for seed in seeds() {
        assert_eq!(simulate_transactions(seed, SourceLog::Binlog).first(), None, "seed {seed}");
    }
}

#[test]
fn transaction_messages_are_whole_and_in_order_under_faults() {
    for seed in seeds() {
        let log = if seed % 8 < 6 { SourceLog::Wal } else { SourceLog::Binlog };
        assert_eq!(simulate_transaction_messages(seed, log).first(), None, "seed {seed}");
    }
}

/// With these seeds, two tries of a transaction overwrite each other's letters, or take different copies of a change.
#[test]
fn the_letters_of_overlapping_tries_replay_as_one_transaction() {
    for seed in [113, 197, 265] {
        assert_eq!(simulate_transaction_messages(seed, SourceLog::Wal).first(), None, "seed {seed}");
    }
}

#[test]
fn an_offset_that_runs_ahead_is_caught() {
    assert!(simulate(0, 1).iter().any(|violation| violation.contains("passed a record that is not settled")));
}

#[test]
fn a_seed_always_runs_the_same_way() {
    let run = || {
        (
            simulate(7, 0),
            simulate_replays(6),
            simulate_replays(7),
            simulate_held_rows(7),
            simulate_bad_row(7),
            fastrand::u64(..),
        )
    };
    assert_eq!(run(), run());
}
