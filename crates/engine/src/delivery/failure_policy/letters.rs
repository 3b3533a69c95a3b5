//! Which failed entries become dead letters, and when.

use deltafan_core::{Failure, code};
use tokio::time::Instant;

use super::{FailurePolicy, OutageLimit, Step};
use crate::delivery::policy::OnBadRecord;
use crate::delivery::window::Slot;

/// An entry that is to become a dead letter.
#[derive(Clone)]
pub struct PendingLetter {
    pub slot: Slot,
    pub failure: Failure,
    pub attempts: u32,
}

impl FailurePolicy<'_> {
    /// The entries that have failed, and are neither being written nor on their way to the dead-letter topic.
    pub fn waiting(&self) -> impl Iterator<Item = (Slot, &Failure)> {
        let stopped = self.stuck.iter().filter(|slot| self.step(**slot) != Step::Underway);
        let slots = self.retries.iter().map(|(_, slot)| slot).chain(stopped);
        let entries = slots.filter_map(|slot| Some((*slot, self.failed.get(slot)?)));
        entries.filter(|(_, it)| it.undeliverable.is_none() && !it.is_forced()).map(|(slot, it)| (slot, &it.failure))
    }

    /// Gives one of those another failure, which makes it a letter.
    pub fn skip(&mut self, slot: Slot, failure: Failure) {
        let Some(failed) = self.failed.get_mut(&slot) else { return };
        (failed.failure, failed.next) = (failure, Step::NeedsLetter);
        self.retries.retain(|(_, other)| *other != slot);
        self.stuck.insert(slot);
        self.forced.push(slot);
    }

    /// The next dead letter that may be written. They go in order, so that a stop falls on the right entry.
    pub fn next_letter(&mut self) -> Option<PendingLetter> {
        let slot = match self.outage_limit {
            OutageLimit::None => self.forced.pop().or(self.stuck.first().copied())?,
            // A block has ended the session, and those that were in flight beside it still get their outcome.
            OutageLimit::MaxAttempts => *self.stuck.iter().find(|slot| self.step(**slot) == Step::NeedsLetter)?,
        };
        let failed = self.failed.get_mut(&slot).filter(|failed| failed.next == Step::NeedsLetter)?;
        let counts = failed.failure.code != code::BEHIND_DEAD_LETTER;
        if !failed.is_forced()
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
}
