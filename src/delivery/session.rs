//! Delivery from one set of partitions, for as long as they are ours and the sink is where we think it is.

use std::collections::BTreeSet;
use std::time::Duration;

use deltafan_core::{Failure, Offset};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep_until, timeout_at};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, debug, warn};

use super::intake::{Admission, Intake};
use super::monitor::Outcome;
use super::ports::{Assignment, Checkpoints, Offsets, Reader, Topics};
use super::schedule::{Next, Permit, Report, Schedule};
use super::triage::{Letter, Streak, Triage, WriteNumber};
use super::window::{Arrival, Slot, Stage, Window};
use super::worker::Worker;
use crate::record::Record;

/// How often positions are published and committed.
const TICK: Duration = Duration::from_millis(250);
/// Small enough that decoding it does not keep finished writes waiting.
const READ_BYTES: usize = 1 << 20;
/// The time left for the last commit, even when draining has used up its own.
const LAST_COMMIT: Duration = Duration::from_secs(3);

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
    Commit(Offsets, Result<(), Failure>),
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
    intake: &'a mut Intake,
    triage: Triage<'a>,
    window: Window,
    schedule: Box<dyn Schedule>,
    reader: Box<dyn Reader>,
    paused: BTreeSet<usize>,
    tasks: JoinSet<Done>,
    writes: usize,
    letters: usize,
    committing: bool,
    committed: Offsets,
    newest_written: Arrival,
    ending: Option<Ending>,
}

impl<'a> Session<'a> {
    pub fn new(
        worker: &'a Worker,
        (intake, streak): (&'a mut Intake, &'a mut Streak),
        window: Window,
        schedule: Box<dyn Schedule>,
    ) -> Result<Self, Failure> {
        Ok(Self {
            worker,
            intake,
            triage: Triage::new(&worker.policy, streak),
            reader: worker.log.read(&window.offsets())?,
            window,
            schedule,
            paused: BTreeSet::new(),
            tasks: JoinSet::new(),
            writes: 0,
            letters: 0,
            committing: false,
            committed: Offsets::new(),
            newest_written: Arrival::default(),
            ending: None,
        })
    }

    /// Also returns the newest arrival, from which the next session counts on.
    pub async fn run(mut self, assignment: &Assignment, stop: &CancellationToken) -> (End, Arrival) {
        let mut topics = self.worker.log.topics();
        let mut tick = interval(TICK);
        tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut interrupted, mut quiet) = (false, true);
        loop {
            let wake = self.dispatch();
            if self.has_ended(wake) {
                break;
            }
            let reading = self.ending.is_none() && self.has_room();
            tokio::select! {
                biased;
                () = assignment.lost.cancelled() => return (End::Interrupted, self.window.newest()),
                () = interruption(assignment, stop), if !interrupted => {
                    interrupted = true;
                    self.end(End::Interrupted, self.newest_written);
                }
                Some(done) = self.tasks.join_next() => match done {
                    Ok(done) => self.complete(done),
                    Err(_) => self.abandon(End::Failed(Failure::blocked("internal", "a sink's task panicked"))),
                },
                () = sleep_until(wake.unwrap_or_else(Instant::now)), if wake.is_some() => {}
                _ = tick.tick() => self.tick(std::mem::replace(&mut quiet, true)),
                Ok(()) = topics.changed() => self.compare(&topics.borrow_and_update()),
                read = self.reader.read(READ_BYTES), if reading => {
                    quiet = false;
                    match read {
                        Ok(records) => records.into_iter().for_each(|record| self.admit(record)),
                        // What is read may be gone from the topic by now, so all of it is still delivered.
                        Err(failure) => self.end(End::Failed(failure), self.window.newest()),
                    }
                    // Reading is always ready while there is a backlog, and other sinks share these threads.
                    tokio::task::yield_now().await;
                }
            }
        }
        self.commit_last().await;
        (self.ending.map_or(End::Outdated, |ending| ending.end), self.window.newest())
    }

    fn admit(&mut self, record: Record) {
        let offset = record.origin.offset;
        let Some(track) = self.window.track_awaiting(&record.origin.partition, offset) else { return };
        match self.intake.admit(&record, &self.window.tracks()[track].read.marks) {
            (Admission::Deliver(change), mark) => {
                let slot = self.window.push(track, record, mark, Some(change));
                self.schedule.admit(slot, &self.window);
            }
            (Admission::Refuse(failure), mark) => {
                let slot = self.window.push(track, record, mark, None);
                self.triage.failed(slot, failure, WriteNumber::default(), &self.window);
            }
            (Admission::Skip(outcome), mark) => {
                let slot = self.window.push_settled(track, offset, mark, Stage::Settled(outcome));
                self.schedule.settle(slot, &mut self.window);
            }
        }
    }

    /// Starts all that can start, and says when to look again if nothing else happens first.
    fn dispatch(&mut self) -> Option<Instant> {
        let now = Instant::now();
        if self.ending.as_ref().is_some_and(|ending| now >= ending.deadline) {
            return None;
        }
        while let Some(slot) = self.triage.due(now, &self.window) {
            self.make_ready(slot);
        }
        while let Some(letter) = self.triage.letter() {
            self.post(letter);
        }
        let next_write = self.write(now);
        if self.triage.is_clear() {
            self.worker.monitor.flowing();
        } else if self.writes + self.letters == 0
            && let Some((why, slot)) = self.triage.obstacle()
        {
            self.worker.monitor.halted(&why, slot.map(|slot| self.window.origin(slot)).as_ref());
        }
        // A wait for a retry or for the end of an outage is not worth holding up a shutdown or the whole group.
        match &self.ending {
            Some(ending) if self.writes + self.letters > 0 => {
                Some(next_write.unwrap_or(ending.deadline).min(ending.deadline))
            }
            Some(_) => next_write.filter(|_| self.triage.is_clear()),
            None => next_write.into_iter().chain(self.triage.next_retry()).min(),
        }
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
        let Some(record) = self.window[letter.slot].record.clone() else { return };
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
                warn!(at = %self.window.origin(slot), code = failure.code, attempts, fix = failure.fix, "dead letter: {}", failure.message);
                self.triage.posted(slot);
                self.settle(slot, Outcome::DeadLettered);
            }
            Done::Letter(letter, Err(why)) => {
                self.letters -= 1;
                self.triage.not_posted(letter.slot, why);
            }
            Done::Commit(offsets, result) => {
                self.committing = false;
                match result {
                    Ok(()) => self.committed.extend(offsets),
                    Err(failure) => debug!("will commit again: {failure}"),
                }
            }
        }
    }

    fn written(&mut self, number: WriteNumber, slots: Vec<Slot>, report: Report) {
        let (took_effect, failures) = match report {
            Report::Stale => return self.abandon(End::Outdated),
            Report::Written(failures) => (true, failures),
            Report::RolledBack(failures) => (false, failures),
            Report::Failed(failure) if self.triage.charges_entries(&failure) && !slots.is_empty() => {
                (false, slots.iter().map(|&slot| (slot, failure.clone())).collect())
            }
            Report::Failed(failure) => {
                self.triage.unavailable(failure, number);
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
            let mut oldest = None;
            for slot in others {
                let committed_at = self.window[slot].change.as_ref().map(|change| change.source.committed_at);
                oldest = oldest.into_iter().chain(committed_at).min();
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

    fn make_ready(&mut self, slot: Slot) {
        self.window[slot].stage = Stage::Ready;
        self.schedule.retry(slot, &self.window);
    }

    fn settle(&mut self, slot: Slot, outcome: Outcome) {
        self.window[slot].stage = Stage::Settled(outcome);
        self.schedule.settle(slot, &mut self.window);
    }

    /// When the window is full of entries that wait for a retry, what they wait for may be in a partition that was
    /// crowded out. The waiting partitions are then paused, and the others get as much room again.
    fn has_room(&self) -> bool {
        let share = if self.paused.is_empty() { 1 } else { 2 };
        self.window.bytes() < self.worker.policy.buffer_bytes.saturating_mul(share)
    }

    fn pause_waiting_partitions(&mut self) -> Result<(), Failure> {
        let stalled = self.writes + self.letters == 0 && self.triage.is_clear();
        let crowded = stalled && self.window.bytes() >= self.worker.policy.buffer_bytes;
        let waiting =
            self.window.fronts().filter(|(_, entry)| entry.stage == Stage::Pending).map(|(slot, _)| slot.track);
        let paused: BTreeSet<_> = waiting.filter(|track| crowded || self.paused.contains(track)).collect();
        for track in paused.symmetric_difference(&self.paused) {
            self.reader.set_paused(&self.window.tracks()[*track].partition, paused.contains(track))?;
        }
        self.paused = paused;
        Ok(())
    }

    fn tick(&mut self, quiet: bool) {
        if self.ending.is_none() {
            if quiet {
                self.pass_holes();
            }
            if let Err(failure) = self.pause_waiting_partitions() {
                self.end(End::Failed(failure), self.newest_written);
            }
        }
        self.worker.monitor.settled(Some(self.window.offsets()));
        let checkpoints = self.uncommitted();
        if !self.committing && !checkpoints.is_empty() {
            self.committing = true;
            let offsets = checkpoints.iter().map(|(partition, at)| (partition.clone(), at.offset)).collect();
            let group = self.worker.group.clone();
            self.tasks.spawn(async move { Done::Commit(offsets, group.commit(checkpoints).await) });
        }
    }

    /// A partition may end in offsets that hold no record, and would otherwise never count as caught up.
    fn pass_holes(&mut self) {
        for (partition, position) in self.reader.positions() {
            let last = Offset(position.0 - 1);
            if let Some(track) = self.window.track_awaiting(&partition, last) {
                let slot = self.window.push_settled(track, last, None, Stage::Hole);
                self.schedule.settle(slot, &mut self.window);
            }
        }
    }

    /// Ends the session if one of its topics was made again or has gained partitions.
    fn compare(&mut self, topics: &Topics) {
        let differs = |track: &super::window::Track| {
            topics.0.get(&track.partition.topic).is_some_and(|now| *now != track.read.topic)
        };
        if self.window.tracks().iter().any(differs) {
            self.end(End::Outdated, self.window.newest());
        }
    }

    fn uncommitted(&self) -> Checkpoints {
        let moved = self
            .window
            .tracks()
            .iter()
            .filter(|track| self.committed.get(&track.partition) != Some(&track.passed.offset));
        moved.map(|track| (track.partition.clone(), track.passed.checkpoint())).collect()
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

    fn has_ended(&self, wake: Option<Instant>) -> bool {
        self.ending.is_some() && wake.is_none()
    }

    async fn commit_last(&mut self) {
        self.worker.monitor.settled(Some(self.window.offsets()));
        let commit = async {
            if self.writes + self.letters > 0 {
                self.tasks.shutdown().await;
            }
            // An earlier commit must not land after the last one.
            while let Some(Ok(done)) = self.tasks.join_next().await {
                self.complete(done);
            }
            let checkpoints = self.uncommitted();
            if checkpoints.is_empty() { Ok(()) } else { self.worker.group.commit(checkpoints).await }
        };
        let late = || Failure::outage("kafka_unavailable", "Kafka did not answer in time");
        if let Err(failure) = timeout_at(Instant::now() + LAST_COMMIT, commit).await.unwrap_or_else(|_| Err(late())) {
            warn!("the last offsets were not committed, so a webhook or a queue may see changes again: {failure}");
        }
    }
}

/// Whether the failure shows that the destination is there.
fn is_answer(failure: &Failure) -> bool {
    !matches!(failure.class, deltafan_core::Class::Outage | deltafan_core::Class::Timeout)
}

pub async fn interruption(assignment: &Assignment, stop: &CancellationToken) {
    tokio::select! {
        biased;
        () = assignment.revoked.cancelled() => {}
        () = stop.cancelled() => {}
    }
}
