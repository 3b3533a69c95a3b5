//! Picks up rotated secrets and certificates once a login or a handshake fails.
//!
//! Each worker remembers what its own files held when it was made. So a file that two sinks share replaces the second
//! sink too, however much later its login fails.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use deltafan_core::code;
use deltafan_engine::delivery::Monitor;
use tracing::{info, warn};

use super::sink_worker::{SharedClients, SinkWorker};
use super::workers::Workers;
use super::{Startup, Supervisor};
use crate::config::{ConfigError, SecretFiles};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

impl Supervisor {
    /// Replaces each sink whose login fails and whose own files have changed. Once a login fails and `shared_files`
    /// have changed, it returns a new pipeline to restart with.
    pub(super) async fn rotate_secrets(
        &self,
        shared_files: &SecretFiles,
        clients: &SharedClients,
        workers: &Workers,
    ) -> Startup {
        let mut logged = BTreeSet::new();
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let mut errors = BTreeSet::new();
            let failing: Vec<_> = self.monitors.iter().filter(|(_, monitor)| is_login_failing(monitor)).collect();
            // A sink logs in to Kafka and to the schema registry too, so its failure may be due to a shared secret.
            if (!failing.is_empty() || is_login_failing(&self.kafka)) && shared_files.have_changed() {
                match self.loader.load().and_then(|factory| self.prepare(factory)) {
                    Ok(startup) => {
                        info!("a login failed and a secret's file has changed, so the sinks connect anew");
                        return startup;
                    }
                    Err(error) => drop(errors.insert(error.to_string())),
                }
            }
            for (name, monitor) in failing {
                if workers.get(name).is_none_or(|running| !running.files.have_changed()) {
                    continue;
                }
                match self.remake(name, monitor, clients) {
                    Ok(worker) => {
                        info!(sink = name, "a login failed and a secret's file has changed, so the sink connects anew");
                        workers.replace(worker).await;
                    }
                    Err(error) => drop(errors.insert(error.to_string())),
                }
            }
            // A file may be half written. That must not end the process, and is tried again at each poll.
            errors
                .difference(&logged)
                .for_each(|error| warn!("a secret's file has changed, but cannot be used: {error}"));
            logged = errors;
        }
    }

    fn remake(&self, name: &str, monitor: &Arc<Monitor>, clients: &SharedClients) -> Result<SinkWorker, ConfigError> {
        let factory = self.loader.load()?;
        SinkWorker::new(&factory.config, &Arc::new(factory.pipeline_spec()), name, monitor, clients)
    }
}

fn is_login_failing(monitor: &Monitor) -> bool {
    monitor.status().obstacle().is_some_and(|obstacle| [code::CREDENTIALS, code::TLS].contains(&obstacle.failure.code))
}
