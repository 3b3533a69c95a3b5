//! Scratch databases and servers, hand-built changes, and a small delivery loop.

mod changes;
mod database;
mod pipeline;
pub mod servers;

use std::io::{self, Write};
use std::sync::{Mutex, Once};

pub use changes::{NULL, TestTable, UNCHANGED, int, text};
pub use database::Database;
pub use deltafan_testkit::eventually;
pub use deltafan_testkit::sample::decimal;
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
