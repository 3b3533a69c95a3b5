//! Delivery from one set of partitions, for as long as they are ours and the sink is where we think it is.

mod dispatch;
mod results;

use std::time::Duration;

use deltafan_core::Failure;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep_until};
use tokio_util::sync::CancellationToken;

use super::commits::Commits;
use super::compaction::CompactionGuard;
use super::consecutive_letters::ConsecutiveLetters;
use super::failure_policy::{FailurePolicy, Letter, WriteNumber};
use super::intake::Intake;
use super::live_input::{Added, Feed};
use super::schedule::{Schedule, WriteResult};
use super::transactions::TransactionIntake;
use super::window::{Arrival, PartitionQueue, Slot, Stage, Window};
use super::worker::Worker;
use crate::ports::{Assignment, Prefetch, Topics};

/// How often positions are published and committed.
const TICK: Duration = Duration::from_millis(250);

/// A reader that has given nothing for this long has no backlog.
const FIRST_READ: Duration = Duration::from_secs(2);

/// Why a session ended.
pub enum End {
    /// The partitions are wanted back, or the process is stopping.
    Interrupted,
    /// Where the partitions stand has to be found out again.
    Outdated,
    /// The same, once an operator has ended the pause.
    Paused,
    Failed(Failure),
}

enum Done {
    Write(WriteNumber, Vec<Slot>, WriteResult),
    Letter(Letter, Result<(), Failure>),
}

/// The last stretch, in which nothing more is read.
struct Ending {
    end: End,
    /// Entries up to here are still written, so that the position comes to rest behind all that was delivered.
    up_to: Arrival,
    deadline: Instant,
}

pub struct Session<'a> {
    worker: &'a Worker,
    failure_policy: FailurePolicy<'a>,
    window: Window,
    schedule: Box<dyn Schedule>,
    feed: Feed<'a>,
    commits: Commits,
    tasks: JoinSet<Done>,
    writes: usize,
    letters: usize,
    newest_written: Arrival,
    is_paused: bool,
    /// Set until a write is answered or none turns out to be due. Till then, an earlier session's obstacle stands.
    untried_since: Option<Instant>,
    ending: Option<Ending>,
}

impl<'a> Session<'a> {
    pub fn new(
        worker: &'a Worker,
        (intake, consecutive_letters): (&'a mut Intake, &'a mut ConsecutiveLetters),
        window: Window,
        (schedule, transaction_intake): (Box<dyn Schedule>, Option<TransactionIntake>),
    ) -> Result<Self, Failure> {
        let prefetch = if transaction_intake.is_some() { Prefetch::PerPartition } else { Prefetch::Shared };
        Ok(Self {
            worker,
            failure_policy: FailurePolicy::new(&worker.policy, consecutive_letters),
            feed: Feed::new(
                worker.log.read(window.positions(), prefetch)?,
                CompactionGuard::new(worker.log.clone(), &worker.name, window.queues().len()),
                (intake, transaction_intake),
                &worker.policy,
                &worker.monitor.metrics,
            ),
            commits: Commits::new(worker.group.clone()),
            window,
            schedule,
            tasks: JoinSet::new(),
            writes: 0,
            letters: 0,
            newest_written: Arrival::default(),
            is_paused: false,
            untried_since: worker.monitor.status().state().is_halted().then(Instant::now),
            ending: None,
        })
    }

    /// Also returns the newest arrival, from which the next session counts on.
    pub async fn run(
        mut self,
        assignment: &Assignment,
        stop: &CancellationToken,
        commands: &mut watch::Receiver<()>,
    ) -> (End, Arrival) {
        let mut topics = self.worker.log.topics();
        let mut tick = interval(TICK);
        tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut interrupted = false;
        loop {
            let wake = self.dispatch();
            if self.ending.is_some() && wake.is_none() {
                break;
            }
            let reading = self.ending.is_none() && !self.is_paused && self.feed.has_room(&self.window);
            tokio::select! {
                biased;
                () = assignment.lost.cancelled() => return (End::Interrupted, self.window.newest()),
                () = interruption(assignment, stop), if !interrupted => {
                    interrupted = true;
                    self.end(End::Interrupted, self.newest_written);
                }
                Ok(()) = commands.changed() => {
                    if !self.worker.monitor.is_paused() {
                        self.failure_policy.retry_now();
                        self.feed.look_again();
                    }
                }
                Some(done) = self.tasks.join_next() => match done {
                    Ok(done) => self.complete(done),
                    Err(_) => self.abandon(End::Failed(Failure::blocked("internal", "a sink's task panicked"))),
                },
                () = sleep_until(wake.unwrap_or_else(Instant::now)), if wake.is_some() => {}
                _ = tick.tick() => self.tick(),
                Ok(()) = topics.changed() => self.compare(&topics.borrow_and_update()),
                ready = self.feed.ready(), if reading => {
                    match ready {
                        Ok(()) => self.admit(),
                        // What is read may be gone from the topic by now, so all of it is still delivered.
                        Err(failure) => self.end(End::Failed(failure), self.window.newest()),
                    }
                    // Reading is always ready while there is a backlog, and other sinks share these threads.
                    tokio::task::yield_now().await;
                }
            }
        }
        self.tasks.abort_all();
        self.worker.monitor.settled(Some(self.window.offsets()));
        self.commits.finish(&self.window).await;
        (self.ending.map_or(End::Outdated, |ending| ending.end), self.window.newest())
    }

    fn admit(&mut self) {
        while let Some(added) = self.feed.add(&mut self.window) {
            match added {
                Added::Change(slot) => self.schedule.admit(slot, &self.window),
                Added::Skipped(slot) => self.schedule.settle(slot, &mut self.window),
                Added::Refused(slot, failure) => {
                    self.failure_policy.failed(slot, failure, WriteNumber::default(), &self.window)
                }
            }
        }
    }

    fn make_ready(&mut self, slot: Slot) {
        self.window[slot].stage = Stage::Ready;
        self.schedule.retry(slot, &self.window);
    }

    fn tick(&mut self) {
        self.untried_since.take_if(|since| since.elapsed() >= FIRST_READ && self.window.bytes() == 0);
        if self.ending.is_none() {
            self.feed.queue_markers(&self.window);
        }
        self.worker.monitor.settled(Some(self.window.offsets()));
        self.worker.monitor.metrics.set_buffered(self.window.bytes());
        self.commits.advance(&self.window);
    }

    /// Ends the session if one of its topics was made again or has gained partitions.
    fn compare(&mut self, topics: &Topics) {
        let differs =
            |queue: &PartitionQueue| topics.0.get(&queue.partition.topic).is_some_and(|now| *now != queue.read.topic);
        if self.window.queues().iter().any(differs) {
            self.end(End::Outdated, self.window.newest());
        }
    }

    /// Stops reading. A second reason to end can only shorten what is left.
    fn end(&mut self, end: End, up_to: Arrival) {
        let deadline = Instant::now() + self.worker.policy.drain_timeout;
        let ending = self.ending.get_or_insert(Ending { end, up_to, deadline });
        ending.up_to = ending.up_to.min(up_to);
    }

    /// Ends without another write.
    fn abandon(&mut self, end: End) {
        self.ending = Some(Ending { end, up_to: Arrival::default(), deadline: Instant::now() });
    }
}

pub async fn interruption(assignment: &Assignment, stop: &CancellationToken) {
    tokio::select! {
        biased;
        () = assignment.revoked.cancelled() => {}
        () = stop.cancelled() => {}
    }
}
