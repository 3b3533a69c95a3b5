//! The messages that a queue or a webhook has had.

use std::collections::{HashMap, HashSet};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::workload::Workload;

/// When each key was first seen somewhere.
pub type Sightings = HashMap<i64, Instant>;

/// Bodies are parsed only after the clock has stopped.
#[derive(Default)]
pub struct Arrivals(Vec<(Instant, Vec<u8>)>);

#[derive(Deserialize)]
struct Message {
    id: String,
    data: Data,
}

#[derive(Deserialize)]
struct Data {
    key: Key,
}

#[derive(Deserialize)]
struct Key {
    id: i64,
}

impl Arrivals {
    pub fn push(&mut self, body: Vec<u8>) {
        self.0.push((Instant::now(), body));
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn mean_bytes(&self) -> f64 {
        self.0.iter().map(|(_, body)| body.len()).sum::<usize>() as f64 / self.count() as f64
    }

    /// Requires exactly one message, with an id of its own, for each sound row of a workload that changes no row twice.
    pub fn check(&self, workload: &Workload) -> Result<Sightings> {
        let (mut ids, mut sightings) = (HashSet::new(), Sightings::new());
        for (at, body) in &self.0 {
            let Message { id, data: Data { key } } = serde_json::from_slice(body).context("a message is malformed")?;
            ensure!(sightings.insert(key.id, *at).is_none(), "row {} has arrived twice", key.id);
            ensure!(ids.insert(id), "row {} has the message id of another", key.id);
        }
        let mut rows = 0;
        for change in workload.stream().filter(|change| !change.is_bad) {
            ensure!(sightings.contains_key(&change.id), "row {} has not arrived", change.id);
            rows += 1;
        }
        ensure!(rows == self.count(), "{} messages have arrived for {rows} rows", self.count());
        Ok(sightings)
    }
}
