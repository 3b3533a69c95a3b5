//! Spaces a sink's calls evenly.

use std::num::NonZeroU32;
use std::time::Duration;

use tokio::time::Instant;

/// Timers fire up to about this late. The rate limit lets a late request make that up, and no more.
const TIMER_SLACK: Duration = Duration::from_millis(2);

pub struct RateLimit {
    per_second: Option<NonZeroU32>,
    next_start: Instant,
}

impl RateLimit {
    pub fn new(per_second: Option<NonZeroU32>) -> Self {
        Self { per_second, next_start: Instant::now() }
    }

    /// When the next call may start, unless that is now.
    pub fn not_before(&self) -> Option<Instant> {
        self.per_second.map(|_| self.next_start).filter(|start| Instant::now() < *start)
    }

    pub fn start_call(&mut self) {
        if let Some(rate) = self.per_second {
            let now = Instant::now();
            let start = if now - self.next_start > TIMER_SLACK { now } else { self.next_start };
            self.next_start = start + Duration::from_secs(1) / rate.get();
        }
    }
}
