//! Questions about a partition's log that only fetching from it answers.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use deltafan_core::{Failure, Offset, Partition};
use deltafan_engine::ports::{Audit, Positions, Truncations};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};

use super::Cluster;
use super::client::{ErrorContext, Handle, TIMEOUT};
use super::native::{Fetch, RawFetcher, list_at};

/// How far an audit looks beyond its hole, so that the next holes need none of their own.
const LOOKAHEAD_OFFSETS: i64 = 100_000;
const LOOKAHEAD_TIME: Duration = Duration::from_secs(1);

impl Cluster {
    /// The positions that lie beyond the end of their leader epoch in the present leader's log (KIP-320).
    pub async fn truncations(&self, positions: Positions) -> Result<Truncations, Failure> {
        if positions.is_empty() {
            return Ok(Truncations::new());
        }
        // One fetch of each partition is enough, and there may be thousands.
        self.probe("compare the leader epochs", 1, move |consumer| {
            let start = |(partition, at): (&Partition, Offset)| RawFetcher::start(consumer.client(), partition, at);
            let fetchers = positions.iter().map(|(partition, at)| start((partition, at.offset)));
            let fetchers = fetchers.collect::<KafkaResult<Vec<_>>>()?;
            // A seek with an epoch makes librdkafka ask where that epoch ends, and fetch nothing until it knows.
            let sought = consumer.seek_partitions(list_at(&positions)?, TIMEOUT)?;
            sought.elements().iter().try_for_each(|element| element.error())?;
            let mut truncations = BTreeMap::new();
            for (partition, mut fetcher) in positions.keys().zip(fetchers) {
                if let Fetch::OutOfRange(reason) = fetcher.next(TIMEOUT)? {
                    truncations.insert(partition.clone(), end_of_epoch(&reason));
                }
            }
            Ok(truncations)
        })
        .await
    }

    /// Finds out what the offsets of a hole hold, and those that follow it.
    pub async fn audit(&self, partition: &Partition, hole: Range<Offset>) -> Result<Audit, Failure> {
        let policies = self.compaction(&[&partition.topic]).await;
        let may_be_compacted = policies.get(&*partition.topic).copied().unwrap_or(true);
        let partition = partition.clone();
        self.probe("look for compacted records", 5_000, move |consumer| {
            let mut fetcher = RawFetcher::start(consumer.client(), &partition, hole.start)?;
            let (mut audit, mut next) = (Audit { removed: None, markers: Vec::new(), may_be_compacted }, hole.start);
            let mut past_hole = None;
            loop {
                let fetch = fetcher.next(TIMEOUT)?;
                let (Fetch::Record(at) | Fetch::Marker(at) | Fetch::End(at)) = fetch else {
                    return Err(KafkaError::MessageConsumption(RDKafkaErrorCode::OffsetOutOfRange));
                };
                if at > next {
                    return Ok(Audit { removed: Some(next..at), ..audit });
                }
                match fetch {
                    Fetch::End(_) => return Ok(audit),
                    Fetch::Marker(_) => audit.markers.push(at),
                    _ => {}
                }
                next = at.next();
                if next >= hole.end {
                    let since = past_hole.get_or_insert_with(Instant::now);
                    let are_holes_explained = !may_be_compacted && !audit.markers.is_empty();
                    if are_holes_explained
                        || next.0 - hole.end.0 >= LOOKAHEAD_OFFSETS
                        || since.elapsed() >= LOOKAHEAD_TIME
                    {
                        return Ok(audit);
                    }
                }
            }
        })
        .await
    }

    async fn probe<R: Send + 'static>(
        &self,
        doing: &'static str,
        queued_records: usize,
        question: impl FnOnce(&BaseConsumer<ErrorContext>) -> KafkaResult<R> + Send + 'static,
    ) -> Result<R, Failure> {
        let failure = |error| self.settings.failure(&error, doing);
        let consumer = Handle::<BaseConsumer<_>>::new(
            &self.settings,
            &self.settings.probe(queued_records),
            ErrorContext::default(),
        );
        consumer.map_err(failure)?.call(move |consumer| Ok(question(consumer))).await?.map_err(failure)
    }
}

/// librdkafka tells it only in the text of its error.
fn end_of_epoch(reason: &str) -> Option<Offset> {
    let (_, rest) = reason.split_once("broker end offset is ")?;
    rest.split(' ').next()?.parse().ok().filter(|offset| *offset >= 0).map(Offset)
}
