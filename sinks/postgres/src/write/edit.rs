//! Decides what each change does to its table, and refuses all that can be refused without asking the server.

use deltafan_core::{Change, Class, Failure, Op};

use super::table_batch::{BatchEntry, TableBatch};
use super::{KEYLESS_REFILL, Refusals, padded_key};
use crate::metadata::letter_notes::TableNotes;
use crate::names::join;
use crate::render::Cells;
use crate::schema::mapping::Mapping;
use crate::{Config, Deletes, Mode, Truncates, code};

const MISSING_VALUE_FIX: &str = "fetch the row again with `deltafan backfill --where`; REPLICA IDENTITY FULL on the \
    source table prevents this";

pub struct Edit<'a> {
    pub entry: BatchEntry<'a>,
    pub action: EditAction<'a>,
    /// The row that must be stored, for a delete whose key may be padding.
    pub expected: Option<Cells>,
}

pub enum EditAction<'a> {
    Truncate,
    /// With the new row, or for a delete what identifies the old one.
    Row(&'a Mapping, Cells, RowAction),
}

pub enum RowAction {
    /// Inserts or replaces a whole row.
    Upsert,
    /// Updates the known cells of a row that must exist.
    PartialUpdate,
    /// Inserts the new half of a key change, with the unknown cells taken from the old half.
    KeyChangeInsert,
    /// Deletes the old half of a key change, and keeps its values.
    KeyChangeDelete,
    Delete,
    SoftDelete,
    /// Updates one row of a table without a key that equals `old`.
    ReplaceOne {
        old: Cells,
    },
    /// Deletes, or soft-deletes, one equal row of a table without a key.
    DeleteOne,
}

impl<'a> Edit<'a> {
    fn new(entry: BatchEntry<'a>, action: EditAction<'a>, config: &Config) -> Result<Self, Failure> {
        let expected = match action {
            EditAction::Row(mapping, ..) => padded_key::expected_row(mapping, entry.change, config)?,
            EditAction::Truncate => None,
        };
        Ok(Self { entry, action, expected })
    }

    pub fn is_row(&self) -> bool {
        matches!(self.action, EditAction::Row(..))
    }

    /// Whether it has to wait for a dead letter of its row, which it would otherwise make obsolete.
    pub fn needs_earlier_changes(&self) -> bool {
        match &self.action {
            EditAction::Row(mapping, _, action) => {
                mapping.history.is_some() || matches!(action, RowAction::PartialUpdate)
            }
            EditAction::Truncate => false,
        }
    }
}

/// Turns a table batch into edits, and brings `notes` up to date as if all of them succeeded.
pub fn edits<'a>(
    table_batch: &'a TableBatch<'a>,
    notes: &mut TableNotes<'a>,
    config: &Config,
    has_replica_role: bool,
) -> Result<Vec<Edit<'a>>, Refusals> {
    let (mut edits, mut refusals) = (Vec::with_capacity(table_batch.entries.len()), Refusals::new());
    for &entry in &table_batch.entries {
        let change = entry.change;
        if let Some(origin) = entry.letter {
            notes.add(origin, change);
            continue;
        }
        let action = match table_batch.mapping(&change.table).filter(|_| change.op != Op::Truncate) {
            Some(mapping) => (mapping.target.ensure_writable(has_replica_role))
                .and_then(|()| row_action(mapping, change, notes, config)),
            None => truncate(entry, notes, config),
        };
        let edit = action.and_then(|action| action.map(|action| Edit::new(entry, action, config)).transpose());
        match edit {
            Ok(None) => {}
            Ok(Some(edit)) => {
                match edit.action {
                    EditAction::Truncate => notes.supersede_all(&change.origin),
                    EditAction::Row(..) => notes.supersede(change),
                }
                edits.push(edit);
            }
            Err(failure) => {
                let is_final = failure.class == Class::Rejected;
                refusals.push((entry.step, failure));
                if !is_final {
                    return Err(refusals);
                }
                notes.add(&change.origin, change);
            }
        }
    }
    refusals.extend(table_batch.unmapped.clone());
    if refusals.is_empty() { Ok(edits) } else { Err(refusals) }
}

fn truncate<'a>(
    entry: BatchEntry<'_>,
    notes: &TableNotes<'_>,
    config: &Config,
) -> Result<Option<EditAction<'a>>, Failure> {
    if config.truncates == Truncates::Ignore {
        return Ok(None);
    }
    if entry.has_other_partitions {
        let table = &entry.change.table.id;
        let message = format!(
            "{table} was truncated, but its topic has several partitions, so which rows came before that is unknown"
        );
        return Err(Failure::blocked(code::TRUNCATE, message).with_fix(
            "set truncates = \"ignore\", then remove the old rows with `deltafan backfill`, or leave them in \
             place; on a topic with one partition truncates are exact",
        ));
    }
    if config.mode == Mode::History && notes.has_any() {
        let message =
            format!("{} was truncated, but its history lacks changes that are dead letters", entry.change.table.id);
        return Err(Failure::blocked(code::TRUNCATE, message).with_fix("replay or discard the table's letters"));
    }
    Ok(Some(EditAction::Truncate))
}

fn row_action<'a>(
    mapping: &'a Mapping,
    change: &Change,
    notes: &TableNotes<'_>,
    config: &Config,
) -> Result<Option<EditAction<'a>>, Failure> {
    // A key change moves a row and deletes nothing, so its old half goes whatever `deletes` says.
    if change.op == Op::Delete && config.deletes == Deletes::Ignore && !change.rekeyed {
        return Ok(None);
    }
    if mapping.history.is_some() && notes.is_behind(change) {
        return Err(behind_dead_letter(mapping, change));
    }
    let new = Cells::new(mapping, change, change.after.as_deref(), config)?;
    if change.table.key.is_empty() && matches!(change.op, Op::Update | Op::Delete) {
        let old = Cells::new(mapping, change, change.before.as_deref(), config)?;
        return match change.op {
            _ if old.is_partial() => Err(no_old_row(change)),
            Op::Delete => Ok(Some(EditAction::Row(mapping, old, RowAction::DeleteOne))),
            _ => Ok(Some(EditAction::Row(mapping, new, RowAction::ReplaceOne { old }))),
        };
    }
    let action = match change.op {
        // Behind a dead letter the stored values may be outdated, and must not be passed on.
        Op::Delete if change.rekeyed && !notes.is_behind(change) => RowAction::KeyChangeDelete,
        Op::Delete if change.rekeyed || config.deletes == Deletes::Apply => RowAction::Delete,
        Op::Delete => RowAction::SoftDelete,
        _ if !new.is_partial() => RowAction::Upsert,
        Op::Insert if change.rekeyed => RowAction::KeyChangeInsert,
        Op::Update if notes.is_behind(change) => return Err(behind_dead_letter(mapping, change)),
        Op::Update => RowAction::PartialUpdate,
        _ => return Err(missing_row(mapping, change)),
    };
    Ok(Some(EditAction::Row(mapping, new, action)))
}

/// Says which columns a change leaves out.
pub fn leaves_out(mapping: &Mapping, change: &Change) -> String {
    let columns = join(change.unchanged().map(|column| format!("{:?}", column.name)), ", ");
    format!("{}: the change leaves out {columns} as unchanged", mapping.target.name.plain())
}

pub fn missing_row(mapping: &Mapping, change: &Change) -> Failure {
    Failure::rejected(code::MISSING_ROW, format!("{}, and no stored row has it", leaves_out(mapping, change)))
        .with_fix(MISSING_VALUE_FIX)
}

pub fn missing_delete(mapping: &Mapping, change: &Change) -> Failure {
    let message = format!("{}, and the delete of its old key has not passed it on", leaves_out(mapping, change));
    Failure::rejected(code::MISSING_DELETE, message)
        .with_fix(format!("replay the letter once that delete is applied; failing that, {MISSING_VALUE_FIX}"))
}

pub fn behind_dead_letter(mapping: &Mapping, change: &Change) -> Failure {
    let need = match mapping.history {
        Some(_) => format!("{}: a history takes a row's versions in order", mapping.target.name.plain()),
        None => leaves_out(mapping, change),
    };
    let message = format!("{need}, and an earlier change of this row is a dead letter");
    Failure::rejected(code::BEHIND_DEAD_LETTER, message).with_fix("replay the row's letters in order")
}

fn no_old_row(change: &Change) -> Failure {
    let table = &change.table.id;
    let message = format!("{table} has no key and the {} has no old row, so the row cannot be found", change.op);
    Failure::rejected(code::NO_OLD_ROW, message)
        .with_fix(format!("give {table} a primary key or REPLICA IDENTITY FULL at the source, and {KEYLESS_REFILL}"))
}
