//! The workers that are running. Each is started and stopped without a pause or a rebalance for the others.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use deltafan_engine::delivery::Worker;
use tokio_util::sync::CancellationToken;

use super::sink_worker::{Signals, SinkWorker};

pub struct Workers {
    running: Mutex<BTreeMap<String, Arc<RunningWorker>>>,
    /// It stops them all, even if nobody is left to wait for them.
    shutdown: CancellationToken,
    /// Asks every replica for its last audit.
    pub caught_up: CancellationToken,
    /// Cancelled when a task of any worker has panicked.
    pub panicked: CancellationToken,
}

pub struct RunningWorker {
    pub worker: Arc<Worker>,
    pub audited: CancellationToken,
    stop: CancellationToken,
    stopped: CancellationToken,
}

impl Workers {
    pub fn new(shutdown: &CancellationToken) -> Self {
        let (running, caught_up, panicked) = Default::default();
        Self { running, shutdown: shutdown.clone(), caught_up, panicked }
    }

    pub fn get(&self, sink: &str) -> Option<Arc<RunningWorker>> {
        self.running().get(sink).cloned()
    }

    /// The sink must have no running worker.
    pub fn start(&self, worker: SinkWorker) {
        let running = RunningWorker {
            worker: worker.worker.clone(),
            audited: CancellationToken::new(),
            stop: self.shutdown.child_token(),
            stopped: CancellationToken::new(),
        };
        let signals = Signals {
            stop: running.stop.clone(),
            caught_up: self.caught_up.clone(),
            audited: running.audited.clone(),
            panicked: self.panicked.clone(),
        };
        let stopped = running.stopped.clone().drop_guard();
        tokio::spawn(async move {
            worker.run(signals).await;
            drop(stopped);
        });
        self.running().insert(running.worker.name.clone(), Arc::new(running));
    }

    /// Waits until the sink's worker, if it has one, has finished what is in flight and left its group. If this call is
    /// dropped, the worker still stops, and another call can wait for it.
    pub async fn stop(&self, sink: &str) {
        let Some(running) = self.get(sink) else { return };
        running.stop.cancel();
        running.stopped.cancelled().await;
        self.running().remove(sink);
    }

    pub async fn stop_all(&self) {
        let sinks = Vec::from_iter(self.running().keys().cloned());
        futures_util::future::join_all(sinks.iter().map(|sink| self.stop(sink))).await;
    }

    fn running(&self) -> MutexGuard<'_, BTreeMap<String, Arc<RunningWorker>>> {
        self.running.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
