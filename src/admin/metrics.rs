//! `/metrics`, in Prometheus's text format.
//!
//! Every label's values come from the configuration or the code, never from a record. A figure that cannot be had is
//! left out, since a zero would silence an alert.

use std::fmt::{self, Display};
use std::sync::Arc;

use axum::extract::State as Shared;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use deltafan_engine::dead_letter::OpenLetters;
use deltafan_engine::delivery::{Monitor, State};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, prometheus_text};
use prometheus_client::metrics::TypedMetric;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use super::Admin;
use super::queries::Lags;
use crate::config::SinkConfig;

pub async fn scrape(Shared(admin): Shared<Arc<Admin>>) -> Result<impl IntoResponse, StatusCode> {
    let (lags, letters) = tokio::join!(admin.lags.get(), admin.letters.get());
    let (mut registry, mut text) = (Registry::with_prefix("deltafan"), String::new());
    registry.register_collector(Box::new(Scrape { admin, lags: lags.ok(), letters: letters.ok() }));
    prometheus_text::encode(&mut text, &registry).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(header::CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text))
}

struct LocalSink<'a> {
    config: &'a SinkConfig,
    monitor: &'a Monitor,
}

struct Scrape {
    admin: Arc<Admin>,
    lags: Option<Arc<Lags>>,
    letters: Option<OpenLetters>,
}

impl Collector for Scrape {
    /// A counter's name gets `_total` appended.
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let Admin { name, supervisor, .. } = &*self.admin;
        let loaded = supervisor.loaded();
        let sinks = Vec::from_iter(loaded.sinks().map(|(config, monitor)| LocalSink { config, monitor }));
        let mut out = Families { encoder, sinks: &sinks };
        let info = vec![("pipeline", name.clone()), ("version", env!("CARGO_PKG_VERSION").into())];
        out.family("info", "Always 1, with the pipeline's name and the version.", [(info, ConstGauge::new(1))])?;
        let is_up = u64::from(supervisor.kafka.status().state() == State::Flowing);
        out.family("kafka_up", "1 while Kafka can be reached.", [(Vec::new(), ConstGauge::new(is_up))])?;
        let has_failed = [(Vec::new(), ConstGauge::new(u64::from(supervisor.reloads.refusal().is_some())))];
        out.family("config_reload_failed", "1 while the last reload has been refused.", has_failed)?;

        out.by_label("sink_state", "1 for the state that the sink is in.", "state", |sink| {
            let now = supervisor.status_of(sink.monitor).state();
            State::ALL.map(|state| (state, ConstGauge::new(u64::from(state == now))))
        })?;
        out.by_label("changes", "Records settled, by how.", "outcome", |sink| {
            sink.monitor.metrics.outcomes().map(|(outcome, count)| (outcome, ConstCounter::new(count)))
        })?;
        out.by_label("dead_letters", "Dead letters written, by error code.", "code", |sink| {
            sink.monitor.metrics.letters().into_iter().map(|(code, count)| (code, ConstCounter::new(count)))
        })?;
        out.by_sink("retries", "Further tries of a change, a batch or a connection.", |sink| {
            Some(ConstCounter::new(sink.monitor.metrics.retries()))
        })?;
        out.by_sink("replayed", "Dead letters delivered by replays in this process.", |sink| {
            Some(ConstCounter::new(sink.monitor.metrics.replayed()))
        })?;
        out.by_sink("buffer_bytes", "Memory held by records that are read but not settled.", |sink| {
            Some(ConstGauge::new(sink.monitor.metrics.buffered() as u64))
        })?;
        out.by_sink("buffer_limit_bytes", "The sink's buffer setting.", |sink| {
            Some(ConstGauge::new(sink.config.policy.buffer_bytes as u64))
        })?;
        out.by_sink("delivery_seconds", "From a change's commit at the source to its delivery.", |sink| {
            Some(sink.monitor.metrics.delays.histogram())
        })?;

        // These are of the whole sink, so all processes that run it report the same.
        let lag = |sink: &LocalSink<'_>| Some(self.lags.as_ref()?.snapshot.lags.get(&sink.config.name)?.total);
        out.by_sink("lag_records", "Records that the sink has yet to settle.", |sink| {
            Some(ConstGauge::new(lag(sink)?.records))
        })?;
        out.by_sink("lag_seconds", "Age in Kafka of the oldest unsettled record.", |sink| {
            Some(ConstGauge::new(lag(sink)?.seconds))
        })?;
        out.by_sink("retention_used_ratio", "Lag as a share of its topic's retention, at worst.", |sink| {
            Some(ConstGauge::new(*self.lags.as_ref()?.retention_used.get(&sink.config.name)?))
        })?;
        out.by_sink("dead_letters_open", "Dead letters that are neither replayed nor discarded.", |sink| {
            Some(ConstGauge::new(self.letters.as_ref()?.count_of(&sink.config.name) as u64))
        })
    }
}

impl fmt::Debug for Scrape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scrape").finish_non_exhaustive()
    }
}

struct Families<'a, 'e> {
    encoder: DescriptorEncoder<'e>,
    sinks: &'a [LocalSink<'a>],
}

impl<'a> Families<'a, '_> {
    fn by_sink<M: EncodeMetric + TypedMetric>(
        &mut self,
        name: &str,
        help: &str,
        metric: impl Fn(&LocalSink<'_>) -> Option<M>,
    ) -> fmt::Result {
        let series = |sink: &LocalSink<'_>| Some((vec![("sink", sink.config.name.clone())], metric(sink)?));
        self.family(name, help, self.sinks.iter().filter_map(series))
    }

    fn by_label<L: Display, M: EncodeMetric + TypedMetric, I: IntoIterator<Item = (L, M)>>(
        &mut self,
        name: &str,
        help: &str,
        label: &'static str,
        metrics: impl Fn(&'a LocalSink<'a>) -> I,
    ) -> fmt::Result {
        let series = |sink: &'a LocalSink<'a>| {
            let labels = move |value: L| vec![("sink", sink.config.name.clone()), (label, value.to_string())];
            metrics(sink).into_iter().map(move |(value, metric)| (labels(value), metric))
        };
        self.family(name, help, self.sinks.iter().flat_map(series))
    }

    fn family<M: EncodeMetric + TypedMetric>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Vec<(&'static str, String)>, M)>,
    ) -> fmt::Result {
        let mut family = self.encoder.encode_descriptor(name, help, None, M::TYPE)?;
        series.into_iter().try_for_each(|(labels, metric)| metric.encode(family.encode_family(&labels)?))
    }
}
