//! Seeded streams of changes, and what a replica must hold after them.

mod expected;
mod generator;
mod row;

pub use expected::{Checksum, Expected};
pub use row::{Column, Kind, Layout, Value};

use generator::Generator;

#[derive(Clone)]
pub struct Workload {
    /// Goes into the names of topics, tables and Avro records.
    pub name: String,
    pub pattern: Pattern,
    /// Without the markers.
    pub changes: usize,
    pub layout: Layout,
    pub tables: usize,
    /// Of each table's topic.
    pub partitions: usize,
    pub bad_row_every: Option<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Pattern {
    Snapshot,
    /// 40% inserts, 45% updates and 15% deletes, the latter two of any row that exists.
    Mixed,
    HotKeys,
    /// Keys that count up from 1, without markers, for trials that follow each row.
    Inserts,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Op {
    Read,
    Insert,
    Update,
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Change {
    pub table: usize,
    pub partition: usize,
    /// Negative for a marker: a row that is spread evenly through its partition and also ends it, so that counting
    /// markers is a cheap measure of progress.
    pub id: i64,
    pub op: Op,
    /// Decides the row's values.
    pub seed: u64,
    /// Its amount is negative, which the replica's CHECK and the webhook refuse.
    pub is_bad: bool,
    pub position: Position,
}

/// A place in the source's log.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Position {
    pub transaction: i64,
    /// Counts the transaction's changes from 1.
    pub order: usize,
    pub lsn: i64,
    pub previous_commit: Option<i64>,
    pub commit_micros: i64,
}

impl Workload {
    /// The same each time.
    pub fn stream(&self) -> impl Iterator<Item = Change> + use<> {
        Generator::new(self.clone())
    }

    /// Debezium's `topic.prefix`.
    pub fn source(&self, suffix: &str) -> String {
        format!("{}_{}_{suffix}", self.name, self.changes)
    }
}

pub fn table_name(table: usize) -> String {
    format!("payments_{table}")
}

impl Change {
    pub fn is_marker(&self) -> bool {
        self.id < 0
    }
}
