//! The transactions that change the replica's rows.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use deltafan_core::{ApplyError, Batch, Change, Failure, Op, Replayed, Rewind, Step};

use crate::connection::{Database, Transaction};
use crate::ledger::checkpoint::{self, Existing};
use crate::ledger::notes::{self, Sequence};
use crate::ledger::{Owner, moved, rewound};
use crate::names::SourceId;
use crate::schema::Mappings;
use crate::warnings::Warnings;
use crate::write::lane::{Entry, Lane};
use crate::write::{self, Outcome, Pace, truncate};
use crate::{Config, code};

/// A transaction starts over when a table was altered under it, and once more to trace a failure.
const MAX_STARTS: usize = 5;

/// Bad rows tend to keep coming, and screening a batch costs less than writing it in vain.
const SCREENED_AFTER_A_REFUSAL: u8 = 8;

/// All that one sink knows.
pub struct Replica {
    pub owner: Owner,
    pub config: Config,
    pub database: Database,
    pub mappings: Mappings,
    pub warnings: Arc<Warnings>,
    /// How many more batches are screened before they are written.
    to_screen: AtomicU8,
}

impl Replica {
    pub fn new(owner: Owner, config: Config) -> Result<Self, Failure> {
        let warnings = Arc::new(Warnings::new(&owner.sink));
        let database = Database::new(&config, Arc::clone(&warnings))?;
        Ok(Self { owner, config, database, mappings: Mappings::default(), warnings, to_screen: AtomicU8::new(0) })
    }

    pub async fn apply(&self, batch: &Batch) -> Result<(), ApplyError> {
        let entries = entries(batch);
        let undecoded = batch.steps.iter().filter_map(|step| match step {
            Step::Dead { origin, change: None } => Some(origin),
            _ => None,
        });
        let undecoded: Vec<_> = undecoded.collect();

        let mut pace = self.first_pace(batch);
        for _ in 0..MAX_STARTS {
            let lanes = Lane::all(self, &entries).await?;
            let mut tx = self.database.begin(Some(self.owner.lock().shared())).await?;
            moved::seal_repeated(&mut tx, &self.owner, entries.iter().map(|entry| entry.change)).await?;
            if !checkpoint::advance(&mut tx, &self.owner, &batch.advances).await? {
                tx.rollback().await?;
                return Err(ApplyError::Stale);
            }
            rewound::catch_up(&mut tx, &self.owner, batch).await?;
            notes::add_undecoded(&mut tx, &self.owner, &undecoded).await?;
            match write::write(&mut tx, self, &lanes, Sequence::END, pace).await? {
                Outcome::Written => return Ok(tx.commit().await?),
                Outcome::Refused(refusals) => {
                    if pace != Pace::AtOnce {
                        self.to_screen.store(SCREENED_AFTER_A_REFUSAL, Ordering::Relaxed);
                    }
                    return tx.rollback().await.map(|()| Err(ApplyError::Refused(refusals)))?;
                }
                Outcome::Untraced => pace = Pace::Piecewise,
                Outcome::Altered => {}
            }
            tx.rollback().await?;
        }
        Err(restless().into())
    }

    /// A batch with dead letters in it is a second try, and has been looked through.
    fn first_pace(&self, batch: &Batch) -> Pace {
        let take_turn =
            || self.to_screen.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1));
        let is_first_try = batch.steps.iter().all(|step| matches!(step, Step::Apply(_)));
        if is_first_try && take_turn().is_ok() { Pace::Screened } else { Pace::AtOnce }
    }

    pub async fn replay(&self, change: &Change) -> Result<Replayed, Failure> {
        // A first look, so that a letter that is not due creates or alters no table.
        let mut tx = self.database.begin(None).await?;
        let due = self.take_note(&mut tx, change).await?;
        tx.rollback().await?;
        if let Err(replayed) = due {
            return Ok(replayed);
        }
        if change.op == Op::Truncate {
            let message = format!("a late truncate of {} would remove the rows written since", change.table.id);
            return Err(Failure::rejected(code::TRUNCATE, message)
                .with_fix("discard the letter, then empty the target and take a new snapshot of the table"));
        }

        let entries = [Entry { step: 0, change, letter: None, has_siblings: false }];
        for _ in 0..MAX_STARTS {
            let lanes = Lane::all(self, &entries).await?;
            let mut tx = self.database.begin(Some(self.owner.lock())).await?;
            let sequence = match self.take_note(&mut tx, change).await? {
                Ok(sequence) => sequence,
                Err(replayed) => return tx.rollback().await.map(|()| replayed),
            };
            let refusal = match write::write(&mut tx, self, &lanes, sequence, Pace::Piecewise).await? {
                Outcome::Written => return tx.commit().await.map(|()| Replayed::Applied),
                Outcome::Refused(mut refusals) => refusals.pop(),
                Outcome::Untraced | Outcome::Altered => None,
            };
            tx.rollback().await?;
            if let Some((_, failure)) = refusal {
                return Err(failure);
            }
        }
        Err(restless())
    }

    /// Removes a letter's note and returns its place, or else says why the letter is not to be applied.
    async fn take_note(
        &self,
        tx: &mut Transaction<'_>,
        change: &Change,
    ) -> Result<Result<Sequence, Replayed>, Failure> {
        let origin = &change.origin;
        // Read before the note: once the checkpoint is past a record, its note has been written.
        let claims = checkpoint::load(tx, &self.owner).await?;
        if claims.get(&origin.partition).is_none_or(|claim| claim.checkpoint.offset <= origin.offset) {
            return Ok(Err(Replayed::Pending));
        }
        let source = SourceId::of(&change.table);
        let note = notes::remove(tx, &self.owner, origin).await?;
        let standing = note.filter(|note| note.truncated_since.iter().all(|table| table != source.as_str()));
        Ok(match standing {
            Some(note) if note.is_doubtful => Err(Replayed::Doubtful),
            Some(note) => Ok(note.sequence),
            None => Err(Replayed::Superseded),
        })
    }

    pub async fn rewind(&self, rewind: &Rewind) -> Result<(), Failure> {
        let mut tx = self.database.begin(Some(self.owner.lock())).await?;
        if rewind.is_remade {
            rewound::forget(&mut tx, &self.owner, &rewind.to).await?;
        }
        rewound::mark(&mut tx, &self.owner, &rewind.to).await?;
        checkpoint::store(&mut tx, &self.owner, &rewind.to, Existing::Replace).await?;
        for table in &rewind.empty {
            truncate::empty(&mut tx, self, table, None).await?;
            rewound::mark_table(&mut tx, &self.owner, &SourceId::of(table)).await?;
        }
        tx.commit().await
    }
}

fn entries(batch: &Batch) -> Vec<Entry<'_>> {
    let divided = batch.advances.iter().filter(|advance| advance.topic_partitions > 1);
    let divided: HashSet<&str> = divided.map(|advance| &*advance.partition.topic).collect();
    let entries = batch.steps.iter().enumerate().filter_map(|(step, record)| {
        let (change, letter) = match record {
            Step::Apply(change) => (change, None),
            Step::Dead { origin, change } => (change.as_ref()?, Some(origin)),
        };
        Some(Entry { step, change, letter, has_siblings: divided.contains(&*change.origin.partition.topic) })
    });
    entries.collect()
}

fn restless() -> Failure {
    Failure::outage(code::CONTENTION, "the replica's tables keep being altered while they are written")
}
