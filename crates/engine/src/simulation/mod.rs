//! The real workers against a simulated Kafka and simulated sinks, on a paused clock.
//!
//! Two processes deliver to a stream sink and two to a replica. For a while every step may fail, processes crash and
//! partitions are taken away; then the faults stop, and both sinks must catch up. `checker` checks the promises all
//! along. Set `SIMULATION_SEEDS` to a range such as `17..18` to run other seeds.

mod checker;
mod connector;
mod group;
mod log;
mod sinks;
mod workload;

use std::num::{NonZeroU32, NonZeroUsize};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use deltafan_core::{Destination, Encoder, Failure};
use deltafan_debezium::Decoder;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use self::checker::Checker;
use self::group::Coordinator;
use self::log::SimulatedLog;
use self::sinks::{Letters, Replica, Stream};
use self::workload::Workload;
use crate::delivery::{Intake, Monitor, OnBadRecord, Policy, Retry, Start, TransactionTopics, Worker};
use crate::selection::Selection;

const MAX_ATTEMPTS: u32 = 4;

/// The source of one sink's faults.
#[derive(Default)]
struct Faults {
    are_over: AtomicBool,
    /// The sink itself is away.
    down: AtomicBool,
}

impl Faults {
    fn occur(&self, one_in: u32) -> bool {
        !self.are_over.load(Ordering::Relaxed) && fastrand::u32(..one_in) == 0
    }

    /// A remote call: it takes time, and may fail before it takes effect or after.
    async fn call<T>(&self, effect: impl FnOnce() -> T) -> Result<T, Failure> {
        let fail_sometimes = async || {
            sleep(millis(if self.occur(40) { 0..4_000 } else { 0..30 })).await;
            if self.occur(12) { Err(Failure::outage("simulated", "a simulated outage")) } else { Ok(()) }
        };
        fail_sometimes().await?;
        let result = effect();
        fail_sometimes().await.map(|()| result)
    }
}

fn millis(range: Range<u64>) -> Duration {
    Duration::from_millis(fastrand::u64(range))
}

/// One sink, with its group and its processes.
struct Deployment {
    faults: Arc<Faults>,
    checker: Arc<Mutex<Checker>>,
    log: Arc<SimulatedLog>,
    coordinator: Arc<Coordinator>,
    destination: Destination,
    processes: Vec<Process>,
}

struct Process {
    stop: CancellationToken,
    monitor: Arc<Monitor>,
    task: JoinHandle<()>,
}

impl Deployment {
    fn new(workload: &Arc<Workload>, replica: bool, overshoot: i64) -> Self {
        let (faults, checker) =
            (Arc::<Faults>::default(), Arc::new(Mutex::new(Checker::new(workload.clone(), replica))));
        let destination = match replica {
            true => Destination::Replica(Arc::new(Replica::new(faults.clone(), checker.clone()))),
            false => Destination::Stream(Arc::new(Stream::new(faults.clone(), checker.clone()))),
        };
        let log = Arc::new(SimulatedLog::new(workload.clone(), faults.clone()));
        let coordinator = Coordinator::start(workload.partitions(), faults.clone(), checker.clone(), overshoot);
        let mut deployment = Self { faults, checker, log, coordinator, destination, processes: Vec::new() };
        deployment.processes = vec![deployment.start_process(), deployment.start_process()];
        deployment
    }

    fn start_process(&self) -> Process {
        let retry = Retry {
            max_attempts: NonZeroU32::new(MAX_ATTEMPTS).unwrap(),
            max_delay: Duration::from_secs(2),
            ..Retry::default()
        };
        let topics = serde_json::from_value("s.d.key*".into()).unwrap();
        let keeps_transactions = !self.log.workload.commits.is_empty();
        let worker = Worker {
            name: "simulated".into(),
            policy: Policy {
                start: Start::Earliest,
                transactions: TransactionTopics::new(&Default::default(), &topics).filter(|_| keeps_transactions),
                retry,
                on_bad_record: if keeps_transactions { OnBadRecord::Block } else { OnBadRecord::DeadLetter },
                max_in_a_row: NonZeroUsize::new(100).unwrap(),
                buffer_bytes: 1 << fastrand::u32(10..18),
                drain_timeout: millis(0..2_000),
            },
            destination: self.destination.clone(),
            encoder: Encoder::default(),
            log: self.log.clone(),
            group: Arc::new(self.coordinator.member()),
            letter_writer: Arc::new(Letters { faults: self.faults.clone(), checker: self.checker.clone() }),
            monitor: Arc::default(),
        };
        let intake = Intake::new(Decoder::new(&Default::default()), Selection::default(), Default::default());
        let (stop, monitor) = (CancellationToken::new(), worker.monitor.clone());
        Process { stop: stop.clone(), monitor, task: tokio::spawn(async move { worker.run(intake, &stop).await }) }
    }

    async fn inject_fault(&mut self) {
        match fastrand::u32(..8) {
            0 => self.coordinator.rebalance(),
            1 => self.coordinator.expel_a_member(),
            kind @ (2 | 3) => {
                let Process { stop, task, .. } = self.processes.remove(fastrand::usize(..self.processes.len()));
                if kind == 2 {
                    stop.cancel()
                } else {
                    task.abort()
                }
                self.processes.push(self.start_process());
                self.await_end(task).await;
            }
            4 => self.pause_a_process().await,
            5 => self.processes.iter().for_each(|process| process.monitor.resume()),
            _ => {}
        }
    }

    /// It stays paused through whatever comes next, until a resume.
    async fn pause_a_process(&self) {
        let monitor = &self.processes[fastrand::usize(..self.processes.len())].monitor;
        let deliveries = || monitor.metrics.delays.cumulative().last();
        let has_paused = timeout(Duration::from_secs(30), monitor.pause()).await.is_ok();
        let before = deliveries();
        sleep(millis(0..500)).await;
        if !has_paused || deliveries() != before {
            self.checker.lock().unwrap().violate("a worker did not pause".into());
        }
    }

    async fn await_end(&self, process: JoinHandle<()>) {
        match timeout(Duration::from_secs(30), process).await {
            Ok(Err(error)) if error.is_panic() => self.checker.lock().unwrap().violate("a worker panicked".into()),
            Err(_) => self.checker.lock().unwrap().violate("a worker did not stop".into()),
            Ok(_) => {}
        }
    }

    /// Ends the faults, and returns the promises that were broken.
    async fn converge(mut self) -> Vec<String> {
        self.faults.are_over.store(true, Ordering::Relaxed);
        self.faults.down.store(false, Ordering::Relaxed);
        self.processes.iter().for_each(|process| process.monitor.resume());
        let caught_up = async {
            while self.coordinator.offsets() != self.log.workload.ends() {
                sleep(Duration::from_millis(500)).await;
            }
        };
        if timeout(Duration::from_secs(600), caught_up).await.is_err() {
            self.checker.lock().unwrap().violate(format!("it stopped at {:?}", self.coordinator.offsets()));
        }
        for Process { stop, task, .. } in std::mem::take(&mut self.processes) {
            stop.cancel();
            self.await_end(task).await;
        }
        std::mem::take(&mut self.checker.lock().unwrap().violations)
    }
}

fn on_paused_clock<T>(seed: u64, simulation: impl Future<Output = T>) -> T {
    fastrand::seed(seed);
    tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap().block_on(simulation)
}

fn seeds() -> Range<u64> {
    let seeds = std::env::var("SIMULATION_SEEDS").unwrap_or_else(|_| "0..300".into());
    let (first, end) = seeds.split_once("..").unwrap();
    first.parse().unwrap()..end.parse().unwrap()
}

/// `overshoot` is added to every committed offset.
fn simulate(seed: u64, overshoot: i64) -> Vec<String> {
    on_paused_clock(seed, async {
        let workload = Arc::new(Workload::generate());
        let mut deployments = [false, true].map(|replica| Deployment::new(&workload, replica, overshoot));
        for _ in 0..30 {
            sleep(millis(0..600)).await;
            deployments[fastrand::usize(..2)].inject_fault().await;
        }
        // Sinks are independent: one catches up while the other is away.
        fastrand::shuffle(&mut deployments);
        let [first, second] = deployments;
        second.faults.down.store(true, Ordering::Relaxed);
        [first.converge().await, second.converge().await].concat()
    })
}

#[test]
fn the_promises_hold_under_faults() {
    for seed in seeds() {
        assert_eq!(simulate(seed, 0).first(), None, "seed {seed}");
    }
}

#[test]
fn transactions_stay_whole_under_faults() {
    for seed in seeds() {
        let violations = on_paused_clock(seed, async {
            let mut deployment = Deployment::new(&Arc::new(connector::generate()), true, 0);
            for _ in 0..20 {
                sleep(millis(0..1_000)).await;
                deployment.inject_fault().await;
            }
            deployment.converge().await
        });
        assert_eq!(violations.first(), None, "seed {seed}");
    }
}

#[test]
fn an_offset_that_runs_ahead_is_caught() {
    assert!(simulate(0, 1).iter().any(|violation| violation.contains("passed a record that is not settled")));
}

#[test]
fn a_seed_always_runs_the_same_way() {
    let run = || (simulate(7, 0), fastrand::u64(..));
    assert_eq!(run(), run());
}
