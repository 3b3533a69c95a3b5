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
const COMMIT_LOOK: Duration = Duration::from_millis(200);

/// What has become of a record, provided that the sink's rules let it through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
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
    evidence: Evidence,
    rules: Option<u64>,
}

enum Evidence {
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
        let (reached, evidence) = match destination.replica() {
            Some(replica) => of_replica(replica.as_ref()).await?,
            None => of_stream(dlq, sink, ends).await?,
        };
        // After the position, since a letter is stored before the position passes its record.
        let newer = dlq.written_since(sink).await?;
        let was_delivered = |entry: &LetterEntry| match (&evidence, entry.resolution.as_ref().map(|it| it.action)) {
            (_, Some(Action::Discarded | Action::Filtered)) => false,
            (Evidence::Stream { .. }, action) => action == Some(Action::Delivered),
            // A note goes when its letter is applied, or a newer row.
            (Evidence::Replica { notes }, _) => {
                let origin = &entry.origin;
                reached.get(&origin.partition) > Some(&origin.offset) && !notes.contains_key(origin)
            }
        };
        let own = dlq.entries.iter().chain(&newer).filter(|it| *it.sink == *sink.name && !it.of_former_topic);
        let letters = own.map(|entry| (entry.origin.clone(), was_delivered(entry))).collect();
        Ok(Self { reached, letters, evidence, rules: sink.selection.digest() })
    }

    /// Of a record that follows this letter's in its partition.
    pub fn of(&self, later: &Origin, letter: &LetterEntry) -> Fate {
        let reached = self.reached.get(&later.partition);
        let is_passed = reached > Some(&later.offset);
        match (self.letters.get(later), &self.evidence) {
            (Some(true), _) => Fate::Received,
            (Some(false), _) => Fate::Refused,
            // Offsets that have expired say nothing.
            (None, Evidence::Stream { is_running, .. }) if !is_passed && (*is_running || reached.is_none()) => {
                Fate::Unconfirmed
            }
            (None, _) if !is_passed => Fate::Unread,
            (None, Evidence::Stream { skips, .. }) if skips.contains(later) => Fate::Unread,
            (None, Evidence::Replica { notes }) if notes.contains_key(later) => Fate::Refused,
            (None, Evidence::Replica { notes }) if notes.get(&letter.origin) == Some(&Note::Doubtful) => Fate::Doubtful,
            (None, Evidence::Stream { .. }) if letter.rules.is_some() && letter.rules != self.rules => {
                Fate::UnderOtherRules
            }
            (None, _) => Fate::Received,
        }
    }
}

async fn of_replica(replica: &dyn ReplicaSink) -> Result<(Offsets, Evidence), Failure> {
    let reached = offsets(replica.checkpoints().await?);
    Ok((reached, Evidence::Replica { notes: replica.notes().await? }))
}

async fn of_stream(dlq: &DeadLetterQueue<'_>, sink: &SinkSpec, ends: &Offsets) -> Result<(Offsets, Evidence), Failure> {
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
        sleep(COMMIT_LOOK).await;
    };
    let state_topic = StateTopic::new(dlq.kafka.clone(), &sink.letter_topic, &sink.group);
    let skips = Skips::read(&state_topic, (&dlq.pipeline.name, &sink.name)).await?;
    Ok((reached, Evidence::Stream { skips, is_running }))
}

fn offsets(checkpoints: Checkpoints) -> Offsets {
    checkpoints.into_iter().map(|(partition, checkpoint)| (partition, checkpoint.offset)).collect()
}
