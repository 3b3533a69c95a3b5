//! Which of the source's tables a sink reads.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use deltafan_core::{Change, Failure, Position, Table, TableId, Timestamp};
use deltafan_engine::ports::Extents;
use deltafan_postgres::verify::SourceTable;

use super::Verifier;

const UNPUBLISHED: &str = "no publication has it, as when a table is dropped and made again, so the replica keeps its \
                           old rows and gets no change; run ALTER PUBLICATION … ADD TABLE at the source, then verify \
                           with --repair, or name it in exclude_tables";
const SECOND_COPY: &str = "it is a partition whose changes come under its parent's name, so its own table in the \
                           replica is an outdated copy; drop that, or name it in exclude_tables";

/// The newest row of a table that the topics hold.
struct Sample {
    table: Arc<Table>,
    committed_at: Timestamp,
    is_rerouted: bool,
}

/// What the topics' last records show.
#[derive(Default)]
struct NewestRecords {
    /// By the connector's name and the table's.
    samples: BTreeMap<(String, TableId), Sample>,
    /// Of each connector's newest record, by its name.
    positions: BTreeMap<String, (Timestamp, Position)>,
}

/// The tables that the sink reads.
pub struct Tables {
    /// Each in the shape of its newest record, or without columns if it has none.
    pub present: Vec<Arc<Table>>,
    /// Those that cannot be compared whatever they hold, each with the cause and the fix.
    pub not_comparable: BTreeMap<TableId, String>,
}

impl Verifier<'_> {
    pub(super) async fn tables(&self) -> Result<Tables, Failure> {
        let extents = self.extents().await?;
        let NewestRecords { mut samples, positions } = self.newest_records(&extents).await?;
        let prefix = self.prefix(&samples).await?;
        if let Some((_, newest)) = positions.get(&prefix) {
            self.ensure_source_has_reached(newest).await?;
        }
        samples.retain(|(source, _), _| *source == prefix);
        // Where the connector chooses other topics, their names say nothing of which tables they carry.
        let is_rerouted = samples.values().any(|sample| sample.is_rerouted);

        let stored = self.comparison.source_tables().await?;
        let mut not_comparable =
            self.dropped_tables((&prefix, is_rerouted), &stored, samples.keys().map(|(_, id)| id), &extents).await?;

        // Without publish.via.partition.root, a partitioned table's changes come under its partitions' names.
        let published = stored.iter().filter(|table| table.is_published);
        let streamed: BTreeSet<_> = published.flat_map(|table| table.ancestors.iter().chain([&table.id])).collect();
        let mut read = BTreeMap::new();
        for SourceTable { id, is_published, .. } in stored.iter().filter(|it| self.selection.wants_table(&it.id)) {
            let topic = self.decoding.topic_of(&prefix, id);
            let has_topic = extents.keys().any(|partition| *partition.topic == topic);
            let is_subscribed = is_rerouted || self.config.subscription.patterns.matches(&topic);
            let sample = samples.remove(&(prefix.clone(), id.clone())).map(|sample| sample.table);
            let (source_name, binary_mode) = (prefix.clone(), self.decoding.binary_mode);
            let bare = || Arc::new(Table { source_name, id: id.clone(), binary_mode, ..Table::default() });
            read.extend(sample.or_else(|| (has_topic || *is_published && is_subscribed).then(bare)).map(|it| (id, it)));
        }
        let mut present = Vec::new();
        for (stored, table) in stored.iter().filter_map(|stored| Some((stored, read.get(&stored.id)?))) {
            if self.is_compared_with_parent(stored, table, &read).await? {
                continue;
            }
            if streamed.contains(&stored.id) {
                present.push(table.clone());
            } else {
                let is_copy = stored.ancestors.iter().any(|id| streamed.contains(id));
                not_comparable.insert(stored.id.clone(), if is_copy { SECOND_COPY } else { UNPUBLISHED }.into());
            }
        }
        if present.is_empty() && not_comparable.is_empty() {
            return Err(Failure::blocked("no_tables", format!("the sink reads no table of the source {prefix:?}"))
                .with_fix("check --source, source.topics and the sink's tables"));
        }
        let names: Vec<_> =
            present.iter().map(|table| &table.id).chain(not_comparable.keys()).map(TableId::to_string).collect();
        if let Some(name) = self.request.only.iter().find(|wanted| !names.iter().any(|name| wanted.matches(name))) {
            return Err(Failure::blocked("no_tables", format!("the sink reads no table {name}"))
                .with_fix("write it as the source's schema.table"));
        }
        Ok(Tables { present, not_comparable })
    }

    /// Whether it is a partition of a table that the sink reads, and the replica has no second copy of its rows.
    async fn is_compared_with_parent(
        &self,
        stored: &SourceTable,
        table: &Table,
        read: &BTreeMap<&TableId, Arc<Table>>,
    ) -> Result<bool, Failure> {
        let parents: Vec<_> = stored.ancestors.iter().filter_map(|id| read.get(id)).collect();
        for parent in &parents {
            if self.comparison.target_includes(parent, table).await? {
                return Ok(true);
            }
        }
        Ok(!parents.is_empty() && self.comparison.target_with_rows(table).await?.is_none())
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

    async fn newest_records(&self, extents: &Extents) -> Result<NewestRecords, Failure> {
        let mut newest_records = NewestRecords::default();
        let NewestRecords { samples, positions } = &mut newest_records;
        let keep_newest = |Change { table, key, after, source, origin, .. }| {
            let is_newest = positions.get(&table.source_name).is_none_or(|(at, _)| *at <= source.committed_at);
            if let Some(position) = source.position.filter(|_| is_newest) {
                positions.insert(table.source_name.clone(), (source.committed_at, position));
            }
            let name = (table.source_name.clone(), table.id.clone());
            // A delete may be known by its key alone, and a truncate has no key whatever its table.
            let is_whole = after.is_some() || (1..table.columns.len()).contains(&key.len());
            if is_whole && samples.get(&name).is_none_or(|known| known.committed_at <= source.committed_at) {
                let is_rerouted = *origin.partition.topic != self.decoding.topic_of(&table.source_name, &table.id);
                samples.insert(name, Sample { table, committed_at: source.committed_at, is_rerouted });
            }
        };
        self.newest_changes(extents, keep_newest).await.map(|()| newest_records)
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
            prefixes.extend(self.config.topic_prefix());
        }
        match Vec::from_iter(prefixes).as_slice() {
            [prefix] => Ok((*prefix).to_owned()),
            _ => Err(Failure::blocked("source", "the topics do not tell which connector reads this source")
                .with_fix("give its topic.prefix with --topic-prefix")),
        }
    }
}
