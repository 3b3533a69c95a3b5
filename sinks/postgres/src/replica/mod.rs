//! The transactions that change the replica's rows.

mod long;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use deltafan_core::{ApplyError, Batch, Change, Failure, Offset, Op, Replayed, Rewind, Step};

pub use self::long::Long;
use crate::connection::{Database, Transaction};
use crate::countdown::Countdown;
use crate::ledger::checkpoint::{self, Existing};
use crate::ledger::notes::{self, Sequence};
use crate::ledger::{Owner, moved, rewound};
use crate::names::SourceId;
use crate::schema::Mappings;
use crate::source_tables::{Intake, Rereads};
use crate::warnings::Warnings;
use crate::write::lane::{Entry, Lane};
use crate::write::{Outcome, Pace, truncate};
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
    /// Whether the connector is known to send a partition's changes under its table's name.
    pub publishes_via_root: bool,
    /// Whether some of a table's changes are withheld from the sink.
    pub is_selective: bool,
    /// As of the latest claim.
    rereads: Mutex<Rereads>,
    /// How many more batches are screened before they are written.
    to_screen: Countdown,
}

impl Replica {
    pub fn new(owner: Owner, config: Config) -> Result<Self, Failure> {
        let warnings = Arc::new(Warnings::new(&owner.sink));
        let database = Database::new(&config, Arc::clone(&warnings))?;
        Ok(Self {
            owner,
            config,
            database,
            mappings: Mappings::default(),
            warnings,
            publishes_via_root: false,
            is_selective: false,
            rereads: Mutex::default(),
            to_screen: Countdown::default(),
        })
    }

    pub fn rereads(&self) -> MutexGuard<'_, Rereads> {
        self.rereads.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn intake<'a>(&self, batch: &'a Batch) -> Result<Intake<'a>, Failure> {
        let rereads = self.rereads().clone();
        Intake::new(self, Entry::all(batch), rereads).await
    }

    pub async fn apply(&self, batch: &Batch) -> Result<(), ApplyError> {
        let (mut intake, mut pace) = (self.intake(batch).await?, self.first_pace(batch));
        for _ in 0..MAX_STARTS {
            let lanes = intake.lanes(self).await?;
            let mut tx = self.begin_writing().await?;
            let Some(outcome) = self.write_batch(&mut tx, batch, &mut intake, &lanes, pace).await? else {
                return tx.rollback().await.map(|()| Err(ApplyError::Stale))?;
            };
            match outcome {
                Outcome::Written => return Ok(tx.commit().await?),
                Outcome::Refused(refusals) => {
                    if pace != Pace::AtOnce {
                        self.to_screen.set(SCREENED_AFTER_A_REFUSAL);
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

    async fn begin_writing(&self) -> Result<Transaction<'_>, Failure> {
        self.database.begin(Some(self.owner.lock().shared())).await
    }

    /// Moves the checkpoints and writes the rows, unless a checkpoint is not where the batch expects it.
    async fn write_batch(
        &self,
        tx: &mut Transaction<'_>,
        batch: &Batch,
        intake: &mut Intake<'_>,
        lanes: &[Lane<'_>],
        pace: Pace,
    ) -> Result<Option<Outcome>, Failure> {
        moved::seal_repeated(tx, &self.owner, intake.changes()).await?;
        if !checkpoint::advance(tx, &self.owner, &batch.advances).await? {
            return Ok(None);
        }
        rewound::catch_up(tx, &self.owner, batch).await?;
        let undecoded = batch.steps.iter().filter_map(|step| match step {
            Step::Dead { origin, change: None } => Some(origin),
            _ => None,
        });
        notes::add_undecoded(tx, &self.owner, &undecoded.collect::<Vec<_>>()).await?;
        intake.write(tx, self, lanes, Sequence::END, pace).await.map(Some)
    }

    /// A batch with dead letters in it is a second try, and has been looked through.
    fn first_pace(&self, batch: &Batch) -> Pace {
        let is_first_try = batch.steps.iter().all(|step| matches!(step, Step::Apply(_)));
        if is_first_try && self.to_screen.take() { Pace::Screened } else { Pace::AtOnce }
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

        let entries = vec![Entry { step: 0, change, letter: None, has_siblings: false }];
        let rereads = Rereads([(change.origin.partition.clone(), Offset(i64::MAX))].into());
        let mut intake = Intake::new(self, entries, rereads).await?;
        for _ in 0..MAX_STARTS {
            let lanes = intake.lanes(self).await?;
            let mut tx = self.database.begin(Some(self.owner.lock())).await?;
            let sequence = match self.take_note(&mut tx, change).await? {
                Ok(sequence) => sequence,
                Err(replayed) => return tx.rollback().await.map(|()| replayed),
            };
            let refusal = match intake.write(&mut tx, self, &lanes, sequence, Pace::Piecewise).await? {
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
        let source = SourceId::routed(&change.table, &self.config);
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
            rewound::mark_table(&mut tx, &self.owner, &SourceId::routed(table, &self.config)).await?;
        }
        tx.commit().await
    }
}

fn restless() -> Failure {
    Failure::outage(code::CONTENTION, "the replica's tables keep being altered while they are written")
}
