//! Makes letters replayable again whose replay was undone by restoring their replica from a backup.

use std::collections::BTreeSet;

use deltafan_core::{Destination, Failure, Note, Origin};

use crate::SinkSpec;
use crate::dead_letter::resolution::Action;
use crate::dead_letter::{DeadLetterQueue, LetterEntry};

impl DeadLetterQueue<'_> {
    /// Opens the resolved letters of which a replica still has a note, and returns them. A discarded one stays so, and
    /// loses its note again. It is safe to repeat, since a note goes in the transaction that applies its letter.
    ///
    /// It also says so if the replica lacks letters that have been purged.
    pub async fn reopen(
        &self,
        sink: &SinkSpec,
        dry_run: bool,
    ) -> Result<(Vec<&LetterEntry>, Option<Failure>), Failure> {
        let Destination::Replica(replica) = sink.destination.clone()? else {
            let message = format!("sink \"{}\" is not a replica, so it cannot tell which letters it lacks", sink.name);
            return Err(Failure::blocked("configuration", message).with_fix("rewind it to send its changes again"));
        };
        let notes = replica.notes().await?;
        let (mut lost, mut discarded) = (Vec::new(), Vec::new());
        for entry in self.entries.iter().filter(|entry| *entry.sink == *sink.name && !entry.of_former_topic) {
            match (&entry.resolution, notes.get(&entry.origin)) {
                (None, _) | (_, None | Some(Note::Ahead)) => {}
                (Some(resolution), _) if resolution.action == Action::Discarded => discarded.push(entry),
                (Some(_), _) => lost.push(entry),
            }
        }
        let is_noted = |origin: &Origin| notes.get(origin).is_some_and(|note| *note != Note::Ahead);
        let (purged_discards, gone) = self.purged_but_noted(&sink.name, is_noted);
        discarded.extend(purged_discards);
        if !dry_run {
            for entry in discarded {
                replica.discard(&entry.origin).await?;
            }
            self.revoke(&lost).await?;
        }
        Ok((lost, gone))
    }

    /// Of the purged letters whose notes have come back: those that were discarded, and so only have to lose their
    /// notes, and what is to be done about the others, of which nothing is left to replay.
    pub(super) fn purged_but_noted(
        &self,
        sink: &str,
        is_noted: impl Fn(&Origin) -> bool,
    ) -> (Vec<&LetterEntry>, Option<Failure>) {
        let noted = self.purged.iter().filter(|it| *it.sink == *sink && !it.of_former_topic && is_noted(&it.origin));
        let (discarded, lost): (Vec<_>, Vec<_>) = noted.partition(|entry| entry.is_discarded());
        let topics = Vec::from_iter(BTreeSet::from_iter(lost.iter().map(|entry| &*entry.origin.partition.topic)));
        let gone =
            Failure::blocked("letter_gone", "the replica has lost replayed dead letters that have since been purged")
                .with_fix(format!("run `deltafan backfill --sink {sink}` for the tables of {}", topics.join(", ")));
        (discarded, (!lost.is_empty()).then_some(gone))
    }
}
