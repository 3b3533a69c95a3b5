//! The settings that steer one sink's delivery.

use std::num::{NonZeroU32, NonZeroUsize};
use std::time::Duration;

use deltafan_core::{Class, Failure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::TransactionTopics;

/// No wait is longer, whatever a destination or a setting asks for.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);
/// A blocked sink waits for a person, so looking again sooner would only be noise.
const SHORTEST_BLOCKED_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct Policy {
    pub start: Start,
    /// Set under `consistency = "transaction"`.
    pub transactions: Option<TransactionTopics>,
    /// A stream sink sends a larger transaction in parts.
    pub part_bytes: usize,
    pub retry: Retry,
    pub on_bad_record: OnBadRecord,
    pub max_in_a_row: NonZeroUsize,
    /// The memory for records that are read but not settled.
    pub buffer_bytes: usize,
    /// How long work in flight may take to finish at a shutdown or a rebalance.
    pub drain_timeout: Duration,
}

/// Where a sink's first run begins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Start {
    #[default]
    Earliest,
    Latest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnBadRecord {
    DeadLetter,
    Block,
    HoldRow,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnOutage {
    #[default]
    Wait,
    DeadLetter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Retry {
    /// Tries of one change before it becomes a dead letter.
    pub max_attempts: NonZeroU32,
    /// The first wait. It doubles each time.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String")]
    pub initial_delay: Duration,
    /// The longest wait.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String")]
    pub max_delay: Duration,
    /// Whether an outage is waited out, or uses up attempts like a transient failure.
    pub on_outage: OnOutage,
}

impl Policy {
    /// For a command that sends beside the running sink. It tells of what fails, so no single change has to stop it.
    pub(crate) fn for_command(&self) -> Self {
        Self {
            retry: Retry { on_outage: OnOutage::Wait, ..self.retry },
            on_bad_record: OnBadRecord::DeadLetter,
            max_in_a_row: NonZeroUsize::MAX,
            // One that ends early still awaits its writes, each of which ends by itself.
            drain_timeout: Duration::from_secs(24 * 3600),
            ..self.clone()
        }
    }
}

impl Default for Retry {
    fn default() -> Self {
        Self {
            max_attempts: const { NonZeroU32::new(8).unwrap() },
            initial_delay: Duration::from_millis(200),
            max_delay: Duration::from_secs(10),
            on_outage: OnOutage::Wait,
        }
    }
}

impl Retry {
    /// The wait after the last of so many failures in a row. It doubles each time, and up to a quarter is taken off
    /// at random so that processes do not come back in step.
    pub fn delay(&self, failures: u32, last: &Failure) -> Duration {
        let factor = 2u32.saturating_pow(failures.saturating_sub(1));
        let backoff = self.initial_delay.saturating_mul(factor).min(self.max_delay).min(LONGEST_WAIT);
        let least = match last.class {
            Class::Blocked => SHORTEST_BLOCKED_WAIT,
            _ => last.retry_after.unwrap_or_default().min(LONGEST_WAIT),
        };
        backoff.mul_f64(1.0 - fastrand::f64() / 4.0).max(least)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delay_doubles_up_to_its_limit() {
        let outage = Failure::outage("down", "down");
        for (failures, millis) in [(1, 200), (2, 400), (6, 6_400), (7, 10_000), (u32::MAX, 10_000)] {
            let delay = Retry::default().delay(failures, &outage).as_millis();
            assert!((millis * 3 / 4..=millis).contains(&delay), "{failures} failures: {delay} ms");
        }
    }

    #[test]
    fn retry_after_outranks_the_limit_for_up_to_an_hour() {
        let after = |wait| Retry::default().delay(1, &Failure { retry_after: Some(wait), ..Failure::outage("", "") });
        assert_eq!(after(Duration::from_secs(90)), Duration::from_secs(90));
        assert_eq!(after(Duration::MAX), LONGEST_WAIT);
    }
}
