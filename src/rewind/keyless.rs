//! A replica cannot tell a keyless row that it already has from a new one, so going back would double it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use deltafan_core::{Class, Failure, Op, Table, TableId};
use deltafan_engine::dead_letter::ChangeReader;

use super::{Plan, Rewinder};

/// A keyless table, and the topics in which it would be read again.
type Found = (Arc<Table>, BTreeSet<Arc<str>>);

impl Rewinder<'_> {
    /// Adds the tables to be emptied to the plan, or refuses it.
    pub(super) async fn guard_keyless(&self, plan: &mut Plan, may_empty: bool) -> Result<(), Failure> {
        let found = self.keyless_read_again(plan).await?;
        let topics: BTreeSet<_> = found.iter().flat_map(|(_, topics)| topics).collect();
        let from_beginning = |topic: &&Arc<str>| {
            let steps = || plan.moves.iter().filter(|(partition, _)| partition.topic == **topic).map(|(_, step)| step);
            let count = steps().count();
            steps().all(|step| step.to == step.extent.start && step.extent.topic.partitions == count)
        };
        let can_empty = may_empty && topics.iter().all(from_beginning);
        if !found.is_empty() && !can_empty {
            let names: Vec<_> = found.iter().map(|(table, _)| table.id.to_string()).collect();
            let message = format!("going back would double the rows of tables without a key: {}", names.join(", "));
            return Err(Failure::blocked("keyless", message).with_fix(
                "use --to earliest --empty-keyless on their whole topics to empty them and start from the beginning, \
                 or name only other topics with --topic",
            ));
        }
        for (partition, step) in &plan.moves {
            if topics.contains(&partition.topic) && step.extent.start.0 > 0 {
                plan.warnings.push(format!(
                    "{partition} begins at offset {}: emptied rows that came before it will not come back unless \
                     it is filled anew, which `deltafan backfill` does only by a key",
                    step.extent.start
                ));
            }
        }
        plan.empty = found.into_iter().map(|(table, _)| table).collect();
        Ok(())
    }

    async fn keyless_read_again(&self, plan: &Plan) -> Result<Vec<Found>, Failure> {
        let ranges = plan.moves.iter().map(|(partition, step)| (partition.clone(), step.read_again()));
        let mut records = self.cluster.records(&self.sink.group, ranges.collect())?;
        let (mut changes, selection) = (ChangeReader::new(&self.factory.decoding), self.factory.selection(self.sink));
        let mut found = BTreeMap::<(String, TableId), Found>::new();
        while let Some(record) = records.next().await? {
            let change = match changes.of(&record).await {
                Ok(Some(change)) => change,
                Err(failure) if failure.class != Class::Rejected => return Err(failure),
                Ok(None) | Err(_) => continue,
            };
            // A truncate has no key whatever its table, and can be repeated along with all that follows it.
            if change.key.is_empty() && change.op != Op::Truncate && selection.wants(&change) {
                let name = (change.table.source_name.clone(), change.table.id.clone());
                found.entry(name).or_insert((change.table, BTreeSet::new())).1.insert(record.origin.partition.topic);
            }
        }
        Ok(found.into_values().collect())
    }
}
