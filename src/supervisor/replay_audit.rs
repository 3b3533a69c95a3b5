//! Keeps asking whether a replica has lost the rows of replayed dead letters.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use deltafan_core::Class;
use deltafan_engine::dead_letter::LostReplays;
use deltafan_engine::delivery::{Monitor, State};
use deltafan_engine::ports::Kafka;
use deltafan_engine::{PipelineSpec, SinkSpec};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tracing::warn;

/// How soon a loss is noticed.
const INTERVAL: Duration = Duration::from_secs(5);
/// Many notes make a check slow. The pause after it is at least this many times as long, up to a limit.
const PAUSE_FACTOR: u32 = 10;
const LONGEST_INTERVAL: Duration = Duration::from_secs(30);
/// How often a sink that cannot be written to yet is polled.
const READY_INTERVAL: Duration = Duration::from_millis(100);

pub struct ReplayAudit {
    pub pipeline: Arc<PipelineSpec>,
    pub sink: SinkSpec,
    pub kafka: Arc<dyn Kafka>,
    pub monitor: Arc<Monitor>,
}

struct Checker<'a> {
    replays: LostReplays<'a>,
    monitor: &'a Monitor,
    /// The code of the failure that the last check ended in, which has been logged.
    failing: Option<&'static str>,
}

impl ReplayAudit {
    /// Checks a replica now and then until `caught_up`, and once more after that. For a stream sink it returns at once.
    pub async fn run(self, caught_up: &CancellationToken) {
        let Some(replays) = LostReplays::new(&self.pipeline, &self.sink, &self.kafka) else { return };
        let mut checker = Checker { replays, monitor: &self.monitor, failing: None };
        caught_up.run_until_cancelled(checker.check_periodically()).await;
        while checker.check(true).await == Some(Class::Outage) {
            sleep(INTERVAL).await;
        }
    }
}

impl Checker<'_> {
    async fn check_periodically(&mut self) -> Infallible {
        loop {
            // A blocked sink may be waiting for just the row that was lost.
            while !matches!(self.monitor.status().state(), State::Flowing | State::Retrying | State::Blocked) {
                sleep(READY_INTERVAL).await;
            }
            let began = Instant::now();
            self.check(false).await;
            sleep((began.elapsed() * PAUSE_FACTOR).clamp(INTERVAL, LONGEST_INTERVAL)).await;
        }
    }

    /// Returns the class of its failure, if it fails.
    async fn check(&mut self, is_caught_up: bool) -> Option<Class> {
        let failure = self.replays.repair(is_caught_up).await.err();
        let known = std::mem::replace(&mut self.failing, failure.as_ref().map(|failure| failure.code));
        let failure = failure?;
        // What halts the sink, and an outage that will, is reported by its worker.
        let is_reported =
            self.monitor.status().state().is_halted() || (failure.class == Class::Outage && !is_caught_up);
        if is_reported {
            self.failing = None;
        } else if known != self.failing {
            let (code, fix) = (failure.code, &failure.fix);
            warn!(code, fix, "cannot tell whether replayed dead letters were lost: {}", failure.message);
        }
        Some(failure.class)
    }
}
