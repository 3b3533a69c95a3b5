//! Starts the writes and the letters that are due, and says why there are none.

use tokio::time::Instant;
use tracing::Instrument;

use super::{Done, End, Session};
use crate::delivery::failure_policy::Letter;
use crate::delivery::schedule::{Next, Permit};
use crate::delivery::window::Stage;

impl Session<'_> {
    /// Starts all that can start, and says when to look again if nothing else happens first.
    pub(super) fn dispatch(&mut self) -> Option<Instant> {
        let now = Instant::now();
        if self.ending.as_ref().is_some_and(|ending| now >= ending.deadline) {
            return None;
        }
        self.is_paused = !self.worker.monitor.may_write(!self.tasks.is_empty());
        if self.is_paused {
            return self.hold();
        }
        while let Some(slot) = self.failure_policy.due(now, &self.window) {
            self.worker.monitor.metrics.count_retry();
            self.make_ready(slot);
        }
        while let Some(letter) = self.failure_policy.letter() {
            self.write_letter(letter);
        }
        let next_write = self.write(now);
        self.report(next_write.is_some());
        if let Err(failure) =
            self.feed.pause_full_partitions(&self.window, self.failure_policy.is_retrying(), self.tasks.is_empty())
        {
            self.end(End::Failed(failure), self.newest_written);
        }
        // A wait for a retry or for the end of an outage is not worth holding up a shutdown or the whole group.
        match &self.ending {
            Some(ending) if !self.tasks.is_empty() => Some(next_write.unwrap_or(ending.deadline).min(ending.deadline)),
            Some(_) => next_write.filter(|_| self.failure_policy.is_clear()),
            None => next_write.into_iter().chain(self.failure_policy.next_retry()).min(),
        }
    }

    /// Starts nothing. A stream keeps its window, so that a pause repeats no change. A replica repeats none anyway, and
    /// its session ends so that no open transaction holds locks.
    fn hold(&mut self) -> Option<Instant> {
        self.report(false);
        if self.worker.is_replica() {
            self.end(End::Paused, self.newest_written);
        }
        self.ending.as_ref().filter(|_| !self.tasks.is_empty()).map(|ending| ending.deadline)
    }

    /// An obstacle counts only once all that is before it has had its turn.
    fn report(&mut self, write_is_due: bool) {
        let monitor = &self.worker.monitor;
        let stall = self.schedule.stall().filter(|_| self.failure_policy.is_clear() && self.feed.obstacle().is_none());
        monitor.stalled(stall.map(|stall| &stall.failure));
        if let Some(stall) = stall.filter(|stall| stall.is_overdue) {
            monitor.halted(&stall.failure, Some(&stall.at));
        } else if self.failure_policy.is_clear() && self.feed.obstacle().is_none() {
            match self.failure_policy.retried() {
                Some((why, slot)) => monitor.retrying(why, &self.window.origin(slot)),
                None if self.untried_since.is_some() => {}
                None => monitor.flowing(),
            }
        } else if self.tasks.is_empty() && (!write_is_due || self.failure_policy.probe_at().is_some()) {
            if let Some((why, slot)) = self.failure_policy.obstacle() {
                monitor.halted(&why, slot.map(|slot| self.window.origin(slot)).as_ref());
            } else if let Some((why, origin)) = self.feed.obstacle() {
                monitor.halted(why, Some(origin));
            }
        }
        monitor
            .will_retry(self.failure_policy.probe_at().or(self.failure_policy.next_retry()).or(self.feed.next_look()));
    }

    fn write(&mut self, now: Instant) -> Option<Instant> {
        let up_to = self
            .failure_policy
            .write_limit()
            .min(self.ending.as_ref().map_or(self.window.newest(), |ending| ending.up_to));
        loop {
            let probe = match self.failure_policy.probe_at() {
                Some(at) if now < at => return Some(at),
                Some(_) if self.writes > 0 => return None,
                at => at.is_some(),
            };
            let write =
                match self.schedule.next(&self.window, Permit { up_to, probe, writing_letters: self.letters > 0 }) {
                    Next::Write(write) => write,
                    Next::NotBefore(at) => return Some(at),
                    Next::Nothing => return None,
                };
            for &slot in &write.slots {
                self.window[slot].stage = Stage::Pending;
                self.newest_written = self.newest_written.max(slot.arrival);
            }
            let number = self.failure_policy.begin_write();
            self.writes += 1;
            self.tasks.spawn(async move { Done::Write(number, write.slots, write.call.await) }.in_current_span());
        }
    }

    fn write_letter(&mut self, letter: Letter) {
        let Some(retained) = &self.window[letter.slot].record else { return };
        let record = retained.record(self.window.origin(letter.slot));
        let letter_writer = self.worker.letter_writer.clone();
        self.letters += 1;
        self.newest_written = self.newest_written.max(letter.slot.arrival);
        let write_letter = async move {
            let result = letter_writer.write_letter(&record, &letter.failure, letter.attempts).await;
            Done::Letter(letter, result)
        };
        self.tasks.spawn(write_letter.in_current_span());
    }
}
