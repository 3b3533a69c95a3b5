//! What follows from a failure that may be one row's, or the destination's.

use deltafan_core::Class;

use super::attribution::{Verdict, WriteNumber};
use super::{FailedEntry, FailurePolicy, OutageLimit, Step, TRIES_BEFORE_A_BLOCK};
use crate::delivery::window::{Slot, Window};

/// So many different changes that fail ambiguously, with no delivery between them, are an outage.
const OUTAGE_RUN: usize = 8;

impl FailurePolicy<'_> {
    /// Charges an ambiguous failure to its change, or to the destination.
    pub(super) fn attribute(&mut self, slot: Slot, entry: &mut FailedEntry, write: WriteNumber, window: &Window) {
        let (is_down, change) = (self.outage.is_some(), window[slot].change.as_deref());
        let known_until = change.and_then(|change| self.bad_rows.known_until(change, &entry.failure));
        let known_until = known_until.filter(|_| {
            !is_down && self.attribution.is_reliable() && self.attribution.is_destination_up(&entry.failure)
        });
        let verdict = match known_until {
            Some(_) => Verdict::Change { failures: 0, is_certain: true },
            None => self.verdict_on(slot, entry, write),
        };
        let Verdict::Change { failures, is_certain } = verdict else {
            return self.charge_destination(slot, entry, write);
        };
        // The pause that it asks for holds for all rows, unless this one alone is asked for it.
        if entry.failure.retry_after.is_some() && known_until.is_none() && !self.attribution.stands_out(slot) {
            self.unavailable((entry.failure.clone(), None), write);
        }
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

    pub(super) fn verdict_on(&mut self, slot: Slot, entry: &FailedEntry, write: WriteNumber) -> Verdict {
        let is_down = self.outage.is_some();
        let verdict = self.attribution.failed(slot, &entry.failure, write, is_down);
        // A replay may have no later write to tell by, and a letter that it gives up on merely stays open.
        let is_lenient =
            self.outage_limit == OutageLimit::MaxAttempts && self.attribution.was_overtaken(slot) && !is_down;
        if is_lenient && entry.failures > 1 {
            return Verdict::Change { failures: entry.failures, is_certain: true };
        }
        verdict
    }

    /// Until that amounts to an outage, the other changes are still tried.
    pub(super) fn charge_destination(&mut self, slot: Slot, entry: &FailedEntry, write: WriteNumber) {
        let failure = &entry.failure;
        if failure.retry_after.is_some() || self.outage.is_some() || self.attribution.run() >= OUTAGE_RUN {
            return self.unavailable((failure.clone(), None), write);
        }
        let is_too_early = failure.class == Class::Blocked || self.attribution.is_destination_up(failure);
        if entry.failures >= TRIES_BEFORE_A_BLOCK || !is_too_early {
            self.unexplained = Some(slot);
        }
        self.end_if_past_limit(failure, entry.failures);
    }
}
