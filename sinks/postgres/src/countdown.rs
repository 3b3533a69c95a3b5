//! A state that holds for a number of turns.

use std::sync::atomic::{AtomicU8, Ordering};

#[derive(Debug, Default)]
pub struct Countdown(AtomicU8);

impl Countdown {
    pub fn new(turns: u8) -> Self {
        Self(AtomicU8::new(turns))
    }

    pub fn is_running(&self) -> bool {
        self.0.load(Ordering::Relaxed) > 0
    }

    pub fn set(&self, turns: u8) {
        self.0.store(turns, Ordering::Relaxed);
    }

    /// Uses up a turn, if there is one left.
    pub fn take(&self) -> bool {
        self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1)).is_ok()
    }
}
