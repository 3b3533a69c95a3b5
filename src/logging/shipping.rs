//! Carries the log to `log.topic`, on a thread and a runtime of its own so that it takes no turn from delivery.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, SystemTime};

use deltafan_core::Failure;
use deltafan_kafka::{self as kafka, LogWriter};
use serde_json::{Map, Value, json};
use tokio_util::sync::CancellationToken;
use tracing::{error, warn};

use super::queue::{LineReceiver, LineSender, SHIPPING_THREAD, queue};

const BATCH_LINES: usize = 1_000;
/// Between tries, while the topic cannot be written.
const PAUSE: Duration = Duration::from_secs(2);
/// How long the last lines may hold up the end of the process.
const FLUSH: Duration = Duration::from_secs(3);

/// The process's side of it.
pub struct Shipping {
    pub(super) line_sender: LineSender,
    stop: CancellationToken,
    /// It is disconnected once the thread has ended.
    ended: mpsc::Receiver<()>,
    is_failing: Arc<AtomicBool>,
}

struct Shipper {
    writer: LogWriter,
    line_receiver: LineReceiver,
    identity: Identity,
    stop: CancellationToken,
    /// Whether a failure has been reported, with no success since.
    is_failing: Arc<AtomicBool>,
}

/// What each line says of where it comes from.
struct Identity {
    pipeline: String,
    host: Option<String>,
    /// Containers may share both a host's name and a process id.
    instance: String,
}

impl Shipping {
    pub fn start(kafka: &kafka::Settings, topic: &str, pipeline: &str) -> Result<Self, Failure> {
        let ((line_sender, line_receiver), (running, ended)) = (queue(), mpsc::channel());
        let (stop, is_failing) = (CancellationToken::new(), Arc::<AtomicBool>::default());
        let shipper = Shipper {
            writer: LogWriter::new(kafka, topic)?,
            line_receiver,
            identity: Identity::new(pipeline),
            stop: stop.clone(),
            is_failing: is_failing.clone(),
        };
        let no_thread = |error| Failure::blocked("internal", format!("cannot start a thread: {error}"));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().thread_name(SHIPPING_THREAD).build();
        let runtime = runtime.map_err(no_thread)?;
        let ship = move || {
            runtime.block_on(shipper.run());
            drop(running);
        };
        std::thread::Builder::new().name(SHIPPING_THREAD.into()).spawn(ship).map_err(no_thread)?;
        Ok(Self { line_sender, stop, ended, is_failing })
    }

    /// Sends what is left, and the error that ends the process, which standard error gets in a form of its own.
    pub fn finish(self, fatal: Option<String>) {
        if let Some(message) = fatal {
            self.line_sender.send_or_drop(own_line("ERROR", &message).to_string().into());
        }
        self.stop.cancel();
        let is_late = self.ended.recv_timeout(FLUSH) == Err(mpsc::RecvTimeoutError::Timeout);
        if is_late && !self.is_failing.swap(true, Ordering::Relaxed) {
            error!("the log does not reach log.topic: Kafka did not take its last lines in time");
        }
    }
}

impl Shipper {
    async fn run(mut self) {
        let mut is_prepared = false;
        loop {
            let result = if is_prepared { self.ship().await } else { self.writer.prepare().await.map(|()| true) };
            is_prepared = result.is_ok();
            let failure = match result {
                Ok(true) => continue,
                Ok(false) => return,
                Err(failure) => failure,
            };
            if !self.is_failing.swap(true, Ordering::Relaxed) {
                error!(code = failure.code, fix = failure.fix, "the log does not reach log.topic: {}", failure.message);
            }
            if self.stop.is_cancelled() {
                return;
            }
            tokio::time::timeout(PAUSE, self.stop.cancelled()).await.ok();
        }
    }

    /// Sends one batch, after word of any lines that were dropped. Says whether more may come.
    async fn ship(&mut self) -> Result<bool, Failure> {
        let dropped = self.line_receiver.dropped.swap(0, Ordering::Relaxed);
        if dropped > 0 {
            let message = "lines of the log were dropped on their way to log.topic";
            let mut notice = own_line("WARN", message);
            notice["dropped"] = dropped.into();
            let written = self.write(&[notice.to_string().into()]).await;
            written.map_err(|(_, failure)| self.count_dropped(dropped, failure))?;
            warn!(dropped, "{message}");
        }
        let mut lines = Vec::new();
        tokio::select! {
            biased;
            _ = self.line_receiver.lines.recv_many(&mut lines, BATCH_LINES) => {}
            () = self.stop.cancelled() => {}
        }
        if lines.is_empty() {
            return Ok(false);
        }
        self.write(&lines).await.map_err(|(lost, failure)| self.count_dropped(lost, failure))?;
        // The notice does not count: where it alone gets through, each line would be reported as a new failure.
        self.is_failing.store(false, Ordering::Relaxed);
        Ok(true)
    }

    /// The error has how many lines were lost, and why the first one was.
    async fn write(&self, lines: &[Vec<u8>]) -> Result<(), (u64, Failure)> {
        let lines: Vec<_> = lines.iter().map(|line| self.identity.sign(line)).collect();
        let mut failures = self.writer.write(&self.identity.instance, &lines).await.into_iter().filter_map(Result::err);
        failures.next().map_or(Ok(()), |first| Err((1 + failures.count() as u64, first)))
    }

    fn count_dropped(&self, lines: u64, failure: Failure) -> Failure {
        self.line_receiver.dropped.fetch_add(lines, Ordering::Relaxed);
        failure
    }
}

impl Identity {
    fn new(pipeline: &str) -> Self {
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname").ok().or_else(|| std::env::var("HOSTNAME").ok());
        Self {
            pipeline: pipeline.into(),
            host: host.map(|name| name.trim().into()),
            instance: format!("{:016x}", fastrand::u64(..)),
        }
    }

    fn sign(&self, line: &[u8]) -> String {
        let mut fields: Map<_, _> = serde_json::from_slice(line).unwrap_or_default();
        fields.insert("pipeline".into(), self.pipeline.as_str().into());
        fields.insert("host".into(), self.host.as_deref().into());
        fields.insert("pid".into(), std::process::id().into());
        fields.insert("instance".into(), self.instance.as_str().into());
        Value::Object(fields).to_string()
    }
}

/// A line that comes from no event, in the form of those that do.
fn own_line(level: &str, message: &str) -> Value {
    let timestamp = humantime::format_rfc3339_micros(SystemTime::now()).to_string();
    json!({ "timestamp": timestamp, "level": level, "message": message })
}
