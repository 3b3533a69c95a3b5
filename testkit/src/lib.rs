//! What the tests of deltafan and of its sinks share. Whatever goes wrong in here panics, and so fails the test.

#![allow(clippy::unwrap_used)]

mod authority;
mod relay;
pub mod sample;

use std::time::{Duration, Instant};

pub use authority::Authority;
pub use relay::{Fault, Relay};

/// Generous, since only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Waits for a condition. `what` completes the words "waiting until …".
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds().await {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}
