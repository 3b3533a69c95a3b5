//! When a simulated call is slow or fails.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use deltafan_core::{Class, Failure};
use tokio::time::sleep;

use super::workload::HOT_ROW;

/// The source of one sink's faults.
#[derive(Default)]
pub struct Faults {
    pub are_over: AtomicBool,
    /// The sink itself is away.
    pub down: AtomicBool,
    /// Half of the servers behind the sink's balancer are away.
    pub half_down: AtomicBool,
    /// What is wrong with the hot row, even when the other faults are over.
    pub row_fault: OnceLock<RowFault>,
    pub is_row_mended: AtomicBool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowFault {
    /// The sink answers as it does in an outage, or to a wrong address.
    Ambiguous(Class),
    /// It fails in a way that is retried for ever.
    Endless,
    Slow,
}

impl Faults {
    pub fn occur(&self, one_in: u32) -> bool {
        !self.are_over.load(Ordering::Relaxed) && fastrand::u32(..one_in) == 0
    }

    pub fn of_row(&self, key: Option<i32>) -> Option<RowFault> {
        self.row_fault.get().copied().filter(|_| key == Some(HOT_ROW) && !self.is_row_mended.load(Ordering::Relaxed))
    }

    /// A remote call: it takes time, and may fail before it takes effect or after.
    pub async fn call<T>(&self, effect: impl FnOnce() -> T) -> Result<T, Failure> {
        self.call_failing(12, effect).await
    }

    /// The same, where a piece of work needs so many calls in a row that it would else never get far.
    pub async fn steady_call<T>(&self, effect: impl FnOnce() -> T) -> Result<T, Failure> {
        self.call_failing(80, effect).await
    }

    async fn call_failing<T>(&self, one_in: u32, effect: impl FnOnce() -> T) -> Result<T, Failure> {
        let fail_sometimes = async || {
            sleep(millis(if self.occur(10 * one_in / 3) { 0..4_000 } else { 0..30 })).await;
            if self.occur(one_in) { Err(Failure::outage("simulated", "a simulated outage")) } else { Ok(()) }
        };
        fail_sometimes().await?;
        let result = effect();
        fail_sometimes().await.map(|()| result)
    }
}

pub fn millis(range: Range<u64>) -> Duration {
    Duration::from_millis(fastrand::u64(range))
}
