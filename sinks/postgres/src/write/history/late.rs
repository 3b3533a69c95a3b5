//! Changes that may be older than stored versions: those that Debezium sends again, that a rewind reads again or had
//! skipped, and dead letters.

use deltafan_core::{Failure, Op};

use super::History;
use super::place::{Place, follows_version, time_text};
use super::run::{Step, Version};
use super::statements::{micros, stored_version};
use crate::connection::Transaction;
use crate::names::Ident;
use crate::render::Cell;
use crate::schema::catalog::Target;
use crate::schema::own_columns::VersionColumns;
use crate::write::row_arrays::{RowArrays, same_key};
use crate::write::table_batch::BatchEntry;

/// The places of some changes, as the columns that [`follows_version`] reads.
struct Places(Vec<[Option<String>; 4]>);

impl Places {
    fn of<'a>(entries: impl IntoIterator<Item = BatchEntry<'a>>) -> Self {
        let texts = |entry: BatchEntry<'_>| {
            let Place { time, offset, lsn } = Place::of(entry);
            let lsn = lsn.map(|lsn| lsn.to_string());
            [Some(time_text(time)), Some(offset.to_string()), lsn, Some(entry.is_reread.to_string())]
        };
        Self(entries.into_iter().map(texts).collect())
    }

    fn added_to<'a>(&'a self, mut s: RowArrays<'a>) -> RowArrays<'a> {
        let columns = [("at", "timestamptz"), ("offset", "bigint"), ("lsn", "bigint"), ("is_reread", "boolean")];
        for (index, (alias, cast)) in columns.into_iter().enumerate() {
            s.add(alias, cast, self.0.iter().map(|texts| texts[index].as_deref()).collect());
        }
        s
    }
}

impl History<'_> {
    pub(super) async fn write_late(self, tx: &mut Transaction<'_>, late: Vec<Step<'_>>) -> Result<(), Failure> {
        let (deletes, rows): (Vec<_>, Vec<_>) = late.into_iter().partition(|step| step.entry.change.op == Op::Delete);
        let are_taken = self.are_taken(tx, &rows).await?;
        for (step, _) in rows.into_iter().zip(are_taken).filter(|(_, is_taken)| !is_taken) {
            self.insert_between(tx, step).await?;
        }
        self.shorten(tx, &deletes).await
    }

    fn keys<'a>(self, steps: &[Step<'a>], places: &'a Places) -> RowArrays<'a> {
        places.added_to(RowArrays::new(&self.mapping.key(), &Vec::from_iter(steps.iter().map(|step| &step.cells[..]))))
    }

    /// For each change, whether it has begun a version.
    async fn are_taken(self, tx: &mut Transaction<'_>, steps: &[Step<'_>]) -> Result<Vec<bool>, Failure> {
        if steps.is_empty() {
            return Ok(Vec::new());
        }
        let VersionColumns { valid_from, offset, lsn, .. } = self.names();
        let places = Places::of(steps.iter().map(|step| step.entry));
        let s = self.keys(steps, &places);
        let sql = format!(
            "SELECT array_agg((SELECT true FROM {} AS t WHERE {} AND t.{valid_from} >= s.at
                               AND (t.{lsn} = s.lsn OR (s.lsn IS NULL AND t.{offset} = s.offset))
                               ORDER BY t.{valid_from} LIMIT 1) IS TRUE) FROM {s}",
            self.mapping.target.own_rows(),
            same_key(&self.mapping.key())
        );
        tx.fetch_one(s.query(sql)).await.map(|(are_taken,)| are_taken)
    }

    /// Gives a change the rest of the time of the version that it follows, or else the time until the next.
    async fn insert_between(self, tx: &mut Transaction<'_>, step: Step<'_>) -> Result<(), Failure> {
        let (steps, places) = (std::slice::from_ref(&step), Places::of([step.entry]));
        let (s, follows) = (self.keys(steps, &places), follows_version(&self.names()));
        let (table, found) = (self.mapping.target.own_rows(), same_key(&self.mapping.key()));
        let previous =
            format!("SELECT last.* FROM {s} LEFT JOIN LATERAL {} AS last ON true", self.last_version(&follows));
        let previous = stored_version(tx.fetch_one(s.query(previous)).await?);
        let next = micros(&format!("min(t.{})", self.names().valid_from));
        let next = format!("SELECT {next} FROM {table} AS t, {s} WHERE {found} AND NOT ({follows})");
        let (next,): (Option<i64>,) = tx.fetch_one(s.query(next)).await?;

        let mut place = Place::of(step.entry);
        place.time = place.time.max(previous.map_or(i64::MIN, |previous| previous.place.time));
        let valid_to = previous.and_then(|previous| previous.valid_to).filter(|end| *end > place.time).or(next);
        let is_partial = step.cells.contains(&Cell::Unknown);
        let base = previous.map(|previous| previous.place).filter(|_| is_partial && step.entry.change.op == Op::Update);
        if is_partial && base.is_none() {
            return Err(step.incomplete(self.mapping));
        }
        self.shorten(tx, steps).await?;
        let valid_to = valid_to.map(|end| end.max(place.time));
        self.insert(tx, &[Version { valid_to, base, ..Version::new(step.entry.change, step.cells, place) }]).await
    }

    /// Has the versions that each change follows end by its time.
    async fn shorten(self, tx: &mut Transaction<'_>, steps: &[Step<'_>]) -> Result<(), Failure> {
        if steps.is_empty() {
            return Ok(());
        }
        let places = Places::of(steps.iter().map(|step| step.entry));
        let (s, names) = (self.keys(steps, &places), self.names());
        let found = format!("{} AND t.{} > s.at", same_key(&self.mapping.key()), names.valid_to);
        let sql = end_versions(&self.mapping.target, &names, &s, &found);
        // Where several deletes meet one version, a statement applies only one of them.
        while tx.execute(s.query(sql.clone())).await? > 0 {}
        Ok(())
    }
}

/// Ends every version that a truncate follows.
pub async fn close_all(
    tx: &mut Transaction<'_>,
    target: &Target,
    columns: &VersionColumns,
    truncate: BatchEntry<'_>,
) -> Result<(), Failure> {
    let places = Places::of([truncate]);
    let s = places.added_to(RowArrays::default());
    let found = if truncate.is_reread { "true".to_owned() } else { format!("t.{} IS NULL", columns.valid_to) };
    tx.execute(s.query(end_versions(target, &columns.map(|name| name), &s, &found))).await.map(drop)
}

fn end_versions(target: &Target, names: &VersionColumns<&Ident>, s: &RowArrays<'_>, found: &str) -> String {
    let (VersionColumns { valid_from, valid_to, .. }, follows) = (names, follows_version(names));
    let end = format!("greatest(t.{valid_from}, s.at)");
    format!(
        "UPDATE {} AS t SET {valid_to} = {end} FROM {s}
         WHERE {found} AND {follows} AND (t.{valid_to} <= {end}) IS NOT TRUE",
        target.own_rows()
    )
}
