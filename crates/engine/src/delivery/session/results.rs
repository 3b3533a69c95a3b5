//! What follows when a write or a letter has ended.

use std::collections::BTreeSet;
use std::time::Duration;

use deltafan_core::{Class, Failure, Timestamp, code};

use super::{Done, End, Session};
use crate::delivery::failure_policy::WriteNumber;
use crate::delivery::input::Input;
use crate::delivery::metrics::Outcome;
use crate::delivery::schedule::WriteResult;
use crate::delivery::window::{Arrival, Slot, Stage};

impl<I: Input> Session<'_, I> {
    pub(super) fn complete(&mut self, done: Done) {
        match done {
            Done::Write(number, slots, result) => {
                self.writes -= 1;
                self.written(number, slots, result);
                if let Some(failure) = self.failure_policy.take_reason_to_end() {
                    self.end(End::Failed(failure), Arrival::default());
                }
            }
            Done::Letter(slot, result) => {
                self.letters -= 1;
                match result {
                    Ok(()) => {
                        self.failure_policy.letter_written(slot);
                        self.settle(slot, Outcome::DeadLettered);
                    }
                    Err(why) => self.failure_policy.letter_failed(slot, why),
                }
            }
        }
    }

    fn written(&mut self, number: WriteNumber, slots: Vec<Slot>, mut result: WriteResult) {
        // A change that times out alone may be the cause, and can then be skipped.
        if let (WriteResult::Failed(at @ None, failure), [only]) = (&mut result, slots.as_slice())
            && failure.is_ambiguous
        {
            *at = Some(*only);
        }
        let lead = slots.iter().min().copied().filter(|_| matches!(result, WriteResult::Batch(_)));
        let (took_effect, failures) = match result {
            WriteResult::Batch(Ok(())) => (true, Vec::new()),
            WriteResult::Batch(Err(failure)) => return self.batch_failed(number, slots, failure),
            WriteResult::Stale => return self.abandon(End::Outdated),
            // A transaction that blocks at an entry goes on without it if that is skipped.
            WriteResult::Failed(Some(slot), failure) | WriteResult::Lost(Some(slot), failure)
                if self.input.skip_request(slot, &self.window).is_some() =>
            {
                (false, vec![(slot, failure)])
            }
            WriteResult::Lost(at, failure) => return self.abandon(End::Failed(self.locate(at, failure))),
            WriteResult::Written(failures) => (true, failures),
            WriteResult::RolledBack(failures) => {
                self.take_topic_if_needed(&failures);
                (false, failures)
            }
            WriteResult::Failed(_, failure) if self.failure_policy.counts_as_attempt(&failure) && !slots.is_empty() => {
                (false, slots.iter().map(|&slot| (slot, failure.clone())).collect())
            }
            WriteResult::Failed(at, failure) => {
                self.monitor.metrics.count_retry();
                self.failure_policy.unavailable((self.locate(at, failure), at), number);
                slots.into_iter().for_each(|slot| self.make_ready(slot));
                return self.schedule.finish(false, &mut self.window);
            }
        };
        if failures.len() < slots.len() || slots.is_empty() || failures.iter().any(|(_, failure)| is_answer(failure)) {
            self.failure_policy.answered(number);
            self.untried_since = None;
        }
        let failed: BTreeSet<_> = failures.iter().map(|(slot, _)| *slot).collect();
        for (slot, failure) in failures {
            self.fail(slot, failure, number);
        }
        let others = slots.into_iter().filter(|slot| !failed.contains(slot));
        if took_effect {
            let (mut oldest, now) = (None, Timestamp::now());
            for slot in others {
                let committed_at = self.window[slot].change.as_ref().map(|change| change.source.committed_at);
                oldest = oldest.into_iter().chain(committed_at).min();
                committed_at.inspect(|at| self.monitor.metrics.delays.observe(age(*at, now)));
                let own_try = lead.is_none_or(|lead| lead == slot).then_some(number);
                self.failure_policy.delivered(slot, own_try, &self.window);
                self.settle(slot, Outcome::Delivered);
            }
            if let Some(oldest) = oldest.filter(|_| self.schedule.is_transactional()) {
                self.failure_policy.applied_back_to(oldest, &self.window);
            }
        } else {
            others.for_each(|slot| self.make_ready(slot));
        }
        self.schedule.finish(took_effect, &mut self.window);
    }

    fn batch_failed(&mut self, number: WriteNumber, slots: Vec<Slot>, mut failure: Failure) {
        let is_alone = slots.len() == 1;
        if failure.class == Class::Transient && !is_alone {
            failure = Failure { class: Class::Outage, ..failure }.ambiguous();
        }
        if is_answer(&failure) {
            self.failure_policy.answered(number);
            self.untried_since = None;
        }
        let is_ambiguous = failure.is_ambiguous;
        let is_split = match slots.iter().min().copied() {
            Some(lead) if !is_alone => self.failure_policy.batch_failed(lead, failure, number),
            only => {
                only.into_iter().for_each(|slot| self.fail(slot, failure.clone(), number));
                false
            }
        };
        // The second of a row's two changes leads no batch: it waits for the first, whose delivery tells on it.
        if let (&[_, second], true) = (slots.as_slice(), is_split && is_ambiguous) {
            self.failure_policy.suspect(second, number);
        }
        for (lead, size) in self.schedule.regroup(slots, is_split, &mut self.window).into_iter().filter(|_| is_split) {
            if is_ambiguous && size == 1 {
                self.failure_policy.suspect(lead, number);
            }
            self.monitor.metrics.count_retry();
            self.make_ready(lead);
        }
        self.schedule.finish(false, &mut self.window);
    }

    /// A replica's transient failure is a change that needs another partition's to come first.
    fn take_topic_if_needed(&mut self, refused: &[(Slot, Failure)]) {
        let mut waiting = refused.iter().filter(|(_, failure)| failure.class == Class::Transient);
        if let Some((slot, _)) = waiting.find(|(slot, _)| !self.window.has_whole_topic_of(*slot)) {
            self.end(End::NeedsWholeTopic(self.window.origin(*slot).partition), Arrival::default());
        }
    }

    fn locate(&self, at: Option<Slot>, failure: Failure) -> Failure {
        let Some(origin) = at.map(|slot| self.window.origin(slot)) else { return failure };
        Failure { message: format!("{} (at {origin})", failure.message), ..failure }
    }

    fn settle(&mut self, slot: Slot, outcome: Outcome) {
        self.window[slot].stage = Stage::Settled(outcome);
        self.schedule.settle(slot, &mut self.window);
    }
}

/// Whether the failure shows that the destination is there.
fn is_answer(failure: &Failure) -> bool {
    (failure.class != Class::Outage && !failure.is_ambiguous) || failure.code == code::NACKED
}

/// The source's clock may be ahead of ours.
fn age(at: Timestamp, now: Timestamp) -> Duration {
    Duration::from_micros(u64::try_from(now.unix_micros().saturating_sub(at.unix_micros())).unwrap_or_default())
}
