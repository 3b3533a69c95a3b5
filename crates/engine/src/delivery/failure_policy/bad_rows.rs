//! The rows whose last change became a dead letter because the destination fails on that row alone.
//!
//! Their later changes need no new proof, which a sink with no other traffic could not find.

use std::collections::HashMap;
use std::hash::BuildHasher;

use deltafan_core::{Change, Failure};

use crate::delivery::window::Arrival;

const MAX_ROWS: usize = 4096;

/// By a hash of the row: the failure's code, and the newest arrival at the time of the letter.
#[derive(Default)]
pub struct BadRows(HashMap<u64, (&'static str, Arrival)>);

impl BadRows {
    pub fn insert(&mut self, change: &Change, failure: &Failure, newest: Arrival) {
        if self.0.len() >= MAX_ROWS {
            self.0.clear();
        }
        self.0.extend(self.name_of(change).map(|row| (row, (failure.code, newest))));
    }

    pub fn remove(&mut self, change: &Change) {
        if !self.0.is_empty() {
            self.name_of(change).and_then(|row| self.0.remove(&row));
        }
    }

    /// If the row has failed like this before, the arrival up to which its changes have waited behind that.
    pub fn known_until(&self, change: &Change, failure: &Failure) -> Option<Arrival> {
        self.0.get(&self.name_of(change)?).filter(|(code, _)| *code == failure.code).map(|(_, newest)| *newest)
    }

    fn name_of(&self, change: &Change) -> Option<u64> {
        (!change.key.is_empty()).then(|| self.0.hasher().hash_one((&change.table.id, change.key_identity())))
    }
}
