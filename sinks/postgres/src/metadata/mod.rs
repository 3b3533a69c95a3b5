//! deltafan's own tables in the replica.

pub mod checkpoint;
pub mod letter_notes;
pub mod migrate;
pub mod moved_rows;
pub mod promotions;
pub mod rewind_marks;
pub mod source_states;
pub mod table_sources;

use sqlx::SqlSafeStr;

use crate::connection::{Lock, Query};

/// The sink that a row of the metadata tables belongs to.
#[derive(Debug)]
pub struct MetadataOwner {
    pub pipeline: String,
    pub sink: String,
}

impl MetadataOwner {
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
