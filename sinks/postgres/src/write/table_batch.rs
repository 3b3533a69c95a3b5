//! A batch, sorted by source table. Foreign keys do not fire, so each table can be written by itself.

use std::collections::BTreeMap;
use std::sync::Arc;

use deltafan_core::{Batch, Change, Class, Failure, Offset, Op, Origin, Partition, Step, Table};
use foldhash::HashSet;

use crate::Config;
use crate::names::{SourceId, routed_name};
use crate::replica::Replica;
use crate::schema::mapping::Mapping;
use crate::schema::plan::ColumnCoverage;

/// For each partition that is read again, as after a rewind, the offset at which new records begin.
pub type RereadOffsets = BTreeMap<Partition, Offset>;

/// One decoded record of a batch.
#[derive(Clone, Copy, Debug)]
pub struct BatchEntry<'a> {
    /// The index among the batch's steps.
    pub step: usize,
    pub change: &'a Change,
    /// Where the record was read, if it is a dead letter.
    pub letter: Option<&'a Origin>,
    /// Whether its topic has other partitions, with which it has no order.
    pub has_other_partitions: bool,
    /// Whether later records of its partition may have been applied already, as after a rewind or in a replay.
    pub is_reread: bool,
}

impl<'a> BatchEntry<'a> {
    pub fn all(batch: &'a Batch, rereads: &RereadOffsets) -> Vec<Self> {
        let divided = batch.advances.iter().filter(|advance| advance.topic_partitions > 1);
        let divided: HashSet<&str> = divided.map(|advance| &*advance.partition.topic).collect();
        let entries = batch.steps.iter().enumerate().filter_map(|(step, record)| {
            let (change, letter) = match record {
                Step::Apply(change) => (change, None),
                Step::Dead { origin, change } => (change.as_ref()?, Some(origin)),
            };
            let has_other_partitions = divided.contains(&*change.origin.partition.topic);
            let is_reread = rereads.get(&change.origin.partition).is_some_and(|until| change.origin.offset < *until);
            Some(Self { step, change, letter, has_other_partitions, is_reread })
        });
        entries.collect()
    }
}

/// The entries of one source table, in order.
pub struct TableBatch<'a> {
    pub source: SourceId,
    /// They end before the first change whose shape cannot be mapped.
    pub entries: Vec<BatchEntry<'a>>,
    /// That change, and the reason.
    pub unmapped: Option<(usize, Failure)>,
    shapes: Vec<(&'a Arc<Table>, Arc<Mapping>)>,
}

impl<'a> TableBatch<'a> {
    /// Sorts entries into table batches and maps their shapes. The order is the same in every process, so that workers
    /// take their locks alike.
    pub async fn all(replica: &Replica, entries: &[BatchEntry<'a>]) -> Result<Vec<Self>, Failure> {
        let (mut table_batches, config) = (BTreeMap::new(), &replica.config);
        for &entry in entries {
            let table = &entry.change.table;
            let table_batch = table_batches
                .entry((routed_name(table, config), &table.source_name))
                .or_insert_with(|| Self::new(table, config));
            if table_batch.unmapped.is_some() {
                continue;
            }
            // A truncate's record has no key, so a table made from it would be wrong.
            if entry.letter.is_none() && entry.change.op != Op::Truncate && table_batch.mapping(table).is_none() {
                match replica.mappings.get(replica, table, ColumnCoverage::of(entry.change)).await {
                    Ok(mapping) => table_batch.shapes.push((table, mapping)),
                    Err(failure) if failure.class == Class::Outage => return Err(failure),
                    Err(failure) => {
                        table_batch.unmapped = Some((entry.step, failure));
                        continue;
                    }
                }
            }
            table_batch.entries.push(entry);
        }
        Ok(table_batches.into_values().collect())
    }

    fn new(table: &Table, config: &Config) -> Self {
        Self { source: SourceId::routed(table, config), entries: Vec::new(), unmapped: None, shapes: Vec::new() }
    }

    pub fn mapping(&self, table: &Arc<Table>) -> Option<&Mapping> {
        let is_same = |known: &Arc<Table>| Arc::ptr_eq(known, table) || known == table;
        self.shapes.iter().rfind(|(known, _)| is_same(known)).map(|(_, mapping)| &**mapping)
    }

    pub fn mappings(&self) -> impl Iterator<Item = &Mapping> {
        self.shapes.iter().map(|(_, mapping)| &**mapping)
    }
}
