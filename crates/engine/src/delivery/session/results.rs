//! What follows when a write or a letter has ended.

use std::collections::BTreeSet;
use std::time::Duration;

use deltafan_core::{Class, Failure, Timestamp};

use super::{Done, End, Session};
use crate::delivery::meters::Outcome;
use crate::delivery::schedule::Report;
use crate::delivery::triage::{Letter, WriteNumber};
use crate::delivery::window::{Slot, Stage};

impl Session<'_> {
    pub(super) fn complete(&mut self, done: Done) {
        match done {
            Done::Write(number, slots, report) => {
                self.writes -= 1;
                self.written(number, slots, report);
            }
            Done::Letter(Letter { slot, failure, attempts }, Ok(())) => {
                self.letters -= 1;
                self.worker.monitor.dead_lettered(&failure, &self.window.origin(slot), attempts);
                self.triage.posted(slot);
                self.settle(slot, Outcome::DeadLettered);
            }
            Done::Letter(letter, Err(why)) => {
                self.letters -= 1;
                self.triage.not_posted(letter.slot, why);
            }
        }
    }

    fn written(&mut self, number: WriteNumber, slots: Vec<Slot>, report: Report) {
        let (took_effect, failures) = match report {
            Report::Stale => return self.abandon(End::Outdated),
            Report::Lost(at, failure) => return self.abandon(End::Failed(self.locate(at, failure))),
            Report::Written(failures) => (true, failures),
            Report::RolledBack(failures) => (false, failures),
            Report::Failed(_, failure) if self.triage.charges_entries(&failure) && !slots.is_empty() => {
                (false, slots.iter().map(|&slot| (slot, failure.clone())).collect())
            }
            Report::Failed(at, failure) => {
                self.worker.monitor.meters.count_retry();
                self.triage.unavailable(self.locate(at, failure), number);
                slots.into_iter().for_each(|slot| self.make_ready(slot));
                return self.schedule.finish(false, &mut self.window);
            }
        };
        if failures.len() < slots.len() || slots.is_empty() || failures.iter().any(|(_, failure)| is_answer(failure)) {
            self.triage.answered(number);
            self.untried_since = None;
        }
        let failed: BTreeSet<_> = failures.iter().map(|(slot, _)| *slot).collect();
        for (slot, failure) in failures {
            self.triage.failed(slot, failure, number, &self.window);
        }
        let others = slots.into_iter().filter(|slot| !failed.contains(slot));
        if took_effect {
            let (mut oldest, now) = (None, Timestamp::now());
            for slot in others {
                let committed_at = self.window[slot].change.as_ref().map(|change| change.source.committed_at);
                oldest = oldest.into_iter().chain(committed_at).min();
                committed_at.inspect(|at| self.worker.monitor.meters.delays.observe(age(*at, now)));
                self.triage.delivered(slot, number);
                self.settle(slot, Outcome::Delivered);
            }
            if let Some(oldest) = oldest.filter(|_| self.worker.is_replica()) {
                self.triage.applied_back_to(oldest, &self.window);
            }
        } else {
            others.for_each(|slot| self.make_ready(slot));
        }
        self.schedule.finish(took_effect, &mut self.window);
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
    !matches!(failure.class, Class::Outage | Class::Timeout)
}

/// The source's clock may be ahead of ours.
fn age(at: Timestamp, now: Timestamp) -> Duration {
    Duration::from_micros(u64::try_from(now.unix_micros().saturating_sub(at.unix_micros())).unwrap_or_default())
}
