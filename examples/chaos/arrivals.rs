//! What a queue's consumer or a webhook has seen, judged as a receiver that ignores repeated ids would see it.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde_json::Value;

use crate::Result;
use crate::database::{RowName, Versions, read_row};

#[derive(Clone, Default)]
pub struct Arrivals(Arc<Mutex<Received>>);

#[derive(Default)]
pub struct Received {
    ids: HashSet<String>,
    pub versions: Versions,
    pub repeats: usize,
    /// The first arrival that broke a promise.
    violation: Option<String>,
}

impl Arrivals {
    pub fn received(&self) -> MutexGuard<'_, Received> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Received {
    pub fn note(&mut self, body: &[u8]) {
        if let Err(violation) = self.check_order(body) {
            self.violation.get_or_insert_with(|| format!("{violation}: {}", String::from_utf8_lossy(body)));
        }
    }

    /// A row's first arrivals must count its version up from 0. That catches a change that is missing, one that is
    /// early, and one that comes again under another id.
    fn check_order(&mut self, body: &[u8]) -> Result {
        let (id, row, version) = read(body).ok_or("not a change of pgbench's")?;
        if !self.ids.insert(id) {
            self.repeats += 1;
            return Ok(());
        }
        let due = self.versions.get(&row).map_or(0, |last| last + 1);
        // An early delete shows when the update that it has overtaken comes.
        let version = version.unwrap_or(due);
        self.versions.insert(row, version);
        if version == due { Ok(()) } else { Err(format!("version {version} came where {due} was due").into()) }
    }

    pub fn changes(&self) -> usize {
        self.ids.len()
    }

    pub fn expect_in_order(&self) -> Result {
        self.violation.as_deref().map_or(Ok(()), |violation| Err(violation.into()))
    }
}

/// A message's id, row and version.
pub fn read(body: &[u8]) -> Option<(String, RowName, Option<i64>)> {
    let message: Value = serde_json::from_slice(body).ok()?;
    let (row, version) = read_row(&message["data"])?;
    Some((message["id"].as_str()?.into(), row, version))
}
