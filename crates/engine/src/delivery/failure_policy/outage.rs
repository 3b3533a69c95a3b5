//! A destination that fails as a whole. While that lasts, one write at a time looks whether it is over.

use deltafan_core::Failure;
use tokio::time::Instant;

use super::attribution::WriteNumber;
use crate::delivery::policy::Retry;
use crate::delivery::window::Slot;

pub struct Outage {
    pub failure: Failure,
    /// The entry that a replica has named as the cause.
    pub at: Option<Slot>,
    pub failures: u32,
    pub probe_at: Instant,
    /// Writes up to this one began before the last failure was known, so their results are no news.
    known_at: WriteNumber,
}

impl Outage {
    /// Takes in the failure of `write`, which came when `latest` had begun.
    pub fn after(
        earlier: Option<Self>,
        (failure, at): (Failure, Option<Slot>),
        [write, latest]: [WriteNumber; 2],
        retry: &Retry,
    ) -> Self {
        let now = Instant::now();
        match earlier {
            Some(outage) if outage.is_news(write) => {
                let failures = outage.failures.saturating_add(1);
                Self { probe_at: now + retry.delay(failures, &failure), failure, at, failures, known_at: latest }
            }
            Some(outage) if failure.retry_after.is_some() => {
                Self { probe_at: outage.probe_at.max(now + retry.delay(1, &failure)), ..outage }
            }
            Some(outage) => outage,
            None => Self { probe_at: now + retry.delay(1, &failure), failure, at, failures: 1, known_at: latest },
        }
    }

    pub fn is_news(&self, write: WriteNumber) -> bool {
        write > self.known_at
    }
}
