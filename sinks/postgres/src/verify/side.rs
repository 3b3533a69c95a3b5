//! One table of a pair, and the statements that read it by its key.

use deltafan_core::Failure;
use sqlx::AssertSqlSafe;

use super::server::Server;
use super::table_pair::Key;
use crate::connection::Query;
use crate::names::join;
use crate::schema::catalog::Target;

/// The keys after one and up to another, in the order of the table's own index.
#[derive(Clone, Debug, Default)]
pub struct KeyRange {
    pub after: Option<Key>,
    pub until: Option<Key>,
}

/// In its SQL the table is `t`.
pub struct TableSide<'a> {
    pub server: Server<'a>,
    pub table: Target,
    /// The condition for the rows that count.
    pub is_live: String,
    /// In the order of the record's key.
    pub key: Vec<KeyPart>,
    /// Indexes into `key`, in the order of the index.
    pub order: Vec<usize>,
    /// The columns that the server can compare, each in its format.
    pub prints: Vec<String>,
    /// What has to be fetched of the others.
    pub fetched: Vec<String>,
}

pub struct KeyPart {
    pub column: String,
    pub print: String,
    /// The type as which a printed key is compared with the column.
    pub cast: String,
    /// The schema of the index's operators.
    pub operators: String,
}

/// A row's key, its digest, its `xmin`, what is [fetched](TableSide::fetched) of it, and whatever else was asked for.
pub type FetchedRow = (Key, i64, i64, Vec<Option<String>>, Vec<Option<String>>);

impl TableSide<'_> {
    /// SQL for 64 bits that stand for a row.
    pub fn digest(&self) -> String {
        digest(&self.prints)
    }

    /// The key that ends the range's first so many rows, if it has that many.
    pub async fn bound(&self, range: &KeyRange, rows: u32) -> Result<Option<Key>, Failure> {
        let sql = format!("SELECT {} {} OFFSET {}", self.printed_key(), self.within(range, 1), rows.saturating_sub(1));
        Ok(self.server.fetch(range.query(sql)).await?.pop().map(|(key,)| key))
    }

    /// How many rows the range has, up to a limit, and the sum of their digests.
    pub async fn checksum(&self, range: &KeyRange, limit: u32) -> Result<(i64, Option<String>), Failure> {
        let rows = format!("SELECT {} AS digest {}", self.digest(), self.within(range, limit));
        self.server.fetch_one(range.query(format!("SELECT count(*), sum(digest)::text FROM ({rows}) AS piece"))).await
    }

    pub async fn records(&self, range: &KeyRange, limit: u32) -> Result<Vec<FetchedRow>, Failure> {
        self.server.fetch(range.query(format!("SELECT {} {}", self.record(&[]), self.within(range, limit)))).await
    }

    pub async fn keys(&self, range: &KeyRange, limit: u32) -> Result<Vec<Key>, Failure> {
        let sql = format!("SELECT {} {}", self.printed_key(), self.within(range, limit));
        Ok(self.server.fetch(range.query(sql)).await?.into_iter().map(|(key,)| key).collect())
    }

    /// Those of the keys that have a row.
    pub async fn existing(&self, keys: &[&Key]) -> Result<Vec<Key>, Failure> {
        let found = self.server.fetch(self.select(&self.printed_key(), keys)).await?;
        Ok(found.into_iter().map(|(key,)| key).collect())
    }

    /// Asks for the [records](FetchedRow) of these keys. One that is spelled differently may come too.
    pub fn lookup(&self, keys: &[&Key], besides: &[String]) -> Query<'static> {
        self.select(&self.record(besides), keys)
    }

    /// The keys of [`with_keys`](Self::with_keys), as the table `k` with the columns `c0`, `c1` and so on.
    pub fn given_keys(&self) -> String {
        let parts = 0..self.key.len();
        let (arrays, names) =
            parts.map(|part| (format!("${}", part + 1), format!("c{part}"))).collect::<(Vec<_>, Vec<_>)>();
        format!("unnest({}) WITH ORDINALITY AS k ({}, place)", arrays.join(", "), names.join(", "))
    }

    /// The condition that a row counts, and has one of the [given keys](Self::given_keys).
    pub fn has_given_key(&self) -> String {
        let equal = |(index, KeyPart { column, cast, operators, .. }): (usize, &KeyPart)| {
            format!("{column} OPERATOR({operators}.=) k.c{index}::{cast}")
        };
        join(self.key.iter().enumerate().map(equal).chain([self.is_live.clone()]), " AND ")
    }

    pub fn with_keys(&self, sql: String, keys: &[&Key]) -> Query<'static> {
        let part = |index: usize| keys.iter().map(|key| key.get(index).map(String::as_str)).collect::<Vec<_>>();
        (0..self.key.len()).map(part).fold(sqlx::query(AssertSqlSafe(sql)), Query::bind)
    }

    fn select(&self, list: &str, keys: &[&Key]) -> Query<'static> {
        let (table, given, found) = (self.table.own_rows(), self.given_keys(), self.has_given_key());
        // Left to itself, the planner would read all of a middling table for each page of keys.
        let each = format!("SELECT {list} FROM {table} AS t WHERE {found} LIMIT 1");
        self.with_keys(format!("SELECT found.* FROM {given}, LATERAL ({each}) AS found"), keys)
    }

    fn printed_key(&self) -> String {
        array(self.key.iter().map(|part| &part.print))
    }

    fn record(&self, besides: &[String]) -> String {
        let (key, digest) = (self.printed_key(), self.digest());
        format!("{key}, {digest}, t.xmin::text::bigint, {}, {}", array(&self.fetched), array(besides))
    }

    /// All of a statement after its select list.
    fn within(&self, range: &KeyRange, limit: u32) -> String {
        // One comparison of rows takes all its operators from one schema. Where an extension's type shares a key with
        // others, it is walked as text.
        let shared = self.key.first().map(|part| part.operators.as_str());
        let shared = shared.filter(|schema| self.key.iter().all(|part| part.operators == *schema));
        let operators = shared.unwrap_or("pg_catalog");
        let parts = || self.order.iter().filter_map(|&index| Some((index + 1, self.key.get(index)?)));
        let as_text = |part: &KeyPart| if part.operators == operators { "" } else { "::text" };

        let columns = join(parts().map(|(_, part)| format!("{}{}", part.column, as_text(part))), ", ");
        let limit_by = |parameter: u8, operator: &str| {
            let values = parts().map(|(place, part)| format!("${parameter}[{place}]::{}{}", part.cast, as_text(part)));
            format!("({columns}) OPERATOR({operators}.{operator}) ({})", join(values, ", "))
        };
        let limits = range.after.iter().map(|_| limit_by(1, ">")).chain(range.until.iter().map(|_| limit_by(2, "<=")));
        let conditions = join(limits.chain([self.is_live.clone()]), " AND ");
        format!("FROM {} AS t WHERE {conditions} ORDER BY {columns} LIMIT {limit}", self.table.own_rows())
    }
}

impl KeyRange {
    fn query(&self, sql: String) -> Query<'static> {
        sqlx::query(AssertSqlSafe(sql)).bind(&self.after).bind(&self.until)
    }
}

/// SQL for the first 64 bits of the SHA-256 of some texts. A row's own text tells NULL from every other value.
pub fn digest(prints: &[String]) -> String {
    let hash = format!("sha256(convert_to(ROW({})::text, 'UTF8'))", prints.join(", "));
    format!("('x' || encode(substr({hash}, 1, 8), 'hex'))::bit(64)::bigint")
}

pub fn array(texts: impl IntoIterator<Item = impl ToString>) -> String {
    format!("ARRAY[{}]::text[]", join(texts, ", "))
}
