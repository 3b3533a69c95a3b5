//! The replica's tables: what they are, what they lack, and how a source table maps onto one.

pub mod catalog;
pub mod declared_type;
pub mod evolve;
pub mod mapping;
pub mod own_columns;
pub mod plan;
pub mod target_types;
pub mod types;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use deltafan_core::{Failure, Table};

use self::mapping::Mapping;
use self::plan::ColumnCoverage;
use crate::connection::Transaction;
use crate::replica::Replica;

/// A source that alters its tables for ever must not fill our memory.
const MAX_CACHED_SHAPES: usize = 8_192;

type Cache = HashMap<(Arc<Table>, ColumnCoverage), Arc<Mapping>>;

/// The mappings made so far. A table may be altered by hand at any time, so whatever was done with one counts only
/// once [`confirm`](Self::confirm) has passed it.
#[derive(Debug, Default)]
pub struct MappingCache(Mutex<Cache>);

impl MappingCache {
    /// The mapping for a shape. Making one may create or alter its target.
    pub async fn get(
        &self,
        replica: &Replica,
        table: &Arc<Table>,
        coverage: ColumnCoverage,
    ) -> Result<Arc<Mapping>, Failure> {
        let shape = (Arc::clone(table), coverage);
        if let Some(mapping) = self.cache().get(&shape) {
            return Ok(Arc::clone(mapping));
        }
        let mapping = Arc::new(evolve::map(replica, table, coverage).await?);
        let mut cache = self.cache();
        // The target may just have been altered, and older shapes have to see that.
        cache.retain(|_, older| {
            older.target.name != mapping.target.name || older.target.fingerprint == mapping.target.fingerprint
        });
        if cache.len() >= MAX_CACHED_SHAPES {
            cache.clear();
        }
        cache.insert(shape, Arc::clone(&mapping));
        Ok(mapping)
    }

    pub fn has(&self, table: &Arc<Table>, coverage: ColumnCoverage) -> bool {
        self.cache().contains_key(&(Arc::clone(table), coverage))
    }

    /// Whether the tables are still as these mappings found them. Those that are not are forgotten.
    ///
    /// It is asked after the writes, whose locks keep the answer true until the commit.
    pub async fn confirm(&self, tx: &mut Transaction<'_>, used: &[&Mapping]) -> Result<bool, Failure> {
        if used.is_empty() {
            return Ok(true);
        }
        let names: Vec<_> = used.iter().map(|mapping| &mapping.target.name).collect();
        let mut confirmed = true;
        for (mapping, now) in used.iter().zip(catalog::fingerprints(tx, &names).await?) {
            if now.as_ref() != Some(&mapping.target.fingerprint) {
                self.cache().retain(|_, cached| !std::ptr::eq(&**cached, *mapping));
                confirmed = false;
            }
        }
        Ok(confirmed)
    }

    fn cache(&self) -> MutexGuard<'_, Cache> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
