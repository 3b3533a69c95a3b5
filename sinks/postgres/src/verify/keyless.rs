//! Tables without a key, in which all that matters is how often each row occurs.
//!
//! No index leads to a row, so each question is a scan of the table's pages, some at a time.

use std::collections::{BTreeMap, BTreeSet};

use deltafan_core::Failure;
use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, FromRow};

use super::side::TableSide;
use super::table_pair::{Difference, DifferenceKind, Key, RowComparison, RowVersion, TablePair};

/// The low bits of a row's digest.
pub type Bucket = i64;

const BUCKET: &str = "digest & 4095";
const PAGES_AT_A_TIME: usize = 1_000;
/// The rows that one scan counts one by one, unless a single bucket has more.
const MAX_COUNTED: i64 = 100_000;

/// The rows that have one digest.
#[derive(Default)]
struct EqualRows {
    version: RowVersion,
    /// The `ctid` of one of them.
    place: String,
}

/// How many rows the source has, and the buckets whose checksums differ, in groups that are small enough to count.
pub async fn differing_buckets(pair: &TablePair<'_>) -> Result<(u64, Vec<Vec<Bucket>>), Failure> {
    let (source, replica) = tokio::try_join!(checksums(&pair.source), checksums(&pair.replica))?;
    let (mut groups, mut room) = (Vec::<Vec<Bucket>>::new(), 0);
    for bucket in source.keys().chain(replica.keys()).collect::<BTreeSet<_>>() {
        let [ours, theirs] = [&source, &replica].map(|side| side.get(bucket).copied().unwrap_or_default());
        if ours != theirs {
            let rows = ours.0.max(theirs.0);
            match groups.last_mut().filter(|_| rows <= room) {
                Some(group) => group.push(*bucket),
                None => {
                    groups.push(vec![*bucket]);
                    room = MAX_COUNTED;
                }
            }
            room -= rows;
        }
    }
    Ok((source.values().map(|(rows, _)| rows.unsigned_abs()).sum(), groups))
}

/// The rows of these buckets that one side has more often than it should.
pub async fn suspects(pair: &TablePair<'_>, buckets: &[Bucket]) -> Result<Vec<Key>, Failure> {
    let (source, replica) =
        tokio::try_join!(count(&pair.source, BUCKET, buckets), count(&pair.replica, BUCKET, buckets))?;
    let digests: BTreeSet<_> = source.keys().chain(replica.keys()).copied().collect();
    let differs = |digest: &i64| {
        pair.difference_kind(version(&source, digest).content, version(&replica, digest).content).is_some()
    };
    Ok(digests.into_iter().filter(differs).map(|digest| vec![digest.to_string()]).collect())
}

pub async fn compare_rows(pair: &TablePair<'_>, keys: &[&Key]) -> Result<Vec<RowComparison>, Failure> {
    let digests: Vec<_> = keys.iter().map(|key| digest_of(key)).collect();
    let replica = count(&pair.replica, "digest", &digests).await?;
    let source = count(&pair.source, "digest", &digests).await?;
    Ok(digests
        .iter()
        .map(|digest| RowComparison { source: version(&source, digest), replica: version(&replica, digest) })
        .collect())
}

pub async fn describe(pair: &TablePair<'_>, rows: &[(&Key, DifferenceKind)]) -> Result<Vec<Difference>, Failure> {
    let digests: Vec<_> = rows.iter().map(|(key, _)| digest_of(key)).collect();
    let (source, replica) =
        tokio::try_join!(count(&pair.source, "digest", &digests), count(&pair.replica, "digest", &digests))?;
    let describe = |(digest, (_, difference_kind)): (&i64, &(&Key, DifferenceKind))| {
        let equal_rows = if *difference_kind == DifferenceKind::Missing { &source } else { &replica }.get(digest);
        Difference {
            key: equal_rows.map(|equal_rows| ("ctid".into(), equal_rows.place.clone())).into_iter().collect(),
            columns: vec![],
        }
    };
    Ok(digests.iter().zip(rows).map(describe).collect())
}

fn digest_of(key: &Key) -> i64 {
    key.first().and_then(|text| text.parse().ok()).unwrap_or_default()
}

fn version(counts: &BTreeMap<i64, EqualRows>, digest: &i64) -> RowVersion {
    counts.get(digest).map(|equal_rows| equal_rows.version).unwrap_or_default()
}

/// Each bucket's number of rows, and the sum of the rest of their digests.
async fn checksums(side: &TableSide<'_>) -> Result<BTreeMap<Bucket, (i64, i64)>, Failure> {
    let mut sums = BTreeMap::<Bucket, (i64, i64)>::new();
    let select = format!("{BUCKET}, count(*), (sum(digest >> 12) % (1::bigint << 62))::bigint");
    scan_pages(side, &select, "true", &[], |(bucket, rows, sum): (Bucket, i64, i64)| {
        let total = sums.entry(bucket).or_default();
        *total = (total.0 + rows, (total.1 + sum).rem_euclid(1 << 62));
    })
    .await?;
    Ok(sums)
}

/// Counts the rows for which an expression over `digest` is one of the values.
async fn count(side: &TableSide<'_>, expression: &str, values: &[i64]) -> Result<BTreeMap<i64, EqualRows>, Failure> {
    let mut counts = BTreeMap::<i64, EqualRows>::new();
    let select = "digest, count(*), max(writer::text::bigint), min(place::text)";
    let condition = format!("({expression}) IN (SELECT unnest($1))");
    scan_pages(side, select, &condition, values, |(digest, rows, writer, place): (i64, i64, i64, String)| {
        let RowVersion { content, writer: newest } = version(&counts, &digest);
        let version =
            RowVersion { content: Some(content.unwrap_or(0) + rows), writer: newest.max(writer.try_into().ok()) };
        counts.insert(digest, EqualRows { version, place });
    })
    .await?;
    Ok(counts)
}

/// Groups each run of pages by the first thing selected.
async fn scan_pages<T: for<'r> FromRow<'r, PgRow>>(
    side: &TableSide<'_>,
    select: &str,
    condition: &str,
    values: &[i64],
    mut add: impl FnMut(T),
) -> Result<(), Failure> {
    let size = sqlx::query(
        "SELECT max(pg_relation_size(oid)) / current_setting('block_size')::bigint FROM pg_class
         WHERE oid = to_regclass($1) OR oid IN (SELECT relid FROM pg_partition_tree(to_regclass($1)))",
    );
    let (pages,): (Option<i64>,) = side.server.fetch_one(size.bind(side.table.name.to_string())).await?;
    let pages = usize::try_from(pages.unwrap_or(0)).unwrap_or(0);
    for first in (0..=pages).step_by(PAGES_AT_A_TIME) {
        // The last run is open, as the table may have grown.
        let end = Some(first + PAGES_AT_A_TIME).filter(|end| *end <= pages).unwrap_or(u32::MAX as usize);
        // `OFFSET 0` keeps the digest from being computed anew wherever it is named.
        let sql = format!(
            "SELECT {select} FROM (
                SELECT {} AS digest, t.xmin AS writer, t.ctid AS place FROM {} AS t
                WHERE t.ctid >= '({first},0)' AND t.ctid < '({end},0)' AND {} OFFSET 0
             ) AS piece WHERE {condition} GROUP BY 1",
            side.digest(),
            side.table.own_rows(),
            side.is_live
        );
        side.server.fetch(sqlx::query(AssertSqlSafe(sql)).bind(values)).await?.into_iter().for_each(&mut add);
    }
    Ok(())
}
