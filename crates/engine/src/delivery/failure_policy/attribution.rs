//! Whose fault an ambiguous failure is: the destination's, or its change's.
//!
//! A 503 or a 404 reads the same either way, so only the other changes can tell. A failure is its change's if other
//! changes are delivered meanwhile, and if it repeats too often to be bad luck. How much luck there is shows in the
//! *flukes*: failures of changes that were delivered after all, as from a balancer with half of its servers down.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use deltafan_core::{Class, Failure, code};

use crate::delivery::window::Slot;

/// How many successful writes are remembered.
const WRITES: usize = 256;
/// How many deliveries before a change's first failure count toward the rate of flukes.
const HISTORY: usize = 64;
/// How small the chance must be that a change has only been unlucky, at a destination with flukes and at one without.
/// The second is larger because its estimate is not measured, but the most that so many deliveries leave room for.
const CHANCE_WITH_FLUKES: f64 = 1e-12;
const CHANCE_WITHOUT_FLUKES: f64 = 1e-4;
/// Above this rate of flukes, several changes that fail with nothing else to try may well have met an outage.
const UNRELIABLE: f64 = 0.1;

/// Counts a session's writes in the order in which they began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct WriteNumber(u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Nothing shows that the destination takes other changes.
    Destination,
    /// The change has failed so many times while others were delivered.
    Change { failures: u32, is_certain: bool },
}

#[derive(Default)]
pub struct Attribution {
    latest_write: WriteNumber,
    /// The latest writes that delivered something, with how many changes.
    successes: BTreeMap<WriteNumber, usize>,
    /// The latest write that had begun when a success was last reported.
    overlapped: WriteNumber,
    total: Totals,
    /// The totals before each of the latest deliveries.
    history: VecDeque<Totals>,
    /// The totals before the first fluke of the latest spell of them.
    spell: Totals,
    suspects: BTreeMap<Slot, Suspect>,
    /// The suspects, by the write in which each first failed.
    by_write: BTreeSet<(WriteNumber, Slot)>,
    /// How many different changes have failed through the destination's fault since the last delivery.
    run: usize,
}

#[derive(Clone, Copy, Default)]
struct Totals {
    delivered: u64,
    flukes: u64,
}

impl Totals {
    /// The flukes since `earlier`, and an estimate of their share of the tries that is never 0.
    fn flukes_since(self, earlier: Self) -> (u64, f64) {
        let (delivered, flukes) = (self.delivered - earlier.delivered, self.flukes - earlier.flukes);
        (flukes, (flukes + 1) as f64 / (flukes + delivered + 2) as f64)
    }
}

/// A change that has had an ambiguous failure.
struct Suspect {
    first_write: WriteNumber,
    before: Totals,
    /// The deliveries by the time of its latest failure.
    delivered: u64,
    failures: u32,
    /// Those that count against it.
    counted: u32,
}

impl Attribution {
    pub fn begin_write(&mut self) -> WriteNumber {
        self.latest_write.0 += 1;
        self.latest_write
    }

    pub fn latest_write(&self) -> WriteNumber {
        self.latest_write
    }

    /// Whether another change was delivered after this one was first sent.
    pub fn was_overtaken(&self, slot: Slot) -> bool {
        self.suspects.get(&slot).is_some_and(|suspect| suspect.first_write <= self.overlapped)
    }

    /// Whether none of the latest deliveries needed a second try.
    pub fn is_reliable(&self) -> bool {
        self.history.front().is_none_or(|earlier| earlier.flukes == self.total.flukes)
    }

    /// How likely so many failures in a row are to be flukes, going by the latest deliveries.
    pub fn chance_of(&self, failures: u32) -> f64 {
        match self.total.flukes_since(self.history.front().copied().unwrap_or_default()) {
            (0, _) => 0.0,
            (_, rate) => rate.powf(failures.into()),
        }
    }

    pub fn run(&self) -> usize {
        self.run
    }

    pub fn delivered(&mut self, slot: Slot, write: WriteNumber) {
        *self.successes.entry(write).or_default() += 1;
        if self.successes.len() > WRITES {
            self.successes.pop_first();
        }
        if self.history.len() == HISTORY {
            self.history.pop_front();
        }
        self.history.push_back(self.total);
        if self.is_reliable() {
            self.spell = self.total;
        }
        self.total.delivered += 1;
        self.total.flukes += u64::from(self.forget(slot));
        (self.overlapped, self.run) = (self.latest_write, 0);
    }

    /// Returns how often the change had failed.
    pub fn forget(&mut self, slot: Slot) -> u32 {
        let Some(suspect) = self.suspects.remove(&slot) else { return 0 };
        self.by_write.remove(&(suspect.first_write, slot));
        suspect.failures
    }

    /// Begins to follow a change that was in a write which failed.
    pub fn suspect(&mut self, slot: Slot, first_write: WriteNumber, failures: u32) {
        self.forget(slot);
        let (before, delivered) = (self.history.front().copied().unwrap_or_default(), self.total.delivered);
        self.suspects.insert(slot, Suspect { first_write, before, delivered, failures, counted: 0 });
        self.by_write.insert((first_write, slot));
    }

    /// `is_down` says that the destination as a whole is known to fail.
    pub fn failed(&mut self, slot: Slot, failure: &Failure, write: WriteNumber, is_down: bool) -> Verdict {
        let (total, is_alone) = (self.total, self.suspects.len() == 1);
        let is_destination_up = !is_down && self.is_destination_up(failure);
        let Some(suspect) = self.suspects.get_mut(&slot) else {
            self.suspect(slot, write, 1);
            self.run += 1;
            return Verdict::Destination;
        };
        suspect.failures = suspect.failures.saturating_add(1);
        let others_passed = std::mem::replace(&mut suspect.delivered, total.delivered) < total.delivered;
        let (flukes, fluke_rate) = total.flukes_since(suspect.before);
        // A quiet sink has no further changes to tell by, and goes by the last that it had.
        let was_last_seen_up = is_destination_up && (flukes == 0 || is_alone || fluke_rate < UNRELIABLE);
        if is_down || !(others_passed || was_last_seen_up) {
            self.run += usize::from(others_passed);
            return Verdict::Destination;
        }
        // Its first failure counts once the second does.
        suspect.counted = suspect.counted.max(1).saturating_add(1);
        let (rate, most) = match flukes {
            0 => (fluke_rate, CHANCE_WITHOUT_FLUKES),
            // The deliveries from before a balancer lost its servers say nothing about the time since.
            _ => (fluke_rate.max(total.flukes_since(self.spell).1), CHANCE_WITH_FLUKES),
        };
        Verdict::Change { failures: suspect.counted, is_certain: rate.powf(suspect.counted.into()) < most }
    }

    /// Whether a change's failures stand out, since none like them has passed by itself.
    pub fn stands_out(&self, slot: Slot) -> bool {
        self.suspects.get(&slot).is_some_and(|suspect| suspect.before.flukes == self.total.flukes)
    }

    /// Whether the successes outweigh the suspects. An outage has a beginning, after which hardly a write succeeds. So
    /// from each suspect's first write on, there must be a success for every suspect.
    ///
    /// A URL hardly goes wrong between two writes that are in flight together, as a quota or a token may run out. For
    /// such a `failure`, the last suspect may make do with a success beside it.
    pub fn is_destination_up(&self, failure: &Failure) -> bool {
        let beside = usize::from(failure.class == Class::Blocked && failure.code != code::CREDENTIALS);
        let (mut successes, mut later) = (self.successes.iter().rev().peekable(), 0);
        for (suspects_after, &(write, _)) in self.by_write.iter().rev().enumerate() {
            while let Some((_, count)) = successes.next_if(|(other, _)| **other >= write) {
                later += count;
            }
            if write > self.overlapped || later + beside <= suspects_after {
                return false;
            }
            if successes.peek().is_none() && self.successes.len() == WRITES {
                break;
            }
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A destination that has taken 100 changes.
    struct Run {
        attribution: Attribution,
        changes: u64,
    }

    impl Run {
        fn new() -> Self {
            let mut run = Self { attribution: Attribution::default(), changes: 0 };
            (0..100).for_each(|_| run.deliver_after(0));
            run
        }

        fn next(&mut self) -> Slot {
            self.changes += 1;
            Slot::example(self.changes)
        }

        fn deliver_after(&mut self, failures: u32) {
            let slot = self.next();
            assert!(!(0..failures).any(|_| self.is_charged(slot, &Failure::outage("http_503", ""))));
            let write = self.attribution.begin_write();
            self.attribution.delivered(slot, write);
        }

        fn is_charged(&mut self, slot: Slot, failure: &Failure) -> bool {
            let write = self.attribution.begin_write();
            matches!(self.attribution.failed(slot, failure, write, false), Verdict::Change { is_certain: true, .. })
        }
    }

    #[test]
    fn an_outage_that_meets_only_the_last_write_of_a_burst_is_not_charged_to_it() {
        let cases = [
            (Failure::outage("http_429", ""), false),
            (Failure::blocked(code::CREDENTIALS, ""), false),
            (Failure::blocked("http_404", ""), true),
        ];
        for (failure, is_charged) in cases {
            let mut run = Run::new();
            let (good, last) = (run.next(), run.next());
            let writes = [run.attribution.begin_write(), run.attribution.begin_write()];
            run.attribution.failed(last, &failure, writes[1], false);
            run.attribution.delivered(good, writes[0]);
            assert_eq!((0..100).any(|_| run.is_charged(last, &failure)), is_charged, "{}", failure.code);

            run.deliver_after(0);
            assert!((0..9).any(|_| run.is_charged(last, &failure)), "{}", failure.code);
        }
    }

    #[test]
    fn a_balancer_that_has_just_gone_half_down_is_not_judged_by_the_time_before() {
        let (mut run, failure) = (Run::new(), Failure::outage("http_502", ""));
        run.deliver_after(1);
        let unlucky = run.next();
        for number in 0..15 {
            assert!(!run.is_charged(unlucky, &failure));
            run.deliver_after(number % 2);
        }
    }
}
