//! The promises about a stream sink's transaction messages.

use std::ops::Range;

use deltafan_core::Message;
use serde_json::Value;

use super::Checker;
use crate::simulation::workload::{Kind, Serial};

/// The changes in a transaction's message.
pub fn serials_of(message: &Message) -> Vec<Serial> {
    let body: Value = serde_json::from_slice(&message.body).unwrap();
    body["data"]["changes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["data"]["after"]["serial"].as_i64().unwrap())
        .collect()
}

impl Checker {
    fn transaction_of(&self, serial: Serial) -> Range<Serial> {
        let commits = &self.workload.commits;
        let index = commits.partition_point(|&end| end as Serial <= serial);
        index.checked_sub(1).map_or(0, |before| commits[before] as Serial)..commits[index] as Serial
    }

    pub(super) fn is_in_refused_transaction(&self, serial: Serial) -> bool {
        !self.workload.commits.is_empty()
            && self.transaction_of(serial).any(|other| self.workload.changes[other as usize].kind == Kind::Refused)
    }

    pub fn deliver_transaction(&mut self, message: &Message) {
        let (serials, body) = (serials_of(message), serde_json::from_slice::<Value>(&message.body).unwrap());
        let (whole, part, is_last) =
            (self.transaction_of(serials[0]), &body["data"]["part"], body["data"]["last"] == true);
        let mut sorted = serials.clone();
        sorted.sort_unstable();
        let is_new = serials.iter().any(|serial| !self.delivered.contains_key(serial));
        let is_settled = |serial| self.delivered.contains_key(&serial) || self.lettered.contains(&serial);
        let overtakes = is_new && !(0..whole.start).all(is_settled);
        self.delivered.extend(serials.iter().map(|serial| (*serial, message.change.id())));

        let violation = if !sorted.is_sorted_by(|a, b| a < b) || !serials.iter().all(|serial| whole.contains(serial)) {
            "is not of one transaction"
        } else if *part == 1 && is_last && !sorted.into_iter().eq(whole.clone()) {
            "lacks some of its transaction's changes"
        } else if is_last && !whole.clone().all(|serial| self.delivered.contains_key(&serial)) {
            "ends a transaction whose other parts have not all come"
        } else if overtakes {
            "has overtaken an earlier transaction"
        } else {
            return;
        };
        self.violate(format!("the message of {serials:?}, part {part} of {whole:?}, {violation}"));
    }
}
