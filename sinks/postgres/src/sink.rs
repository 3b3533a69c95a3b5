//! The sink as the delivery loop sees it.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::Arc;

use async_trait::async_trait;
use deltafan_core::{
    ApplyError, Batch, Change, Checkpoint, Claim, Failure, Finding, LongTransaction, Note, Offset, Origin, Partition,
    Replayed, ReplicaSink, Rewind, Sink, Table, TargetType,
};

use crate::metadata::checkpoint::{self, OnConflict};
use crate::metadata::{MetadataOwner, letter_notes, migrate, moved_rows, promotions, rewind_marks};
use crate::replica::{MultiBatchTransaction, Replica};
use crate::schema::target_types;
use crate::{Config, check, check_values};

/// Keeps a PostgreSQL replica equal to its source.
pub struct PostgresSink(pub(crate) Replica);

impl PostgresSink {
    /// Makes the sink without touching the network. Its checkpoints are stored under the two names.
    ///
    /// # Errors
    ///
    /// If the URL cannot be used. The failure does not show it.
    pub fn new(pipeline: &str, sink: &str, config: Config) -> Result<Self, Failure> {
        Replica::new(MetadataOwner { pipeline: pipeline.to_owned(), sink: sink.to_owned() }, config).map(Self)
    }

    /// Says whether the connector is known to have `publish.via.partition.root`.
    #[must_use]
    pub fn with_publishing_via_root(mut self, publishes_via_root: bool) -> Self {
        self.0.publishes_via_root = publishes_via_root;
        self
    }

    /// Says whether the sink gets only some of a table's changes, as behind a filter.
    #[must_use]
    pub fn with_selected_changes(mut self, is_selective: bool) -> Self {
        self.0.is_selective = is_selective;
        self
    }

    async fn store(
        &self,
        checkpoints: &BTreeMap<Partition, Checkpoint>,
        existing: OnConflict,
    ) -> Result<BTreeMap<Partition, Claim>, Failure> {
        let mut tx = self.0.database.begin(None).await?;
        let claims = checkpoint::store(&mut tx, &self.0.owner, checkpoints, existing).await?;
        // Only a rewind changes this, and it ends every claim.
        let rereads = checkpoint::read_ahead(&mut tx, &self.0.owner).await?;
        *self.0.rereads() = rereads;
        tx.commit().await.map(|()| claims)
    }
}

#[async_trait]
impl Sink for PostgresSink {
    async fn check(&self, tables: &[Arc<Table>]) -> Vec<Finding> {
        check::run(&self.0, tables).await
    }

    async fn prepare(&self) -> Result<(), Failure> {
        let Replica { database, owner, config, .. } = &self.0;
        migrate::run(database).await?;
        let mut tx = database.begin(None).await?;
        promotions::ensure_none(&mut tx, owner, None).await?;
        moved_rows::expire(&mut tx, owner, config.key_change_retention).await?;
        tx.commit().await
    }
}

#[async_trait]
impl ReplicaSink for PostgresSink {
    fn batch_size(&self) -> NonZeroUsize {
        self.0.batch_size()
    }

    async fn column_types(&self, table: &Table) -> Result<Vec<Option<TargetType>>, Failure> {
        target_types::of(&self.0, table).await
    }

    async fn check_values(&self, changes: &[Change]) -> Vec<Finding> {
        // What is wrong with the server is for `check` to say.
        check_values::run(&self.0, changes).await.unwrap_or_default()
    }

    async fn checkpoints(&self) -> Result<BTreeMap<Partition, Checkpoint>, Failure> {
        let mut tx = self.0.database.begin(None).await?;
        let claims = match migrate::has_metadata(&mut tx).await? {
            true => checkpoint::load(&mut tx, &self.0.owner).await?,
            false => BTreeMap::new(),
        };
        tx.rollback().await?;
        Ok(claims.into_iter().map(|(partition, claim)| (partition, claim.checkpoint)).collect())
    }

    async fn claim(&self, partitions: &BTreeMap<Partition, Checkpoint>) -> Result<BTreeMap<Partition, Claim>, Failure> {
        self.store(partitions, OnConflict::Claim).await
    }

    async fn seed(&self, partitions: &BTreeMap<Partition, Checkpoint>) -> Result<(), Failure> {
        self.store(partitions, OnConflict::Leave).await.map(drop)
    }

    async fn apply(&self, batch: &Batch) -> Result<(), ApplyError> {
        self.0.apply(batch).await
    }

    fn begin_long(self: Arc<Self>) -> Box<dyn LongTransaction> {
        Box::new(MultiBatchTransaction::new(self))
    }

    async fn replay(&self, change: &Change) -> Result<Replayed, Failure> {
        self.0.replay(change).await
    }

    fn ignores(&self, change: &Change) -> bool {
        letter_notes::is_ignored(change, &self.0.config)
    }

    async fn notes(&self) -> Result<BTreeMap<Origin, Note>, Failure> {
        let mut tx = self.0.database.begin(None).await?;
        let notes = match migrate::has_metadata(&mut tx).await? {
            true => letter_notes::all(&mut tx, &self.0.owner).await?,
            false => BTreeMap::new(),
        };
        tx.rollback().await.map(|()| notes)
    }

    async fn confirm_note(&self, letter: &Origin, seen_until: Offset) -> Result<(), Failure> {
        let mut tx = self.0.database.begin(Some(self.0.owner.lock())).await?;
        rewind_marks::clear_doubt(&mut tx, &self.0.owner, letter, seen_until).await?;
        tx.commit().await
    }

    async fn discard(&self, letter: &Origin) -> Result<(), Failure> {
        let mut tx = self.0.database.begin(Some(self.0.owner.lock())).await?;
        letter_notes::remove(&mut tx, &self.0.owner, letter).await?;
        tx.commit().await
    }

    async fn rewind(&self, rewind: &Rewind) -> Result<(), Failure> {
        self.0.rewind(rewind).await
    }
}
