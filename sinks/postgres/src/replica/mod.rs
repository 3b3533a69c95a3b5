//! The transactions that change the replica's rows.

mod first_statements;
mod long_transaction;

use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use deltafan_core::{ApplyError, Batch, Change, Failure, Op, Replayed, Rewind, Step};

use self::first_statements::{FirstResults, FirstStatements};
pub use self::long_transaction::MultiBatchTransaction;
use crate::connection::{Database, Lock, Transaction};
use crate::metadata::checkpoint::{self, OnConflict};
use crate::metadata::letter_notes::{self, NoteSequence};
use crate::metadata::{MetadataOwner, promotions, rewind_marks};
use crate::names::SourceId;
use crate::remaining_uses::RemainingUses;
use crate::schema::MappingCache;
use crate::source_tables::IncomingBatch;
use crate::warnings::Warnings;
use crate::write::table_batch::{BatchEntry, RereadOffsets, TableBatch};
use crate::write::{WriteMode, WriteOutcome, truncate};
use crate::{Config, Deletes, Mode, code};

/// A transaction starts over when a table was altered under it, and once more to trace a failure.
const MAX_ATTEMPTS: usize = 5;

/// Unless `batch_size` is set, a batch takes so many changes, and more for each millisecond of a round trip.
const NEAR_BATCH_SIZE: NonZeroUsize = NonZeroUsize::new(5_000).unwrap();
const CHANGES_PER_MILLISECOND: usize = 1_000;

/// Bad rows tend to keep coming, and prechecking a batch costs less than writing it in vain.
const PRECHECKED_AFTER_A_REFUSAL: u8 = 8;

/// All that one sink knows.
pub struct Replica {
    pub owner: MetadataOwner,
    pub config: Config,
    pub database: Database,
    pub mappings: MappingCache,
    pub warnings: Arc<Warnings>,
    /// Whether the connector is known to send a partition's changes under its table's name.
    pub publishes_via_root: bool,
    /// Whether some of a table's changes are withheld from the sink.
    pub is_selective: bool,
    /// As of the latest claim.
    rereads: Mutex<RereadOffsets>,
    /// How many more batches are prechecked before they are written.
    batches_to_precheck: RemainingUses,
}

impl Replica {
    pub fn new(owner: MetadataOwner, config: Config) -> Result<Self, Failure> {
        if (config.mode, config.deletes) == (Mode::History, Deletes::Soft) {
            return Err(Failure::blocked(code::CONFIG, "a history keeps deleted rows, and the time of their deletion")
                .with_fix("remove deletes = \"soft\""));
        }
        let warnings = Arc::new(Warnings::new(&owner.sink));
        let database = Database::new(&config, Arc::clone(&warnings))?;
        Ok(Self {
            owner,
            config,
            database,
            mappings: MappingCache::default(),
            warnings,
            publishes_via_root: false,
            is_selective: false,
            rereads: Mutex::default(),
            batches_to_precheck: RemainingUses::default(),
        })
    }

    pub fn rereads(&self) -> MutexGuard<'_, RereadOffsets> {
        self.rereads.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn incoming<'a>(&self, batch: &'a Batch) -> IncomingBatch<'a> {
        IncomingBatch::new(self, BatchEntry::all(batch, &self.rereads()))
    }

    /// A batch takes about seven round trips, whatever its size.
    pub fn batch_size(&self) -> NonZeroUsize {
        let far = usize::try_from(self.database.round_trip().as_millis()).unwrap_or(usize::MAX);
        self.config.batch_size.unwrap_or(NEAR_BATCH_SIZE.saturating_add(far.saturating_mul(CHANGES_PER_MILLISECOND)))
    }

    pub async fn apply(&self, batch: &Batch) -> Result<(), ApplyError> {
        let (mut incoming, mut mode) = (self.incoming(batch), self.first_mode(batch));
        for _ in 0..MAX_ATTEMPTS {
            let table_batches = incoming.table_batches(self).await?;
            let first_statements = FirstStatements::new(self, batch, &incoming);
            let (mut tx, results) = self.database.begin_with(Some(self.batch_lock()), first_statements).await?;
            let written = self.write_batch(&mut tx, batch, results, &mut incoming, &table_batches, mode).await?;
            let Some(outcome) = written else {
                return tx.rollback().await.map(|()| Err(ApplyError::Stale))?;
            };
            match outcome {
                WriteOutcome::Written => return Ok(tx.commit().await?),
                WriteOutcome::Refused(refusals) => {
                    if mode != WriteMode::Bulk {
                        self.batches_to_precheck.set(PRECHECKED_AFTER_A_REFUSAL);
                    }
                    return tx.rollback().await.map(|()| Err(ApplyError::Refused(refusals)))?;
                }
                WriteOutcome::FailedAtUnknownChange => mode = WriteMode::Bisected,
                WriteOutcome::Altered => {}
            }
            tx.rollback().await?;
        }
        Err(altered_too_often().into())
    }

    fn batch_lock(&self) -> Lock {
        self.owner.lock().shared()
    }

    /// Writes the rows, unless a checkpoint was not where the batch expected it.
    async fn write_batch(
        &self,
        tx: &mut Transaction<'_>,
        batch: &Batch,
        FirstResults { advanced, passed_notes, stored }: FirstResults,
        incoming: &mut IncomingBatch<'_>,
        table_batches: &[TableBatch<'_>],
        mode: WriteMode,
    ) -> Result<Option<WriteOutcome>, Failure> {
        if advanced < batch.advances.len() {
            return Ok(None);
        }
        rewind_marks::remove_reread_notes(tx, &self.owner, batch, passed_notes).await?;
        let undecoded = batch.steps.iter().filter_map(|step| match step {
            Step::Dead { origin, change: None } => Some(origin),
            _ => None,
        });
        letter_notes::add_undecoded(tx, &self.owner, &undecoded.collect::<Vec<_>>()).await?;
        incoming.write(tx, self, table_batches, (stored, NoteSequence::END), mode).await.map(Some)
    }

    /// A batch with dead letters in it is a second try, and has been looked through.
    fn first_mode(&self, batch: &Batch) -> WriteMode {
        let is_first_try = batch.steps.iter().all(|step| matches!(step, Step::Apply(_)));
        if is_first_try && self.batches_to_precheck.take() { WriteMode::Prechecked } else { WriteMode::Bulk }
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
                .with_fix("discard the letter, then remove the old rows with `deltafan backfill`"));
        }

        let entry = BatchEntry { step: 0, change, letter: None, has_other_partitions: false, is_reread: true };
        let mut incoming = IncomingBatch::new(self, vec![entry]);
        for _ in 0..MAX_ATTEMPTS {
            let table_batches = incoming.table_batches(self).await?;
            let mut tx = self.database.begin(Some(self.owner.lock())).await?;
            let sequence = match self.take_note(&mut tx, change).await? {
                Ok(sequence) => sequence,
                Err(replayed) => return tx.rollback().await.map(|()| replayed),
            };
            let stored = (tx.send(incoming.lookups(self)).await?, sequence);
            let refusal = match incoming.write(&mut tx, self, &table_batches, stored, WriteMode::Bisected).await? {
                WriteOutcome::Written => return tx.commit().await.map(|()| Replayed::Applied),
                WriteOutcome::Refused(mut refusals) => refusals.pop(),
                WriteOutcome::FailedAtUnknownChange | WriteOutcome::Altered => None,
            };
            tx.rollback().await?;
            if let Some((_, failure)) = refusal {
                return Err(failure);
            }
        }
        Err(altered_too_often())
    }

    /// Removes a letter's note and returns its place, or else says why the letter is not to be applied.
    async fn take_note(
        &self,
        tx: &mut Transaction<'_>,
        change: &Change,
    ) -> Result<Result<NoteSequence, Replayed>, Failure> {
        promotions::ensure_none(tx, &self.owner, None).await?;
        let origin = &change.origin;
        // Read before the note: once the checkpoint is past a record, its note has been written.
        let claims = checkpoint::load(tx, &self.owner).await?;
        if claims.get(&origin.partition).is_none_or(|claim| claim.checkpoint.offset <= origin.offset) {
            return Ok(Err(Replayed::Pending));
        }
        let source = SourceId::routed(&change.table, &self.config);
        let note = letter_notes::remove(tx, &self.owner, origin).await?;
        let not_superseded = note.filter(|note| note.truncated_since.iter().all(|table| table != source.as_str()));
        Ok(match not_superseded {
            Some(note) if note.is_doubtful => Err(Replayed::Doubtful),
            Some(note) => Ok(note.sequence),
            None => Err(Replayed::Superseded),
        })
    }

    pub async fn rewind(&self, rewind: &Rewind) -> Result<(), Failure> {
        let mut tx = self.database.begin(Some(self.owner.lock())).await?;
        if rewind.is_remade {
            rewind_marks::forget(&mut tx, &self.owner, &rewind.to).await?;
        }
        rewind_marks::mark(&mut tx, &self.owner, &rewind.to).await?;
        checkpoint::store(&mut tx, &self.owner, &rewind.to, OnConflict::Replace).await?;
        for table in &rewind.empty {
            truncate::empty(&mut tx, self, table, None).await?;
            rewind_marks::mark_table(&mut tx, &self.owner, &SourceId::routed(table, &self.config)).await?;
        }
        tx.commit().await
    }
}

fn altered_too_often() -> Failure {
    Failure::outage(code::CONTENTION, "the replica's tables keep being altered while they are written")
}
