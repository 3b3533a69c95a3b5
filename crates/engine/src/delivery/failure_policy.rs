//! What follows from a failure: a retry, a wait, a dead letter or a stop.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use deltafan_core::{Class, Failure, Timestamp, code};
use tokio::time::Instant;
use tracing::{debug, warn};

use super::attribution::{Attribution, Verdict, WriteNumber};
use super::bad_rows::BadRows;
use super::consecutive_letters::ConsecutiveLetters;
use super::outage::Outage;
use super::policy::{OnBadRecord, OnOutage, Policy};
use super::window::{Arrival, Slot, Stage, Window};

/// So many different changes that fail ambiguously, with no delivery between them, are an outage.
const OUTAGE_RUN: usize = 8;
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
    outage: Option<Outage>,
    /// The latest failure that seems to be the destination's, while too few changes have failed for an outage.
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

    fn is_skipped(&self) -> bool {
        [code::SKIPPED, code::SKIPPED_UNDECODED].contains(&self.failure.code)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    NeedsLetter,
    NeedsOperator,
    /// A timer, a write or a letter is under way.
    Underway,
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

    pub fn delivered(&mut self, slot: Slot, write: WriteNumber, window: &Window) {
        self.attribution.delivered(slot, write);
        self.unexplained = None;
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
        }
        self.failed.insert(slot, entry);
    }

    /// Charges an ambiguous failure to its change, or to the destination.
    fn attribute(&mut self, slot: Slot, entry: &mut FailedEntry, write: WriteNumber, window: &Window) {
        let (is_down, change) = (self.outage.is_some(), window[slot].change.as_deref());
        let known_until = change.and_then(|change| self.bad_rows.known_until(change, &entry.failure));
        let known_until = known_until.filter(|_| !is_down && self.attribution.is_destination_up());
        // A replay may have no later write to tell by, and a letter that it gives up on merely stays open.
        let is_lenient = self.outage_limit == OutageLimit::MaxAttempts && self.attribution.has_delivered() && !is_down;
        let verdict = match known_until {
            Some(_) => Verdict::Change { failures: 0, is_certain: true },
            None => match self.attribution.failed(slot, write, is_down) {
                _ if is_lenient && entry.failures > 1 => Verdict::Change { failures: entry.failures, is_certain: true },
                verdict => verdict,
            },
        };
        let is_a_wait_for_all = entry.failure.retry_after.is_some()
            && (verdict == Verdict::Destination || (known_until.is_none() && !self.attribution.stands_out(slot)));
        if is_a_wait_for_all || (verdict == Verdict::Destination && (is_down || self.attribution.run() >= OUTAGE_RUN)) {
            self.unavailable((entry.failure.clone(), None), write);
        } else if verdict == Verdict::Destination {
            let is_too_early = entry.failure.class == Class::Blocked || self.attribution.is_destination_up();
            self.unexplained = (entry.failures >= TRIES_BEFORE_A_BLOCK || !is_too_early).then_some(slot);
            self.end_if_past_limit(&entry.failure, entry.failures);
        }
        let Verdict::Change { failures, is_certain } = verdict else { return };

        let most = self.policy.retry.max_attempts.get();
        let attempts =
            if is_certain { entry.attempts.saturating_add(1).max(failures).min(most) } else { entry.attempts };
        entry.charge(attempts);
        entry.failure.message.push_str(", while other rows are delivered");
        entry.failure.fix = Some("find out why the destination fails on this row".into());
        // Changes that have waited behind their row's letter have been through its attempts.
        if let Some(change) = change.filter(|_| entry.attempts >= most || known_until >= Some(slot.arrival)) {
            entry.next = Step::NeedsLetter;
            self.bad_rows.insert(change, &entry.failure, window.newest());
        }
    }

    /// The entries that have failed, and are neither being written nor on their way to the dead-letter topic.
    pub fn waiting(&self) -> impl Iterator<Item = (Slot, &Failure)> {
        let stopped = self.stuck.iter().filter(|slot| self.step(**slot) != Step::Underway);
        let slots = self.retries.iter().map(|(_, slot)| slot).chain(stopped);
        let entries = slots.filter_map(|slot| Some((*slot, self.failed.get(slot)?)));
        entries.filter(|(_, it)| it.undeliverable.is_none() && !it.is_skipped()).map(|(slot, it)| (slot, &it.failure))
    }

    /// Gives one of those another failure, which makes it a letter.
    pub fn skip(&mut self, slot: Slot, failure: Failure) {
        let Some(failed) = self.failed.get_mut(&slot) else { return };
        (failed.failure, failed.next) = (failure, Step::NeedsLetter);
        self.retries.retain(|(_, other)| *other != slot);
        self.stuck.insert(slot);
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

    /// The next dead letter that may be written. They go in order, so that a stop falls on the right entry.
    pub fn next_letter(&mut self) -> Option<PendingLetter> {
        let slot = match self.outage_limit {
            OutageLimit::None => *self.stuck.first()?,
            // A block has ended the session, and those that were in flight beside it still get their outcome.
            OutageLimit::MaxAttempts => *self.stuck.iter().find(|slot| self.step(**slot) == Step::NeedsLetter)?,
        };
        let failed = self.failed.get_mut(&slot).filter(|failed| failed.next == Step::NeedsLetter)?;
        let counts = failed.failure.code != code::BEHIND_DEAD_LETTER;
        if !failed.is_skipped()
            && (self.policy.on_bad_record == OnBadRecord::Block
                || (counts && !self.consecutive_letters.admit(slot.arrival, self.policy.max_in_a_row)))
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
        self.unexplained.take_if(|other| *other == slot);
        self.attribution.forget(slot);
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
        let unexplained = || Some((self.failed.get(&self.unexplained?)?.failure.clone(), self.unexplained));
        self.outage.as_ref().map(|outage| (outage.failure.clone(), outage.at)).or(stuck).or_else(unexplained)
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
        self.probe_now();
    }

    pub fn probe_now(&mut self) {
        self.outage.iter_mut().for_each(|outage| outage.probe_at = Instant::now());
    }

    /// Whether neither an outage nor a stuck entry is in the way.
    pub fn is_clear(&self) -> bool {
        self.outage.is_none() && self.unexplained.is_none() && self.stuck.is_empty()
    }

    fn reason_to_stop(&self, failure: &Failure) -> Failure {
        let cause = failure.fix.as_deref().unwrap_or("mend the cause");
        match (failure.class, self.policy.on_bad_record) {
            (Class::Blocked, _) => failure.clone(),
            (_, OnBadRecord::Block) => Failure::blocked(failure.code, &failure.message).with_fix(format!(
                "{cause}; or pass the record with `deltafan skip`, or set on_bad_record = \"dead_letter\""
            )),
            (_, OnBadRecord::DeadLetter | OnBadRecord::HoldRow) => Failure::blocked(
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
