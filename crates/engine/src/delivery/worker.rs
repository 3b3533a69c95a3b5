//! One sink's life in one process: it gets ready, then serves whatever partitions its group gives it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use deltafan_core::{Destination, Encoder, Failure};
use futures_util::future::BoxFuture;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{debug, info};

use super::intake::Intake;
use super::live_input::LiveInput;
use super::monitor::Monitor;
use super::policy::Policy;
use super::session::{Carryover, End, Session};
use super::start_position::StartPosition;
use super::window::{Arrival, Window};
use crate::ports::{Assignment, DeadLetterWriter, Group, Log, Offsets, RowHolds, SkipRequests};

/// How soon a sink that has a failure learns of `deltafan skip`.
const SKIP_POLL_INTERVAL: Duration = Duration::from_secs(1);

pub struct Worker {
    pub name: String,
    pub policy: Policy,
    pub destination: Destination,
    pub encoder: Encoder,
    pub log: Arc<dyn Log>,
    pub group: Arc<dyn Group>,
    pub letter_writer: Arc<dyn DeadLetterWriter>,
    pub holds: Option<Arc<dyn RowHolds>>,
    pub skips: Arc<dyn SkipRequests>,
    pub monitor: Arc<Monitor>,
}

/// What a worker keeps from one session to the next.
struct WorkerState {
    intake: Intake,
    newest: Arrival,
    carryover: Carryover,
}

impl Worker {
    /// Delivers until `stop`, then finishes what is in flight. No failure ends it: each is reported and waited out.
    ///
    /// It is boxed so that it is compiled here, and not with the caller's code, which is optimised for size.
    pub fn run<'a>(&'a self, intake: Intake, stop: &'a CancellationToken) -> BoxFuture<'a, ()> {
        Box::pin(self.deliver(intake, stop))
    }

    async fn deliver(&self, intake: Intake, stop: &CancellationToken) {
        let mut state = WorkerState { intake, newest: Arrival::default(), carryover: Carryover::new(&self.monitor) };
        if stop.run_until_cancelled(self.get_ready()).await.is_none() {
            return;
        }
        while let Some(assignment) = stop.run_until_cancelled(self.retry_forever(|| self.group.assignment())).await {
            info!(partitions = assignment.partitions.len(), "assigned");
            tokio::select! {
                biased;
                () = self.serve(&assignment, &mut state, stop) => {}
                never = self.follow_skip_requests() => match never {},
            }
            if !stop.is_cancelled() {
                self.monitor.settled(None);
            }
        }
    }

    /// The group is joined only afterwards, so that a process that cannot reach the sink takes no partitions.
    async fn get_ready(&self) {
        let topics = self.log.topics().borrow().clone();
        self.retry_forever(|| self.pin_start(&topics)).await;
        self.retry_forever(|| self.destination.sink().prepare()).await;
        self.monitor.flowing();
        if topics.0.is_empty() {
            self.monitor.settled(Some(Offsets::new()));
        }
    }

    async fn serve(&self, assignment: &Assignment, state: &mut WorkerState, stop: &CancellationToken) {
        let (mut failed_sessions, mut last, mut lead) = (0, None, None);
        loop {
            let reopen = async {
                if let Some(failure) = &last {
                    self.back_off(
                        self.policy.retry.delay(failed_sessions, failure),
                        &mut state.carryover.commands.clone(),
                    )
                    .await;
                }
                let open = self.retry_forever(|| self.open(&assignment.partitions, lead.as_ref()));
                tokio::join!(open, timeout(SKIP_POLL_INTERVAL, self.read_skip_requests())).0
            };
            let position = tokio::select! {
                biased;
                () = interruption(assignment, stop) => return,
                position = reopen => position,
            };
            let began = Instant::now();
            lead = None;
            let end = self.run_session(position, state, (assignment, stop)).await.unwrap_or_else(End::Failed);
            self.monitor.rest();
            failed_sessions =
                if began.elapsed() > self.policy.retry.max_delay { 1 } else { failed_sessions.saturating_add(1) };
            last = Some(match end {
                End::Interrupted | End::Finished => return,
                End::Paused => {
                    (failed_sessions, last) = (0, None);
                    continue;
                }
                End::NeedsWholeTopic(partition) => {
                    (last, lead) = (None, Some(partition));
                    continue;
                }
                End::Outdated => {
                    debug!("reading the stored positions again");
                    Failure::outage("outdated", "the positions are outdated")
                }
                End::Failed(failure) => {
                    self.monitor.halted(&failure, None);
                    self.monitor.metrics.count_retry();
                    failure
                }
            });
        }
    }

    async fn run_session(
        &self,
        StartPosition { start, schedule, transaction_intake }: StartPosition,
        state: &mut WorkerState,
        (assignment, stop): (&Assignment, &CancellationToken),
    ) -> Result<End, Failure> {
        let window = Window::new(start, state.newest, self.monitor.clone());
        let input = LiveInput::new(self, &mut state.intake, transaction_intake, &window)?;
        let session = Session::new((input, window, schedule), &self.policy, &self.monitor, &mut state.carryover);
        let (end, newest) = session.run(interruption(assignment, stop), assignment.lost.cancelled()).await;
        state.newest = newest;
        Ok(end)
    }

    async fn follow_skip_requests(&self) -> Infallible {
        loop {
            sleep(SKIP_POLL_INTERVAL).await;
            if self.monitor.has_failure() {
                self.read_skip_requests().await;
            }
        }
    }

    /// Delivery does not depend on them, and `deltafan skip` tells its operator if nothing comes of a request.
    async fn read_skip_requests(&self) {
        self.skips.refresh().await.unwrap_or_else(|failure| debug!("cannot look for requests to skip: {failure}"));
    }

    /// Tries until it succeeds, saying why it waits.
    async fn retry_forever<T, F: Future<Output = Result<T, Failure>>>(&self, attempt: impl Fn() -> F) -> T {
        let mut failures = 0u32;
        loop {
            self.monitor.wait_until_resumed().await;
            let mut commands = self.monitor.commands();
            match attempt().await {
                Ok(value) => return value,
                Err(failure) => {
                    failures = failures.saturating_add(1);
                    self.monitor.halted(&failure, None);
                    self.back_off(self.policy.retry.delay(failures, &failure), &mut commands).await;
                    self.monitor.metrics.count_retry();
                }
            }
        }
    }

    /// An operator can cut it short.
    async fn back_off(&self, delay: Duration, commands: &mut watch::Receiver<()>) {
        self.monitor.will_retry(Some(Instant::now() + delay));
        timeout(delay, commands.changed()).await.ok();
    }
}

async fn interruption(assignment: &Assignment, stop: &CancellationToken) {
    tokio::select! {
        biased;
        () = assignment.revoked.cancelled() => {}
        () = stop.cancelled() => {}
    }
}
