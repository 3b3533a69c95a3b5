//! The dead letters written since the last success, which `max_in_a_row` limits.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;

use super::window::Arrival;

/// It outlives a session, so that a rebalance does not reset it.
#[derive(Debug, Default)]
pub struct ConsecutiveLetters {
    letters: BTreeSet<Arrival>,
    latest_success: Arrival,
}

impl ConsecutiveLetters {
    /// Counts a letter, unless it would be one too many. One that a success has overtaken is in no row.
    pub fn admit(&mut self, letter: Arrival, most: NonZeroUsize) -> bool {
        letter <= self.latest_success
            || self.letters.contains(&letter)
            || (self.letters.len() < most.get() && self.letters.insert(letter))
    }

    pub fn succeeded(&mut self, change: Arrival) {
        if change > self.latest_success {
            self.latest_success = change;
            self.letters.retain(|letter| *letter > change);
        }
    }

    pub fn reset(&mut self) {
        self.letters.clear();
    }
}
