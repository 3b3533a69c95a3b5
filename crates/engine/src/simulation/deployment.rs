//! One sink with its group and its processes, and what may befall those.

use std::num::{NonZeroU32, NonZeroUsize};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use deltafan_core::{Destination, Encoder};
use deltafan_debezium::Decoder;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::checker::Checker;
use super::faults::{Faults, RowFault, millis};
use super::group::Coordinator;
use super::kafka::{LETTER_TOPIC, SimulatedKafka};
use super::log::SimulatedLog;
use super::sinks::{Replica, Stream};
use super::workload::Workload;
use super::{MAX_ATTEMPTS, NAME};
use crate::dead_letter::{HeldRows, SkipStore};
use crate::delivery::{Intake, Monitor, OnBadRecord, Policy, Retry, Start, TransactionTopics, Worker};
use crate::selection::Selection;
use crate::{PipelineSpec, SinkSpec};

/// What a simulation may set otherwise.
#[derive(Clone, Copy, Default)]
pub struct Setup {
    pub is_replica: bool,
    pub holds_rows: bool,
    /// Whether a refused transaction becomes dead letters.
    pub passes_transactions: bool,
    pub row_fault: Option<RowFault>,
    /// It is added to every committed offset.
    pub overshoot: i64,
}

pub struct Deployment {
    pub faults: Arc<Faults>,
    pub checker: Arc<Mutex<Checker>>,
    pub kafka: SimulatedKafka,
    setup: Setup,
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
    pub fn new(workload: &Arc<Workload>, setup: Setup) -> Self {
        let (faults, checker) = (Arc::<Faults>::default(), Arc::new(Mutex::new(Checker::new(workload.clone(), setup))));
        setup.row_fault.inspect(|fault| faults.row_fault.set(*fault).unwrap());
        let destination = match setup.is_replica {
            true => Destination::Replica(Arc::new(Replica::new(faults.clone(), checker.clone()))),
            false => Destination::Stream(Arc::new(Stream::new(faults.clone(), checker.clone()))),
        };
        let log = Arc::new(SimulatedLog::new(workload.clone(), faults.clone()));
        let coordinator = Coordinator::start(workload.partitions(), faults.clone(), checker.clone(), setup.overshoot);
        let kafka = SimulatedKafka::new(log.clone(), coordinator.clone(), faults.clone(), checker.clone());
        let mut deployment =
            Self { faults, checker, kafka, setup, log, coordinator, destination, processes: Vec::new() };
        deployment.processes = vec![deployment.start_process(), deployment.start_process()];
        deployment
    }

    pub fn pipeline(&self) -> PipelineSpec {
        let sink = SinkSpec {
            name: NAME.into(),
            enabled: true,
            group: NAME.into(),
            letter_topic: LETTER_TOPIC.into(),
            policy: self.policy(),
            selection: Default::default(),
            encoder: Default::default(),
            destination: Ok(self.destination.clone()),
        };
        PipelineSpec { name: NAME.into(), decoding: Default::default(), sinks: vec![sink] }
    }

    fn policy(&self) -> Policy {
        let is_endless = self.setup.row_fault == Some(RowFault::Endless);
        let max_attempts = NonZeroU32::new(if is_endless { u32::MAX } else { MAX_ATTEMPTS }).unwrap();
        let topics = serde_json::from_value("s.d.key*".into()).unwrap();
        let keeps_transactions = !self.log.workload.commits.is_empty();
        Policy {
            start: Start::Earliest,
            transactions: TransactionTopics::new(&Default::default(), &topics).filter(|_| keeps_transactions),
            part_bytes: 1 << fastrand::u32(10..16),
            retry: Retry { max_attempts, max_delay: Duration::from_secs(2), ..Retry::default() },
            on_bad_record: match (keeps_transactions && !self.setup.passes_transactions, self.setup.holds_rows) {
                (true, _) => OnBadRecord::Block,
                (_, true) => OnBadRecord::HoldRow,
                _ => OnBadRecord::DeadLetter,
            },
            max_in_a_row: NonZeroUsize::new(100).unwrap(),
            // The hot row's changes fill a buffer several times over, and their offsets fit.
            buffer_bytes: if self.setup.row_fault.is_some() { 24 << 10 } else { 1 << fastrand::u32(10..18) },
            drain_timeout: millis(0..2_000),
        }
    }

    fn start_process(&self) -> Process {
        let (pipeline, kafka) = (Arc::new(self.pipeline()), Arc::new(self.kafka.clone()));
        let sink = &pipeline.sinks[0];
        let held_rows =
            self.setup.holds_rows.then(|| Arc::new(HeldRows::new(pipeline.clone(), sink.clone(), kafka.clone())));
        let worker = Worker {
            name: NAME.into(),
            policy: sink.policy.clone(),
            destination: self.destination.clone(),
            encoder: Encoder::default(),
            log: self.log.clone(),
            group: Arc::new(self.coordinator.member()),
            holds: held_rows.clone().map(|rows| rows as _),
            skips: Arc::new(SkipStore::new(NAME, sink, kafka.clone())),
            letter_writer: kafka,
            monitor: Arc::default(),
        };
        let intake = Intake::new(Decoder::new(&Default::default()), Selection::default(), Default::default());
        let (stop, monitor) = (CancellationToken::new(), worker.monitor.clone());
        let stopped = stop.clone();
        let run = async move {
            let release = async { Some(held_rows?.release(worker.letter_writer.as_ref(), &worker.monitor).await) };
            tokio::join!(worker.run(intake, &stopped), stopped.run_until_cancelled(release));
        };
        Process { stop, monitor, task: tokio::spawn(run) }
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
        monitor.pause();
        let has_paused = timeout(Duration::from_secs(30), monitor.wait_while_pausing()).await.is_ok();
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

    /// All but the hot row's.
    pub fn end_faults(&self) {
        self.faults.are_over.store(true, Ordering::Relaxed);
        self.faults.down.store(false, Ordering::Relaxed);
        self.faults.half_down.store(false, Ordering::Relaxed);
        self.processes.iter().for_each(|process| process.monitor.resume());
    }

    /// The checker must have no complaint within so many seconds.
    pub async fn expect_within(&self, seconds: u64, complaint: impl Fn(&Checker) -> Option<String>) {
        let deadline = Instant::now() + Duration::from_secs(seconds);
        while complaint(&self.checker.lock().unwrap()).is_some() && Instant::now() < deadline {
            sleep(Duration::from_millis(500)).await;
        }
        let mut checker = self.checker.lock().unwrap();
        complaint(&checker).into_iter().for_each(|what| checker.violate(what));
    }

    /// Ends the faults, and stops the processes once they have caught up.
    pub async fn converge(&mut self) {
        self.end_faults();
        self.faults.is_row_mended.store(true, Ordering::Relaxed);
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
