//! A transaction that takes several batches.

use std::sync::Arc;

use async_trait::async_trait;
use deltafan_core::{ApplyError, Batch, Class, LongTransaction};

use super::{MAX_STARTS, restless};
use crate::connection::Suspended;
use crate::sink::PostgresSink;
use crate::write::{Outcome, Pace};

pub struct Long {
    sink: Arc<PostgresSink>,
    /// `None` before the first batch.
    open: Option<Suspended>,
}

impl Long {
    pub fn new(sink: Arc<PostgresSink>) -> Self {
        Self { sink, open: None }
    }
}

#[async_trait]
impl LongTransaction for Long {
    async fn apply(&mut self, batch: &Batch, is_last: bool) -> Result<(), ApplyError> {
        let (replica, mut pace) = (&self.sink.0, Pace::AtOnce);
        let mut intake = replica.intake(batch).await?;
        for _ in 0..MAX_STARTS {
            let lanes = match intake.lanes(replica).await {
                // A table that has to be altered may be waiting for this very transaction. Once that has let go, the
                // table is altered for good, and the caller's next try gets through.
                Err(failure) if failure.class == Class::Outage && self.open.is_some() => {
                    self.open = None;
                    return intake.lanes(replica).await.map(|_| Err(ApplyError::Stale))?;
                }
                lanes => lanes?,
            };
            let mut tx = match self.open.take() {
                Some(open) => open.resume(&replica.database),
                None => replica.begin_writing().await?,
            };
            tx.script("SAVEPOINT batch").await?;
            let Some(outcome) = replica.write_batch(&mut tx, batch, &mut intake, &lanes, pace).await? else {
                return Err(ApplyError::Stale);
            };
            match outcome {
                Outcome::Written if is_last => return Ok(tx.commit().await?),
                Outcome::Written => tx.script("RELEASE batch").await?,
                _ => tx.script("ROLLBACK TO batch; RELEASE batch").await?,
            }
            self.open = Some(tx.suspend());
            match outcome {
                Outcome::Written => return Ok(()),
                Outcome::Refused(refusals) => return Err(ApplyError::Refused(refusals)),
                Outcome::Untraced => pace = Pace::Piecewise,
                Outcome::Altered => {}
            }
        }
        Err(restless().into())
    }
}
