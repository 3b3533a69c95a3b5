//! Tells what became of changes in each sink.
//!
//! Nothing is stored for a delivery. A `fate` is derived from the sink's rules, its letters and its `standing`.

mod fate;
mod standing;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::SystemTime;

use deltafan_core::{Change, Failure, Partition};
use deltafan_debezium::Redaction;
use deltafan_engine::dead_letter::{DeadLetterQueue, Masks};
use deltafan_engine::search::{Found, Search, SinkView, Verdict, Wanted};
use deltafan_engine::{PipelineSpec, SinkSpec};
use deltafan_kafka::Cluster;
use futures_util::future::join_all;
use serde::Serialize;

pub use self::fate::Fate;
pub use self::standing::{Place, Standing};
use crate::config::{Config, ConfigError, SinkConfig};
use crate::factory::Factory;
use crate::search_scope::Scope;

/// A trace is for people to read, and is held in memory.
const MOST_CHANGES: usize = 10_000;

/// It holds no value of the row.
#[derive(Serialize)]
pub struct Traced {
    pub origin: String,
    pub table: String,
    /// These are `None` if the record cannot be decoded.
    pub op: Option<&'static str>,
    pub committed_at: Option<String>,
    /// The id for a sink without masks. It is made from the clear key, so masks withhold it too.
    pub id: Option<String>,
    pub sinks: BTreeMap<String, Fate>,
}

pub struct Tracer<'a> {
    config: &'a Config,
    pipeline: PipelineSpec,
    cluster: &'a Arc<Cluster>,
    pub scope: Scope<'a>,
}

impl<'a> Tracer<'a> {
    pub async fn new(
        factory: &'a Factory,
        cluster: &'a Arc<Cluster>,
        wanted: Wanted,
        since: Option<SystemTime>,
    ) -> Result<Self, Failure> {
        let config = &factory.config;
        let sink = config.sinks.first().ok_or_else(|| ConfigError::new("the pipeline has no sink"))?;
        let scope = Scope::find((factory, cluster, &sink.group), wanted, [since, None]).await?;
        Ok(Self { config, pipeline: factory.pipeline_spec(), cluster, scope })
    }

    pub fn search(&self) -> Result<Search, Failure> {
        let is_by_id = self.scope.wanted.table().is_none();
        let with_own_ids = self.pipeline.sinks.iter().filter(|sink| is_by_id && sink.selection.hides_values());
        let views = with_own_ids.filter_map(|sink| SinkView::new(&self.pipeline, sink).ok());
        Ok(self.scope.search()?.with_ids_of(views.collect()))
    }

    /// All that the search finds, oldest first. With `masks`, a sink takes no part if it hides a column that was asked
    /// for, and a change is shown only if a sink may see those values. A guess could otherwise be confirmed.
    pub async fn trace(&self, search: Search, masks: Masks) -> Result<Vec<Traced>, Failure> {
        let found = oldest_first(search).await?;
        if found.is_empty() {
            return Ok(Vec::new());
        }
        let sinks = self.config.sinks.iter().zip(&self.pipeline.sinks);
        let judged = join_all(Vec::from_iter(sinks.map(|(sink, spec)| self.judge(sink, spec, &found)))).await;
        // After the positions, since a letter is stored before a position passes its record.
        let dlq = DeadLetterQueue::open(&self.pipeline, self.cluster.clone()).await?.with_former_letters().await?;
        let mut traced = Vec::from_iter(found.iter().map(|found| Traced::of(found, masks)));
        let mut is_shown = vec![masks == Masks::Off; found.len()];
        for (sink, judged) in self.pipeline.sinks.iter().zip(judged) {
            let letters = dlq.by_origin(&sink.name);
            for (index, (found, traced)) in found.iter().zip(&mut traced).enumerate() {
                if masks == Masks::On && self.scope.wanted.names_hidden_column(&found.change.table, &sink.selection) {
                    continue;
                }
                let origin = &found.record.origin;
                let takes = judged.as_ref().is_ok_and(|(verdicts, _)| matches!(verdicts[index], Verdict::Takes(_)));
                let is_by_key =
                    self.scope.wanted.names_only_key_of(&found.change.table) && sink.selection.wants(&found.change);
                is_shown[index] |= takes || is_by_key || letters.contains_key(origin);
                let fate = match (letters.get(origin), &judged) {
                    (Some(letter), _) => Fate::of_letter(letter),
                    (None, Ok((verdicts, standing))) => Fate::of(origin, &verdicts[index], standing),
                    (None, Err(failure)) => Fate::unknown(format!("the sink cannot be asked: {}", failure.message)),
                };
                traced.sinks.insert(sink.name.clone(), fate);
            }
        }
        Ok(traced.into_iter().zip(is_shown).filter_map(|(change, is_shown)| is_shown.then_some(change)).collect())
    }

    async fn judge(
        &self,
        sink: &SinkConfig,
        spec: &SinkSpec,
        found: &[Found],
    ) -> Result<(Vec<Verdict>, Standing<'_>), Failure> {
        let (mut view, mut verdicts) = (SinkView::new(&self.pipeline, spec)?, Vec::new());
        for found in found {
            verdicts.push(view.verdict(found).await?);
        }
        Ok((verdicts, Standing::read(self.cluster, (self.config, sink, spec), &self.scope.extents).await?))
    }
}

/// By Kafka's timestamps, but never against a partition's own order.
async fn oldest_first(mut search: Search) -> Result<Vec<Found>, Failure> {
    let (mut all, mut latest) = (Vec::new(), HashMap::<Partition, _>::new());
    while let Some(found) = search.next().await? {
        if all.len() == MOST_CHANGES {
            return Err(Failure::rejected("too_many_changes", format!("more than {MOST_CHANGES} changes match"))
                .with_fix("name the row by its key, or narrow the time with --since"));
        }
        let time = latest.entry(found.record.origin.partition.clone()).or_insert(None);
        *time = found.record.timestamp.max(*time);
        all.push((*time, found));
    }
    all.sort_by_key(|(time, _)| *time);
    Ok(all.into_iter().map(|(_, found)| found).collect())
}

impl Traced {
    fn of(found: &Found, masks: Masks) -> Self {
        let decoded = Some(&found.change).filter(|_| found.is_decoded);
        Self {
            origin: found.record.origin.to_string(),
            table: found.change.table.id.to_string(),
            op: decoded.map(|change| change.op.as_str()),
            committed_at: decoded.map(|change| change.source.committed_at.utc().to_string()),
            id: decoded.filter(|_| masks == Masks::Off).map(Change::message_id),
            sinks: BTreeMap::new(),
        }
    }
}
