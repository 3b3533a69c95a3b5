//! The replay of one sink's letters.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use deltafan_core::{Change, Class, Failure, Note, Origin, ReplicaSink};
use tracing::warn;

use super::courier::{Courier, Verdict};
use super::later_changes::LaterChanges;
use super::order::{self, Holds};
use super::supersession::Since;
use super::{Observer, ReplayOptions, ReplayOutcome, duplicates};
use crate::SinkSpec;
use crate::dead_letter::entry::RowId;
use crate::dead_letter::letter::UNDECODABLE;
use crate::dead_letter::resolution::Action;
use crate::dead_letter::{ChangeReader, DeadLetterQueue, Letter, LetterEntry, LetterId};
use crate::selection::Filter;

const SNAPSHOT_INSTEAD: &str = "have Debezium snapshot the row again, then discard the letter";
const REPLAY_ANYWAY: &str = "replay it without --skip-superseded, or discard it";

pub struct Run<'a> {
    dlq: &'a DeadLetterQueue<'a>,
    sink: &'a SinkSpec,
    replica: Option<Arc<dyn ReplicaSink>>,
    options: &'a ReplayOptions,
    observer: Observer<'a>,
    courier: Courier<'a>,
    changes: ChangeReader,
    later_changes: LaterChanges,
    /// A replica's notes, and those of its letters that Debezium has sent twice.
    notes: BTreeMap<Origin, Note>,
    duplicates: HashSet<LetterId>,
    holds: Holds,
    wave: Wave<'a>,
}

/// Letters that may be in flight together.
#[derive(Default)]
struct Wave<'a> {
    to_send: Vec<(&'a LetterEntry, Arc<Change>)>,
    /// Those that have an outcome which is not recorded yet.
    decided: Vec<(&'a LetterEntry, ReplayOutcome)>,
    rows: HashSet<RowId>,
    bytes: usize,
}

enum Decision {
    Send(Arc<Change>),
    LeaveOut(Action),
}

impl<'a> Run<'a> {
    /// Replays those of `chosen` that are for the named sink. A failure is the reason for ending early.
    ///
    /// One that is resolved already is replayed again, and keeps its resolution.
    pub async fn replay(
        dlq: &'a DeadLetterQueue<'a>,
        name: &str,
        chosen: &[&LetterEntry],
        options: &'a ReplayOptions,
        observer: Observer<'a>,
    ) -> Result<(), Failure> {
        let sink = sink_named(dlq, name, options)?;
        let destination = sink.destination.clone()?;
        let replica = destination.replica().cloned();
        if !options.dry_run {
            destination.sink().prepare().await?;
        }

        // The open letters that were not chosen take part too, since they hold back later ones.
        let ids: HashSet<_> = chosen.iter().map(|entry| entry.id).collect();
        let takes_part = |entry: &&LetterEntry| *entry.sink == *name && (entry.is_open() || ids.contains(&entry.id));
        let open = order::as_at_the_source(dlq.entries.iter().filter(takes_part).collect());
        let chosen: Vec<_> = open.iter().copied().filter(|entry| ids.contains(&entry.id)).collect();
        let (notes, duplicates) = match &replica {
            Some(replica) => (replica.notes().await?, duplicates::find(dlq, name, &chosen).await?),
            None => <_>::default(),
        };
        // A replica's notes tell what is superseded, unless they lack the key or a rewind has put them in doubt.
        let needs_hindsight = |entry: &&LetterEntry| match replica {
            Some(_) => note_lacks_key(entry) || notes.get(&entry.origin) == Some(&Note::Doubtful),
            None => options.skip_superseded,
        };
        let doubtful: Vec<_> = chosen.iter().copied().filter(needs_hindsight).collect();

        let mut run = Run {
            later_changes: LaterChanges::gather(dlq, (sink, &destination), &doubtful).await?,
            changes: ChangeReader::for_sink(dlq.pipeline, sink, &destination),
            courier: Courier::new(sink, destination),
            notes,
            duplicates,
            holds: Holds::default(),
            wave: Wave::default(),
            dlq,
            sink,
            replica,
            options,
            observer,
        };
        let mut letters = dlq.letters(&chosen);
        for entry in open {
            // A truncate is about every row, so it travels alone.
            let alone = entry.is_truncate();
            if alone || run.wave.rows.contains(&entry.row) {
                run.flush().await?;
            }
            let letter = if ids.contains(&entry.id) { letters.next().await? } else { None };
            match letter {
                Some((_, letter)) => run.admit(entry, &letter).await?,
                None => run.holds.stays_open(entry),
            }
            if alone || run.wave.rows.len() >= run.courier.capacity() || run.wave.bytes >= sink.policy.buffer_bytes {
                run.flush().await?;
            }
        }
        run.flush().await
    }

    async fn admit(&mut self, entry: &'a LetterEntry, letter: &Letter) -> Result<(), Failure> {
        let outcome = match self.decide(entry, letter).await {
            Ok(Decision::Send(_)) if self.options.dry_run => Some(ReplayOutcome::Resolved(Action::Delivered)),
            Ok(Decision::Send(change)) => {
                self.wave.to_send.push((entry, change));
                None
            }
            Ok(Decision::LeaveOut(action)) => {
                if let Some(replica) = self.replica.as_ref().filter(|_| !self.options.dry_run && !entry.of_former_topic)
                {
                    replica.discard(&entry.origin).await?;
                }
                Some(ReplayOutcome::Resolved(action))
            }
            Err(failure) if failure.class == Class::Rejected => Some(ReplayOutcome::Failed(failure)),
            Err(failure) => return Err(failure),
        };
        self.wave.decided.extend(outcome.map(|outcome| (entry, outcome)));
        self.wave.rows.insert(entry.row);
        self.wave.bytes += entry.size;
        Ok(())
    }

    async fn decide(&mut self, entry: &LetterEntry, letter: &Letter) -> Result<Decision, Failure> {
        let since = self.later_changes.since(entry);
        if since == Some(Since::Replaced) || self.duplicates.contains(&entry.id) {
            return Ok(Decision::LeaveOut(Action::Superseded));
        }
        let Some(change) = self.changes.as_seen(letter).await? else {
            return Ok(Decision::LeaveOut(Action::Filtered));
        };
        self.holds.check(entry)?;

        let refuse = |message, fix| Err(Failure::rejected("order_unknown", message).with_fix(fix));
        let gone = "the topic no longer holds the record, so whether its row has changed since cannot be known";
        match (&self.replica, since) {
            (Some(_), _) if entry.of_former_topic => {
                return refuse("the record's topic has since been deleted and made again", SNAPSHOT_INSTEAD);
            }
            (Some(_), Some(Since::Amended)) => {
                let message = if matches!(entry.row, RowId::Keyed(_)) {
                    "a later record of its key neither replaces it nor may be overwritten"
                } else {
                    "its table has no key, and a later record may be about the same row"
                };
                return refuse(message, SNAPSHOT_INSTEAD);
            }
            (Some(_), Some(Since::Unknown)) => return refuse(gone, SNAPSHOT_INSTEAD),
            (_, Some(Since::Skipped)) => {
                let message =
                    "a rewind may have skipped a later change of its row, which the replica may or may not hold";
                return refuse(message, SNAPSHOT_INSTEAD);
            }
            (_, Some(Since::UnderOtherRules)) => {
                let message = "the sink's rules have been edited, so it is not known whether it got a later change";
                return refuse(message, "replay it without --skip-superseded, or discard it");
            }
            (_, Some(Since::Unconfirmed)) => {
                let message = "a later change follows it, and the sink has yet to confirm that it delivered that";
                return Err(Failure::rejected("pending", message).with_fix("let the sink catch up, then replay again"));
            }
            (None, Some(Since::Amended | Since::Unknown)) if entry.is_truncate() => {
                return refuse(
                    "the truncate may remove rows that the receiver has got since",
                    "discard it, or replay it without --skip-superseded and have Debezium snapshot the table again",
                );
            }
            (None, Some(Since::Amended)) => {
                let message = "the receiver has got a later change of its row, but not all of its values, such as an \
                               unchanged TOAST value";
                return refuse(message, REPLAY_ANYWAY);
            }
            (None, Some(Since::Unknown)) => return refuse(gone, REPLAY_ANYWAY),
            (Some(replica), Some(_)) => self.rely_on_hindsight(replica.clone(), entry).await?,
            _ => {}
        }
        Ok(Decision::Send(Arc::new(change)))
    }

    /// Prepares a replica for a letter that nothing follows.
    async fn rely_on_hindsight(&mut self, replica: Arc<dyn ReplicaSink>, entry: &LetterEntry) -> Result<(), Failure> {
        if note_lacks_key(entry) {
            self.ensure_at_rest(replica.clone(), entry).await?;
        }
        let must_vouch = self.notes.get(&entry.origin) == Some(&Note::Doubtful) && !self.options.dry_run;
        match self.later_changes.ends.get(&entry.origin.partition) {
            Some(&end) if must_vouch => replica.vouch(&entry.origin, end).await,
            _ => Ok(()),
        }
    }

    /// The note of an undecoded record has no key, so a newer row would not remove it. What hindsight has found holds
    /// only while the sink applies nothing more.
    async fn ensure_at_rest(&mut self, replica: Arc<dyn ReplicaSink>, entry: &LetterEntry) -> Result<(), Failure> {
        let partition = &entry.origin.partition;
        let running = self.dlq.kafka.has_members(&self.sink.group).await?;
        let reached = replica.checkpoints().await?.get(partition).map(|checkpoint| checkpoint.offset);
        if running || reached.as_ref() > self.later_changes.reached.get(partition) {
            let message =
                "the sink is running, and might write a newer row just before this one, whose key it never learnt";
            return Err(Failure::rejected("sink_running", message).with_fix("stop the sink while you replay it"));
        }
        Ok(())
    }

    /// Sends the wave until each letter has an outcome, recording those that have one after each try.
    async fn flush(&mut self) -> Result<(), Failure> {
        for attempts in 1..=u32::MAX {
            let (entries, changes): (Vec<_>, Vec<_>) = self.wave.to_send.drain(..).unzip();
            let results = self.courier.send(&changes).await;
            let (mut pause, mut stop) = (Duration::ZERO, None);
            for ((entry, change), result) in entries.into_iter().zip(changes).zip(results) {
                match result.map_err(|failure| (self.courier.judge(&failure, attempts), failure)) {
                    Ok(action) => self.wave.decided.push((entry, ReplayOutcome::Resolved(action))),
                    Err((Verdict::Fail, failure)) => self.wave.decided.push((entry, ReplayOutcome::Failed(failure))),
                    Err((Verdict::Stop, failure)) => stop = Some(failure),
                    Err((Verdict::Retry(delay), failure)) => {
                        if attempts == 1 {
                            warn!(letter = %entry.id, code = failure.code, "will retry: {}", failure.message);
                        }
                        pause = pause.max(delay);
                        self.wave.to_send.push((entry, change));
                    }
                }
            }
            self.record().await?;
            stop.map_or(Ok(()), Err)?;
            if self.wave.to_send.is_empty() {
                break;
            }
            tokio::time::sleep(pause).await;
        }
        self.wave = Wave::default();
        Ok(())
    }

    async fn record(&mut self) -> Result<(), Failure> {
        let mut resolved = Vec::new();
        for (entry, outcome) in &self.wave.decided {
            match outcome {
                ReplayOutcome::Resolved(action) => resolved.extend(entry.is_open().then_some((*entry, *action))),
                ReplayOutcome::Failed(_) => self.holds.stays_open(entry),
            }
        }
        if !self.options.dry_run {
            self.dlq.resolve(&resolved, &self.options.attribution).await?;
        }
        for (entry, mut outcome) in self.wave.decided.drain(..) {
            if let ReplayOutcome::Failed(failure) = &mut outcome {
                failure.detail.take_if(|_| self.sink.selection.has_column_rules());
            }
            (self.observer)(entry, &outcome);
        }
        Ok(())
    }
}

/// Whether the row has a key that the replica never learnt.
fn note_lacks_key(entry: &LetterEntry) -> bool {
    matches!(entry.row, RowId::Keyed(_)) && [UNDECODABLE, Filter::FAILED].contains(&&*entry.code)
}

fn sink_named<'a>(dlq: &DeadLetterQueue<'a>, name: &str, options: &ReplayOptions) -> Result<&'a SinkSpec, Failure> {
    let unusable = |message, fix: String| Err(Failure::blocked("configuration", message).with_fix(fix));
    match dlq.pipeline.sink(name) {
        Some(sink) if sink.enabled || options.even_if_parked.contains(&sink.name) => Ok(sink),
        Some(_) => unusable("it is parked", format!("add --sink {name} to replay to it all the same")),
        None => unusable("it is not in the configuration", "put it back, or discard its letters".into()),
    }
}
