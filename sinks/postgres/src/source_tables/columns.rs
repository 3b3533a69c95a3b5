//! Columns that a source table has sent, and sends no longer.

use std::collections::{BTreeMap, HashSet};

use deltafan_core::{Change, Class, Failure, Op, Position, Table, Value};

use super::{has_same_shape, is_snapshot};
use crate::code;
use crate::connection::Transaction;
use crate::metadata::source_states::{SentColumn, SourceState};
use crate::names::Ident;
use crate::replica::Replica;
use crate::schema::catalog::TargetColumn;
use crate::schema::mapping::Mapping;
use crate::write::table_batch::{BatchEntry, TableBatch};
use crate::write::unsent_column;

/// Adds the columns of the entries' rows to those that were sent.
pub fn record(sent: &mut Vec<SentColumn>, entries: &[BatchEntry<'_>]) {
    for (first, _) in runs(entries) {
        record_row(sent, first);
    }
}

/// The runs of entries that have one shape and are all of a snapshot or all not, each after its first row's change.
fn runs<'e, 'a>(entries: &'e [BatchEntry<'a>]) -> impl Iterator<Item = (&'a Change, &'e [BatchEntry<'a>])> {
    let runs = entries.chunk_by(|a, b| has_same_shape(a, b) && is_snapshot(a) == is_snapshot(b));
    runs.filter_map(|run| Some((run.iter().find(|entry| entry.change.after.is_some())?.change, run)))
}

fn record_row(sent: &mut Vec<SentColumn>, change: &Change) {
    let is_streamed = change.op != Op::Snapshot;
    for (place, column) in change.table.columns.iter().enumerate() {
        let is_same = |known: &SentColumn| known.name == column.name;
        let usual = Some(place).filter(|&place| sent.get(place).is_some_and(is_same));
        match usual.or_else(|| sent.iter().position(is_same)) {
            Some(place) => sent[place].was_streamed |= is_streamed,
            None => {
                sent.push(SentColumn { name: column.name.clone(), since: sort_key(change), was_streamed: is_streamed })
            }
        }
    }
}

/// Text that sorts changes in the source's order. Some sources tell the time only in whole seconds.
fn sort_key(change: &Change) -> String {
    let micros = change.source.committed_at.unix_micros().max(0);
    let (seconds, fraction) = (micros / 1_000_000, micros % 1_000_000);
    match &change.source.position {
        Some(position) => format!("{seconds:014} {position}"),
        None => format!("{seconds:014} {fraction:06}"),
    }
}

/// Empties, in the rows that a table batch has written, the columns that their changes no longer have. Returns the step
/// that must not be applied instead, if an empty column might be wrong too.
pub async fn clear_unsent(
    tx: &mut Transaction<'_>,
    replica: &Replica,
    table_batch: &TableBatch<'_>,
    state: &SourceState,
) -> Result<Option<(usize, Failure)>, Failure> {
    let mut sent = state.columns.clone();
    let mut outdated: Vec<(&Mapping, &TargetColumn, Vec<&BatchEntry<'_>>)> = Vec::new();
    for (first, run) in runs(&table_batch.entries) {
        let table = &first.table;
        record_row(&mut sent, first);
        let Some(mapping) = table_batch.mapping(table) else { continue };
        if !state.is_merged {
            warn_of_new_order(replica, &sent, first);
        }
        if sent.len() == table.columns.len() {
            continue;
        }
        for column in sent.iter().filter(|column| table.index_of(&column.name).is_none()) {
            let name = Ident::for_source(&column.name, &replica.config)?;
            let is_written = mapping.columns.iter().any(|mapped| *mapped.name() == name);
            let stored =
                mapping.target.column(&name).filter(|it| !is_written && !it.is_generated && !it.is_identifying);
            let Some(stored) = stored else { continue };
            // A change from before the column was added says nothing about it.
            let rows = run.iter().filter(|entry| entry.letter.is_none() && entry.change.after.is_some());
            let rows: Vec<_> = rows.filter(|entry| sort_key(entry.change) >= column.since).collect();
            if let Some(entry) = rows.first().filter(|_| !state.is_merged) {
                if !column.was_streamed && leaves_out_generated_columns(entry.change) {
                    return Ok(Some((entry.step, only_in_snapshots(table, mapping, stored))));
                }
                if rows.last().is_some_and(|entry| sort_key(entry.change) > column.since) {
                    replica.warnings.once(&no_longer_sent(table, mapping, stored));
                }
            }
            match outdated.iter_mut().find(|(shape, it, _)| std::ptr::eq(*shape, mapping) && it.name == name) {
                Some((.., known)) => known.extend(rows),
                None => outdated.push((mapping, stored, rows)),
            }
        }
    }
    if state.had_rows && !replica.config.merge_tables {
        warn_of_unknown_columns(replica, table_batch, &sent);
    }

    let last_steps = if outdated.is_empty() { HashSet::new() } else { last_steps(table_batch) };
    for (mapping, column, mut rows) in outdated {
        rows.retain(|entry| last_steps.contains(&entry.step));
        if let refusal @ Some(_) = find_lost_value(tx, replica, mapping, column, &rows).await? {
            return Ok(refusal);
        }
        let rows: Vec<_> = rows.iter().map(|entry| entry.change).collect();
        unsent_column::clear(tx, &replica.config, mapping, column, &rows)
            .await
            .map_err(|it| uncleared(it, mapping, column))?;
    }
    Ok(None)
}

/// A large value that an update leaves out is not NULL. If the replica has none, it is still in the former column.
async fn find_lost_value(
    tx: &mut Transaction<'_>,
    replica: &Replica,
    mapping: &Mapping,
    former: &TargetColumn,
    rows: &[&BatchEntry<'_>],
) -> Result<Option<(usize, Failure)>, Failure> {
    let mut by_column = BTreeMap::<_, Vec<_>>::new();
    for entry in rows.iter().filter(|entry| !entry.change.key.is_empty()) {
        let cells = entry.change.table.columns.iter().zip(entry.change.after.iter().flatten());
        for (column, _) in cells.filter(|(_, value)| **value == Value::Unchanged) {
            by_column.entry(&column.name).or_default().push(entry);
        }
    }
    for (name, entries) in by_column {
        let Some(column) = mapping.target.column(&Ident::for_source(name, &replica.config)?) else { continue };
        let changes = Vec::from_iter(entries.iter().map(|entry| entry.change));
        if unsent_column::has_only_former(tx, &replica.config, mapping, (former, column), &changes).await? {
            return Ok(entries.first().map(|entry| (entry.step, renamed(mapping, former, column))));
        }
    }
    Ok(None)
}

/// The steps whose rows no later change of the table batch overwrites.
fn last_steps(table_batch: &TableBatch<'_>) -> HashSet<usize> {
    let mut later = HashSet::new();
    let rows = table_batch.entries.iter().rev().filter(|entry| entry.letter.is_none() && entry.change.after.is_some());
    let last = rows.filter(|entry| entry.change.key.is_empty() || later.insert(entry.change.key_identity()));
    last.map(|entry| entry.step).collect()
}

/// PostgreSQL's stream does, before version 18. Without a position, the source is unknown.
fn leaves_out_generated_columns(change: &Change) -> bool {
    change.op != Op::Snapshot && matches!(change.source.position, Some(Position::Wal { .. }) | None)
}

/// PostgreSQL cannot move a column, so columns that came together keep their order for as long as they exist.
fn warn_of_new_order(replica: &Replica, sent: &[SentColumn], change: &Change) {
    let table = &change.table;
    let is_as_before = sent.iter().zip(&table.columns).all(|(known, column)| known.name == column.name);
    let Some(oldest) = sent.first().filter(|_| !is_as_before) else { return };
    let places = sent.iter().filter(|it| it.since == oldest.since).filter_map(|column| table.index_of(&column.name));
    if matches!(change.source.position, Some(Position::Wal { .. })) && !places.is_sorted() {
        replica.warnings.once(&format!(
            "{} sends its columns in another order than at first, so the table or a column was dropped and made again, \
             or renamed: the replica may hold rows or values that the source has lost, which `deltafan verify` finds",
            table.id
        ));
    }
}

/// Of rows that were there before the state began, it is not known which columns the source filled. The sink creates
/// no defaults, so a column that has one is the replica's own.
fn warn_of_unknown_columns(replica: &Replica, table_batch: &TableBatch<'_>, sent: &[SentColumn]) {
    let Some(mapping) = table_batch.mappings().last().filter(|_| !sent.is_empty()) else { return };
    let sent: Vec<_> = sent.iter().filter_map(|column| Ident::for_source(&column.name, &replica.config).ok()).collect();
    let is_mapped = |name| mapping.columns.iter().any(|column| column.name() == name);
    let is_known = |name| sent.contains(name) || is_mapped(name) || mapping.own_columns.contains(name);
    for column in mapping.target.columns.iter().filter(|it| !it.has_default && !it.is_generated && !is_known(&it.name))
    {
        replica.warnings.once(&format!(
            "{} has the column {}, which the sink has no record of writing, and leaves as it is: if it is generated at \
             the source, or was dropped or renamed there, its values are out of date, so compute it here or drop it",
            mapping.target.name.plain(),
            column.name
        ));
    }
}

fn no_longer_sent(table: &Table, mapping: &Mapping, column: &TargetColumn) -> String {
    let (target, name) = (&mapping.target.name, &column.name);
    format!(
        "the changes of {} no longer have the column {name}, which was dropped, renamed or left out by a rule or the \
         connector: it is cleared in each row that changes. If it was renamed, `deltafan backfill` fills the new one. \
         To remove it, run: ALTER TABLE {target} DROP COLUMN {name};",
        table.id
    )
}

fn only_in_snapshots(table: &Table, mapping: &Mapping, column: &TargetColumn) -> Failure {
    let (target, name, ty) = (&mapping.target.name, &column.name, &column.declared);
    let message = format!(
        "the column {name} of {} is in its snapshot but in none of its changes, as a generated column is, so its value \
         is unknown",
        table.id
    );
    Failure::blocked(code::GENERATED_COLUMN, message).with_fix(format!(
        "let the replica compute it, with the source's expression: ALTER TABLE {target} DROP COLUMN {name}, ADD COLUMN \
         {name} {ty} GENERATED ALWAYS AS (<expression>) STORED; or, if it was dropped or renamed or is not needed, run: \
         ALTER TABLE {target} DROP COLUMN {name};"
    ))
}

fn renamed(mapping: &Mapping, former: &TargetColumn, column: &TargetColumn) -> Failure {
    let (target, old, new) = (&mapping.target.name, &former.name, &column.name);
    let message = format!(
        "an update of {} leaves out {new} as unchanged, which is empty here, and {old} is no longer sent: the column \
         seems to have been renamed",
        target.plain()
    );
    Failure::blocked(code::SCHEMA, message).with_fix(format!(
        "run: UPDATE {target} SET {new} = {old} WHERE {new} IS NULL; ALTER TABLE {target} DROP COLUMN {old};"
    ))
}

fn uncleared(failure: Failure, mapping: &Mapping, column: &TargetColumn) -> Failure {
    if failure.class == Class::Outage {
        return failure;
    }
    let (target, name) = (&mapping.target.name, &column.name);
    let message =
        format!("{} has the column {name}, which is no longer sent and cannot be cleared: {failure}", target.plain());
    Failure::blocked(code::SCHEMA, message).with_fix(format!("run: ALTER TABLE {target} DROP COLUMN {name};"))
}
