//! Which records a sink has got, as far as its position, its letters and its rewinds tell.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use deltafan_core::{Destination, Failure, Note, Origin, Partition, ReplicaSink};
use tokio::time::{Instant, sleep};

use crate::SinkSpec;
use crate::dead_letter::resolution::Action;
use crate::dead_letter::skips::Skips;
use crate::dead_letter::{DeadLetterQueue, LetterEntry, StateTopic};
use crate::ports::{Checkpoints, Offsets};

/// How long a running stream sink is given to commit what it has delivered, and how often that is looked at.
const COMMIT_WAIT: Duration = Duration::from_secs(5);
const COMMIT_POLL_INTERVAL: Duration = Duration::from_millis(200);

/// What has become of a record, provided that the sink's rules let it through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecordStatus {
    Received,
    /// It is a letter that was not delivered.
    Refused,
    /// The sink has skipped it, or will get it only after the replay.
    Unread,
    /// A running stream sink may have sent it, but has not committed that.
    Unconfirmed,
    /// A replica may have skipped it, yet hold its row from a dump or another sink.
    Doubtful,
    /// The sink has passed it, but perhaps under rules that left it out.
    UnderOtherRules,
}

pub struct SinkHistory {
    /// The sink's position.
    pub reached: Offsets,
    /// The sink's letters, each with whether it was delivered after all.
    letters: HashMap<Origin, bool>,
    delivery_log: DeliveryLog,
    rules: Option<u64>,
}

enum DeliveryLog {
    Stream { skips: Skips, is_running: bool },
    Replica { notes: BTreeMap<Origin, Note> },
}

impl SinkHistory {
    /// Of the records before `ends`.
    pub async fn gather(
        dlq: &DeadLetterQueue<'_>,
        (sink, destination): (&SinkSpec, &Destination),
        ends: &Offsets,
    ) -> Result<Self, Failure> {
        let (reached, delivery_log) = match destination.replica() {
            Some(replica) => of_replica(replica.as_ref()).await?,
            None => of_stream(dlq, sink, ends).await?,
        };
        // After the position, since a letter is stored before the position passes its record.
        let mut newer = dlq.written_since(sink, None).await?;
        // A purge's copies are no news, and would hide what became of their letters.
        let known: HashMap<_, _> = dlq.purged.iter().chain(&dlq.entries).map(|it| (it.id, it.failed_at)).collect();
        newer.retain(|entry| known.get(&entry.id) < Some(&entry.failed_at));
        let was_delivered = |entry: &LetterEntry| match (&delivery_log, entry.resolution.as_ref().map(|it| it.action)) {
            (_, Some(Action::Discarded | Action::Filtered)) => false,
            (DeliveryLog::Stream { .. }, action) => action == Some(Action::Delivered),
            // A note goes when its letter is applied, or a newer row.
            (DeliveryLog::Replica { notes }, _) => {
                let origin = &entry.origin;
                reached.get(&origin.partition) > Some(&origin.offset) && !notes.contains_key(origin)
            }
        };
        let own = dlq
            .purged
            .iter()
            .chain(&dlq.entries)
            .chain(&newer)
            .filter(|it| *it.sink == *sink.name && !it.of_former_topic);
        let letters = own.map(|entry| (entry.origin.clone(), was_delivered(entry))).collect();
        Ok(Self { reached, letters, delivery_log, rules: sink.selection.digest() })
    }

    /// Of a record that follows this letter's in its partition.
    pub fn of(&self, later: &Origin, letter: &LetterEntry) -> RecordStatus {
        let reached = self.reached.get(&later.partition);
        let is_passed = reached > Some(&later.offset);
        match (self.letters.get(later), &self.delivery_log) {
            (Some(true), _) => RecordStatus::Received,
            (Some(false), _) => RecordStatus::Refused,
            // Offsets that have expired say nothing.
            (None, DeliveryLog::Stream { is_running, .. }) if !is_passed && (*is_running || reached.is_none()) => {
                RecordStatus::Unconfirmed
            }
            (None, _) if !is_passed => RecordStatus::Unread,
            (None, DeliveryLog::Stream { skips, .. }) if skips.contains(later) => RecordStatus::Unread,
            (None, DeliveryLog::Replica { notes }) if notes.contains_key(later) => RecordStatus::Refused,
            (None, DeliveryLog::Replica { notes }) if notes.get(&letter.origin) == Some(&Note::Doubtful) => {
                RecordStatus::Doubtful
            }
            (None, DeliveryLog::Stream { .. }) if letter.rules.is_some() && letter.rules != self.rules => {
                RecordStatus::UnderOtherRules
            }
            (None, _) => RecordStatus::Received,
        }
    }
}

async fn of_replica(replica: &dyn ReplicaSink) -> Result<(Offsets, DeliveryLog), Failure> {
    let reached = offsets(replica.checkpoints().await?);
    Ok((reached, DeliveryLog::Replica { notes: replica.notes().await? }))
}

async fn of_stream(
    dlq: &DeadLetterQueue<'_>,
    sink: &SinkSpec,
    ends: &Offsets,
) -> Result<(Offsets, DeliveryLog), Failure> {
    let member = dlq.kafka.offsets_of(&sink.group)?;
    let partitions: Vec<Partition> = ends.keys().cloned().collect();
    let deadline = Instant::now() + COMMIT_WAIT;
    let (reached, is_running) = loop {
        // In this order, so that a sink which stops meanwhile has made its last commit.
        let is_running = dlq.kafka.has_members(&sink.group).await?;
        let reached = offsets(member.committed(&partitions).await?);
        let is_behind = ends.iter().any(|(partition, end)| reached.get(partition) < Some(end));
        if !(is_running && is_behind) || Instant::now() >= deadline {
            break (reached, is_running);
        }
        sleep(COMMIT_POLL_INTERVAL).await;
    };
    let state_topic = StateTopic::new(dlq.kafka.clone(), &sink.letter_topic, &sink.group);
    let skips = Skips::read(&state_topic, (&dlq.pipeline.name, &sink.name)).await?;
    Ok((reached, DeliveryLog::Stream { skips, is_running }))
}

fn offsets(checkpoints: Checkpoints) -> Offsets {
    checkpoints.into_iter().map(|(partition, checkpoint)| (partition, checkpoint.offset)).collect()
}
