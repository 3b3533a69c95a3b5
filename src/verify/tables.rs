//! Which of the source's tables a sink reads.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use deltafan_core::{Change, Failure, Position, Table, TableId, Timestamp};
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

/// What the topics' last records show.
#[derive(Default)]
struct Survey {
    /// By the connector's name and the table's.
    samples: BTreeMap<(String, TableId), Sample>,
    /// Of each connector's newest record, by its name.
    positions: BTreeMap<String, (Timestamp, Position)>,
}

/// The tables that the sink reads.
pub struct Tables {
    /// Each in the shape of its newest record, or without columns if it has none.
    pub present: Vec<Arc<Table>>,
    /// Those that the topics know, but the source does not.
    pub gone: BTreeSet<TableId>,
}

impl Verifier<'_> {
    pub(super) async fn tables(&self) -> Result<Tables, Failure> {
        let extents = self.extents().await?;
        let Survey { mut samples, positions } = self.survey(&extents).await?;
        let prefix = self.prefix(&samples).await?;
        if let Some((_, newest)) = positions.get(&prefix) {
            self.ensure_source_has_reached(newest).await?;
        }
        samples.retain(|(source, _), _| *source == prefix);
        // Where the connector chooses other topics, their names say nothing of which tables they carry.
        let is_rerouted = samples.values().any(|sample| sample.is_rerouted);

        let stored = self.comparison.source_tables().await?;
        let mut gone = self.gone(&prefix, &stored, samples.keys().map(|(_, id)| id), &extents).await?;
        gone.retain(|id| self.sink.selection.wants_table(id));

        let read = stored.into_iter().filter_map(|SourceTable { id, is_published }| {
            let topic = self.topic_of(&prefix, &id);
            let has_topic = extents.keys().any(|partition| *partition.topic == topic);
            let is_subscribed = is_rerouted || self.config.subscription.patterns.matches(&topic);
            let sample = samples.remove(&(prefix.clone(), id.clone())).map(|sample| sample.table);
            let (source_name, binary_mode) = (prefix.clone(), self.config.decoding.binary_mode);
            let bare = || Arc::new(Table { source_name, id, binary_mode, ..Table::default() });
            sample.or_else(|| (has_topic || is_published && is_subscribed).then(bare))
        });
        let present: Vec<_> = read.filter(|table| self.sink.selection.wants_table(&table.id)).collect();
        if present.is_empty() {
            return Err(Failure::blocked("no_tables", format!("the sink reads no table of the source {prefix:?}"))
                .with_fix("check --source, source.topics and the sink's tables"));
        }
        let names: Vec<_> = present.iter().map(|table| &table.id).chain(&gone).map(TableId::to_string).collect();
        if let Some(name) = self.request.only.iter().find(|wanted| !names.iter().any(|name| wanted.matches(name))) {
            return Err(Failure::blocked("no_tables", format!("the sink reads no table {name}"))
                .with_fix("write it as the source's schema.table"));
        }
        Ok(Tables { present, gone })
    }

    /// Whether the table was asked for.
    pub(super) fn is_chosen(&self, table: &TableId) -> bool {
        self.request.only.is_empty() || self.request.only.matches(&table.to_string())
    }

    async fn ensure_source_has_reached(&self, newest: &Position) -> Result<(), Failure> {
        if self.comparison.source_position().await?.is_before(newest) {
            let message = "the source's log ends before the topics' newest record, so that came from another server";
            return Err(Failure::blocked("source", message).with_fix(
                "give the database that Debezium reads as --source; if that has moved, let Debezium send a change \
                 from the new server",
            ));
        }
        Ok(())
    }

    /// The tables that have a record or a topic, but are not `stored`.
    async fn gone(
        &self,
        prefix: &str,
        stored: &[SourceTable],
        sampled: impl Iterator<Item = &TableId>,
        extents: &Extents,
    ) -> Result<BTreeSet<TableId>, Failure> {
        let database = self.comparison.source_database().await?;
        let id =
            |schema: &str, name: &str| TableId { database: database.clone(), schema: schema.into(), name: name.into() };
        let mut known: BTreeSet<_> = sampled.map(|table| id(&table.schema, &table.name)).collect();
        let ids = known.iter().chain(stored.iter().map(|table| &table.id));
        let explained: BTreeSet<_> = ids.map(|id| self.topic_of(prefix, id)).collect();

        // Once its records have expired, only a topic's name tells of its table.
        let delimiter = self.config.decoding.delimiter();
        let head = topic_name(&format!("{prefix}{delimiter}"));
        let others = extents.keys().map(|partition| &*partition.topic).filter(|topic| !explained.contains(*topic));
        let names = others.filter_map(|topic| topic.strip_prefix(&head)?.split_once(delimiter));
        known.extend(names.filter(|(_, name)| !name.contains('.')).map(|(schema, name)| id(schema, name)));
        for table in stored {
            known.remove(&table.id);
        }
        Ok(known)
    }

    async fn survey(&self, extents: &Extents) -> Result<Survey, Failure> {
        let mut survey = Survey::default();
        let Survey { samples, positions } = &mut survey;
        let keep_newest = |Change { table, key, after, source, origin, .. }| {
            let is_newest = positions.get(&table.source_name).is_none_or(|(at, _)| *at <= source.committed_at);
            if let Some(position) = source.position.filter(|_| is_newest) {
                positions.insert(table.source_name.clone(), (source.committed_at, position));
            }
            let name = (table.source_name.clone(), table.id.clone());
            // A delete may be known by its key alone, and a truncate has no key whatever its table.
            let is_whole = after.is_some() || (1..table.columns.len()).contains(&key.len());
            if is_whole && samples.get(&name).is_none_or(|known| known.committed_at <= source.committed_at) {
                let is_rerouted = *origin.partition.topic != self.topic_of(&table.source_name, &table.id);
                samples.insert(name, Sample { table, committed_at: source.committed_at, is_rerouted });
            }
        };
        self.newest_changes(extents, keep_newest).await.map(|()| survey)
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

    /// Where Debezium sends a table's changes unless it is told otherwise.
    fn topic_of(&self, prefix: &str, table: &TableId) -> String {
        topic_name(&[prefix, &table.schema, &table.name].join(self.config.decoding.delimiter()))
    }
}
