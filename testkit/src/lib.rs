//! What the tests of deltafan and of its sinks share. Whatever goes wrong in here panics, and so fails the test.

#![allow(clippy::expect_used, clippy::unwrap_used)]

mod certificate_authority;
pub mod sample;
pub mod stream_sink;
mod tcp_proxy;

use std::time::{Duration, Instant};

pub use certificate_authority::CertificateAuthority;
pub use tcp_proxy::{NetworkFault, TcpProxy};

/// Generous, since only a failing test waits this long.
pub const MAX_WAIT: Duration = Duration::from_secs(120);

/// Waits for a condition. `what` completes the words "waiting until …".
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + MAX_WAIT;
    while !holds().await {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}
