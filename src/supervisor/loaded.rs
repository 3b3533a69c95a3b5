//! One load of the configuration, as a process runs it.

use std::collections::BTreeMap;
use std::sync::Arc;

use deltafan_core::Secret;
use deltafan_engine::PauseStore;
use deltafan_engine::delivery::Monitor;
use deltafan_kafka::{Catalog, Cluster};
use tokio::sync::Mutex;
use tracing::warn;

use super::sink_worker::{SharedClients, SinkWorker};
use crate::config::{ConfigError, FileDigests, SinkConfig};
use crate::factory::{Factory, Loader};

/// A reload replaces it whole.
pub struct Loaded {
    pub loader: Arc<Loader>,
    pub factory: Factory,
    pub token: Option<Secret>,
    /// The sinks that run, by name. A sink keeps its monitor, and so its counters, when it is replaced.
    pub monitors: BTreeMap<String, Arc<Monitor>>,
    /// Those of the load before, unless a setting has changed that every sink depends on.
    pub clients: Arc<SharedClients>,
}

impl Loaded {
    /// `names` are the sinks to run, or none for all that are enabled.
    pub fn new(
        (loader, factory): (Arc<Loader>, Factory),
        names: &[String],
        before: Option<&Self>,
    ) -> Result<Self, ConfigError> {
        let config = &factory.config;
        let monitor = |sink: &SinkConfig| {
            let kept = before.and_then(|before| before.monitors.get(&sink.name));
            (sink.name.clone(), kept.cloned().unwrap_or_default())
        };
        let monitors = config.select(names)?.into_iter().map(monitor).collect();
        let clients = match before.filter(|before| before.factory.config.has_same_shared_settings(config)) {
            Some(before) => before.clients.clone(),
            None => {
                let cluster = Cluster::new(&config.kafka).map_err(|failure| ConfigError::new(failure.to_string()))?;
                let cluster = Arc::new(cluster);
                let catalog = Catalog::new(cluster.clone(), config.subscription.clone());
                let pauses = PauseStore::new(&config.name, cluster.clone());
                Arc::new(SharedClients { topics: catalog.topics(), catalog: Mutex::new(catalog), cluster, pauses })
            }
        };
        Ok(Self { token: config.admin.token()?, loader, factory, monitors, clients })
    }

    /// The sinks that run.
    pub fn sinks(&self) -> impl Iterator<Item = (&SinkConfig, &Arc<Monitor>)> {
        self.factory.config.sinks.iter().filter_map(|sink| Some((sink, self.monitors.get(&sink.name)?)))
    }

    /// The files of the secrets and certificates that are in use.
    pub(super) fn secret_files(&self) -> FileDigests {
        let config = &self.factory.config;
        self.sinks().map(|(sink, _)| &sink.files).chain([&config.files, &config.admin.files]).collect()
    }

    /// Makes the workers of some sinks, which finds the mistakes that only making them can.
    pub(super) fn workers(&self, is_wanted: impl Fn(&SinkConfig) -> bool) -> Result<Vec<SinkWorker>, ConfigError> {
        let pipeline = Arc::new(self.factory.pipeline_spec());
        let worker = |(sink, monitor): (&SinkConfig, &Arc<Monitor>)| {
            SinkWorker::new(&self.factory.config, &pipeline, &sink.name, monitor, &self.clients)
        };
        self.sinks().filter(|(sink, _)| is_wanted(sink)).map(worker).collect()
    }

    pub(super) fn warn_of(&self, workers: &[SinkWorker]) {
        for sink in workers.iter().filter_map(|it| self.factory.config.sink(&it.worker.name).ok()) {
            if let Some(finding) = self.factory.warning(sink) {
                warn!(sink = sink.name, fix = finding.fix, "{}", finding.message);
            }
        }
    }
}
