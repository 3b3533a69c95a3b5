//! What follows when a destination fails on several changes that were sent as one.
//!
//! No attempt is ever charged to a batch. Where one would be, the batch is split.

use deltafan_core::{Class, Failure};
use tokio::time::Instant;

use super::attribution::{Verdict, WriteNumber};
use super::{FailedEntry, FailurePolicy, Step};
use crate::delivery::window::Slot;

/// A batch is split once its failures are less likely than this to be bad luck.
const MAX_CHANCE: f64 = 0.1;

impl FailurePolicy<'_> {
    /// Says whether the batch is to be split at once. If not, its lead waits for a retry.
    pub fn batch_failed(&mut self, lead: Slot, failure: Failure, write: WriteNumber) -> bool {
        let failures = self.failed.remove(&lead).map_or(1, |earlier| earlier.failures.saturating_add(1));
        let entry = FailedEntry { failure, next: Step::Underway, attempts: 0, failures, undeliverable: None };
        self.unexplained.take_if(|other| *other == lead);
        let failure = &entry.failure;
        let verdict = failure.is_ambiguous.then(|| self.verdict_on(lead, &entry, write));
        let is_split = match verdict {
            _ if failure.class == Class::Outage && self.counts_as_attempt(failure) => true,
            None => failure.class != Class::Outage,
            // Where batches fail by chance, as under a rate limit, smaller ones would only fail more often.
            Some(_) => failures > 1 && self.attribution.chance_of(failures) < MAX_CHANCE,
        };
        if failure.retry_after.is_some() || (verdict.is_none() && !is_split) {
            self.unavailable((failure.clone(), None), write);
        } else if verdict == Some(Verdict::Destination) && (!is_split || self.outage.is_some()) {
            self.charge_destination(lead, &entry, write);
        }
        if is_split {
            self.attribution.forget(lead);
        } else {
            self.retries.insert((Instant::now() + self.policy.retry.delay(failures, &entry.failure), lead));
            self.failed.insert(lead, entry);
        }
        is_split
    }

    /// A split has left a change alone, whose batch failed ambiguously in `write`. What is delivered from then on,
    /// such as the other half, tells whose fault that was.
    pub fn suspect(&mut self, slot: Slot, write: WriteNumber) {
        self.attribution.suspect(slot, write, 0);
    }
}
