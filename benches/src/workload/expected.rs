//! What a stream of changes must leave behind, worked out without any sink.

use std::collections::{BTreeSet, HashMap};

use md5::{Digest, Md5};

use super::{Change, Layout, Op, Workload};

#[derive(Debug, Default, PartialEq)]
pub struct Expected {
    /// With the markers.
    pub changes: usize,
    pub markers: usize,
    pub tombstones: usize,
    /// The keys of the rows that must become dead letters.
    pub refused: BTreeSet<i64>,
    pub tables: Vec<Checksum>,
}

/// Of a table, in whatever order its rows are.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Checksum {
    pub rows: i64,
    /// The sum of the first 32 bits of each row's MD5, taken of its values with `|` between them.
    pub digest: i64,
}

impl Expected {
    pub fn of(workload: &Workload) -> Self {
        Self::after(workload.stream(), workload.layout, workload.tables)
    }

    fn after(changes: impl IntoIterator<Item = Change>, layout: Layout, tables: usize) -> Self {
        let mut expected = Self { tables: vec![Checksum::default(); tables], ..Self::default() };
        let mut rows = HashMap::new();
        for change in changes {
            expected.changes += 1;
            expected.markers += usize::from(change.is_marker());
            if change.op == Op::Delete {
                expected.tombstones += 1;
                rows.remove(&(change.table, change.id));
            } else if change.is_bad {
                expected.refused.insert(change.id);
            } else {
                rows.insert((change.table, change.id), change);
            }
        }
        for change in rows.values() {
            let text: Vec<_> = layout.values(change).map(|value| value.to_string()).collect();
            let [a, b, c, d, ..]: [u8; 16] = Md5::digest(text.join("|")).into();
            let checksum = &mut expected.tables[change.table];
            checksum.rows += 1;
            checksum.digest += i64::from(u32::from_be_bytes([a, b, c, d]));
        }
        expected
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::Position;

    fn change(op: Op, id: i64, seed: u64) -> Change {
        let position = Position { transaction: 1, order: 1, lsn: 1, previous_commit: None, commit_micros: 1 };
        Change { table: 0, partition: 0, id, op, seed, is_bad: false, position }
    }

    fn after(changes: &[Change]) -> Expected {
        Expected::after(changes.iter().copied(), Layout::Payment, 1)
    }

    #[test]
    fn only_the_last_change_of_a_row_counts() {
        let history =
            [change(Op::Insert, 1, 10), change(Op::Insert, 2, 11), change(Op::Update, 1, 12), change(Op::Delete, 2, 0)];
        assert_eq!(after(&history).tables, after(&[change(Op::Read, 1, 12)]).tables);
        assert_ne!(after(&history).tables, after(&[change(Op::Read, 1, 10)]).tables);
    }

    #[test]
    fn a_bad_row_is_refused_and_not_stored() {
        let expected = after(&[Change { is_bad: true, ..change(Op::Read, 7, 1) }]);
        assert_eq!((expected.refused, expected.tables), (BTreeSet::from([7]), vec![Checksum::default()]));
    }
}
