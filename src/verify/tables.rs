//! Which of the source's tables a sink reads.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use deltafan_core::{Change, Failure, Table, TableId, Timestamp};
use deltafan_postgres::verify::SourceTable;

use super::Verifier;
use super::topics::Extents;
use crate::debezium::topic_name;

/// The newest row of a table that the topics hold.
struct Sample {
    table: Arc<Table>,
    committed_at: Timestamp,
    is_rerouted: bool,
}

impl Verifier<'_> {
    /// Each in the shape of its newest record, or without columns if it has none.
    pub(super) async fn tables(&self) -> Result<Vec<Arc<Table>>, Failure> {
        let extents = self.extents().await?;
        let mut samples = self.samples(&extents).await?;
        let prefix = self.prefix(&samples).await?;
        samples.retain(|(source, _), _| *source == prefix);
        // Where the connector chooses other topics, their names say nothing of which tables they carry.
        let is_rerouted = samples.values().any(|sample| sample.is_rerouted);

        let read = self.comparison.source_tables().await?.into_iter().filter_map(|SourceTable { id, is_published }| {
            let topic = topic_of(&prefix, &id);
            let has_topic = extents.keys().any(|partition| *partition.topic == topic);
            let is_subscribed = is_rerouted || self.config.subscription.patterns.matches(&topic);
            let sample = samples.remove(&(prefix.clone(), id.clone())).map(|sample| sample.table);
            let (source_name, binary_mode) = (prefix.clone(), self.config.decoding.binary_mode);
            let bare = || Arc::new(Table { source_name, id, columns: Vec::new(), key: Vec::new(), binary_mode });
            sample.or_else(|| (has_topic || is_published && is_subscribed).then(bare))
        });
        let tables: Vec<_> = read.filter(|table| self.sink.selection.wants_table(&table.id)).collect();
        if tables.is_empty() {
            return Err(Failure::blocked("no_tables", format!("the sink reads no table of the source {prefix:?}"))
                .with_fix("check --source, source.topics and the sink's tables"));
        }
        Ok(tables)
    }

    /// The tables that were asked for.
    pub(super) fn chosen<'t>(&self, tables: &'t [Arc<Table>]) -> Result<Vec<&'t Arc<Table>>, Failure> {
        let only = &self.request.only;
        if let Some(name) = only.iter().find(|name| !tables.iter().any(|table| name.matches(&table.id.to_string()))) {
            return Err(Failure::blocked("no_tables", format!("the sink reads no table {name}"))
                .with_fix("write it as the source's schema.table"));
        }
        Ok(tables.iter().filter(|table| only.is_empty() || only.matches(&table.id.to_string())).collect())
    }

    /// By the connector's name and the table's.
    async fn samples(&self, extents: &Extents) -> Result<BTreeMap<(String, TableId), Sample>, Failure> {
        let mut samples = BTreeMap::<_, Sample>::new();
        let keep_newest = |Change { table, key, after, source, origin, .. }| {
            let name = (table.source_name.clone(), table.id.clone());
            // A delete may be known by its key alone, and a truncate has no key whatever its table.
            let is_whole = after.is_some() || (1..table.columns.len()).contains(&key.len());
            if is_whole && samples.get(&name).is_none_or(|known| known.committed_at <= source.committed_at) {
                let is_rerouted = *origin.partition.topic != topic_of(&table.source_name, &table.id);
                samples.insert(name, Sample { table, committed_at: source.committed_at, is_rerouted });
            }
        };
        self.newest_changes(extents, keep_newest).await.map(|()| samples)
    }

    /// The `topic.prefix` of the connector that reads the source.
    async fn prefix(&self, samples: &BTreeMap<(String, TableId), Sample>) -> Result<String, Failure> {
        if let Some(prefix) = &self.request.topic_prefix {
            return Ok(prefix.clone());
        }
        let database = self.comparison.source_database().await?;
        let of_database = samples.keys().filter(|(_, table)| table.database == database);
        let mut prefixes: BTreeSet<_> = of_database.map(|(prefix, _)| prefix.as_str()).collect();
        if let Some((_, table)) = samples.keys().next().filter(|_| prefixes.is_empty()) {
            let message =
                format!("the source is the database {database:?}, but the topics are of {:?}", table.database);
            return Err(Failure::blocked("source", message).with_fix("check --source, or give --topic-prefix"));
        }
        if prefixes.is_empty() {
            let heads = self.config.subscription.patterns.iter().filter_map(|topic| topic.as_str().split_once('.'));
            prefixes = match &self.config.decoding.topic_prefix {
                Some(prefix) => [prefix.as_str()].into(),
                None => heads.map(|(head, _)| head).filter(|head| !head.contains('*')).collect(),
            };
        }
        match Vec::from_iter(prefixes).as_slice() {
            [prefix] => Ok((*prefix).to_owned()),
            _ => Err(Failure::blocked("source", "the topics do not tell which connector reads this source")
                .with_fix("give its topic.prefix with --topic-prefix")),
        }
    }
}

/// Where Debezium sends a table's changes unless it is told otherwise.
fn topic_of(prefix: &str, table: &TableId) -> String {
    topic_name(&format!("{prefix}.{table}"))
}
