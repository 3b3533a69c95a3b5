//! Looks up some of a batch's keys in the replica.

use deltafan_core::{Change, Failure};
use sqlx::AssertSqlSafe;
use sqlx::postgres::PgArguments;

use crate::connection::Transaction;
use crate::names::TableName;
use crate::render::{Cell, Cells};
use crate::replica::Replica;
use crate::schema::mapping::Mapping;
use crate::write::row_arrays::{RowArrays, same_key};
use crate::write::table_batch::{BatchEntry, TableBatch};

/// The most keys of one table that are looked up. What has happened to a table shows in most of its rows.
pub const SAMPLE_SIZE: usize = 64;
/// The server's time for planning a query grows faster than the query.
const SAMPLES_IN_A_QUERY: usize = 100;

/// Changes of one shape.
pub struct Sample<'a> {
    pub mapping: &'a Mapping,
    pub entries: Vec<BatchEntry<'a>>,
}

impl<'a> Sample<'a> {
    /// Some of the entries that pass, spread evenly from the first, whose shape they have.
    pub fn of(
        table_batch: &'a TableBatch<'a>,
        entries: &[BatchEntry<'a>],
        test: impl Fn(&Change) -> bool,
    ) -> Option<Self> {
        let passed: Vec<_> = entries.iter().filter(|entry| test(entry.change)).collect();
        let mapping = table_batch.mapping(&passed.first()?.change.table)?;
        let spread = passed.iter().step_by(passed.len().div_ceil(SAMPLE_SIZE)).map(|&&entry| entry);
        let has_shape =
            |it: &BatchEntry<'_>| table_batch.mapping(&it.change.table).is_some_and(|it| std::ptr::eq(it, mapping));
        Some(Self { mapping, entries: spread.filter(has_shape).collect() })
    }

    /// The condition that a table has a live row under a key.
    pub fn is_stored_in(&self, table: &TableName) -> String {
        let (key, is_live) = (same_key(&self.mapping.key()), self.mapping.is_live());
        format!("EXISTS (SELECT FROM {table} AS t WHERE {key} AND {is_live})")
    }

    /// The first entry whose key, as a row of `s`, meets a condition.
    pub async fn first_matching(
        &self,
        tx: &mut Transaction<'_>,
        replica: &Replica,
        condition: String,
    ) -> Result<Option<BatchEntry<'a>>, Failure> {
        Ok(matching(tx, replica, &[(self, condition)]).await?.into_iter().flatten().next())
    }

    /// The entries whose keys the target can hold, and those keys.
    fn keys(&self, replica: &Replica) -> (Vec<BatchEntry<'a>>, Vec<Cells>) {
        let key_of = |entry: &BatchEntry<'a>| Cells::new(self.mapping, entry.change, None, &replica.config).ok();
        self.entries.iter().filter_map(|entry| Some((*entry, key_of(entry)?))).unzip()
    }
}

/// For each sample, the entries whose keys, as the rows of `s`, meet its condition.
pub async fn matching<'a>(
    tx: &mut Transaction<'_>,
    replica: &Replica,
    samples: &[(&Sample<'a>, String)],
) -> Result<Vec<Vec<BatchEntry<'a>>>, Failure> {
    let mut found = Vec::new();
    for samples in samples.chunks(SAMPLES_IN_A_QUERY) {
        let (mut asked, mut selects, mut arguments) = (Vec::new(), Vec::new(), PgArguments::default());
        for (place, (sample, condition)) in samples.iter().enumerate() {
            let (entries, keys) = sample.keys(replica);
            let keys: Vec<Vec<Cell<'_>>> = keys.iter().map(|cells| cells.iter().collect()).collect();
            let s = RowArrays::bind_to(&mut arguments, &sample.mapping.key(), &keys)?;
            selects.push(format!("SELECT ARRAY(SELECT {condition} FROM {s}), {place}"));
            asked.push(entries);
        }
        let query = sqlx::query_with(AssertSqlSafe(selects.join(" UNION ALL ") + " ORDER BY 2"), arguments);
        let answers: Vec<(Vec<bool>,)> = tx.fetch(query).await?;
        found.extend(asked.into_iter().zip(answers).map(|(entries, (matches,))| {
            entries.into_iter().zip(matches).filter_map(|(entry, matches)| matches.then_some(entry)).collect()
        }));
    }
    Ok(found)
}
