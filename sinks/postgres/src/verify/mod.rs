//! Compares a replica with its PostgreSQL source, and mends it.
//!
//! A `plan` makes a `pair` of a source table and its target, and chooses their `columns` and `key`. Each `side` prints
//! its values in a `form` that is the same on both. A `scan` compares checksums over key ranges, or for a table without
//! a key over buckets (`multiset`), and yields the rows that differed when it looked. Whether a change was merely on
//! its way is for the caller to settle, from the `source`'s replication slot. What still differs can go to `repair`.

mod columns;
mod form;
mod identity;
mod key;
mod multiset;
mod pair;
mod plan;
mod repair;
mod rows;
mod rules;
mod scan;
mod server;
mod side;
mod source;
mod upstream;
mod value;
mod written;

use std::sync::Arc;

use deltafan_core::{Failure, Secret};

pub use self::columns::Omission;
pub use self::pair::{Difference, Fault, Key, Pair, Seen, Sighting};
pub use self::repair::Fence;
pub use self::rules::{Rules, Terms, View};
pub use self::scan::{Scan, Stretch};
use self::server::Server;
pub use self::source::{Lsn, Slot, SourceTable};
pub use self::upstream::Upstream;
use crate::PostgresSink;
use crate::connection::Database;
use crate::replica::Replica;

/// A sink's replica, and the database that it should equal.
pub struct Comparison<'a> {
    source: Database,
    replica: &'a Replica,
    upstream: Upstream,
}

impl<'a> Comparison<'a> {
    /// Makes the comparison without touching the network.
    ///
    /// # Errors
    ///
    /// If the source's URL cannot be used. The failure does not show it.
    pub fn new(sink: &'a PostgresSink, source: &Secret, upstream: Upstream) -> Result<Self, Failure> {
        let replica = &sink.0;
        Ok(Self {
            source: Database::read_only(source, &replica.config, Arc::clone(&replica.warnings))?,
            replica,
            upstream,
        })
    }

    fn source(&self) -> Server<'_> {
        Server { name: "the source", database: &self.source }
    }

    fn target(&self) -> Server<'_> {
        Server { name: "the replica", database: &self.replica.database }
    }
}

const NOT_COMPARABLE: &str = "not_comparable";

/// Says why a table cannot be compared or mended.
fn unfit(message: impl Into<String>) -> Failure {
    Failure::blocked(NOT_COMPARABLE, message)
}
