//! What a comparison found. It is printed as JSON as it stands.

use std::collections::BTreeSet;
use std::fmt;

use deltafan_core::TableId;
use deltafan_postgres::verify::{DifferenceKind, OmittedColumn};
use serde::{Serialize, Serializer};

pub struct VerifyReport {
    pub tables: Vec<TableReport>,
    /// Whether a difference rests on the connector's silence, and not on its slot.
    pub assumed_idle: bool,
}

#[derive(Debug, Default, Serialize)]
pub struct TableReport {
    pub table: String,
    /// How many of the source's rows were read.
    pub rows: u64,
    pub missing: u64,
    pub extra: u64,
    pub changed: u64,
    /// The first of those.
    pub differences: Vec<RowDifference>,
    pub repaired: u64,
    pub not_repaired_because: BTreeSet<String>,
    /// Rows that differ while the sink, which is stopped, has changes of them to take.
    pub waiting: u64,
    /// Rows that differed, and were neither seen to be equal nor proved wrong.
    pub unsettled: u64,
    pub unsettled_keys: Vec<RowKey>,
    pub unsettled_because: BTreeSet<String>,
    pub omitted_columns: Vec<OmittedColumn>,
    #[serde(rename = "not_compared_because")]
    pub obstacle: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct RowDifference {
    pub fault: DifferenceKind,
    pub key: RowKey,
    pub columns: Vec<String>,
    /// More than one only without a key.
    pub rows: u64,
    pub repaired: bool,
}

/// Columns with their values, in the key's order.
#[derive(Debug)]
pub struct RowKey(pub Vec<(String, String)>);

/// The worst that can be said of a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TableStatus {
    Different,
    NotCompared,
    Unsettled,
    /// Equal but for the columns that were omitted.
    PartlyCompared,
    /// Equal but for rows that the stopped sink has yet to write.
    Waiting,
    Repaired,
    Equal,
}

impl TableReport {
    pub fn new(table: &TableId) -> Self {
        Self { table: table.to_string(), ..Self::default() }
    }

    pub fn differing(&self) -> u64 {
        self.missing + self.extra + self.changed
    }

    pub fn status(&self) -> TableStatus {
        let worst_first = [
            (TableStatus::Different, self.differing() > self.repaired),
            (TableStatus::NotCompared, self.obstacle.is_some()),
            (TableStatus::Unsettled, self.unsettled > 0),
            (TableStatus::PartlyCompared, !self.omitted_columns.is_empty()),
            (TableStatus::Waiting, self.waiting > 0),
            (TableStatus::Repaired, self.repaired > 0),
        ];
        worst_first.into_iter().find(|(_, holds)| *holds).map_or(TableStatus::Equal, |(status, _)| status)
    }

    /// What extra rows that are still there may come from, and what to do. No record tells of either cause.
    pub fn advice(&self) -> Option<&'static str> {
        let has_extra_rows = self.extra > 0 && self.repaired == 0 && self.not_repaired_because.is_empty();
        has_extra_rows.then_some(
            "old rows stay in the replica when the source's table is dropped and made again, or replaced by a renamed \
             one; stop the sink, and verify with --repair to remove them",
        )
    }

    pub(super) fn count_of(&mut self, fault: DifferenceKind) -> &mut u64 {
        match fault {
            DifferenceKind::Missing => &mut self.missing,
            DifferenceKind::Extra => &mut self.extra,
            DifferenceKind::Changed => &mut self.changed,
        }
    }
}

impl Serialize for RowKey {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(column, value)| (column, value)))
    }
}

/// As PostgreSQL shows a key: `(region, id)=(EU, 7)`.
impl fmt::Display for RowKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (columns, values): (Vec<_>, Vec<_>) = self.0.iter().map(|(column, value)| (&**column, &**value)).unzip();
        write!(f, "({})=({})", columns.join(", "), values.join(", "))
    }
}

impl fmt::Display for TableStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Different => "different",
            Self::NotCompared => "not compared",
            Self::Unsettled => "unsettled",
            Self::PartlyCompared => "partly compared",
            Self::Waiting => "waiting",
            Self::Repaired => "repaired",
            Self::Equal => "equal",
        })
    }
}
