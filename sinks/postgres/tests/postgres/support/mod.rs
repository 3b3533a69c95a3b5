//! Scratch databases and servers, hand-built changes, and a small delivery loop.

mod changes;
mod database;
mod pipeline;
pub mod proxy;
pub mod servers;

use std::io::{self, Write};
use std::sync::{Mutex, Once};
use std::time::Duration;

pub use changes::{NULL, Source, UNCHANGED, decimal, int, text};
pub use database::Database;
pub use pipeline::{Pipeline, codes, sink};

static LOG: Mutex<String> = Mutex::new(String::new());

struct LogWriter;

impl Write for LogWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.lock().unwrap().push_str(&String::from_utf8_lossy(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn capture_log() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| tracing_subscriber::fmt().with_writer(|| LogWriter).init());
}

/// How many log lines, of all tests, hold this text.
pub fn logged(text: &str) -> usize {
    LOG.lock().unwrap().lines().filter(|line| line.contains(text)).count()
}

pub async fn wait_until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let polling = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), polling).await.unwrap_or_else(|_| panic!("gave up waiting: {what}"));
}
