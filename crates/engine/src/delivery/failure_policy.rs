//! What follows from a failure: a retry, a wait, a dead letter or a stop.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use deltafan_core::{Class, Failure, Timestamp, code};
use tokio::time::Instant;
use tracing::{debug, warn};

use super::consecutive_letters::ConsecutiveLetters;
use super::policy::{OnBadRecord, OnOutage, Policy};
use super::window::{Arrival, Slot, Stage, Window};

const REMEMBERED_SUCCESSES: usize = 256;
/// Under an outage limit, a destination that asks for a longer pause than this and `max_delay` is not waited for.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// Under an outage limit, no later entry is tried while so many are failing. A receiver that fails for a moment would
/// else use up the attempts of the whole window at once, and no `max_in_a_row` stops a replay.
const MOST_FAILING: usize = 16;

/// How long a destination that takes nothing is waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutageLimit {
    /// Until it is mended. Meanwhile the monitor says what is in the way.
    None,
    /// Someone waits for the result. A block ends the session, and so does an outage of `max_attempts` tries.
    MaxAttempts,
}

/// Counts a session's writes in the order in which they began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct WriteNumber(u64);

pub struct FailurePolicy<'a> {
    policy: &'a Policy,
    outage_limit: OutageLimit,
    /// Set once the outage limit is passed.
    reason_to_end: Option<Failure>,
    consecutive_letters: &'a mut ConsecutiveLetters,
    /// Every unsettled entry that has failed.
    failed: BTreeMap<Slot, FailedEntry>,
    retries: BTreeSet<(Instant, Slot)>,
    /// Entries that nothing may overtake: they need a dead letter or an operator.
    stuck: BTreeSet<Slot>,
    outage: Option<Outage>,
    latest_write: WriteNumber,
    /// The latest writes that delivered something.
    successes: BTreeSet<WriteNumber>,
}

struct FailedEntry {
    failure: Failure,
    next: Step,
    /// The failures that count toward `max_attempts`.
    attempts: u32,
    /// All failures, for the backoff.
    failures: u32,
    /// The write in which it first timed out, if its last failure was a timeout.
    timing_out_since: Option<WriteNumber>,
    /// Why the dead letter could not be written.
    undeliverable: Option<Failure>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    NeedsLetter,
    NeedsOperator,
    /// A timer, a write or a letter is under way.
    Underway,
}

/// While it lasts, one write at a time looks whether it is over.
struct Outage {
    failure: Failure,
    failures: u32,
    probe_at: Instant,
    /// Writes up to this one began before the last failure was known, so their results are no news.
    known_at: WriteNumber,
}

/// An entry that is to become a dead letter.
#[derive(Clone)]
pub struct PendingLetter {
    pub slot: Slot,
    pub failure: Failure,
    pub attempts: u32,
}

impl<'a> FailurePolicy<'a> {
    pub fn new(policy: &'a Policy, outage_limit: OutageLimit, consecutive_letters: &'a mut ConsecutiveLetters) -> Self {
        Self {
            policy,
            outage_limit,
            reason_to_end: None,
            consecutive_letters,
            failed: BTreeMap::new(),
            retries: BTreeSet::new(),
            stuck: BTreeSet::new(),
            outage: None,
            latest_write: WriteNumber::default(),
            successes: BTreeSet::new(),
        }
    }

    pub fn begin_write(&mut self) -> WriteNumber {
        self.latest_write.0 += 1;
        self.latest_write
    }

    /// When the sink may next be tried, if it is away.
    pub fn probe_at(&self) -> Option<Instant> {
        self.outage.as_ref().map(|outage| outage.probe_at)
    }

    /// The latest arrival that may be written.
    pub fn write_limit(&self) -> Arrival {
        // Those that meet an outage use no attempts and may fail for ever, so they must hold nothing back.
        let failing =
            || self.failed.iter().filter(|(_, it)| it.failure.class == Class::Transient).map(|(slot, _)| slot);
        let has_too_many = self.outage_limit == OutageLimit::MaxAttempts && failing().count() >= MOST_FAILING;
        let last_failing = has_too_many.then(|| failing().next_back()).flatten();
        self.stuck.first().or(last_failing).map_or(Arrival(u64::MAX), |slot| slot.arrival)
    }

    pub fn next_retry(&self) -> Option<Instant> {
        self.retries.first().map(|(at, _)| *at)
    }

    /// The destination has answered, if only with a refusal.
    pub fn answered(&mut self, write: WriteNumber) {
        self.outage.take_if(|outage| write > outage.known_at);
    }

    pub fn delivered(&mut self, slot: Slot, write: WriteNumber) {
        if self.successes.insert(write) && self.successes.len() > REMEMBERED_SUCCESSES {
            self.successes.pop_first();
        }
        self.consecutive_letters.succeeded(slot.arrival);
        if let Some(failed) = self.failed.remove(&slot)
            && self.stuck.remove(&slot)
        {
            // Whatever stopped this entry has probably stopped its like behind it too, so they get another try.
            let alike = if failed.failure.class == Class::Blocked { Step::NeedsOperator } else { Step::NeedsLetter };
            let waiting: Vec<_> = self.stuck.iter().copied().filter(|other| self.step(*other) == alike).collect();
            for other in waiting {
                self.stuck.remove(&other);
                self.retry_at(other, Instant::now());
            }
        }
    }

    /// Retries at once, with their attempts given back, the entries that may have been waiting for a change as old as
    /// this one. It is how a replica's conflict across partitions outlasts any lag between them.
    pub fn applied_back_to(&mut self, committed_at: Timestamp, window: &Window) {
        for (&slot, failed) in &mut self.failed {
            let waited = window[slot].change.as_ref().is_some_and(|change| change.source.committed_at >= committed_at);
            let is_waiting =
                window[slot].stage == Stage::Pending && self.retries.iter().any(|(_, other)| *other == slot);
            if waited && is_waiting && failed.failure.class == Class::Transient && !self.stuck.contains(&slot) {
                (failed.attempts, failed.failures) = (0, 0);
                self.retries.retain(|(_, other)| *other != slot);
                self.retries.insert((Instant::now(), slot));
            }
        }
    }

    /// Whether a failure of a whole write is to be charged to each of its entries.
    pub fn counts_as_attempt(&self, failure: &Failure) -> bool {
        failure.class != Class::Blocked && self.policy.retry.on_outage == OnOutage::DeadLetter
    }

    /// The sink as a whole cannot be written to.
    pub fn unavailable(&mut self, failure: Failure, write: WriteNumber) {
        let (now, retry, cause) = (Instant::now(), &self.policy.retry, failure.clone());
        match &mut self.outage {
            Some(outage) if write <= outage.known_at => {
                if failure.retry_after.is_some() {
                    outage.probe_at = outage.probe_at.max(now + retry.delay(1, &failure));
                }
            }
            outage => {
                let failures = outage.as_ref().map_or(1, |outage| outage.failures.saturating_add(1));
                let probe_at = now + retry.delay(failures, &failure);
                *outage = Some(Outage { failure, failures, probe_at, known_at: self.latest_write });
            }
        }
        self.end_if_past_limit(&cause);
    }

    fn end_if_past_limit(&mut self, failure: &Failure) {
        let retry = &self.policy.retry;
        let is_past_limit = match failure.class {
            _ if self.outage_limit == OutageLimit::None => false,
            Class::Rejected => false,
            Class::Blocked => true,
            _ if failure.retry_after > Some(LONGEST_PAUSE.max(retry.max_delay)) => true,
            Class::Transient => false,
            Class::Outage | Class::Timeout => {
                self.outage.as_ref().is_some_and(|it| it.failures >= retry.max_attempts.get())
            }
        };
        if is_past_limit {
            self.reason_to_end.get_or_insert_with(|| failure.clone());
        }
    }

    pub fn take_reason_to_end(&mut self) -> Option<Failure> {
        self.reason_to_end.take()
    }

    /// One entry has failed, in a write or before any.
    pub fn failed(&mut self, slot: Slot, mut failure: Failure, write: WriteNumber, window: &Window) {
        let earlier = self.failed.remove(&slot);
        let timing_out_since = (failure.class == Class::Timeout)
            .then(|| earlier.as_ref().and_then(|old| old.timing_out_since).unwrap_or(write));
        let (mut attempts, failures) = earlier.map_or((0, 1), |old| (old.attempts, old.failures.saturating_add(1)));
        failure.class = match failure.class {
            Class::Outage | Class::Timeout if self.counts_as_attempt(&failure) => Class::Transient,
            Class::Timeout if timing_out_since.is_some_and(|since| self.others_succeed(since, write)) => {
                Class::Transient
            }
            // A replay may have no later write to tell by.
            Class::Timeout if self.outage_limit == OutageLimit::MaxAttempts && !self.successes.is_empty() => {
                Class::Transient
            }
            Class::Timeout => Class::Outage,
            class => class,
        };
        if matches!(failure.class, Class::Transient | Class::Rejected) {
            attempts = attempts.saturating_add(1);
        }
        if failure.class != Class::Outage {
            self.end_if_past_limit(&failure);
        }
        let next = match failure.class {
            Class::Blocked => Step::NeedsOperator,
            Class::Rejected => Step::NeedsLetter,
            Class::Transient if attempts >= self.policy.retry.max_attempts.get() => Step::NeedsLetter,
            _ => Step::Underway,
        };
        if next == Step::Underway {
            self.stuck.remove(&slot);
            self.retries.insert((Instant::now() + self.policy.retry.delay(failures, &failure), slot));
            if failure.class == Class::Outage {
                self.unavailable(failure.clone(), write);
            }
            let (at, code) = (window.origin(slot), failure.code);
            match (failure.class, self.outage_limit) {
                // The monitor tells of it.
                (Class::Outage, OutageLimit::None) => {}
                _ if self.reason_to_end.is_some() => {}
                _ if failures == 1 => warn!(%at, code, "will retry: {}", failure.message),
                _ => debug!(%at, code, attempts, "will retry: {}", failure.message),
            }
        } else {
            self.stuck.insert(slot);
        }
        self.failed
            .insert(slot, FailedEntry { failure, next, attempts, failures, timing_out_since, undeliverable: None });
    }

    /// Whether a timeout is the change's own fault: a write that began after this one has succeeded. So that a quiet
    /// sink can settle it too, older successes count as well, unless more changes time out than were answered.
    fn others_succeed(&self, since: WriteNumber, write: WriteNumber) -> bool {
        let timing_out = || 1 + self.failed.values().filter(|other| other.timing_out_since.is_some()).count();
        self.outage.is_none()
            && (self.successes.last() > Some(&write) || self.successes.range(since..).count() >= timing_out())
    }

    /// The next entry whose wait is over. One without a change cannot be written, and only needs its letter again.
    pub fn due(&mut self, now: Instant, window: &Window) -> Option<Slot> {
        while let Some(&(_, slot)) = self.retries.first().filter(|(at, _)| *at <= now) {
            self.retries.pop_first();
            match self.failed.get_mut(&slot) {
                Some(failed) if failed.undeliverable.is_some() || window[slot].change.is_none() => {
                    failed.next = Step::NeedsLetter;
                }
                _ => return Some(slot),
            }
        }
        None
    }

    /// The next dead letter that may be written. They go in order, so that a stop falls on the right entry.
    pub fn next_letter(&mut self) -> Option<PendingLetter> {
        let slot = match self.outage_limit {
            OutageLimit::None => *self.stuck.first()?,
            // A block has ended the session, and those that were in flight beside it still get their outcome.
            OutageLimit::MaxAttempts => *self.stuck.iter().find(|slot| self.step(**slot) == Step::NeedsLetter)?,
        };
        let failed = self.failed.get_mut(&slot).filter(|failed| failed.next == Step::NeedsLetter)?;
        let counts = failed.failure.code != code::BEHIND_DEAD_LETTER;
        if self.policy.on_bad_record == OnBadRecord::Block
            || (counts && !self.consecutive_letters.admit(slot.arrival, self.policy.max_in_a_row))
        {
            return None;
        }
        failed.next = Step::Underway;
        if failed.undeliverable.is_none() {
            self.stuck.remove(&slot);
        }
        Some(PendingLetter { slot, failure: failed.failure.clone(), attempts: failed.attempts })
    }

    /// A dead letter is durable.
    pub fn letter_written(&mut self, slot: Slot) {
        self.failed.remove(&slot);
        self.stuck.remove(&slot);
    }

    pub fn letter_failed(&mut self, slot: Slot, why: Failure) {
        let Some(failed) = self.failed.get_mut(&slot) else { return };
        failed.failures = failed.failures.saturating_add(1);
        let at = Instant::now() + self.policy.retry.delay(failed.failures, &why);
        failed.undeliverable = Some(why);
        self.stuck.insert(slot);
        self.retries.insert((at, slot));
    }

    /// Says why nothing flows, if something is in the way, and arranges to look again. It is for when no write and
    /// no letter is under way, since the success of an earlier entry may yet clear the way.
    pub fn obstacle(&mut self) -> Option<(Failure, Option<Slot>)> {
        // During an outage too, as the stuck entry may be the only one that could be tried.
        let stuck = self.recheck_stuck();
        self.outage.as_ref().map(|outage| (outage.failure.clone(), None)).or(stuck)
    }

    fn recheck_stuck(&mut self) -> Option<(Failure, Option<Slot>)> {
        let slot = *self.stuck.first()?;
        let failed = self.failed.get(&slot)?;
        let why = failed.undeliverable.clone().unwrap_or_else(|| self.reason_to_stop(&failed.failure));
        if failed.next != Step::Underway {
            self.retry_at(slot, Instant::now() + self.policy.retry.delay(failed.failures, &why));
        }
        Some((why, Some(slot)))
    }

    /// Whether single entries are being retried, while the sink as a whole is well.
    pub fn is_retrying(&self) -> bool {
        self.is_clear() && !self.failed.is_empty()
    }

    /// The oldest entry that has failed through a fault of its own, and has attempts left.
    pub fn retried(&self) -> Option<(&Failure, Slot)> {
        let has_attempts_left = |failed: &FailedEntry| {
            failed.failure.class == Class::Transient && failed.attempts < self.policy.retry.max_attempts.get()
        };
        self.failed.iter().find(|(_, failed)| has_attempts_left(failed)).map(|(slot, it)| (&it.failure, *slot))
    }

    /// An operator says that things have changed: every wait ends now, and a run of dead letters counts anew.
    pub fn retry_now(&mut self) {
        let now = Instant::now();
        self.consecutive_letters.reset();
        self.retries = self.retries.iter().map(|(_, slot)| (now, *slot)).collect();
        self.outage.iter_mut().for_each(|outage| outage.probe_at = now);
    }

    /// Whether neither an outage nor a stuck entry is in the way.
    pub fn is_clear(&self) -> bool {
        self.outage.is_none() && self.stuck.is_empty()
    }

    fn reason_to_stop(&self, failure: &Failure) -> Failure {
        let cause = failure.fix.as_deref().unwrap_or("mend the cause");
        match (failure.class, self.policy.on_bad_record) {
            (Class::Blocked, _) => failure.clone(),
            (_, OnBadRecord::Block) => Failure::blocked(failure.code, &failure.message)
                .with_fix(format!("{cause}; or pass the record by setting on_bad_record = \"dead_letter\"")),
            (_, OnBadRecord::DeadLetter) => Failure::blocked(
                "too_many_dead_letters",
                format!(
                    "{} dead letters in a row, and the next fails too: {}",
                    self.policy.max_in_a_row, failure.message
                ),
            )
            .with_fix(format!(
                "{cause}; or resume or restart the sink to allow as many again, or raise dead_letter.max_in_a_row"
            )),
        }
    }

    fn step(&self, slot: Slot) -> Step {
        self.failed.get(&slot).map_or(Step::Underway, |failed| failed.next)
    }

    fn retry_at(&mut self, slot: Slot, at: Instant) {
        if let Some(failed) = self.failed.get_mut(&slot) {
            failed.next = Step::Underway;
            self.retries.insert((at, slot));
        }
    }
}
