//! Holds JSON lines on their way to the topic. Whoever logs never waits for it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::mpsc;

/// The name of the threads that empty the queue. What they log stays out of it, or the log would feed on itself.
pub const SHIPPING_THREAD: &str = "log-topic";
const CAPACITY: usize = 10_000;

#[derive(Clone)]
pub struct LineSender {
    lines: mpsc::Sender<Vec<u8>>,
    dropped: Arc<AtomicU64>,
}

pub struct LineReceiver {
    pub lines: mpsc::Receiver<Vec<u8>>,
    /// Lines that were given up, and of which the topic has not been told.
    pub dropped: Arc<AtomicU64>,
}

pub fn queue() -> (LineSender, LineReceiver) {
    let ((sender, receiver), dropped) = (mpsc::channel(CAPACITY), Arc::<AtomicU64>::default());
    (LineSender { lines: sender, dropped: dropped.clone() }, LineReceiver { lines: receiver, dropped })
}

impl LineSender {
    pub fn send_or_drop(&self, line: Vec<u8>) {
        if std::thread::current().name() != Some(SHIPPING_THREAD) && self.lines.try_send(line).is_err() {
            self.dropped.fetch_add(1, Ordering::Relaxed);
        }
    }
}

/// A formatting layer writes each line in one call.
impl io::Write for LineSender {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.send_or_drop(line.to_vec());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_queue_drops_and_counts() {
        let (line_sender, line_receiver) = queue();
        (0..CAPACITY + 7).for_each(|_| line_sender.send_or_drop(b"{}".to_vec()));
        assert_eq!((line_receiver.lines.len(), line_receiver.dropped.load(Ordering::Relaxed)), (CAPACITY, 7));
    }

    #[test]
    fn what_the_shipping_thread_logs_is_not_shipped() {
        let (line_sender, line_receiver) = queue();
        let thread = std::thread::Builder::new().name(SHIPPING_THREAD.into());
        thread.spawn(move || line_sender.send_or_drop(b"{}".to_vec())).unwrap().join().unwrap();
        assert_eq!((line_receiver.lines.len(), line_receiver.dropped.load(Ordering::Relaxed)), (0, 0));
    }
}
