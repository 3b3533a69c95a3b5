//! The two questions that the listener has for Kafka. Each has clients of its own, so that it delays no worker.

use std::collections::BTreeMap;
use std::sync::Arc;

use deltafan_core::Failure;
use deltafan_engine::dead_letter::{OpenLetterIndex, OpenLetters};
use deltafan_engine::delivery::Monitor;
use deltafan_kafka::Cluster;

use super::lookout::Source;
use crate::lag::{Known, Retentions, Survey, Surveyor};
use crate::pipeline::Pipeline;

pub struct LagSource {
    surveyor: Surveyor,
    retentions: Retentions,
}

pub struct Lags {
    pub survey: Survey,
    pub retention_used: BTreeMap<String, f64>,
}

impl Source for LagSource {
    type Origin = Arc<Pipeline>;
    type Answer = Arc<Lags>;

    fn open(pipeline: &Arc<Pipeline>) -> Result<Self, Failure> {
        let config = pipeline.document.load()?;
        let sinks: Vec<_> = config.sinks.iter().filter(|sink| pipeline.monitors.contains_key(&sink.name)).collect();
        let cluster = Arc::new(Cluster::new(&config.kafka)?);
        Ok(Self { surveyor: Surveyor::new(&config, &sinks, cluster.clone())?, retentions: Retentions::new(cluster) })
    }

    async fn ask(&mut self, pipeline: &Arc<Pipeline>) -> Result<Arc<Lags>, Failure> {
        let settled =
            |(name, monitor): (&String, &Arc<Monitor>)| Some((name.clone(), Known::Settled(monitor.status().settled?)));
        let known = pipeline.monitors.iter().filter_map(settled).collect();
        let survey = self.surveyor.survey(&known).await?;
        Ok(Arc::new(Lags { retention_used: self.retentions.used(&survey).await, survey }))
    }
}

pub struct LetterSource(OpenLetterIndex);

impl Source for LetterSource {
    type Origin = Arc<Pipeline>;
    type Answer = OpenLetters;

    fn open(pipeline: &Arc<Pipeline>) -> Result<Self, Failure> {
        let config = pipeline.document.load()?;
        Ok(Self(OpenLetterIndex::new(&config.name, &config.spec().sinks, Arc::new(Cluster::new(&config.kafka)?))))
    }

    async fn ask(&mut self, _: &Arc<Pipeline>) -> Result<OpenLetters, Failure> {
        self.0.refresh().await
    }
}
