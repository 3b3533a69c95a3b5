//! `/metrics`, in Prometheus's text format.
//!
//! Every label's values come from the configuration or the code, never from a record. A figure that cannot be had is
//! left out, since a zero would silence an alert.

use std::fmt::{self, Display};
use std::sync::Arc;

use axum::extract::State as Shared;
use axum::http::header;
use axum::response::IntoResponse;
use deltafan_engine::dead_letter::OpenLetters;
use deltafan_engine::delivery::State;

use super::Admin;
use super::sinks::Facts;
use super::sources::Lags;
use crate::pipeline::Pipeline;

pub async fn scrape(Shared(admin): Shared<Arc<Admin>>) -> impl IntoResponse {
    let (lags, letters) = tokio::join!(admin.lags.look(), admin.letters.look());
    let text = fmt::from_fn(|out| {
        let mut page = Page { out, sinks: &admin.sinks };
        page.process(&admin)?;
        page.workers(&admin.pipeline)?;
        page.delays()?;
        page.backlogs(lags.as_deref().ok(), letters.as_ref().ok())
    });
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text.to_string())
}

struct Page<'a, 'f> {
    out: &'a mut fmt::Formatter<'f>,
    sinks: &'a [Facts],
}

impl Page<'_, '_> {
    fn process(&mut self, admin: &Admin) -> fmt::Result {
        self.family("info", "gauge", "Always 1, with the pipeline's name and the version")?;
        self.sample("info", &[("pipeline", &admin.name), ("version", &env!("CARGO_PKG_VERSION"))], 1)?;
        self.family("kafka_up", "gauge", "1 while Kafka can be reached")?;
        self.sample("kafka_up", &[], u8::from(admin.pipeline.kafka.status().state() == State::Flowing))
    }

    fn workers(&mut self, pipeline: &Pipeline) -> fmt::Result {
        self.by_label(("sink_state", "gauge", "1 for the state that the sink is in"), "state", |sink| {
            let now = pipeline.status_of(&sink.monitor).state();
            State::ALL.map(|state| (state, u64::from(state == now))).into()
        })?;
        self.by_label(("changes_total", "counter", "Records settled, by how"), "outcome", |sink| {
            sink.monitor.metrics.outcomes().collect()
        })?;
        self.by_label(("dead_letters_total", "counter", "Dead letters written, by error code"), "code", |sink| {
            sink.monitor.metrics.letters().into_iter().collect()
        })?;
        self.by_sink(("retries_total", "counter", "Further tries of a change, a batch or a connection"), |sink| {
            Some(sink.monitor.metrics.retries())
        })?;
        self.by_sink(("buffer_bytes", "gauge", "Memory held by records that are read but not settled"), |sink| {
            Some(sink.monitor.metrics.buffered())
        })?;
        self.by_sink(("buffer_limit_bytes", "gauge", "The sink's buffer setting"), |sink| Some(sink.buffer_limit))
    }

    fn delays(&mut self) -> fmt::Result {
        self.family("delivery_seconds", "histogram", "From a change's commit at the source to its delivery")?;
        for sink in self.sinks {
            let (delays, mut total) = (&sink.monitor.metrics.delays, 0);
            for (bound, count) in delays.cumulative() {
                let bound = bound.map_or("+Inf".into(), |bound| bound.as_secs_f64().to_string());
                self.sample("delivery_seconds_bucket", &[("sink", &sink.name), ("le", &bound)], count)?;
                total = count;
            }
            self.sample("delivery_seconds_sum", &[("sink", &sink.name)], delays.sum().as_secs_f64())?;
            self.sample("delivery_seconds_count", &[("sink", &sink.name)], total)?;
        }
        Ok(())
    }

    /// These are of the whole sink, so all that run it report the same.
    fn backlogs(&mut self, lags: Option<&Lags>, letters: Option<&OpenLetters>) -> fmt::Result {
        let lag = |sink: &Facts| Some(lags?.survey.lags.get(&sink.name)?.total);
        self.by_sink(("lag_records", "gauge", "Records that the sink has yet to settle"), |sink| {
            Some(lag(sink)?.records)
        })?;
        self.by_sink(("lag_seconds", "gauge", "Age in Kafka of the oldest unsettled record"), |sink| {
            Some(lag(sink)?.seconds)
        })?;
        self.by_sink(("retention_used_ratio", "gauge", "Lag as a share of its topic's retention, at worst"), |sink| {
            lags?.retention_used.get(&sink.name).copied()
        })?;
        self.by_sink(("dead_letters_open", "gauge", "Dead letters that are neither replayed nor discarded"), |sink| {
            Some(letters?.count_of(&sink.name))
        })
    }

    fn by_sink<V: Display>(&mut self, (name, kind, help): Family, value: impl Fn(&Facts) -> Option<V>) -> fmt::Result {
        self.family(name, kind, help)?;
        let known = self.sinks.iter().filter_map(|sink| Some((sink, value(sink)?)));
        known.into_iter().try_for_each(|(sink, value)| self.sample(name, &[("sink", &sink.name)], value))
    }

    fn by_label<L: Display>(
        &mut self,
        (name, kind, help): Family,
        label: &str,
        values: impl Fn(&Facts) -> Vec<(L, u64)>,
    ) -> fmt::Result {
        self.family(name, kind, help)?;
        for sink in self.sinks {
            for (text, value) in values(sink) {
                self.sample(name, &[("sink", &sink.name), (label, &text)], value)?;
            }
        }
        Ok(())
    }

    fn family(&mut self, name: &str, kind: &str, help: &str) -> fmt::Result {
        writeln!(self.out, "# HELP deltafan_{name} {help}.\n# TYPE deltafan_{name} {kind}")
    }

    fn sample(&mut self, name: &str, labels: &[(&str, &dyn Display)], value: impl Display) -> fmt::Result {
        let escaped =
            |text: &dyn Display| text.to_string().replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let labels: Vec<_> = labels.iter().map(|(label, text)| format!("{label}=\"{}\"", escaped(text))).collect();
        match labels.as_slice() {
            [] => writeln!(self.out, "deltafan_{name} {value}"),
            labels => writeln!(self.out, "deltafan_{name}{{{}}} {value}", labels.join(",")),
        }
    }
}

/// A metric's name after `deltafan_`, its type and its help.
type Family = (&'static str, &'static str, &'static str);
