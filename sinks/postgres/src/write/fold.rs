//! Folds a run of edits into at most one delete and one write for each key.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use deltafan_core::Change;

use super::edit::{Action, Edit, RowAction};
use crate::render::{Cell, Cells};
use crate::schema::mapping::Mapping;

/// What a run of edits does to one row. The parts happen in the order of the fields.
#[derive(Debug)]
pub struct Net<'a> {
    /// The key change for which the stored row's values are kept.
    pub moved_out: Option<&'a Change>,
    /// Also when the key comes back, so that the replica's own columns start afresh as they would across batches.
    pub deleted: bool,
    /// The last change that wrote `cells`, which may have unknown ones.
    pub written: Option<&'a Change>,
    pub soft_deleted: Option<&'a Change>,
    /// At least the key's cells.
    pub cells: Vec<Cell<'a>>,
}

impl Net<'_> {
    pub fn is_partial(&self) -> bool {
        self.cells.contains(&Cell::Unknown)
    }
}

/// Edits of one shape.
pub struct Fold<'a> {
    pub mapping: &'a Mapping,
    pub nets: Vec<Net<'a>>,
    by_key: HashMap<Vec<u8>, usize>,
}

impl<'a> Fold<'a> {
    /// Folds as many of the first edits as can be, and returns the rest.
    pub fn leading(mapping: &'a Mapping, edits: &'a [Edit<'a>]) -> (Self, &'a [Edit<'a>]) {
        let mut fold = Self { mapping, nets: Vec::new(), by_key: HashMap::new() };
        let absorbed = edits.iter().take_while(|edit| match &edit.action {
            Action::Row(shape, cells, action) if std::ptr::eq(*shape, mapping) => {
                fold.absorb(edit.entry.change, cells, action)
            }
            _ => false,
        });
        let rest = &edits[absorbed.count()..];
        (fold, rest)
    }

    /// Takes an edit in, unless it depends on what the table holds after the edits so far.
    fn absorb(&mut self, change: &'a Change, cells: &'a Cells, action: &RowAction) -> bool {
        let net = match action {
            RowAction::MoveIn | RowAction::ReplaceOne { .. } | RowAction::DeleteOne => return false,
            _ => self.net(change, cells),
        };
        let is_gone = net.soft_deleted.is_some() || (net.deleted && net.written.is_none());
        match action {
            RowAction::MoveOut if net.deleted || net.written.is_some() || is_gone => return false,
            RowAction::Patch if is_gone => return false,
            RowAction::Put | RowAction::Patch => {
                for (stored, cell) in net.cells.iter_mut().zip(cells.iter()).filter(|(_, cell)| *cell != Cell::Unknown)
                {
                    *stored = cell;
                }
                (net.written, net.soft_deleted) = (Some(change), None);
            }
            RowAction::SoftDelete => net.soft_deleted = net.soft_deleted.or(Some(change)),
            _ => {
                net.moved_out = net.moved_out.or(matches!(action, RowAction::MoveOut).then_some(change));
                (net.deleted, net.written, net.soft_deleted) = (true, None, None);
            }
        }
        true
    }

    /// The net of a change's key. Without a key, each row has its own.
    fn net(&mut self, change: &Change, cells: &'a Cells) -> &mut Net<'a> {
        if !change.key.is_empty() {
            match self.by_key.entry(change.key_identity()) {
                Entry::Occupied(known) => return &mut self.nets[*known.get()],
                Entry::Vacant(unknown) => unknown.insert(self.nets.len()),
            };
        }
        let (index, cells) = (self.nets.len(), cells.iter().collect());
        self.nets.push(Net { moved_out: None, deleted: false, written: None, soft_deleted: None, cells });
        &mut self.nets[index]
    }
}
