//! The contract of a sink that stores its own position, in the transaction that stores the rows.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::Arc;

use async_trait::async_trait;

use crate::{Change, Checkpoint, Failure, Finding, Kind, Offset, Origin, Partition, Sink, Table};

/// A sink that takes each change exactly once.
#[async_trait]
pub trait ReplicaSink: Sink {
    /// The most steps in one batch.
    fn batch_size(&self) -> NonZeroUsize;

    /// For each of a source table's columns, the type of the one that it is written to, if that exists. It is how
    /// records without a schema are read. It only reads.
    async fn column_types(&self, table: &Table) -> Result<Vec<Option<TargetType>>, Failure>;

    /// Why it would refuse these changes' values, as far as their columns' types tell. It only reads.
    async fn check_values(&self, _changes: &[Change]) -> Vec<Finding> {
        Vec::new()
    }

    /// Every checkpoint that this sink has stored. It only reads, and is empty before the first `prepare`.
    async fn checkpoints(&self) -> Result<BTreeMap<Partition, Checkpoint>, Failure>;

    /// Takes over partitions, so that no earlier claim on them can commit. A partition that has no checkpoint yet
    /// gets the one given. Returns a claim for each.
    async fn claim(&self, partitions: &BTreeMap<Partition, Checkpoint>) -> Result<BTreeMap<Partition, Claim>, Failure>;

    /// Stores the given checkpoints for the partitions that have none, without disturbing any claim.
    async fn seed(&self, partitions: &BTreeMap<Partition, Checkpoint>) -> Result<(), Failure>;

    /// Applies all of a batch and moves its checkpoints, or does nothing. One call runs at a time.
    ///
    /// **Durability.** `Ok` means that the rows and the checkpoints are committed together.
    ///
    /// **Duplicates.** A batch reported as failed may have been committed. Submitting it again is then `Stale`.
    ///
    /// **Order.** The result is that of taking the steps one by one.
    async fn apply(&self, batch: &Batch) -> Result<(), ApplyError>;

    /// Prepares a transaction of several batches. It runs in place of `apply`, not beside it.
    fn begin_long(self: Arc<Self>) -> Box<dyn LongTransaction>;

    /// Applies a dead letter's change if the letter's note still exists, and removes the note in the same
    /// transaction. It may run beside `apply`, in another process.
    async fn replay(&self, change: &Change) -> Result<Replayed, Failure>;

    /// Whether its settings have it pass this change without writing anything, so that it supersedes no letter.
    fn ignores(&self, _change: &Change) -> bool {
        false
    }

    /// The note of each letter that has one. It only reads, and is empty before the first `prepare`.
    async fn notes(&self) -> Result<BTreeMap<Origin, Note>, Failure>;

    /// Makes a doubtful note sound. The caller has read the letter's partition up to `seen_until`, and found nothing
    /// later about its row. The note stays doubtful if a rewind has skipped records beyond that.
    async fn confirm_note(&self, letter: &Origin, seen_until: Offset) -> Result<(), Failure>;

    /// Removes the note of a letter that will never be replayed.
    async fn discard(&self, letter: &Origin) -> Result<(), Failure>;

    /// Moves checkpoints deliberately, in one transaction that also ends every claim on them and marks the notes
    /// that the move puts [ahead](Note::Ahead) or [in doubt](Note::Doubtful).
    async fn rewind(&self, rewind: &Rewind) -> Result<(), Failure>;
}

/// For a source's transaction that does not fit in memory. Dropping it rolls back all that is not committed.
#[async_trait]
pub trait LongTransaction: Send {
    /// Like [`ReplicaSink::apply`], but nothing is visible or durable until the last batch has been applied.
    ///
    /// After `Refused` the earlier batches still stand, and another may follow. After any other error none may.
    async fn apply(&mut self, batch: &Batch, is_last: bool) -> Result<(), ApplyError>;
}

/// The type of one of a replica's columns.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TargetType {
    /// What the column holds.
    pub kind: Kind,
    /// For a time or a timestamp, the digits of a second's fraction, if the column was declared with them.
    pub fraction_digits: Option<u32>,
    /// Whether the column allows NULL.
    pub nullable: bool,
}

/// The right to move one partition's checkpoint.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    /// Grows with each claim of the partition.
    pub epoch: i64,
    /// Where the partition stands.
    pub checkpoint: Checkpoint,
}

/// The work of one transaction.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    /// In each partition's order, and across partitions in the source's order as far as that is known. It is empty
    /// when only skipped records are passed.
    pub steps: Vec<Step>,
    /// One for each partition that the batch touches.
    pub advances: Vec<Advance>,
}

/// One record of a batch.
#[derive(Clone, Debug)]
pub enum Step {
    /// A change to apply.
    Apply(Arc<Change>),
    /// A record whose dead letter is durable. The sink notes the letter, so that it can be replayed safely.
    Dead {
        /// Where the record was read.
        origin: Origin,
        /// Its change, unless it could not be decoded.
        change: Option<Arc<Change>>,
    },
}

/// The move of one partition's checkpoint, by compare-and-set.
#[derive(Clone, Debug)]
pub struct Advance {
    /// The partition.
    pub partition: Partition,
    /// The epoch and offset that must still be stored.
    pub from: Claim,
    /// What to store.
    pub to: Checkpoint,
    /// How many partitions the topic has, or 1 if their records have been put in the source's order exactly. On more
    /// than one, a truncate's place in the order is unknown.
    pub topic_partitions: usize,
}

/// Why a batch was rolled back, or may have been.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ApplyError {
    /// These steps, by index and at least one, cannot be applied. Each failure is about that change alone: it would
    /// also fail if the steps were taken one by one, leaving out those listed before it. The list need not be
    /// complete, but a longer one saves round trips.
    Refused(Vec<(usize, Failure)>),
    /// A checkpoint is not where the batch expects it. The caller claims again and reads on from there.
    Stale,
    /// The batch failed as a whole, through no fault of any one change.
    Failed(Failure),
}

impl From<Failure> for ApplyError {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

/// How far the note of a dead letter can be relied on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Note {
    /// The sink has taken every later record up to its checkpoint.
    Sound,
    /// A rewind has passed over records that may have made the letter obsolete, or has emptied its table.
    Doubtful,
    /// A rewind has put the record ahead of the checkpoint. The note goes when the record is read again.
    Ahead,
}

/// What became of a replayed dead letter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replayed {
    /// The change was applied.
    Applied,
    /// A later change has made it pointless, or it was applied before.
    Superseded,
    /// The checkpoint has not passed the record yet, so the pipeline itself will try it again or note it.
    Pending,
    /// Its note is [doubtful](Note::Doubtful), so nothing was done.
    Doubtful,
}

/// A deliberate move of a replica's position.
#[derive(Clone, Debug, Default)]
pub struct Rewind {
    /// The new checkpoints.
    pub to: BTreeMap<Partition, Checkpoint>,
    /// Source tables whose targets are emptied, because reading them again would double their rows.
    pub empty: Vec<Arc<Table>>,
    /// Whether the partitions' topics were deleted and made again, so that their notes are about other records.
    pub is_remade: bool,
}
