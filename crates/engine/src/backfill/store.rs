//! What one stream sink knows of the pipeline's backfills.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use deltafan_core::{Change, Failure, Offset, Partition, Timestamp};
use deltafan_debezium::Settings;
use deltafan_debezium::incremental_snapshot::NotificationReader;
use futures_util::future::{BoxFuture, FutureExt};

use super::Backfill;
use crate::dead_letter::StateTopic;
use crate::ports::{Connect, Extents, Kafka, whole};

/// For how long after its end a restarted connector may take a snapshot up again.
const MAY_RESUME_MS: i64 = 86_400_000;

pub struct BackfillStore {
    pipeline: String,
    sink: String,
    state_topic: String,
    group: String,
    decoding: Settings,
    connect: Connect,
    /// Made for the first row of an incremental snapshot, and held for the length of a look-up.
    client: tokio::sync::Mutex<Option<Box<dyn Kafka>>>,
    known: Mutex<Known>,
}

#[derive(Clone, Default)]
struct Known {
    backfills: BTreeMap<String, Backfill>,
    /// How far the state topic was read for them.
    read: Extents,
    /// Each partition's end before that, and a time that none of its records is later than. Without the time, a
    /// topic that is made again would pass for known.
    settled: BTreeMap<Partition, (Offset, i64)>,
}

impl BackfillStore {
    pub fn new(
        (pipeline, sink): (&str, &str),
        (letter_topic, group): (&str, &str),
        decoding: Settings,
        connect: Connect,
    ) -> Self {
        Self {
            pipeline: pipeline.into(),
            sink: sink.into(),
            state_topic: StateTopic::name_beside(letter_topic),
            group: group.into(),
            decoding,
            connect,
            client: Default::default(),
            known: Mutex::default(),
        }
    }

    /// What has to be awaited before [`is_for_another_sink`](Self::is_for_another_sink) can tell.
    pub fn lookup(self: &Arc<Self>, change: &Change) -> Option<BoxFuture<'static, Result<(), Failure>>> {
        if !change.is_incremental_snapshot() {
            return None;
        }
        let (origin, time) = (&change.origin, change.source.committed_at.unix_micros());
        let is_settled = |(end, latest): &(Offset, i64)| origin.offset < *end && time <= *latest;
        if self.known().settled.get(&origin.partition).is_some_and(is_settled) {
            return None;
        }
        let (store, row) = (Arc::clone(self), change.clone());
        Some(async move { store.refresh(&row).await }.boxed())
    }

    pub fn is_for_another_sink(&self, change: &Change) -> bool {
        change.is_incremental_snapshot() && {
            let known = self.known();
            let mut sinks = known.backfills.values().filter(|it| it.covers(change)).map(|it| &it.sink).peekable();
            sinks.peek().is_some() && sinks.all(|sink| *sink != self.sink)
        }
    }

    async fn refresh(&self, row: &Change) -> Result<(), Failure> {
        let mut client = self.client.lock().await;
        let kafka: &dyn Kafka = match &mut *client {
            Some(kafka) => &**kafka,
            none => &**none.insert((self.connect)()?),
        };
        let (partition, offset) = (&row.origin.partition, row.origin.offset);
        let topics = kafka.describe(vec![partition.topic.to_string(), self.state_topic.clone()]).await?;
        let (state, source): (Vec<_>, Vec<_>) =
            topics.partitions().into_iter().partition(|it| *it.topic == self.state_topic);
        // In this order, since a backfill is stored before its first row is written.
        let sources = kafka.extents(&source).await?;
        let (now, read, mut known) =
            (Timestamp::now().unix_micros(), kafka.extents(&state).await?, self.known().clone());
        if read != known.read {
            let (records, prefix) = (kafka.records(&self.group, whole(&read))?, Backfill::prefix(&self.pipeline));
            (known.backfills, known.read) = (StateTopic::facts_among(records, &prefix).await?, read);
        }
        for (id, backfill) in &mut known.backfills {
            if backfill.timeline.ended_at().is_none_or(|end| now / 1_000 - end < MAY_RESUME_MS) {
                let mut reader = NotificationReader::new(&self.decoding, &backfill.source);
                let notifications = backfill.notifications.read_on((kafka, &self.group), &mut reader).await?;
                notifications.iter().for_each(|notification| backfill.timeline.note(id, notification));
            }
        }
        let latest = now.max(row.source.committed_at.unix_micros());
        // A dead letter's record may be gone from its topic.
        let own_end = sources.get(partition).map_or(offset, |all| all.end).max(offset.next());
        let ends =
            sources.into_iter().map(|(partition, all)| (partition, all.end)).chain([(partition.clone(), own_end)]);
        known.settled.extend(ends.map(|(partition, end)| (partition, (end, latest))));
        *self.known() = known;
        Ok(())
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for BackfillStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BackfillStore").field("state_topic", &self.state_topic).finish_non_exhaustive()
    }
}
