//! Compares a replica with its PostgreSQL source, and repairs it.
//!
//! A `plan` makes a `table_pair` of a source table and its target, and chooses their `columns` and `key`. Each `side`
//! prints its values in a `text_format` that is the same on both. A `scan` compares checksums over key ranges, or for a
//! table without a key over buckets (`keyless`), and yields the rows that differed when it looked. Whether a change was
//! merely on its way is for the caller to settle, from the source's replication slot. What still differs can go to
//! `repair`.

mod columns;
mod connector;
mod key;
mod key_identity;
mod keyless;
mod plan;
mod repair;
mod rows;
mod scan;
mod server;
mod side;
mod source_catalog;
mod table_pair;
mod text_format;
mod value_reader;
mod written_tables;

use std::sync::Arc;

use deltafan_core::{Failure, Secret};

pub use self::columns::OmittedColumn;
pub use self::connector::ConnectorScope;
pub use self::repair::RepairClaims;
pub use self::scan::{Scan, ScanProgress};
pub(crate) use self::server::Server;
pub use self::source_catalog::{Lsn, Slot, SourceTable};
pub use self::table_pair::{Difference, DifferenceKind, Key, RowComparison, RowVersion, TablePair};
use crate::PostgresSink;
use crate::connection::Database;
use crate::replica::Replica;

/// A sink's replica, and the database that it should equal.
pub struct Comparison<'a> {
    source: Database,
    pub(crate) replica: &'a Replica,
    connector: ConnectorScope,
}

impl<'a> Comparison<'a> {
    /// Makes the comparison without touching the network.
    ///
    /// # Errors
    ///
    /// If the source's URL cannot be used. The failure does not show it.
    pub fn new(sink: &'a PostgresSink, source: &Secret, connector: ConnectorScope) -> Result<Self, Failure> {
        let replica = &sink.0;
        Ok(Self {
            source: Database::read_only(source, &replica.config, Arc::clone(&replica.warnings))?,
            replica,
            connector,
        })
    }

    pub(crate) fn source(&self) -> Server<'_> {
        Server { name: "the source", database: &self.source }
    }

    pub(crate) fn target(&self) -> Server<'_> {
        Server { name: "the replica", database: &self.replica.database }
    }
}

const NOT_COMPARABLE: &str = "not_comparable";

/// Says why a table cannot be compared or repaired.
fn not_comparable(message: impl Into<String>) -> Failure {
    Failure::blocked(NOT_COMPARABLE, message)
}
