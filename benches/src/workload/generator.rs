//! Draws a workload's changes, and puts markers among them.

use std::collections::VecDeque;

use fastrand::Rng;

use super::{Change, Op, Pattern, Position, Workload};

const SEED: u64 = 20_200_311;
const HOT_KEYS: usize = 100;
/// Enough to tell progress to a fraction of a percent, and few enough to count many times a second.
const MARKERS: usize = 500;
const LARGEST_TRANSACTION: usize = 5;

pub struct Generator {
    workload: Workload,
    rng: Rng,
    drawn: usize,
    tables: Vec<Table>,
    ready: VecDeque<Change>,
    position: Position,
    left_in_transaction: usize,
}

#[derive(Clone)]
struct Table {
    last_id: i64,
    live: Vec<i64>,
    partitions: Vec<Partition>,
}

#[derive(Clone, Default)]
struct Partition {
    changes: usize,
    markers: usize,
}

impl Generator {
    pub fn new(workload: Workload) -> Self {
        let table = Table { last_id: 0, live: Vec::new(), partitions: vec![Partition::default(); workload.partitions] };
        Self {
            tables: vec![table; workload.tables],
            workload,
            rng: Rng::with_seed(SEED),
            drawn: 0,
            ready: VecDeque::new(),
            position: Position {
                transaction: 754_000,
                order: 0,
                lsn: 2_269_800_664,
                previous_commit: None,
                commit_micros: 1_767_225_600_000_000,
            },
            left_in_transaction: 0,
        }
    }

    fn draw(&mut self) {
        self.drawn += 1;
        let table = self.rng.usize(..self.tables.len());
        let (op, id) = self.choose(table);
        let is_bad = self.workload.bad_row_every.is_some_and(|every| self.drawn.is_multiple_of(every));
        let partition = self.emit(table, id, op, is_bad);
        if self.workload.pattern == Pattern::Inserts {
            return;
        }

        // In the middle of each interval, so that the count errs as often to one side as to the other.
        let interval = self.workload.changes.div_ceil(MARKERS);
        let changes = &mut self.tables[table].partitions[partition].changes;
        *changes += 1;
        if *changes % interval == interval / 2 {
            self.mark(table, partition);
        }
        if self.drawn == self.workload.changes {
            for table in 0..self.workload.tables {
                (0..self.workload.partitions).for_each(|partition| self.mark(table, partition));
            }
        }
    }

    fn choose(&mut self, table: usize) -> (Op, i64) {
        let insert = self.insert();
        let Table { last_id, live, .. } = &mut self.tables[table];
        let op = match (self.workload.pattern, self.rng.u8(..100)) {
            (Pattern::Mixed, 0..45) if !live.is_empty() => Op::Update,
            (Pattern::Mixed, 45..60) if !live.is_empty() => Op::Delete,
            (Pattern::HotKeys, _) if live.len() == HOT_KEYS => Op::Update,
            _ => insert,
        };
        let id = match op {
            Op::Update => live[self.rng.usize(..live.len())],
            Op::Delete => live.swap_remove(self.rng.usize(..live.len())),
            Op::Read | Op::Insert => {
                *last_id += 1;
                live.push(*last_id);
                *last_id
            }
        };
        (op, id)
    }

    fn insert(&self) -> Op {
        if self.workload.pattern == Pattern::Snapshot { Op::Read } else { Op::Insert }
    }

    fn mark(&mut self, table: usize, partition: usize) {
        let markers = &mut self.tables[table].partitions[partition].markers;
        *markers += 1;
        let id = partition as i64 - (*markers * self.workload.partitions) as i64;
        self.emit(table, id, self.insert(), false);
    }

    /// Returns the partition that the key belongs to.
    fn emit(&mut self, table: usize, id: i64, op: Op, is_bad: bool) -> usize {
        // A whole snapshot has one position.
        if op != Op::Read {
            self.advance();
        }
        let partition = id.rem_euclid(self.workload.partitions as i64) as usize;
        let (seed, position) = (self.rng.u64(..), self.position);
        self.ready.push_back(Change { table, partition, id, op, seed, is_bad, position });
        partition
    }

    fn advance(&mut self) {
        self.position.lsn += 8 * self.rng.i64(16..32);
        if self.left_in_transaction == 0 {
            self.left_in_transaction = self.rng.usize(1..=LARGEST_TRANSACTION);
            self.position.transaction += 1;
            self.position.order = 0;
            self.position.previous_commit = Some(self.position.lsn);
            self.position.commit_micros += self.rng.i64(100..1_000);
        }
        self.left_in_transaction -= 1;
        self.position.order += 1;
    }
}

impl Iterator for Generator {
    type Item = Change;

    fn next(&mut self) -> Option<Change> {
        if self.ready.is_empty() && self.drawn < self.workload.changes {
            self.draw();
        }
        self.ready.pop_front()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{HashMap, HashSet};

    use super::*;
    use crate::scenario::{Scenario, Size};

    #[test]
    fn only_rows_that_exist_are_updated_or_deleted() {
        let mut rows = HashSet::new();
        for change in Scenario::Tables.workload(Size::Quick).stream() {
            let key = (change.table, change.id);
            assert!(match change.op {
                Op::Read | Op::Insert => rows.insert(key),
                Op::Update => rows.contains(&key),
                Op::Delete => rows.remove(&key),
            });
        }
    }

    #[test]
    fn every_partition_ends_with_a_marker() {
        let stream = Scenario::ManyPartitions.workload(Size::Quick).stream();
        let last: HashMap<_, _> = stream.map(|change| (change.partition, change)).collect();
        assert_eq!(last.values().filter(|change| change.is_marker()).count(), 40);
    }
}
