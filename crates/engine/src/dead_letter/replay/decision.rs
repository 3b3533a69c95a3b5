//! Whether a letter is to be sent, left out, or refused because its order is in doubt.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use deltafan_core::{Change, Destination, Failure, Note, Origin, ReplicaSink, code};

use super::later_changes::LaterChanges;
use super::supersession::LaterChange;
use super::{ReplayOptions, duplicates};
use crate::SinkSpec;
use crate::dead_letter::entry::RowId;
use crate::dead_letter::letter::UNDECODABLE;
use crate::dead_letter::resolution::Action;
use crate::dead_letter::{ChangeReader, DeadLetterQueue, Letter, LetterEntry, LetterId};
use crate::selection::Filter;

const SNAPSHOT_INSTEAD: &str = "fetch the row again with `deltafan backfill --where`, then discard the letter";
const REPLAY_ANYWAY: &str = "replay it without --skip-superseded, or discard it";

pub enum Decision {
    Send(Box<Change>),
    LeaveOut(Action),
}

pub struct Decider<'a> {
    dlq: &'a DeadLetterQueue<'a>,
    sink: &'a SinkSpec,
    replica: Option<Arc<dyn ReplicaSink>>,
    is_dry_run: bool,
    changes: ChangeReader,
    later_changes: LaterChanges,
    /// A replica's notes, and those of its letters that Debezium has sent twice.
    notes: BTreeMap<Origin, Note>,
    duplicates: HashSet<LetterId>,
}

impl<'a> Decider<'a> {
    /// Reads all that the decisions about these letters rest on.
    pub async fn new(
        dlq: &'a DeadLetterQueue<'a>,
        (sink, destination): (&'a SinkSpec, &Destination),
        chosen: &[&LetterEntry],
        options: &ReplayOptions,
    ) -> Result<Self, Failure> {
        let replica = destination.replica().cloned();
        let (notes, duplicates) = match &replica {
            Some(replica) => (replica.notes().await?, duplicates::find(dlq, &sink.name, chosen).await?),
            None => <_>::default(),
        };
        // A replica's notes tell what is superseded, unless they lack the key or a rewind has put them in doubt.
        let needs_search = |entry: &&LetterEntry| match replica {
            Some(_) => note_lacks_key(entry) || notes.get(&entry.origin) == Some(&Note::Doubtful),
            None => options.skip_superseded,
        };
        let doubtful: Vec<_> = chosen.iter().copied().filter(needs_search).collect();
        let later_changes = LaterChanges::gather(dlq, (sink, destination), &doubtful).await?;
        let changes = ChangeReader::for_sink(dlq.pipeline, sink, destination);
        Ok(Self { dlq, sink, replica, is_dry_run: options.dry_run, changes, later_changes, notes, duplicates })
    }

    /// A rejection is about this letter alone. `hold` is one, for an earlier letter that stays open.
    pub async fn decide(
        &mut self,
        entry: &LetterEntry,
        letter: &Letter,
        hold: Option<Failure>,
    ) -> Result<Decision, Failure> {
        let since = self.later_changes.since(entry);
        if since == Some(LaterChange::Replaced) && self.sink.sends_transactions() && entry.transaction_id().is_some() {
            let message = "a later change has replaced its row, and its transaction's message cannot go without it";
            return Err(Failure::rejected("order_unknown", message).with_fix(REPLAY_ANYWAY));
        }
        if since == Some(LaterChange::Replaced) || self.duplicates.contains(&entry.id) {
            return self.leave_out(entry, Action::Superseded).await;
        }
        let Some(change) = self.changes.as_seen(letter).await? else {
            return self.leave_out(entry, Action::Filtered).await;
        };
        hold.map_or(Ok(()), Err)?;

        let refuse = |message, fix| Err(Failure::rejected("order_unknown", message).with_fix(fix));
        let gone = "the topic no longer holds the record, so whether its row has changed since cannot be known";
        match (&self.replica, since) {
            (Some(_), _) if entry.of_former_topic => {
                return refuse("the record's topic has since been deleted and made again", SNAPSHOT_INSTEAD);
            }
            (Some(_), Some(LaterChange::Amended)) => {
                let message = if matches!(entry.row, RowId::Keyed(_)) {
                    "a later record of its key neither replaces it nor may be overwritten"
                } else {
                    "its table has no key, and a later record may be about the same row"
                };
                return refuse(message, SNAPSHOT_INSTEAD);
            }
            (Some(_), Some(LaterChange::Unknown)) => return refuse(gone, SNAPSHOT_INSTEAD),
            (_, Some(LaterChange::Skipped)) => {
                let message =
                    "a rewind may have skipped a later change of its row, which the replica may or may not hold";
                return refuse(message, SNAPSHOT_INSTEAD);
            }
            (_, Some(LaterChange::UnderOtherRules)) => {
                let message = "the sink's rules have been edited, so it is not known whether it got a later change";
                return refuse(message, REPLAY_ANYWAY);
            }
            (_, Some(LaterChange::Unconfirmed)) => {
                let message = "a later change follows it, and the sink has yet to confirm that it delivered that";
                return Err(Failure::rejected("pending", message).with_fix("let the sink catch up, then replay again"));
            }
            (None, Some(LaterChange::Amended | LaterChange::Unknown)) if entry.is_truncate() => {
                return refuse(
                    "the truncate may remove rows that the receiver has got since",
                    "discard it, or replay it without --skip-superseded and `deltafan backfill` the table",
                );
            }
            (None, Some(LaterChange::Amended)) => {
                let message = "the receiver has got a later change of its row, but not all of its values, such as an \
                               unchanged TOAST value";
                return refuse(message, REPLAY_ANYWAY);
            }
            (None, Some(LaterChange::Unknown)) => return refuse(gone, REPLAY_ANYWAY),
            (Some(replica), Some(_)) => self.rely_on_search(replica.clone(), entry).await?,
            _ => {}
        }
        Ok(Decision::Send(Box::new(change)))
    }

    async fn leave_out(&mut self, entry: &LetterEntry, action: Action) -> Result<Decision, Failure> {
        if let Some(replica) = self.replica.as_ref().filter(|_| !self.is_dry_run && !entry.of_former_topic) {
            replica.discard(&entry.origin).await?;
        }
        Ok(Decision::LeaveOut(action))
    }

    /// Prepares a replica for a letter that nothing follows.
    async fn rely_on_search(&mut self, replica: Arc<dyn ReplicaSink>, entry: &LetterEntry) -> Result<(), Failure> {
        if note_lacks_key(entry) {
            self.ensure_at_rest(replica.clone(), entry).await?;
        }
        let must_confirm = self.notes.get(&entry.origin) == Some(&Note::Doubtful) && !self.is_dry_run;
        match self.later_changes.ends.get(&entry.origin.partition) {
            Some(&end) if must_confirm => replica.confirm_note(&entry.origin, end).await,
            _ => Ok(()),
        }
    }

    /// The note of an undecoded record has no key, so a newer row would not remove it. What the search has found holds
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
}

/// Whether the row has a key that the replica never learnt.
fn note_lacks_key(entry: &LetterEntry) -> bool {
    matches!(entry.row, RowId::Keyed(_))
        && [UNDECODABLE, Filter::FAILED, code::SKIPPED_UNDECODED].contains(&&*entry.first_code)
}
