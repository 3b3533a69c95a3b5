//! Turns the failure of an entry that an operator has skipped into a dead letter.

use deltafan_core::{Failure, code};

use super::Session;
use crate::delivery::failure_policy::WriteNumber;
use crate::delivery::input::Input;
use crate::delivery::window::Slot;

impl<I: Input> Session<'_, I> {
    /// One entry has failed, in a write or before any.
    pub(super) fn fail(&mut self, slot: Slot, failure: Failure, write: WriteNumber) {
        let failure = self.as_skipped(slot, &failure).unwrap_or(failure);
        self.failure_policy.failed(slot, failure, write, &self.window);
    }

    /// Makes letters of the entries that had failed before an operator asked for that.
    pub(super) fn skip_requested(&mut self) {
        let waiting = self.failure_policy.waiting();
        let skipped: Vec<_> = waiting.filter_map(|(slot, why)| Some((slot, self.as_skipped(slot, why)?))).collect();
        for (slot, failure) in skipped {
            self.failure_policy.skip(slot, failure);
        }
        if self.failure_policy.blamed().is_some_and(|slot| self.input.skip_request(slot, &self.window).is_some()) {
            self.failure_policy.probe_now();
        }
    }

    fn as_skipped(&self, slot: Slot, failure: &Failure) -> Option<Failure> {
        // Its letter would wait out a pause, and by then the request may have been taken back.
        let request = self.input.skip_request(slot, &self.window).filter(|_| !self.is_paused)?;
        let message = format!("{request}; it had failed with {}: {}", failure.code, failure.message);
        let is_decoded = self.window[slot].change.is_some();
        let skipped = Failure::rejected(if is_decoded { code::SKIPPED } else { code::SKIPPED_UNDECODED }, message);
        Some(Failure { detail: failure.detail.clone(), ..skipped })
    }
}
