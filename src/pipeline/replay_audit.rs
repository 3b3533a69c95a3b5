//! Keeps asking whether a replica has lost the rows of replayed dead letters.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use deltafan_core::Class;
use deltafan_engine::dead_letter::LostReplays;
use deltafan_engine::delivery::{Monitor, State};
use deltafan_kafka::Cluster;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};
use tracing::{Instrument, Span, error_span, warn};

use super::{Ending, Pipeline};
use crate::config::Config;

/// How soon a loss is noticed.
const INTERVAL: Duration = Duration::from_secs(5);
/// Many notes make a look slow. The pause after it is at least this many times as long, up to a limit.
const REST: u32 = 10;
const LONGEST_INTERVAL: Duration = Duration::from_secs(30);
/// How often a sink that cannot be written to yet is looked at.
const READY_LOOK: Duration = Duration::from_millis(100);

struct Audit<'a> {
    replays: LostReplays<'a>,
    monitor: &'a Monitor,
    span: Span,
    /// The code of the failure that the last look ended in, which has been logged.
    failing: Option<&'static str>,
}

impl Pipeline {
    /// Audits each replica until the pipeline has its `ending`, and once more if it has caught up.
    pub(super) async fn auditing_replays(
        &self,
        config: &Config,
        cluster: &Arc<Cluster>,
        ending: impl Future<Output = Ending>,
    ) -> Ending {
        let (spec, kafka, mut audits) = (config.spec(), cluster.clone() as _, Vec::new());
        for sink in &spec.sinks {
            if let Some(monitor) = self.monitors.get(&sink.name)
                && let Some(replays) = LostReplays::new(&spec, sink, &kafka)
            {
                audits.push(Audit { replays, monitor, span: error_span!("worker", sink = sink.name), failing: None });
            }
        }
        if audits.is_empty() {
            return ending.await;
        }
        let ending = tokio::select! {
            ending = ending => ending,
            _ = join_all(audits.iter_mut().map(Audit::keep_looking)) => Ending::Broken,
        };
        if ending == Ending::CaughtUp {
            join_all(audits.iter_mut().map(Audit::finish)).await;
        }
        ending
    }
}

impl Audit<'_> {
    async fn keep_looking(&mut self) -> Infallible {
        loop {
            // A blocked sink may be waiting for just the row that was lost.
            while !matches!(self.monitor.status().state(), State::Flowing | State::Retrying | State::Blocked) {
                sleep(READY_LOOK).await;
            }
            let began = Instant::now();
            self.look(false).await;
            sleep((began.elapsed() * REST).clamp(INTERVAL, LONGEST_INTERVAL)).await;
        }
    }

    async fn finish(&mut self) {
        while self.look(true).await == Some(Class::Outage) {
            sleep(INTERVAL).await;
        }
    }

    /// Returns the class of its failure, if it fails.
    async fn look(&mut self, is_caught_up: bool) -> Option<Class> {
        let failure = self.replays.repair(is_caught_up).instrument(self.span.clone()).await.err();
        let known = std::mem::replace(&mut self.failing, failure.as_ref().map(|failure| failure.code));
        let failure = failure?;
        // What halts the sink, and an outage that will, is reported by its worker.
        let is_reported =
            self.monitor.status().state().is_halted() || (failure.class == Class::Outage && !is_caught_up);
        if is_reported {
            self.failing = None;
        } else if known != self.failing {
            let (code, fix) = (failure.code, &failure.fix);
            warn!(parent: &self.span, code, fix, "cannot tell whether replayed dead letters were lost: {}", failure.message);
        }
        Some(failure.class)
    }
}
