//! The statements that read, close and insert versions.

use std::collections::BTreeMap;

use deltafan_core::{Failure, Offset};

use super::History;
use super::place::{Place, time_text};
use super::run::{KeyAt, LatestVersion, Version};
use crate::code;
use crate::connection::Transaction;
use crate::names::{Ident, join};
use crate::render::Cell;
use crate::schema::catalog::TargetColumn;
use crate::schema::mapping::MappedColumn;
use crate::schema::own_columns::VersionColumns;
use crate::write::copy;
use crate::write::row_arrays::{Columns, RowArrays, names, other_row_with_same_key, same_key};

/// A version's `valid_from`, `valid_to`, offset and LSN, and its
/// [`earliest_successor`](LatestVersion::earliest_successor).
pub(super) type StoredVersion = (Option<i64>, Option<i64>, Option<i64>, Option<i64>, Option<i64>);

pub(super) fn stored_version((time, valid_to, offset, lsn, earliest): StoredVersion) -> Option<LatestVersion> {
    let place = Place { time: time?, offset: Offset(offset?), lsn };
    let earliest_successor = earliest.unwrap_or(i64::MIN);
    Some(LatestVersion { place, valid_to, earliest_successor, equals_snapshot: false, added: None })
}

/// SQL for a time in microseconds. A version from before the sink may begin at `-infinity`.
pub(super) fn micros(time: &str) -> String {
    format!("(CASE WHEN {time} IS NOT NULL THEN greatest(extract(epoch FROM {time}), -1e10) END * 1e6)::bigint")
}

impl<'a> History<'a> {
    pub(super) fn names(self) -> VersionColumns<&'a Ident> {
        self.columns.map(MappedColumn::name)
    }

    /// A subquery for the last version of the key in `s` that meets a condition, as a [`StoredVersion`].
    pub(super) fn last_version(self, condition: &str) -> String {
        let VersionColumns { valid_from, valid_to, offset, lsn, backfilled } = self.names();
        let [from, to] = [valid_from, valid_to].map(|name| micros(&format!("t.{name}")));
        let of_key = format!("FROM {} AS t WHERE {}", self.mapping.target.own_rows(), same_key(&self.mapping.key()));
        let earliest = format!(
            "CASE WHEN t.{valid_to} IS NOT NULL THEN {to} WHEN NOT t.{backfilled} THEN {from}
                  ELSE (SELECT {from} {of_key} AND NOT t.{backfilled} ORDER BY t.{valid_from} DESC LIMIT 1) END"
        );
        format!(
            "(SELECT {from}, {to}, t.{offset}, t.{lsn}, {earliest} {of_key} AND {condition}
              ORDER BY t.{valid_from} DESC, t.{offset} DESC LIMIT 1)"
        )
    }

    /// One for each of the rows.
    pub(super) async fn latest_versions(
        self,
        tx: &mut Transaction<'_>,
        rows: &[&[Cell<'_>]],
    ) -> Result<Vec<Option<LatestVersion>>, Failure> {
        let key = self.mapping.key();
        if key.is_empty() {
            return Ok(vec![None; rows.len()]);
        }
        let s = RowArrays::new(&key, rows);
        let sql = format!("SELECT last.* FROM {s} LEFT JOIN LATERAL {} AS last ON true", self.last_version("true"));
        Ok(tx.fetch(s.query(sql)).await?.into_iter().map(stored_version).collect())
    }

    /// For each of the rows, whether a present version has its values.
    pub(super) async fn equal_present_versions(
        self,
        tx: &mut Transaction<'_>,
        rows: &[&[Cell<'_>]],
    ) -> Result<Vec<bool>, Failure> {
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        let (mapping, columns) = (self.mapping, self.mapping.select(|_, _| true));
        let (table, s) = (mapping.target.own_rows(), RowArrays::new(&columns, rows));
        let sql = format!(
            "SELECT array_agg((SELECT NOT ({}) FROM {table} AS t WHERE {} AND {}) IS TRUE) FROM {s}",
            other_row_with_same_key(&columns),
            same_key(&columns),
            mapping.is_live()
        );
        tx.fetch_one(s.query(sql)).await.map(|(are_equal,)| are_equal)
    }

    /// Ends the present versions of these keys, each at its time.
    pub(super) async fn close(self, tx: &mut Transaction<'_>, closed: &[KeyAt<'_>]) -> Result<(), Failure> {
        let valid_to = self.names().valid_to;
        let statement = format!("UPDATE {} AS v SET {valid_to} = s.at FROM", self.mapping.target.own_rows());
        self.change_by_key(tx, closed, &statement, &self.mapping.is_live()).await
    }

    /// Ends every version of these keys by its time, or else as it begins.
    pub(super) async fn cut_off(self, tx: &mut Transaction<'_>, keys: &[KeyAt<'_>]) -> Result<(), Failure> {
        let (table, VersionColumns { valid_from, valid_to, .. }) = (self.mapping.target.own_rows(), self.names());
        let statement = format!("UPDATE {table} AS v SET {valid_to} = greatest(v.{valid_from}, s.at) FROM");
        self.change_by_key(tx, keys, &statement, &format!("(t.{valid_to} <= s.at) IS NOT TRUE")).await
    }

    /// Removes the backfilled versions that begin after each key's time.
    pub(super) async fn withdraw(self, tx: &mut Transaction<'_>, keys: &[KeyAt<'_>]) -> Result<(), Failure> {
        let VersionColumns { valid_from, backfilled, .. } = self.names();
        let statement = format!("DELETE FROM {} AS v USING", self.mapping.target.own_rows());
        self.change_by_key(tx, keys, &statement, &format!("t.{backfilled} AND t.{valid_from} > s.at")).await
    }

    /// Runs a statement on each version `v` that meets the condition as `t`.
    ///
    /// `OFFSET` has them looked up key by key. Until a table is analysed, the planner takes present versions for rare,
    /// and would read them all for each batch.
    async fn change_by_key(
        self,
        tx: &mut Transaction<'_>,
        keys: &[KeyAt<'_>],
        statement: &str,
        condition: &str,
    ) -> Result<(), Failure> {
        if keys.is_empty() {
            return Ok(());
        }
        let (rows, times): (Vec<_>, Vec<_>) = keys.iter().map(|(cells, time)| (&cells[..], time_text(*time))).unzip();
        let key = self.mapping.key();
        let mut s = RowArrays::new(&key, &rows);
        s.add("at", "timestamptz", times.iter().map(|time| Some(time.as_str())).collect());
        let sql = format!(
            "{statement} {s}, LATERAL (SELECT t.tableoid, t.ctid FROM {} AS t WHERE {} AND {condition} OFFSET 0) AS found
             WHERE v.ctid = found.ctid AND v.tableoid = found.tableoid",
            self.mapping.target.own_rows(),
            same_key(&key)
        );
        tx.execute(s.query(sql)).await.map(drop)
    }

    pub(super) async fn insert(self, tx: &mut Transaction<'_>, versions: &[Version<'_>]) -> Result<(), Failure> {
        let texts: Vec<_> = versions.iter().map(own_texts).collect();
        let (mut whole, mut partial) = (Vec::new(), BTreeMap::<Vec<bool>, (Vec<_>, Vec<_>)>::new());
        for (version, texts) in versions.iter().zip(&texts) {
            let own = texts.iter().map(|text| text.as_deref().map_or(Cell::Null, Cell::Text));
            let row: Vec<_> = version.cells.iter().copied().chain(own).collect();
            match version.base {
                Some(base) => {
                    let known = row.iter().map(|cell| *cell != Cell::Unknown).collect();
                    partial.entry(known).or_default().extend([(row, base)]);
                }
                None => whole.push(row),
            }
        }
        let mut columns = self.mapping.inserted();
        columns.extend((self.mapping.columns.len()..).zip(self.columns.in_order()));
        for (known, (rows, bases)) in partial {
            let columns = Vec::from_iter(columns.iter().copied().filter(|(index, _)| known[*index]));
            self.insert_partial(tx, &columns, &rows, &bases).await?;
        }
        let rows = Vec::from_iter(whole.iter().map(Vec::as_slice));
        if rows.is_empty()
            || (rows.len() >= copy::MIN_ROWS && copy::try_to_add(tx, self.mapping, &columns, &rows).await?)
        {
            return Ok(());
        }
        let (table, s) = (&self.mapping.target.name, RowArrays::new(&columns, &rows));
        let sql = format!("INSERT INTO {table} ({}) OVERRIDING SYSTEM VALUE SELECT * FROM {s}", names(&columns));
        tx.execute(s.query(sql)).await.map(drop)
    }

    /// Inserts rows of which only these columns are known. Each takes the others from its base, as an update would keep
    /// them, but for the replica's own that have a default.
    async fn insert_partial(
        self,
        tx: &mut Transaction<'_>,
        known: &Columns<'_>,
        rows: &[Vec<Cell<'_>>],
        bases: &[Place],
    ) -> Result<(), Failure> {
        let (mapping, VersionColumns { valid_from, offset, .. }) = (self.mapping, self.names());
        let (times, offsets): (Vec<_>, Vec<_>) =
            bases.iter().map(|it| (time_text(it.time), it.offset.to_string())).unzip();
        let mut s = RowArrays::new(known, rows);
        s.add("base_time", "timestamptz", times.iter().map(|time| Some(time.as_str())).collect());
        s.add("base_offset", "bigint", offsets.iter().map(|offset| Some(offset.as_str())).collect());

        let value = |column: &'a TargetColumn| {
            let is_sent = mapping.columns.iter().any(|sent| *sent.name() == column.name);
            match known.iter().find(|(_, known)| *known.name() == column.name) {
                Some((index, _)) => Some((&column.name, format!("s.c{index}"))),
                None if column.is_generated || (column.has_default && !is_sent) => None,
                None => Some((&column.name, format!("t.{}", column.name))),
            }
        };
        let (columns, values): (Vec<_>, Vec<_>) = mapping.target.columns.iter().filter_map(value).unzip();
        let sql = format!(
            "INSERT INTO {} ({}) OVERRIDING SYSTEM VALUE SELECT {} FROM {} AS t, {s}
             WHERE {} AND (t.{valid_from}, t.{offset}) = (s.base_time, s.base_offset)",
            mapping.target.name,
            join(columns, ", "),
            join(values, ", "),
            mapping.target.own_rows(),
            same_key(known)
        );
        match tx.execute(s.query(sql)).await? {
            inserted if inserted == rows.len() => Ok(()),
            _ => Err(Failure::rejected(
                code::MISSING_ROW,
                format!(
                    "{}: the version that has a change's unchanged values cannot be found by its {valid_from}",
                    mapping.target.name.plain()
                ),
            )
            .with_fix("fetch the row again with `deltafan backfill --where`")),
        }
    }
}

/// In the order of [`VersionColumns::in_order`].
fn own_texts(Version { change, place, valid_to, .. }: &Version<'_>) -> [Option<String>; 5] {
    let (lsn, backfilled) = (place.lsn.map(|lsn| lsn.to_string()), change.is_incremental_snapshot().to_string());
    [Some(time_text(place.time)), valid_to.map(time_text), Some(place.offset.to_string()), lsn, Some(backfilled)]
}
