//! What a batch does before it writes rows. It takes one round trip, which can be the one that begins its transaction.

use deltafan_core::Batch;

use super::Replica;
use crate::connection::{Results, Statement, Statements};
use crate::metadata::rewind_marks::{self, PassedNote};
use crate::metadata::{checkpoint, moved_rows};
use crate::source_tables::{IncomingBatch, Lookups, Stored};

pub struct FirstStatements {
    /// It has to see the checkpoints as they were.
    exclude_reread_deletes: Vec<Statement<()>>,
    advance: Statement<()>,
    pass_notes: Statement<PassedNote>,
    lookups: Lookups,
}

pub struct FirstResults {
    /// How many of the checkpoints were where the batch expected them, and have moved.
    pub advanced: usize,
    pub passed_notes: Vec<PassedNote>,
    pub stored: Stored,
}

impl FirstStatements {
    pub fn new(replica: &Replica, batch: &Batch, incoming: &IncomingBatch<'_>) -> Self {
        let owner = &replica.owner;
        Self {
            exclude_reread_deletes: Vec::from_iter(moved_rows::exclude_reread_deletes(owner, incoming.changes())),
            advance: checkpoint::advance(owner, &batch.advances),
            pass_notes: rewind_marks::pass(owner, batch),
            lookups: incoming.lookups(replica),
        }
    }
}

impl Statements for FirstStatements {
    type Rows = FirstResults;

    fn write(&self, script: &mut String) {
        self.exclude_reread_deletes.write(script);
        self.advance.write(script);
        self.pass_notes.write(script);
        self.lookups.write(script);
    }

    fn read(&self, results: &mut Results) -> sqlx::Result<FirstResults> {
        self.exclude_reread_deletes.read(results)?;
        Ok(FirstResults {
            advanced: self.advance.read(results)?.len(),
            passed_notes: self.pass_notes.read(results)?,
            stored: self.lookups.read(results)?,
        })
    }
}
