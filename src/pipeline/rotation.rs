//! Picks up rotated secrets and certificates without a restart.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use deltafan_core::code;
use deltafan_engine::delivery::Monitor;
use sha2::{Digest, Sha256};
use tracing::{info, warn};

use super::Pipeline;
use crate::config::{Config, ConfigError};

const LOOK: Duration = Duration::from_secs(1);

/// What some files hold, without holding it.
#[derive(PartialEq, Eq)]
pub struct Fingerprint(Vec<(PathBuf, Option<[u8; 32]>)>);

impl Fingerprint {
    pub fn of(files: &BTreeSet<PathBuf>) -> Self {
        Self(
            files
                .iter()
                .map(|path| (path.clone(), std::fs::read(path).ok().map(|bytes| Sha256::digest(bytes).into())))
                .collect(),
        )
    }
}

impl Pipeline {
    /// Waits until a login or a handshake is failing and the files have changed, and loads them.
    pub(super) async fn renewed_secrets(&self, mut known: Fingerprint) -> Config {
        let files = known.0.iter().map(|(path, _)| path.clone()).collect();
        loop {
            tokio::time::sleep(LOOK).await;
            if !self.monitors.values().map(|monitor| &**monitor).chain([&self.kafka]).any(is_locked_out) {
                continue;
            }
            if std::mem::replace(&mut known, Fingerprint::of(&files)) == known {
                continue;
            }
            match self.reload() {
                Ok(config) => {
                    info!("a login failed and a secret's file has changed, so the sinks connect anew");
                    return config;
                }
                Err(error) => warn!("a secret's file has changed, but cannot be used: {error}"),
            }
        }
    }

    /// A file may be half written, and must then not end the process.
    fn reload(&self) -> Result<Config, ConfigError> {
        let config = self.document.load()?;
        self.monitors.keys().try_for_each(|name| config.sink(name)?.destination().map(drop))?;
        deltafan_kafka::Cluster::new(&config.kafka).map_err(|failure| ConfigError::new(failure.to_string()))?;
        Ok(config)
    }
}

fn is_locked_out(monitor: &Monitor) -> bool {
    monitor.status().obstacle().is_some_and(|obstacle| [code::CREDENTIALS, code::TLS].contains(&obstacle.failure.code))
}
