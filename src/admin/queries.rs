//! The listener's two queries of Kafka. Each has clients of its own, so that it delays no worker.

use std::collections::BTreeMap;
use std::sync::Arc;

use deltafan_core::Failure;
use deltafan_engine::dead_letter::{OpenLetterIndex, OpenLetters};
use deltafan_engine::delivery::Monitor;
use deltafan_kafka::Cluster;

use super::cached_query::Query;
use crate::lag::{KnownPosition, LagReader, LagSnapshot, Retentions};
use crate::supervisor::Supervisor;

pub struct LagQuery {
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
        let config = supervisor.loader.load()?.config;
        let sinks: Vec<_> = config.sinks.iter().filter(|sink| supervisor.monitors.contains_key(&sink.name)).collect();
        let cluster = Arc::new(Cluster::new(&config.kafka)?);
        Ok(Self { lag_reader: LagReader::new(&config, &sinks, cluster.clone())?, retentions: Retentions::new(cluster) })
    }

    async fn run(&mut self, supervisor: &Arc<Supervisor>) -> Result<Arc<Lags>, Failure> {
        let settled = |(name, monitor): (&String, &Arc<Monitor>)| {
            Some((name.clone(), KnownPosition::Settled(monitor.status().settled?)))
        };
        let known = supervisor.monitors.iter().filter_map(settled).collect();
        let snapshot = self.lag_reader.read(&known).await?;
        Ok(Arc::new(Lags { retention_used: self.retentions.used(&snapshot).await, snapshot }))
    }
}

pub struct LetterQuery(OpenLetterIndex);

impl Query for LetterQuery {
    type Context = Arc<Supervisor>;
    type Answer = OpenLetters;

    fn open(supervisor: &Arc<Supervisor>) -> Result<Self, Failure> {
        let factory = supervisor.loader.load()?;
        let (pipeline, cluster) = (factory.pipeline_spec(), Cluster::new(&factory.config.kafka)?);
        Ok(Self(OpenLetterIndex::new(&pipeline.name, &pipeline.sinks, Arc::new(cluster))))
    }

    async fn run(&mut self, _: &Arc<Supervisor>) -> Result<OpenLetters, Failure> {
        self.0.refresh().await
    }
}
