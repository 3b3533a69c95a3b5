//! A shared count of how many more times something may be done.

use std::sync::atomic::{AtomicU8, Ordering};

#[derive(Debug, Default)]
pub struct RemainingUses(AtomicU8);

impl RemainingUses {
    pub fn new(uses: u8) -> Self {
        Self(AtomicU8::new(uses))
    }

    pub fn any_left(&self) -> bool {
        self.0.load(Ordering::Relaxed) > 0
    }

    pub fn set(&self, uses: u8) {
        self.0.store(uses, Ordering::Relaxed);
    }

    /// Counts one use, and says whether there was one left.
    pub fn take(&self) -> bool {
        self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1)).is_ok()
    }
}
