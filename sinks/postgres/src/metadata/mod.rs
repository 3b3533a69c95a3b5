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

use crate::connection::{Constant, Lock, Query, Statement};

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

    /// The same, with the `others` from `$3` on.
    fn statement<T>(&self, template: &str, others: &[&dyn Constant]) -> Statement<T> {
        let (pipeline, sink) = (self.pipeline.as_str(), self.sink.as_str());
        Statement::new(template, &[&[&pipeline as &dyn Constant, &sink], others].concat())
    }

    /// Batches share this lock. A replay, a discard or a rewind holds it alone, so that no batch acts on notes that
    /// are changing.
    pub fn lock(&self) -> Lock {
        Lock::exclusive(&["sink", &self.pipeline, &self.sink])
    }
}
