//! Finds out which tables the source topics hold.
//!
//! It reads them all by itself, so the answer does not depend on the sink's position, its `tables`, or the partitions
//! that this process has been given.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use deltafan_core::{Change, Class, Failure, Offset, Op, Partition, Table, TableId};
use deltafan_debezium::{Decoded, Decoder, Settings, Skip, topic_name};
use tracing::info;

use super::columns::matches_table;
use crate::Subscription;
use crate::pattern::Pattern;
use crate::ports::{Connect, Extent, Kafka, Offsets};

/// How many of each partition's newest records are read first.
const SAMPLE: i64 = 10;

/// What it takes to read a pipeline's topics.
pub struct SourceTopics {
    /// Makes a client, which lasts for one run.
    pub connect: Connect,
    pub subscription: Subscription,
    pub decoding: Settings,
    /// It is named to the brokers, but not joined.
    pub group: String,
}

/// What has been found so far.
#[derive(Clone, Default)]
pub struct KnownTables {
    /// Each shape that a row had.
    pub tables: HashSet<Arc<Table>>,
    /// The tables whose records name them, where a flattened row may have only the name that a router gave it.
    pub named_by_records: HashSet<TableId>,
    /// The topics that have never held a record, with dots between the parts of their names.
    pub unused_topics: Vec<String>,
    /// When the last run ended.
    pub updated_at: Option<Instant>,
}

#[derive(Default)]
pub struct TableDiscovery {
    /// Held for the length of a run. Without it, a run finds nothing.
    sampler: Option<tokio::sync::Mutex<TopicSampler>>,
    known_tables: Mutex<Arc<KnownTables>>,
}

struct TopicSampler {
    source: SourceTopics,
    decoder: Decoder,
    /// The tables that are looked for.
    wanted: Vec<Pattern>,
    /// By topic, whether it may hold tables that its newest records do not show.
    is_mixed: BTreeMap<Arc<str>, bool>,
    /// How far each partition has been sampled, and how far it has been read without a gap.
    sampled: Offsets,
    searched: Offsets,
}

impl KnownTables {
    pub fn has_unused_topic(&self, table: &str) -> bool {
        self.unused_topics.iter().any(|topic| is_named_for(topic, table))
    }

    fn add(&mut self, change: &Change, is_flattened: bool) {
        let table = &change.table;
        let has_two_names = || table.alias.as_ref().is_some_and(|alias| alias.to_string() != table.id.to_string());
        if (!is_flattened || has_two_names()) && !self.named_by_records.contains(&table.id) {
            self.named_by_records.insert(table.id.clone());
        }
        self.tables.insert(table.clone());
    }

    fn has_all(&self, wanted: &[Pattern]) -> bool {
        wanted.iter().all(|pattern| self.tables.iter().any(|table| matches_table(pattern, table)))
    }
}

impl TableDiscovery {
    pub fn new(source: SourceTopics, wanted: Vec<Pattern>) -> Self {
        let (is_mixed, sampled, searched) = Default::default();
        let sampler =
            TopicSampler { decoder: Decoder::new(&source.decoding), source, wanted, is_mixed, sampled, searched };
        Self { sampler: Some(sampler.into()), ..Self::default() }
    }

    pub fn known_tables(&self) -> Arc<KnownTables> {
        self.known_tables.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn has_run_since(&self, at: Instant) -> bool {
        self.known_tables().updated_at.is_some_and(|updated_at| updated_at >= at)
    }

    /// Adds what the topics have gained since the last run. Dropping the call loses nothing.
    pub async fn run(&self) -> Result<(), Failure> {
        let sampler = match &self.sampler {
            Some(sampler) => Some(sampler.lock().await),
            None => None,
        };
        let mut known_tables = KnownTables::clone(&self.known_tables());
        if let Some(mut sampler) = sampler {
            sampler.update(&mut known_tables).await?;
        }
        known_tables.updated_at = Some(Instant::now());
        *self.known_tables.lock().unwrap_or_else(PoisonError::into_inner) = Arc::new(known_tables);
        Ok(())
    }
}

impl TopicSampler {
    async fn update(&mut self, known_tables: &mut KnownTables) -> Result<(), Failure> {
        let cluster = (self.source.connect)()?;
        let topics = self.source.subscription.resolve(&*cluster).await?;
        let extents = cluster.extents(&topics.partitions()).await?;
        let used: HashSet<_> = extents.iter().filter(|(_, all)| all.end > Offset(0)).map(|(it, _)| &it.topic).collect();
        let unused = topics.0.keys().filter(|topic| !used.contains(topic));
        known_tables.unused_topics = unused.map(|topic| self.dotted(topic)).collect();

        let ends = || extents.iter().map(|(partition, extent)| (partition.clone(), extent.end)).collect();
        let newest =
            unread(&extents, &self.sampled).map(|(it, new)| (it, new.start.max(Offset(new.end.0 - SAMPLE))..new.end));
        self.read(&*cluster, newest.collect(), known_tables, |_, _| false).await?;

        let is_mixed = |partition: &Partition| self.is_mixed.get(&partition.topic) != Some(&false);
        let rest: BTreeMap<_, _> = unread(&extents, &self.searched).filter(|(it, _)| is_mixed(it)).collect();
        if !rest.is_empty() && !known_tables.has_all(&self.wanted) {
            info!(partitions = rest.len(), "searching the topics for the tables that the column rules name");
            self.read(&*cluster, rest, known_tables, KnownTables::has_all).await?;
            self.searched = ends();
        }
        self.sampled = ends();
        Ok(())
    }

    /// Reads the ranges, or as much of them as it takes to be done.
    async fn read(
        &mut self,
        cluster: &dyn Kafka,
        ranges: BTreeMap<Partition, Range<Offset>>,
        known_tables: &mut KnownTables,
        is_done: fn(&KnownTables, &[Pattern]) -> bool,
    ) -> Result<(), Failure> {
        let mut records = cluster.records(&self.source.group, ranges)?;
        while let Some(record) = records.next().await? {
            let topic = &record.origin.partition.topic;
            match self.decoder.decode(&record, &mut false).await {
                Ok(Decoded::Change(change)) if change.op != Op::Truncate && change.lists_all_columns() => {
                    let dotted = self.dotted(topic);
                    let is_foreign = change.table.names().any(|name| !is_named_for(&dotted, &name.to_string()));
                    *self.is_mixed.entry(topic.clone()).or_default() |= is_foreign;
                    let known = known_tables.tables.len();
                    known_tables.add(&change, self.decoder.was_flattened());
                    if known_tables.tables.len() > known && is_done(known_tables, &self.wanted) {
                        break;
                    }
                }
                Ok(Decoded::Skip(skip)) if skip != Skip::Tombstone => {
                    self.is_mixed.entry(topic.clone()).or_default();
                }
                Err(failure) if failure.class == Class::Outage => return Err(failure),
                _ => {}
            }
        }
        Ok(())
    }

    fn dotted(&self, topic: &str) -> String {
        topic.replace(self.source.decoding.delimiter(), ".")
    }
}

/// What each partition holds beyond `read`. An offset past the end is that of a topic which has been made again.
fn unread<'a>(
    extents: &'a BTreeMap<Partition, Extent>,
    read: &'a Offsets,
) -> impl Iterator<Item = (Partition, Range<Offset>)> + 'a {
    let range = |(partition, Extent { start, end, .. }): (&Partition, &Extent)| {
        let from = read.get(partition).filter(|offset| (start..=end).contains(offset)).unwrap_or(start);
        (from < end).then(|| (partition.clone(), *from..*end))
    };
    extents.iter().filter_map(range)
}

/// Whether the topic's name ends in `schema.table`.
fn is_named_for(topic: &str, table: &str) -> bool {
    topic.strip_suffix(&topic_name(table)).is_some_and(|prefix| prefix.is_empty() || prefix.ends_with('.'))
}

impl fmt::Debug for TableDiscovery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TableDiscovery").finish_non_exhaustive()
    }
}
