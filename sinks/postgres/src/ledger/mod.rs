//! deltafan's own tables in the replica.

pub mod checkpoint;
pub mod migrate;
pub mod moved;
pub mod notes;
pub mod rewound;
pub mod sources;
pub mod states;

use sqlx::SqlSafeStr;

use crate::connection::{Lock, Query};

/// The sink that a row of the ledger belongs to.
#[derive(Debug)]
pub struct Owner {
    pub pipeline: String,
    pub sink: String,
}

impl Owner {
    /// A statement whose `$1` and `$2` are the pipeline and the sink.
    fn query(&self, sql: impl SqlSafeStr) -> Query<'static> {
        sqlx::query(sql).bind(&self.pipeline).bind(&self.sink)
    }

    /// Batches share this lock. A replay, a discard or a rewind holds it alone, so that no batch acts on notes that
    /// are changing.
    pub fn lock(&self) -> Lock {
        Lock::exclusive(&["sink", &self.pipeline, &self.sink])
    }
}
