//! One sink with its group and its processes, and what may befall those.

use std::num::{NonZeroU32, NonZeroUsize};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use deltafan_core::{Destination, Encoder};
use deltafan_debezium::Decoder;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::checker::Checker;
use super::faults::{Faults, millis};
use super::group::Coordinator;
use super::kafka::SimulatedKafka;
use super::log::SimulatedLog;
use super::sinks::{Replica, Stream};
use super::workload::Workload;
use super::{MAX_ATTEMPTS, NAME};
use crate::delivery::{Intake, Monitor, OnBadRecord, Policy, Retry, Start, TransactionTopics, Worker};
use crate::selection::Selection;

pub struct Deployment {
    pub faults: Arc<Faults>,
    pub checker: Arc<Mutex<Checker>>,
    pub kafka: SimulatedKafka,
    log: Arc<SimulatedLog>,
    coordinator: Arc<Coordinator>,
    pub destination: Destination,
    processes: Vec<Process>,
}

struct Process {
    stop: CancellationToken,
    monitor: Arc<Monitor>,
    task: JoinHandle<()>,
}

impl Deployment {
    pub fn new(workload: &Arc<Workload>, replica: bool, overshoot: i64) -> Self {
        let (faults, checker) =
            (Arc::<Faults>::default(), Arc::new(Mutex::new(Checker::new(workload.clone(), replica))));
        let destination = match replica {
            true => Destination::Replica(Arc::new(Replica::new(faults.clone(), checker.clone()))),
            false => Destination::Stream(Arc::new(Stream::new(faults.clone(), checker.clone()))),
        };
        let log = Arc::new(SimulatedLog::new(workload.clone(), faults.clone()));
        let coordinator = Coordinator::start(workload.partitions(), faults.clone(), checker.clone(), overshoot);
        let kafka = SimulatedKafka::new(log.clone(), coordinator.clone(), faults.clone(), checker.clone());
        let mut deployment = Self { faults, checker, kafka, log, coordinator, destination, processes: Vec::new() };
        deployment.processes = vec![deployment.start_process(), deployment.start_process()];
        deployment
    }

    pub fn policy(&self) -> Policy {
        let max_attempts = NonZeroU32::new(MAX_ATTEMPTS).unwrap();
        let topics = serde_json::from_value("s.d.key*".into()).unwrap();
        let keeps_transactions = !self.log.workload.commits.is_empty();
        Policy {
            start: Start::Earliest,
            transactions: TransactionTopics::new(&Default::default(), &topics).filter(|_| keeps_transactions),
            retry: Retry { max_attempts, max_delay: Duration::from_secs(2), ..Retry::default() },
            on_bad_record: if keeps_transactions { OnBadRecord::Block } else { OnBadRecord::DeadLetter },
            max_in_a_row: NonZeroUsize::new(100).unwrap(),
            buffer_bytes: 1 << fastrand::u32(10..18),
            drain_timeout: millis(0..2_000),
        }
    }

    fn start_process(&self) -> Process {
        let worker = Worker {
            name: NAME.into(),
            policy: self.policy(),
            destination: self.destination.clone(),
            encoder: Encoder::default(),
            log: self.log.clone(),
            group: Arc::new(self.coordinator.member()),
            letter_writer: Arc::new(self.kafka.clone()),
            monitor: Arc::default(),
        };
        let intake = Intake::new(Decoder::new(&Default::default()), Selection::default(), Default::default());
        let (stop, monitor) = (CancellationToken::new(), worker.monitor.clone());
        Process { stop: stop.clone(), monitor, task: tokio::spawn(async move { worker.run(intake, &stop).await }) }
    }

    pub async fn inject_fault(&mut self) {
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
        let deliveries = || monitor.metrics.delays.histogram().count();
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

    /// Ends the faults, and stops the processes once they have caught up.
    pub async fn converge(&mut self) {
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
    }

    /// The promises that were broken.
    pub fn violations(self) -> Vec<String> {
        std::mem::take(&mut self.checker.lock().unwrap().violations)
    }
}
