//! Whose fault an ambiguous failure is: the destination's, or its change's.
//!
//! A 503 or a 404 reads the same either way, so only the other changes can tell. A failure is its change's if other
//! changes are delivered meanwhile, and if it repeats too often to be bad luck. How much luck there is shows in the
//! *flukes*: failures of changes that were delivered after all, as from a balancer with half of its servers down.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::window::Slot;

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

    pub fn has_delivered(&self) -> bool {
        self.total.delivered > 0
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

    /// `is_down` says that the destination as a whole is known to fail.
    pub fn failed(&mut self, slot: Slot, write: WriteNumber, is_down: bool) -> Verdict {
        let (total, is_alone) = (self.total, self.suspects.len() == 1);
        let is_destination_up = !is_down && self.is_destination_up();
        let Some(suspect) = self.suspects.get_mut(&slot) else {
            let before = self.history.front().copied().unwrap_or_default();
            let suspect = Suspect { first_write: write, before, delivered: total.delivered, failures: 1, counted: 0 };
            self.suspects.insert(slot, suspect);
            self.by_write.insert((write, slot));
            self.run += 1;
            return Verdict::Destination;
        };
        suspect.failures = suspect.failures.saturating_add(1);
        let others_passed = std::mem::replace(&mut suspect.delivered, total.delivered) < total.delivered;
        let (delivered, flukes) = (total.delivered - suspect.before.delivered, total.flukes - suspect.before.flukes);
        let fluke_rate = (flukes + 1) as f64 / (flukes + delivered + 2) as f64;
        // A quiet sink has no further changes to tell by, and goes by the last that it had.
        let was_up_at_last_sight = is_destination_up && (flukes == 0 || is_alone || fluke_rate < UNRELIABLE);
        if is_down || !(others_passed || was_up_at_last_sight) {
            self.run += usize::from(others_passed);
            return Verdict::Destination;
        }
        // Its first failure counts once the second does.
        suspect.counted = suspect.counted.max(1).saturating_add(1);
        let most = if flukes == 0 { CHANCE_WITHOUT_FLUKES } else { CHANCE_WITH_FLUKES };
        Verdict::Change { failures: suspect.counted, is_certain: fluke_rate.powf(suspect.counted.into()) < most }
    }

    /// Whether a change's failures stand out, since none like them has passed by itself.
    pub fn stands_out(&self, slot: Slot) -> bool {
        self.suspects.get(&slot).is_some_and(|suspect| suspect.before.flukes == self.total.flukes)
    }

    /// Whether the successes outweigh the suspects. An outage has a beginning, after which hardly a write succeeds. So
    /// from each suspect's first write on, there must be a success for every suspect. The last may make do with one
    /// that was in flight beside it.
    pub fn is_destination_up(&self) -> bool {
        let (mut successes, mut later) = (self.successes.iter().rev().peekable(), 0);
        for (suspects_after, &(write, _)) in self.by_write.iter().rev().enumerate() {
            while let Some((_, count)) = successes.next_if(|(other, _)| **other >= write) {
                later += count;
            }
            if write > self.overlapped || later < suspects_after {
                return false;
            }
            if successes.peek().is_none() && self.successes.len() == WRITES {
                break;
            }
        }
        true
    }
}
