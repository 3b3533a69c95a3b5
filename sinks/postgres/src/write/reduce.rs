//! Reduces a run of edits into at most one delete and one write for each key.

use std::collections::hash_map::Entry;

use deltafan_core::{Change, Op, RowKey};
use foldhash::{HashMap, HashMapExt};

use super::edit::{Edit, EditAction, RowAction};
use super::key_overlap::may_meet_another_row;
use crate::render::{Cell, Cells};
use crate::schema::mapping::Mapping;

/// What a run of edits does to one row. The parts happen in the order of the fields.
#[derive(Debug, Default)]
pub struct NetChange<'a> {
    /// The key change for which the stored row's values are kept.
    pub moved_out: Option<&'a Change>,
    /// Also when the key comes back, so that the replica's own columns start afresh as they would across batches.
    pub deleted: bool,
    /// Whether only a key change deletes it. Its new half may be stored already, under a key that is equal.
    pub spares_respelled: bool,
    /// The last change that wrote `cells`, which may have unknown ones.
    pub written: Option<&'a Change>,
    pub soft_deleted: Option<&'a Change>,
    /// Whether its first change adds the row, so that none should be stored.
    pub is_new: bool,
    /// Whether a key change writes it without a delete of this key before.
    pub moved_in: bool,
    /// Whether its first change has no order with those of the key's other spellings, and is no key change.
    pub is_unordered: bool,
    /// The row that it adds under a key which may not be unique, and that no other row may therefore have.
    pub added: Option<&'a Cells>,
    /// At least the key's cells.
    pub cells: Vec<Cell<'a>>,
}

impl NetChange<'_> {
    pub fn is_partial(&self) -> bool {
        self.cells.contains(&Cell::Unknown)
    }
}

/// Edits of one shape.
pub struct Reduction<'a> {
    pub mapping: &'a Mapping,
    pub nets: Vec<NetChange<'a>>,
    by_key: HashMap<RowKey<'a>, usize>,
}

impl<'a> Reduction<'a> {
    /// Reduces as many of the first edits as can be, and returns the rest.
    pub fn leading(mapping: &'a Mapping, edits: &'a [Edit<'a>]) -> (Self, &'a [Edit<'a>]) {
        let mut reduction =
            Self { mapping, nets: Vec::with_capacity(edits.len()), by_key: HashMap::with_capacity(edits.len()) };
        let absorbed = edits.iter().enumerate().take_while(|(index, edit)| match &edit.action {
            // Its old row is compared with the table, which must hold the edits so far.
            _ if *index > 0 && edit.expected.is_some() => false,
            EditAction::Row(shape, cells, action) if std::ptr::eq(*shape, mapping) => {
                reduction.absorb(edit, cells, action)
            }
            _ => false,
        });
        let rest = &edits[absorbed.count()..];
        (reduction, rest)
    }

    /// Takes an edit in, unless it depends on what the table holds after the edits so far.
    fn absorb(&mut self, edit: &Edit<'a>, cells: &'a Cells, action: &RowAction) -> bool {
        let change = edit.entry.change;
        let net = match action {
            RowAction::KeyChangeInsert | RowAction::ReplaceOne { .. } | RowAction::DeleteOne => return false,
            _ => self.net(edit, cells),
        };
        let is_gone = net.soft_deleted.is_some() || (net.deleted && net.written.is_none());
        match action {
            RowAction::KeyChangeDelete if net.deleted || net.written.is_some() || is_gone => return false,
            RowAction::PartialUpdate if is_gone => return false,
            // The row before it has to be stored, to be compared with.
            RowAction::Upsert if net.written.is_some() && may_meet_another_row(change) => return false,
            RowAction::Upsert | RowAction::PartialUpdate => {
                if !is_gone && may_meet_another_row(change) {
                    net.added = Some(cells);
                }
                for (stored, cell) in net.cells.iter_mut().zip(cells.iter()).filter(|(_, cell)| *cell != Cell::Unknown)
                {
                    *stored = cell;
                }
                net.moved_in |= change.rekeyed && !net.deleted;
                (net.written, net.soft_deleted) = (Some(change), None);
            }
            RowAction::SoftDelete => net.soft_deleted = net.soft_deleted.or(Some(change)),
            _ => {
                net.moved_out = net.moved_out.or(matches!(action, RowAction::KeyChangeDelete).then_some(change));
                net.spares_respelled =
                    change.rekeyed && net.written.is_none() && (net.spares_respelled || !net.deleted);
                (net.deleted, net.written, net.soft_deleted) = (true, None, None);
            }
        }
        true
    }

    /// The net of a change's key. Without a key, each row has its own.
    fn net(&mut self, edit: &Edit<'a>, cells: &'a Cells) -> &mut NetChange<'a> {
        let change = edit.entry.change;
        if !change.key.is_empty() {
            match self.by_key.entry(change.row_key()) {
                Entry::Occupied(known) => return &mut self.nets[*known.get()],
                Entry::Vacant(unknown) => unknown.insert(self.nets.len()),
            };
        }
        let (index, cells) = (self.nets.len(), cells.iter().collect());
        let is_new = matches!(change.op, Op::Insert | Op::Snapshot);
        self.nets.push(NetChange {
            is_new,
            is_unordered: edit.entry.has_other_partitions && !change.rekeyed,
            cells,
            ..NetChange::default()
        });
        &mut self.nets[index]
    }
}
