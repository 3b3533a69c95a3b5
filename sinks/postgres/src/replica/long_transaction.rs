//! A transaction that takes several batches.

use std::sync::Arc;

use async_trait::async_trait;
use deltafan_core::{ApplyError, Batch, Class, LongTransaction};

use super::first_statements::FirstStatements;
use super::{MAX_ATTEMPTS, altered_too_often};
use crate::connection::{Statement, SuspendedTransaction};
use crate::sink::PostgresSink;
use crate::write::{WriteMode, WriteOutcome};

pub struct MultiBatchTransaction {
    sink: Arc<PostgresSink>,
    /// `None` before the first batch.
    open: Option<SuspendedTransaction>,
}

impl MultiBatchTransaction {
    pub fn new(sink: Arc<PostgresSink>) -> Self {
        Self { sink, open: None }
    }
}

#[async_trait]
impl LongTransaction for MultiBatchTransaction {
    async fn apply(&mut self, batch: &Batch, is_last: bool) -> Result<(), ApplyError> {
        let (replica, mut mode) = (&self.sink.0, WriteMode::Bulk);
        let mut incoming = replica.incoming(batch);
        for _ in 0..MAX_ATTEMPTS {
            let table_batches = match incoming.table_batches(replica).await {
                // A table that has to be altered may be waiting for this very transaction. Once that has let go, the
                // table is altered for good, and the caller's next try gets through.
                Err(failure) if failure.class == Class::Outage && self.open.is_some() => {
                    self.open = None;
                    return incoming.table_batches(replica).await.map(|_| Err(ApplyError::Stale))?;
                }
                table_batches => table_batches?,
            };
            let mut tx = match self.open.take() {
                Some(open) => open.resume(&replica.database),
                None => replica.database.begin(Some(replica.batch_lock())).await?,
            };
            let savepoint = Statement::<()>::new("SAVEPOINT batch", &[]);
            let (_, results) = tx.send((savepoint, FirstStatements::new(replica, batch, &incoming))).await?;
            let written = replica.write_batch(&mut tx, batch, results, &mut incoming, &table_batches, mode).await?;
            let outcome = written.ok_or(ApplyError::Stale)?;
            match outcome {
                WriteOutcome::Written if is_last => return Ok(tx.commit().await?),
                WriteOutcome::Written => tx.script("RELEASE batch").await?,
                _ => tx.script("ROLLBACK TO batch; RELEASE batch").await?,
            }
            self.open = Some(tx.suspend());
            match outcome {
                WriteOutcome::Written => return Ok(()),
                WriteOutcome::Refused(refusals) => return Err(ApplyError::Refused(refusals)),
                WriteOutcome::FailedAtUnknownChange => mode = WriteMode::Bisected,
                WriteOutcome::Altered => {}
            }
        }
        Err(altered_too_often().into())
    }
}
