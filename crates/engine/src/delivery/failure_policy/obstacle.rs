//! What an operator is told about the failures.

use deltafan_core::{Class, Failure};
use tokio::time::Instant;

use super::{FailedEntry, FailurePolicy, Step};
use crate::delivery::policy::OnBadRecord;
use crate::delivery::window::Slot;

impl FailurePolicy<'_> {
    /// Says why nothing flows, if something is in the way, and arranges to look again. It is for when no write and
    /// no letter is under way, since the success of an earlier entry may yet clear the way.
    pub fn obstacle(&mut self) -> Option<(Failure, Option<Slot>)> {
        // During an outage too, as the stuck entry may be the only one that could be tried.
        let stuck = self.recheck_stuck();
        let unexplained = || Some((self.failed.get(&self.unexplained?)?.failure.clone(), self.unexplained));
        self.outage.as_ref().map(|outage| (outage.failure.clone(), outage.at)).or(stuck).or_else(unexplained)
    }

    /// Arranges another look at a block while earlier entries are still being written, which a hot row may be for long.
    pub fn recheck_block(&mut self) {
        if self.first_stuck_step() == Some(Step::NeedsOperator) {
            self.recheck_stuck();
        }
    }

    /// Whether the first entry in the way is waiting for its dead letter to be started.
    pub fn needs_letter(&self) -> bool {
        self.first_stuck_step() == Some(Step::NeedsLetter)
    }

    fn first_stuck_step(&self) -> Option<Step> {
        self.stuck.first().map(|slot| self.step(*slot))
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
}
