//! Starts the writes and the letters that are due, and says why there are none.

use tokio::time::Instant;
use tracing::Instrument;

use super::{Done, End, Session};
use crate::delivery::failure_policy::OutageLimit;
use crate::delivery::input::Input;
use crate::delivery::schedule::{Next, Permit};
use crate::delivery::window::Stage;

impl<I: Input> Session<'_, I> {
    /// Starts all that can start, and says when to look again if nothing else happens first.
    pub(super) fn dispatch(&mut self) -> Option<Instant> {
        let now = Instant::now();
        if self.drain.as_ref().is_some_and(|drain| now >= drain.deadline) {
            return None;
        }
        self.is_paused = !self.monitor.may_write(!self.tasks.is_empty());
        if self.is_paused {
            return self.stand_paused();
        }
        while let Some(slot) = self.failure_policy.due(now, &self.window) {
            self.monitor.metrics.count_retry();
            self.make_ready(slot);
        }
        self.write_letters();
        let next_write = self.write(now);
        if I::OUTAGE_LIMIT == OutageLimit::None {
            self.report(next_write.is_some());
        }
        self.share_room(false);
        // A wait for a retry or for the end of an outage is not worth holding up a shutdown or the whole group.
        match &self.drain {
            Some(drain) if !self.tasks.is_empty() => Some(next_write.unwrap_or(drain.deadline).min(drain.deadline)),
            Some(_) => next_write.filter(|_| self.failure_policy.is_clear()),
            None => next_write.into_iter().chain(self.failure_policy.next_retry()).min(),
        }
    }

    /// Starts nothing. A stream keeps its window, so that a pause repeats no change. A replica repeats none anyway, and
    /// its session ends so that no open transaction holds locks.
    fn stand_paused(&mut self) -> Option<Instant> {
        if !self.failure_policy.needs_letter() {
            self.report(false);
        }
        if self.schedule.is_transactional() {
            self.end(End::Paused, self.newest_written);
        }
        self.drain.as_ref().filter(|_| !self.tasks.is_empty()).map(|drain| drain.deadline)
    }

    /// An obstacle counts only once all that is before it has had its turn.
    fn report(&mut self, write_is_due: bool) {
        let (monitor, unread) = (self.monitor, self.input.obstacle());
        let is_clear = self.failure_policy.is_clear() && unread.is_none();
        let stall = self.schedule.stall().filter(|_| is_clear);
        monitor.stalled(stall.map(|stall| &stall.failure));
        if let Some(stall) = stall.filter(|stall| stall.is_overdue) {
            monitor.halted(&stall.failure, Some(&stall.at));
        } else if is_clear {
            match self.failure_policy.retried() {
                Some((why, slot)) => monitor.retrying(why, &self.window.origin(slot)),
                None if self.untried_since.is_some() => {}
                None => monitor.flowing(),
            }
        } else if self.tasks.is_empty() && (!write_is_due || self.failure_policy.probe_at().is_some()) {
            if let Some((why, slot)) = self.failure_policy.obstacle() {
                monitor.halted(&why, slot.map(|slot| self.window.origin(slot)).as_ref());
            } else if let Some(unread) = &unread {
                monitor.halted(unread.failure, Some(unread.at));
            }
        } else {
            self.failure_policy.recheck_block();
        }
        let next_try = self.failure_policy.probe_at().or(self.failure_policy.next_retry());
        monitor.will_retry(next_try.or(unread.map(|unread| unread.next_try)));
    }

    fn write(&mut self, now: Instant) -> Option<Instant> {
        let newest = self.drain.as_ref().map_or(self.window.newest(), |drain| drain.up_to);
        loop {
            let probe = match self.failure_policy.probe_at() {
                Some(at) if now < at => return Some(at),
                Some(_) if self.writes > 0 => return None,
                at => at.is_some(),
            };
            let up_to = self.failure_policy.write_limit().min(newest);
            let is_ending = self.drain.as_ref().is_some_and(|drain| !drain.takes_all);
            let (writing_letters, is_reading) = (self.letters > 0, self.may_read());
            let permit = Permit { up_to, is_ending, probe, writing_letters, is_reading };
            let write = match self.schedule.next(&mut self.window, permit) {
                Next::Write(write) => write,
                Next::Held(held) => {
                    held.into_iter().for_each(|(slot, failure)| self.refuse(slot, failure));
                    self.write_letters();
                    continue;
                }
                Next::NotBefore(at) => return Some(at),
                Next::Nothing => return None,
            };
            for &slot in &write.slots {
                let entry = &mut self.window[slot];
                (entry.stage, entry.was_written) = (Stage::Pending, true);
                self.newest_written = self.newest_written.max(slot.arrival);
            }
            let number = self.failure_policy.begin_write();
            self.writes += 1;
            self.tasks.spawn(async move { Done::Write(number, write.slots, write.call.await) }.in_current_span());
        }
    }

    /// Starts the dead letters that are due.
    fn write_letters(&mut self) {
        while let Some(entry) = self.failure_policy.next_letter() {
            let letter = self.input.dead_letter(&entry, &self.window);
            self.letters += 1;
            self.newest_written = self.newest_written.max(entry.slot.arrival);
            self.tasks.spawn(async move { Done::Letter(entry.slot, letter.await) }.in_current_span());
        }
    }
}
