//! The tables that the source has dropped or renamed, of which no record tells the sink.

use std::collections::{BTreeMap, BTreeSet};

use deltafan_core::{Failure, Table, TableId};
use deltafan_debezium::topic_name;
use deltafan_engine::ports::Extents;
use deltafan_postgres::verify::SourceTable;

use super::Verifier;

impl Verifier<'_> {
    /// What to say of each table that the topics or the replica know, but that is not `stored`.
    pub(super) async fn dropped_tables(
        &self,
        (prefix, is_rerouted): (&str, bool),
        stored: &[SourceTable],
        sampled: impl Iterator<Item = &TableId>,
        extents: &Extents,
    ) -> Result<BTreeMap<TableId, String>, Failure> {
        let database = self.comparison.source_database().await?;
        let id =
            |schema: &str, name: &str| TableId { database: database.clone(), schema: schema.into(), name: name.into() };
        let mut written = self.comparison.written_tables(prefix, &database).await?;
        written
            .retain(|id| is_rerouted || self.config.subscription.patterns.matches(&self.decoding.topic_of(prefix, id)));
        let mut known: BTreeSet<_> = sampled.map(|table| id(&table.schema, &table.name)).chain(written).collect();
        let ids = known.iter().chain(stored.iter().map(|table| &table.id));
        let explained: BTreeSet<_> = ids.map(|id| self.decoding.topic_of(prefix, id)).collect();

        // Once its records have expired, only a topic's name may tell of its table.
        let delimiter = self.decoding.delimiter();
        let head = topic_name(&format!("{prefix}{delimiter}"));
        let others = extents.keys().map(|partition| &*partition.topic).filter(|topic| !explained.contains(*topic));
        let names = others.filter_map(|topic| topic.strip_prefix(&head)?.split_once(delimiter));
        known.extend(names.filter(|(_, name)| !name.contains('.')).map(|(schema, name)| id(schema, name)));
        for table in stored {
            known.remove(&table.id);
        }

        let (backlog, mut dropped_tables) = (self.backlog(extents).await?, BTreeMap::new());
        for id in known.into_iter().filter(|id| self.selection.wants_table(id)) {
            let topic = self.decoding.topic_of(prefix, &id);
            // The sink has taken all of its records. If that has left no row, as of a dropped partition, all is well.
            let mut partitions = extents.iter().filter(|(partition, _)| *partition.topic == topic);
            let is_taken = partitions.clone().next().is_none()
                || (partitions.clone().any(|(_, extent)| extent.end.0 > 0)
                    && partitions.all(|(partition, _)| !backlog.contains_key(partition)));
            let table = Table { source_name: prefix.into(), id, ..Table::default() };
            let advice = match self.comparison.target_with_rows(&table).await? {
                Some(target) => format!(
                    "the source has dropped or renamed it, and its old rows stay in the replica's {target}; drop that \
                     table or delete those rows, or keep them by naming it in exclude_tables; after a rename, run \
                     `deltafan backfill` for the table under its new name"
                ),
                None if is_taken => continue,
                None => "it has a topic, but the source has dropped or renamed it; if that is meant, name it in \
                         exclude_tables"
                    .into(),
            };
            dropped_tables.insert(table.id, advice);
        }
        Ok(dropped_tables)
    }
}
