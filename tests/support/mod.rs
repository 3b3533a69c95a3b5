//! What the tests share. Each test makes its own topics, databases and queues, and removes them afterwards.

pub mod admin;
pub mod browser;
pub mod connector;
pub mod database;
pub mod kafka;
pub mod pipeline;
pub mod queue;
pub mod receiver;
pub mod recordings;
pub mod records;
pub mod registry;

pub use deltafan_testkit::{MAX_WAIT, eventually};

/// One of the addresses that `scripts/stack env` prints.
pub fn service(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set; run the tests with scripts/test"))
}

/// Valid as a topic prefix, a database, a slot and a queue.
pub fn unique_name() -> String {
    format!("t{:012x}", fastrand::u64(..1 << 48))
}

/// Runs asynchronous clean-up from a `Drop`. Its failure must not hide the test's own.
pub fn clean_up(work: impl AsyncFnOnce() + Send) {
    let run = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work());
    std::thread::scope(|scope| scope.spawn(run).join().ok());
}
