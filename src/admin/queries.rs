//! The listener's two queries of Kafka. Each has clients of its own, so that it delays no worker.

use std::collections::BTreeMap;
use std::sync::Arc;

use deltafan_core::Failure;
use deltafan_engine::dead_letter::{OpenLetterIndex, OpenLetters};
use deltafan_engine::delivery::Monitor;
use deltafan_kafka::Cluster;

use super::cached_query::Query;
use crate::lag::{KnownPosition, LagReader, LagSnapshot, Retentions};
use crate::supervisor::{Loaded, Supervisor};

pub struct LagQuery {
    loaded: Arc<Loaded>,
    lag_reader: LagReader,
    retentions: Retentions,
}

pub struct Lags {
    pub snapshot: LagSnapshot,
    pub retention_used: BTreeMap<String, f64>,
}

impl Query for LagQuery {
    type Context = Arc<Supervisor>;
    type Answer = Arc<Lags>;

    fn open(supervisor: &Arc<Supervisor>) -> Result<Self, Failure> {
        let loaded = supervisor.loaded();
        let (config, sinks) = (&loaded.factory.config, Vec::from_iter(loaded.sinks().map(|(sink, _)| sink)));
        let cluster = Arc::new(Cluster::new(&config.kafka)?);
        Ok(Self {
            lag_reader: LagReader::new(config, &sinks, cluster.clone())?,
            retentions: Retentions::new(cluster),
            loaded,
        })
    }

    fn is_outdated(&self, supervisor: &Arc<Supervisor>) -> bool {
        !Arc::ptr_eq(&self.loaded, &supervisor.loaded())
    }

    async fn run(&mut self, _: &Arc<Supervisor>) -> Result<Arc<Lags>, Failure> {
        let settled = |(name, monitor): (&String, &Arc<Monitor>)| {
            Some((name.clone(), KnownPosition::Settled(monitor.status().settled?)))
        };
        let known = self.loaded.monitors.iter().filter_map(settled).collect();
        let snapshot = self.lag_reader.read(&known).await?;
        Ok(Arc::new(Lags { retention_used: self.retentions.used(&snapshot).await, snapshot }))
    }
}

pub struct LetterQuery {
    loaded: Arc<Loaded>,
    letters: OpenLetterIndex,
}

impl Query for LetterQuery {
    type Context = Arc<Supervisor>;
    type Answer = OpenLetters;

    fn open(supervisor: &Arc<Supervisor>) -> Result<Self, Failure> {
        let loaded = supervisor.loaded();
        let (pipeline, cluster) = (loaded.factory.pipeline_spec(), Cluster::new(&loaded.factory.config.kafka)?);
        Ok(Self { letters: OpenLetterIndex::new(&pipeline.name, &pipeline.sinks, Arc::new(cluster)), loaded })
    }

    fn is_outdated(&self, supervisor: &Arc<Supervisor>) -> bool {
        !Arc::ptr_eq(&self.loaded, &supervisor.loaded())
    }

    async fn run(&mut self, _: &Arc<Supervisor>) -> Result<OpenLetters, Failure> {
        let open = self.letters.refresh().await?;
        self.letters.index.save().await;
        Ok(open)
    }
}
