//! Partitioned source tables.
//!
//! Debezium's snapshot sends a partitioned table's rows under its own name, and again under each partition's. Changes
//! then come under only one of the two, as the publication says, and the other copy goes stale. No record says that a
//! table is a partition, but the snapshots of a table's partitions add up to its own.

use std::collections::BTreeSet;

use deltafan_core::{Failure, is_numbered_partition};

use super::checksum::decompose;
use super::is_initial_snapshot;
use crate::code;
use crate::connection::Transaction;
use crate::metadata::source_states::{self, SourceState, declare_ordinary};
use crate::metadata::table_sources;
use crate::names::SourceId;
use crate::replica::Replica;
use crate::schema::catalog::Target;
use crate::write::table_batch::BatchEntry;

/// Two tables with the same rows may be a table and its only filled partition, or a table and its copy. Only the
/// names can tell which.
const WORDS_FOR_A_COPY: [&str; 10] =
    ["archive", "backup", "bak", "clone", "copy", "history", "new", "old", "temp", "tmp"];

const PUBLISH_VIA_ROOT: &str = "set the connector's publish.via.partition.root=true, and at the source run: ALTER \
    PUBLICATION dbz_publication SET (publish_via_partition_root = true); (with your publication.name). Then name the \
    partitions in exclude_tables, drop their tables here, and run `deltafan backfill` for the table";

/// A table whose snapshot is a part of another's.
struct PartitionMatch<'a> {
    partition: &'a SourceState,
    root: &'a SourceState,
    /// Whether it has all of the root's rows, as a copy would too.
    is_all: bool,
}

/// Blocks if a table goes stale because its changes come under its partitions' names. Otherwise removes the
/// partitions' copies of its rows, once it is clear that they will not change.
pub async fn reconcile(
    tx: &mut Transaction<'_>,
    replica: &Replica,
    similar: &[SourceState],
    key_length: usize,
) -> Result<(), Failure> {
    let parts = parts(similar);
    for root in similar.iter().filter(|root| !parts.iter().any(|part| part.partition.source == root.source)) {
        if let Some(live) = live_partition(replica, root, similar, &parts) {
            return Err(stale_root(&root.source, &live.source, &root.source));
        }
    }

    let mut removed = BTreeSet::new();
    for &PartitionMatch { partition, root, is_all } in &parts {
        // While the snapshots are still being read, a root can look like a part of one of its own partitions.
        let is_named = is_named_as_partition(&partition.source, &root.source);
        let is_stale = !partition.has_streamed && (root.has_streamed || (replica.publishes_via_root && is_named));
        if !is_stale || partition.partition_of.is_some() || partition.shares_rows_with(root) {
            continue;
        }
        // Only PostgreSQL's snapshots have an LSN, and only they send a row twice.
        let is_twice_sent = root.snapshot_lsn > Some(0);
        let is_certain = match is_all {
            // A partitioned table's key includes its partition key.
            true => {
                let is_numbered = is_numbered_partition(partition.source.name(), root.source.name());
                root.has_streamed && is_numbered && (replica.publishes_via_root || key_length > 1)
            }
            // Tenants' schemas have small tables of like rows.
            false => is_named || partition.source.shares_schema_with(&root.source),
        };
        if is_twice_sent && is_certain && !partition.had_rows {
            if removed.insert(&partition.source) {
                remove(tx, replica, partition, root).await?;
            }
        } else if is_twice_sent && root.has_streamed {
            replica.warnings.once(&format!(
                "{partition} had only rows of {root} in the snapshot: if it is a partition of that table, its copy here \
                 gets no changes, so name it in exclude_tables and drop it",
                partition = partition.source.plain(),
                root = root.source.plain()
            ));
        }
    }
    Ok(())
}

/// A partition that has had changes, of a table that has had none since its snapshot.
fn live_partition<'a>(
    replica: &Replica,
    root: &SourceState,
    similar: &'a [SourceState],
    parts: &[PartitionMatch<'a>],
) -> Option<&'a SourceState> {
    if root.has_streamed || root.is_ordinary || root.target.is_none() || root.snapshot.rows == 0 {
        return None;
    }
    let own_parts = || parts.iter().filter(|part| part.root.source == root.source);
    let is_live = |other: &&SourceState| {
        other.has_streamed && other.target.is_some() && !other.is_ordinary && !other.shares_rows_with(root)
    };
    // A partition that was empty at the snapshot, or was made later.
    let is_later_partition = |other: &&SourceState| {
        let is_alike = || BTreeSet::from_iter(other.column_names()) == BTreeSet::from_iter(root.column_names());
        let is_numbered = root.snapshot_lsn > Some(0)
            && !other.had_rows
            && is_numbered_partition(other.source.name(), root.source.name());
        let is_like_the_others = own_parts().any(|part| {
            is_named_as_partition(&other.source, &root.source)
                || !(part.is_all || is_named_as_partition(&part.partition.source, &root.source))
        });
        other.snapshot_lsn.is_none() && !replica.publishes_via_root && (is_numbered || is_like_the_others) && is_alike()
    };
    let known = own_parts().map(|part| part.partition).find(is_live);
    known.or_else(|| similar.iter().filter(is_live).find(is_later_partition))
}

/// The parts among tables with like columns, those of the largest roots first.
fn parts(similar: &[SourceState]) -> Vec<PartitionMatch<'_>> {
    let is_kept = |state: &SourceState| state.target.is_some() || state.partition_of.is_some();
    let mut tables: Vec<_> =
        similar.iter().filter(|state| state.snapshot.rows > 0 && !state.is_ordinary && is_kept(state)).collect();
    tables.sort_by_key(|state| (-state.snapshot.rows, state.source.name().len()));
    let terms = decompose(&Vec::from_iter(tables.iter().map(|state| &state.snapshot)));
    let has_duplicate = |own| terms.iter().filter(|&other| other == own).count() > 1;

    let mut parts = Vec::new();
    for (&root, of_root) in tables.iter().zip(&terms).filter(|(root, _)| root.target.is_some()) {
        for (&partition, own) in tables.iter().zip(&terms).filter(|(_, own)| own.is_subset(of_root)) {
            let is_all = own.len() == of_root.len();
            let is_copy = |table: &SourceState, own| has_word_for_a_copy(table.source.name()) && has_duplicate(own);
            let is_part = match is_all {
                true => is_named_as_partition(&partition.source, &root.source),
                false => !is_copy(partition, own) && !is_copy(root, of_root),
            };
            parts.extend(is_part.then_some(PartitionMatch { partition, root, is_all }));
        }
    }
    parts
}

/// Whether a name is that of the root with a suffix, as `payments_2026` is.
pub fn is_named_as_partition(partition: &SourceId, root: &SourceId) -> bool {
    let suffix = partition.name().strip_prefix(root.name());
    suffix.is_some_and(|suffix| suffix.starts_with(|c: char| !c.is_alphabetic()) && !has_word_for_a_copy(suffix))
}

fn has_word_for_a_copy(name: &str) -> bool {
    name.split(|c: char| !c.is_alphabetic()).any(|word| WORDS_FOR_A_COPY.iter().any(|it| it.eq_ignore_ascii_case(word)))
}

async fn remove(
    tx: &mut Transaction<'_>,
    replica: &Replica,
    partition: &SourceState,
    root: &SourceState,
) -> Result<(), Failure> {
    let Some(name) = partition.target.as_ref().map(|target| &target.name) else { return Ok(()) };
    // Rows that others wrote are not ours to remove.
    if table_sources::other(tx, name, &partition.source).await?.is_some() {
        return Ok(());
    }
    let mut is_dropped = false;
    if partition.is_created {
        // It fails if a view has been built on the table.
        tx.savepoint().await?;
        let dropped = tx.script(&format!("DROP TABLE {name}")).await;
        is_dropped = tx.release_or_rollback(dropped).await?.is_none();
    }
    if !is_dropped && let Some(target) = Target::describe(tx, name).await? {
        tx.script(&format!("DELETE FROM {}", target.own_rows())).await?;
    }
    let state = SourceState { partition_of: Some(root.source.clone()), ..partition.clone() };
    tx.send(source_states::save(&replica.owner, &state)).await?;
    tracing::warn!(
        sink = replica.owner.sink,
        fix = format!("if it is not, run `deltafan verify --repair` after: {}", declare_ordinary(&partition.source)),
        "{} is a partition of {}, which has its rows, so {} is {}",
        partition.source.plain(),
        root.source.plain(),
        name.plain(),
        if is_dropped { "dropped" } else { "emptied" }
    );
    Ok(())
}

/// Whether the replica has a table's snapshot rows from another table, so that writing them could only undo changes.
///
/// That is so where the replica is partitioned as the source is, and changes have followed the other's snapshot.
pub fn is_redundant(state: &SourceState, similar: &[SourceState], key_length: usize) -> Result<bool, Failure> {
    let name = |state: &SourceState| state.target.as_ref().map(|target| target.name.clone());
    let mut overlapping = similar.iter().filter(|other| {
        other.snapshot_lsn == state.snapshot_lsn && other.shares_rows_with(state) && name(other) != name(state)
    });
    if key_length == 0
        && !state.is_ordinary
        && let Some(other) = overlapping.clone().find(|other| !other.is_ordinary)
    {
        let (own, other) = (state.source.plain(), other.source.plain());
        let message = format!(
            "{own} and {other} are a table and its partition here and have no key, so the snapshot would add each row \
             twice"
        );
        return Err(Failure::blocked(code::PARTITIONED_TABLE, message).with_fix(format!(
            "use a connector with publish.via.partition.root=true, name the partitions in exclude_tables, and rewind \
             the sink to the start. If the two are unrelated at the source, run: {}",
            declare_ordinary(&state.source)
        )));
    }
    let is_ahead = |other: &SourceState| other.has_streamed && !other.is_ordinary && other.snapshot_lsn > Some(0);
    Ok(state.partition_of.is_some() || (!state.is_ordinary && !state.has_streamed && overlapping.any(is_ahead)))
}

/// Blocks on a change of a table whose rows were removed as a partition's.
pub fn ensure_no_own_changes(state: &SourceState, entries: &[BatchEntry<'_>]) -> Result<(), Failure> {
    let is_all_snapshot = || entries.iter().all(is_initial_snapshot);
    let Some(root) = state.partition_of.as_ref().filter(|_| !is_all_snapshot()) else { return Ok(()) };
    let (partition, root) = (state.source.plain(), root.plain());
    let message = format!(
        "{partition} was taken for a partition of {root}, but has changes under its own name: it was detached, an \
         incremental snapshot names it, or the publication does not follow publish.via.partition.root"
    );
    Err(Failure::blocked(code::PARTITIONED_TABLE, message).with_fix(format!(
        "if it is still a partition, {PUBLISH_VIA_ROOT}. If it is a table of its own, run: {} and then mend both tables \
         with `deltafan verify --repair`",
        declare_ordinary(&state.source)
    )))
}

/// Either table can be declared ordinary, but only one that has a state.
pub fn stale_root(root: &SourceId, partition: &SourceId, with_state: &SourceId) -> Failure {
    let message = format!(
        "{} would never change again: it seems to be partitioned, and without publish.via.partition.root its changes \
         come under its partitions' names, such as {}",
        root.plain(),
        partition.plain()
    );
    Failure::blocked(code::PARTITIONED_TABLE, message).with_fix(format!(
        "{PUBLISH_VIA_ROOT}. To keep the partitions as tables instead, drop {} here and name it in exclude_tables. If it \
         is not partitioned, run: {}",
        root.plain(),
        declare_ordinary(with_state)
    ))
}
