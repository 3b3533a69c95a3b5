//! What follows from a failure: a retry, a wait, a dead letter or a stop.

mod ambiguous;
mod attribution;
mod bad_rows;
mod batches;
mod letters;
mod obstacle;
mod outage;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use deltafan_core::{Class, Failure, Timestamp, code};
use tokio::time::Instant;
use tracing::{debug, warn};

use self::attribution::Attribution;
pub use self::attribution::WriteNumber;
use self::bad_rows::BadRows;
pub use self::letters::PendingLetter;
use self::outage::Outage;
use super::consecutive_letters::ConsecutiveLetters;
use super::policy::{OnOutage, Policy};
use super::window::{Arrival, Slot, Stage, Window};

/// How often an ambiguous block is met before it is believed. Other changes get their chance meanwhile.
const TRIES_BEFORE_A_BLOCK: u32 = 2;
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
    /// Those of them whose letters are forced, and wait for no other.
    forced: Vec<Slot>,
    outage: Option<Outage>,
    /// The latest failure that seems to be the destination's, while other changes are still tried.
    unexplained: Option<Slot>,
    attribution: Attribution,
    bad_rows: BadRows,
}

struct FailedEntry {
    failure: Failure,
    next: Step,
    /// The failures that count toward `max_attempts`.
    attempts: u32,
    /// All failures, for the backoff.
    failures: u32,
    /// Why the dead letter could not be written.
    undeliverable: Option<Failure>,
}

impl FailedEntry {
    /// Makes the failure the change's own.
    fn charge(&mut self, attempts: u32) {
        (self.failure.class, self.failure.is_ambiguous, self.attempts) = (Class::Transient, false, attempts);
    }

    /// Whether it becomes a letter whatever `on_bad_record` and `max_in_a_row` say.
    fn is_forced(&self) -> bool {
        [code::SKIPPED, code::SKIPPED_UNDECODED, code::TRANSACTION_REFUSED].contains(&self.failure.code)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    NeedsLetter,
    NeedsOperator,
    /// A timer, a write or a letter is under way.
    Underway,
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
            forced: Vec::new(),
            outage: None,
            unexplained: None,
            attribution: Attribution::default(),
            bad_rows: BadRows::default(),
        }
    }

    pub fn begin_write(&mut self) -> WriteNumber {
        self.attribution.begin_write()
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
        self.outage.take_if(|outage| outage.is_news(write));
    }

    /// `write` is left out for an entry that another stands for, since a batch is one try of the destination.
    pub fn delivered(&mut self, slot: Slot, write: Option<WriteNumber>, window: &Window) {
        match write {
            Some(write) => self.attribution.delivered(slot, write),
            None => drop(self.attribution.forget(slot)),
        }
        // A full queue stays so, whatever other queues take.
        let is_nacked = |other: &Slot| self.failed.get(other).is_some_and(|it| it.failure.code == code::NACKED);
        self.unexplained = self.unexplained.filter(|other| *other != slot && is_nacked(other));
        window[slot].change.iter().for_each(|change| self.bad_rows.remove(change));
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

    /// The sink as a whole cannot be written to. A replica may name the entry that is the cause.
    pub fn unavailable(&mut self, cause: (Failure, Option<Slot>), write: WriteNumber) {
        let (failure, writes) = (cause.0.clone(), [write, self.attribution.latest_write()]);
        let outage = Outage::after(self.outage.take(), cause, writes, &self.policy.retry);
        self.end_if_past_limit(&failure, outage.failures);
        self.outage = Some(outage);
    }

    fn end_if_past_limit(&mut self, failure: &Failure, tries: u32) {
        let retry = &self.policy.retry;
        let is_past_limit = match failure.class {
            _ if self.outage_limit == OutageLimit::None => false,
            Class::Rejected => false,
            Class::Blocked => !failure.is_ambiguous || tries >= TRIES_BEFORE_A_BLOCK,
            _ if failure.retry_after > Some(LONGEST_PAUSE.max(retry.max_delay)) => true,
            Class::Transient => false,
            Class::Outage => tries >= retry.max_attempts.get(),
        };
        if is_past_limit {
            self.reason_to_end.get_or_insert_with(|| failure.clone());
        }
    }

    pub fn take_reason_to_end(&mut self) -> Option<Failure> {
        self.reason_to_end.take()
    }

    /// One entry has failed, in a write or before any.
    pub fn failed(&mut self, slot: Slot, failure: Failure, write: WriteNumber, window: &Window) {
        let earlier = self.failed.remove(&slot);
        let was_transient = earlier.as_ref().is_some_and(|old| old.failure.class == Class::Transient);
        let (attempts, failures) = earlier.map_or((0, 1), |old| (old.attempts, old.failures.saturating_add(1)));
        let mut entry = FailedEntry { failure, next: Step::Underway, attempts, failures, undeliverable: None };
        self.unexplained.take_if(|other| *other == slot);
        match entry.failure.class {
            Class::Outage if self.counts_as_attempt(&entry.failure) => entry.charge(attempts.saturating_add(1)),
            _ if entry.failure.is_ambiguous => self.attribute(slot, &mut entry, write, window),
            Class::Outage if entry.failure.code == code::NACKED => {
                self.unexplained = Some(slot);
                self.end_if_past_limit(&entry.failure, failures);
            }
            Class::Outage => self.unavailable((entry.failure.clone(), None), write),
            Class::Transient | Class::Rejected => entry.attempts = attempts.saturating_add(1),
            Class::Blocked => {}
        }
        let FailedEntry { failure, attempts, next, .. } = &mut entry;
        if failure.class != Class::Outage && !failure.is_ambiguous {
            self.end_if_past_limit(failure, failures);
        }
        *next = match failure.class {
            Class::Blocked if !failure.is_ambiguous => Step::NeedsOperator,
            Class::Rejected => Step::NeedsLetter,
            Class::Transient if *attempts >= self.policy.retry.max_attempts.get() => Step::NeedsLetter,
            _ => *next,
        };
        if *next == Step::Underway {
            self.stuck.remove(&slot);
            self.retries.insert((Instant::now() + self.policy.retry.delay(failures, failure), slot));
            let (at, code, is_own) = (window.origin(slot), failure.code, failure.class == Class::Transient);
            match self.outage_limit {
                // The monitor tells of it.
                OutageLimit::None if !is_own => {}
                _ if self.reason_to_end.is_some() => {}
                _ if failures == 1 || (is_own && !was_transient) => warn!(%at, code, "will retry: {}", failure.message),
                _ => debug!(%at, code, attempts = *attempts, "will retry: {}", failure.message),
            }
        } else {
            self.stuck.insert(slot);
            self.forced.extend(entry.is_forced().then_some(slot));
        }
        self.failed.insert(slot, entry);
    }

    /// The entry that the outage is due to, if any.
    pub fn blamed(&self) -> Option<Slot> {
        self.outage.as_ref()?.at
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

    /// An operator says that things have changed: every wait ends now, and after a resume a run of dead letters
    /// counts anew.
    pub fn retry_now(&mut self, is_resumed: bool) {
        let now = Instant::now();
        if is_resumed {
            self.consecutive_letters.reset();
        }
        self.retries = self.retries.iter().map(|(_, slot)| (now, *slot)).collect();
        self.probe_now();
    }

    pub fn probe_now(&mut self) {
        self.outage.iter_mut().for_each(|outage| outage.probe_at = Instant::now());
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
