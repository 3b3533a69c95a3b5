//! Tells what became of changes in each sink.
//!
//! Nothing is stored for a delivery. A `fate` is derived from the sink's rules, its letters and its `standing`.

mod fate;
mod standing;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use deltafan_core::{Change, Destination, Failure, Partition};
use deltafan_debezium::Redaction;
use deltafan_engine::PipelineSpec;
use deltafan_engine::dead_letter::DeadLetterQueue;
use deltafan_engine::ports::Extents;
use deltafan_engine::search::{Found, Search, SinkView, Verdict};
use deltafan_kafka::Cluster;
use futures_util::future::join_all;
use serde::Serialize;

pub use self::fate::Fate;
use self::standing::Standing;
use crate::config::Config;

/// A trace is for people to read, and is held in memory.
const MOST_CHANGES: usize = 10_000;

/// It holds no value of the row.
#[derive(Serialize)]
pub struct Traced {
    pub origin: String,
    pub table: String,
    /// These three are `None` if the record cannot be decoded.
    pub op: Option<&'static str>,
    pub committed_at: Option<String>,
    pub id: Option<String>,
    pub sinks: BTreeMap<String, Fate>,
}

/// The views of the sinks whose rules can give a change another id.
pub fn views_with_own_ids(pipeline: &PipelineSpec) -> Vec<SinkView> {
    let is_stream = |destination: &Destination| destination.replica().is_none();
    let sinks =
        pipeline.sinks.iter().filter(|it| it.selection.hides_values() && it.destination.as_ref().is_ok_and(is_stream));
    sinks.filter_map(|sink| SinkView::new(pipeline, sink).ok()).collect()
}

/// All that a search of these `extents` finds, oldest first.
pub async fn trace(
    (config, pipeline): (&Config, &PipelineSpec),
    cluster: &Arc<Cluster>,
    (search, extents): (Search, &Extents),
) -> Result<Vec<Traced>, Failure> {
    let found = oldest_first(search).await?;
    let mut traced = Vec::from_iter(found.iter().map(Traced::of));
    if found.is_empty() {
        return Ok(traced);
    }
    let sinks = Vec::from_iter(config.sinks.iter().zip(&pipeline.sinks));
    let judge = async |&(sink, spec)| {
        let (mut view, mut verdicts) = (SinkView::new(pipeline, spec)?, Vec::<Verdict>::new());
        for found in &found {
            verdicts.push(view.verdict(found).await?);
        }
        Ok::<_, Failure>((verdicts, Standing::read(cluster, (config, sink, spec), extents).await?))
    };
    let judged = join_all(sinks.iter().map(judge)).await;
    // After the positions, since a letter is stored before a position passes its record.
    let dlq = DeadLetterQueue::open(pipeline, cluster.clone()).await?;
    for ((sink, _), judged) in sinks.iter().zip(judged) {
        let letters = dlq.by_origin(&sink.name);
        for (index, (found, traced)) in found.iter().zip(&mut traced).enumerate() {
            let origin = &found.record.origin;
            let fate = match (letters.get(origin), &judged) {
                (Some(letter), _) => Fate::of_letter(letter),
                (None, Ok((verdicts, standing))) => Fate::of(origin, &verdicts[index], standing),
                (None, Err(failure)) => Fate::unknown(format!("the sink cannot be asked: {}", failure.message)),
            };
            traced.sinks.insert(sink.name.clone(), fate);
        }
    }
    Ok(traced)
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
    fn of(found: &Found) -> Self {
        let decoded = Some(&found.change).filter(|_| found.is_decoded);
        Self {
            origin: found.record.origin.to_string(),
            table: found.change.table.id.to_string(),
            op: decoded.map(|change| change.op.as_str()),
            committed_at: decoded.map(|change| change.source.committed_at.utc().to_string()),
            id: decoded.map(Change::message_id),
            sinks: BTreeMap::new(),
        }
    }
}
