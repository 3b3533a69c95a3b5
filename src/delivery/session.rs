//! Delivery from one set of partitions, for as long as they are ours and the sink is where we think it is.

use std::collections::BTreeSet;
use std::time::Duration;

use deltafan_core::{Class, Failure, Timestamp};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep_until};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::commits::Commits;
use super::feed::{Added, Feed};
use super::intake::Intake;
use super::meters::Outcome;
use super::ports::{Assignment, Queues, Topics};
use super::progress::Trace;
use super::schedule::{Next, Permit, Report, Schedule};
use super::transactions::Stamper;
use super::triage::{Letter, Streak, Triage, WriteNumber};
use super::window::{Arrival, Slot, Stage, Track, Window};
use super::worker::Worker;

/// How often positions are published and committed.
const TICK: Duration = Duration::from_millis(250);

/// Why a session ended.
pub enum End {
    /// The partitions are wanted back, or the process is stopping.
    Interrupted,
    /// Where the partitions stand has to be found out again.
    Outdated,
    Failed(Failure),
}

enum Done {
    Write(WriteNumber, Vec<Slot>, Report),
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
    triage: Triage<'a>,
    window: Window,
    schedule: Box<dyn Schedule>,
    feed: Feed<'a>,
    commits: Commits,
    tasks: JoinSet<Done>,
    writes: usize,
    letters: usize,
    newest_written: Arrival,
    is_paused: bool,
    ending: Option<Ending>,
}

impl<'a> Session<'a> {
    pub fn new(
        worker: &'a Worker,
        (intake, streak): (&'a mut Intake, &'a mut Streak),
        window: Window,
        (schedule, stamper): (Box<dyn Schedule>, Option<Stamper>),
    ) -> Result<Self, Failure> {
        let queues = if stamper.is_some() { Queues::PerPartition } else { Queues::Shared };
        Ok(Self {
            worker,
            triage: Triage::new(&worker.policy, streak),
            feed: Feed::new(worker.log.read(&window.offsets(), queues)?, (intake, stamper), &worker.policy),
            commits: Commits::new(worker.group.clone()),
            window,
            schedule,
            tasks: JoinSet::new(),
            writes: 0,
            letters: 0,
            newest_written: Arrival::default(),
            is_paused: false,
            ending: None,
        })
    }

    /// Also returns the newest arrival, from which the next session counts on.
    pub async fn run(
        mut self,
        assignment: &Assignment,
        stop: &CancellationToken,
        bell: &mut watch::Receiver<()>,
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
                Ok(()) = bell.changed() => {
                    if !self.worker.monitor.is_paused() {
                        self.triage.start_afresh();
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
                    self.triage.failed(slot, failure, WriteNumber::default(), &self.window)
                }
            }
        }
    }

    /// Starts all that can start, and says when to look again if nothing else happens first.
    fn dispatch(&mut self) -> Option<Instant> {
        let now = Instant::now();
        if self.ending.as_ref().is_some_and(|ending| now >= ending.deadline) {
            return None;
        }
        self.is_paused = !self.worker.monitor.may_write(!self.tasks.is_empty());
        if self.is_paused {
            return self.hold();
        }
        while let Some(slot) = self.triage.due(now, &self.window) {
            self.worker.monitor.meters.count_retry();
            self.make_ready(slot);
        }
        while let Some(letter) = self.triage.letter() {
            self.post(letter);
        }
        let next_write = self.write(now);
        self.report(next_write.is_some());
        if let Err(failure) = self.feed.make_way(&self.window, self.triage.is_retrying(), self.tasks.is_empty()) {
            self.end(End::Failed(failure), self.newest_written);
        }
        // A wait for a retry or for the end of an outage is not worth holding up a shutdown or the whole group.
        match &self.ending {
            Some(ending) if !self.tasks.is_empty() => Some(next_write.unwrap_or(ending.deadline).min(ending.deadline)),
            Some(_) => next_write.filter(|_| self.triage.is_clear()),
            None => next_write.into_iter().chain(self.triage.next_retry()).min(),
        }
    }

    /// Starts nothing. A stream keeps its window, so that a pause repeats no change. A replica repeats none anyway, and
    /// its session ends so that no open transaction holds locks.
    fn hold(&mut self) -> Option<Instant> {
        if self.worker.is_replica() {
            self.end(End::Outdated, self.newest_written);
        }
        self.ending.as_ref().filter(|_| !self.tasks.is_empty()).map(|ending| ending.deadline)
    }

    /// An obstacle counts only once all that is before it has had its turn.
    fn report(&mut self, write_is_due: bool) {
        let monitor = &self.worker.monitor;
        let stall = self.schedule.stall().filter(|_| self.triage.is_clear() && self.feed.obstacle().is_none());
        monitor.stalled(stall.map(|stall| &stall.failure));
        if let Some(stall) = stall.filter(|stall| stall.is_overdue) {
            monitor.halted(&stall.failure, Some(&stall.at));
        } else if self.triage.is_clear() && self.feed.obstacle().is_none() {
            match self.triage.retried() {
                Some((why, slot)) => monitor.retrying(why, &self.window.origin(slot)),
                None => monitor.flowing(),
            }
        } else if self.tasks.is_empty() && (!write_is_due || self.triage.probe_at().is_some()) {
            if let Some((why, slot)) = self.triage.obstacle() {
                monitor.halted(&why, slot.map(|slot| self.window.origin(slot)).as_ref());
            } else if let Some((why, origin)) = self.feed.obstacle() {
                monitor.halted(why, Some(origin));
            }
        }
        monitor.will_retry(self.triage.probe_at().or(self.triage.next_retry()).or(self.feed.next_look()));
    }

    fn write(&mut self, now: Instant) -> Option<Instant> {
        let up_to = self.triage.gate().min(self.ending.as_ref().map_or(self.window.newest(), |ending| ending.up_to));
        loop {
            let probe = match self.triage.probe_at() {
                Some(at) if now < at => return Some(at),
                Some(_) if self.writes > 0 => return None,
                at => at.is_some(),
            };
            let write = match self.schedule.next(&self.window, Permit { up_to, probe, posting: self.letters > 0 }) {
                Next::Write(write) => write,
                Next::NotBefore(at) => return Some(at),
                Next::Nothing => return None,
            };
            for &slot in &write.slots {
                self.window[slot].stage = Stage::Pending;
                self.newest_written = self.newest_written.max(slot.arrival);
            }
            let number = self.triage.begin_write();
            self.writes += 1;
            self.tasks.spawn(async move { Done::Write(number, write.slots, write.call.await) }.in_current_span());
        }
    }

    fn post(&mut self, letter: Letter) {
        let Some(stowed) = &self.window[letter.slot].record else { return };
        let record = stowed.record(self.window.origin(letter.slot));
        let postbox = self.worker.postbox.clone();
        self.letters += 1;
        self.newest_written = self.newest_written.max(letter.slot.arrival);
        let post = async move {
            let result = postbox.post(&record, &letter.failure, letter.attempts).await;
            Done::Letter(letter, result)
        };
        self.tasks.spawn(post.in_current_span());
    }

    fn complete(&mut self, done: Done) {
        match done {
            Done::Write(number, slots, report) => {
                self.writes -= 1;
                self.written(number, slots, report);
            }
            Done::Letter(Letter { slot, failure, attempts }, Ok(())) => {
                self.letters -= 1;
                self.worker.monitor.dead_lettered(&failure, &self.window.origin(slot), attempts);
                self.triage.posted(slot);
                self.settle(slot, Outcome::DeadLettered);
            }
            Done::Letter(letter, Err(why)) => {
                self.letters -= 1;
                self.triage.not_posted(letter.slot, why);
            }
        }
    }

    fn written(&mut self, number: WriteNumber, slots: Vec<Slot>, report: Report) {
        let (took_effect, failures) = match report {
            Report::Stale => return self.abandon(End::Outdated),
            Report::Lost(at, failure) => return self.abandon(End::Failed(self.locate(at, failure))),
            Report::Written(failures) => (true, failures),
            Report::RolledBack(failures) => (false, failures),
            Report::Failed(_, failure) if self.triage.charges_entries(&failure) && !slots.is_empty() => {
                (false, slots.iter().map(|&slot| (slot, failure.clone())).collect())
            }
            Report::Failed(at, failure) => {
                self.worker.monitor.meters.count_retry();
                self.triage.unavailable(self.locate(at, failure), number);
                slots.into_iter().for_each(|slot| self.make_ready(slot));
                return self.schedule.finish(false, &mut self.window);
            }
        };
        if failures.len() < slots.len() || slots.is_empty() || failures.iter().any(|(_, failure)| is_answer(failure)) {
            self.triage.answered(number);
        }
        let failed: BTreeSet<_> = failures.iter().map(|(slot, _)| *slot).collect();
        for (slot, failure) in failures {
            self.triage.failed(slot, failure, number, &self.window);
        }
        let others = slots.into_iter().filter(|slot| !failed.contains(slot));
        if took_effect {
            let (mut oldest, now) = (None, Timestamp::now());
            for slot in others {
                let committed_at = self.window[slot].change.as_ref().map(|change| change.source.committed_at);
                oldest = oldest.into_iter().chain(committed_at).min();
                committed_at.inspect(|at| self.worker.monitor.meters.delays.observe(age(*at, now)));
                self.triage.delivered(slot, number);
                self.settle(slot, Outcome::Delivered);
            }
            if let Some(oldest) = oldest.filter(|_| self.worker.is_replica()) {
                self.triage.applied_back_to(oldest, &self.window);
            }
        } else {
            others.for_each(|slot| self.make_ready(slot));
        }
        self.schedule.finish(took_effect, &mut self.window);
    }

    fn locate(&self, at: Option<Slot>, failure: Failure) -> Failure {
        let Some(origin) = at.map(|slot| self.window.origin(slot)) else { return failure };
        Failure { message: format!("{} (at {origin})", failure.message), ..failure }
    }

    fn make_ready(&mut self, slot: Slot) {
        self.window[slot].stage = Stage::Ready;
        self.schedule.retry(slot, &self.window);
    }

    fn settle(&mut self, slot: Slot, outcome: Outcome) {
        self.window[slot].stage = Stage::Settled(outcome);
        self.schedule.settle(slot, &mut self.window);
    }

    fn tick(&mut self) {
        if self.ending.is_none() {
            for (track, offset) in self.feed.holes(&self.window) {
                let slot = self.window.push_settled(track, offset, Trace::default(), Stage::Hole);
                self.schedule.settle(slot, &mut self.window);
            }
        }
        self.worker.monitor.settled(Some(self.window.offsets()));
        self.worker.monitor.meters.set_buffered(self.window.bytes());
        self.commits.advance(&self.window);
    }

    /// Ends the session if one of its topics was made again or has gained partitions.
    fn compare(&mut self, topics: &Topics) {
        let differs = |track: &Track| topics.0.get(&track.partition.topic).is_some_and(|now| *now != track.read.topic);
        if self.window.tracks().iter().any(differs) {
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

/// Whether the failure shows that the destination is there.
fn is_answer(failure: &Failure) -> bool {
    !matches!(failure.class, Class::Outage | Class::Timeout)
}

/// The source's clock may be ahead of ours.
fn age(at: Timestamp, now: Timestamp) -> Duration {
    Duration::from_micros(u64::try_from(now.unix_micros().saturating_sub(at.unix_micros())).unwrap_or_default())
}

pub async fn interruption(assignment: &Assignment, stop: &CancellationToken) {
    tokio::select! {
        biased;
        () = assignment.revoked.cancelled() => {}
        () = stop.cancelled() => {}
    }
}
