//! Goes through a pair once, and finds the rows that differ as it passes.
//!
//! Ranges are cut in the source's order, and each side reads them in its own. Should the two orders differ after all,
//! the ranges still cover every row, and a row that falls into the wrong one is found by its key. That costs time, but
//! can neither hide a difference nor invent one.

use std::collections::HashSet;

use deltafan_core::Failure;

use super::keyless::{self, Bucket};
use super::rows::version;
use super::side::KeyRange;
use super::table_pair::{ExtraRows, Key, TablePair};

/// A scan under way. It holds no transaction between its steps.
pub struct Scan {
    /// The last comes first.
    tasks: Vec<ScanStep>,
}

/// What one step of a scan found.
#[derive(Debug, Default)]
pub struct ScanProgress {
    /// How many of the source's rows it has finished with.
    pub rows: u64,
    /// The rows that differed, perhaps only because a change was on its way.
    pub suspects: Vec<Key>,
}

enum ScanStep {
    /// Compare the range's checksums, so many rows at a time.
    Sum(KeyRange, u32),
    /// Look for the source's rows in the replica.
    Forward(KeyRange),
    /// Look for the replica's keys in the source.
    Backward(KeyRange),
    /// Compare the checksums of a table without a key.
    SumBuckets,
    /// Count its rows in these buckets.
    Count(Vec<Bucket>),
}

impl Scan {
    /// Starts at the table's beginning.
    pub fn new(pair: &TablePair<'_>) -> Self {
        let mut scan = Self { tasks: Vec::new() };
        match (pair.has_key(), pair.has_checksums) {
            (false, _) => scan.tasks.push(ScanStep::SumBuckets),
            (true, true) => scan.tasks.push(ScanStep::Sum(KeyRange::default(), pair.chunk_rows)),
            (true, false) => scan.go_row_by_row(pair, KeyRange::default()),
        }
        scan
    }

    /// Takes the next step in the pair that the scan was made for, unless the scan is over.
    pub async fn next(&mut self, pair: &TablePair<'_>) -> Result<Option<ScanProgress>, Failure> {
        let Some(task) = self.tasks.pop() else { return Ok(None) };
        Ok(Some(match task {
            ScanStep::Sum(range, chunk_rows) => self.sum(pair, range, chunk_rows).await?,
            ScanStep::Forward(range) => self.forward(pair, range).await?,
            ScanStep::Backward(range) => self.backward(pair, range).await?,
            ScanStep::SumBuckets => {
                let (rows, groups) = keyless::differing_buckets(pair).await?;
                self.tasks.extend(groups.into_iter().map(ScanStep::Count));
                ScanProgress { rows, suspects: Vec::new() }
            }
            ScanStep::Count(buckets) => ScanProgress { rows: 0, suspects: keyless::suspects(pair, &buckets).await? },
        }))
    }

    async fn sum(
        &mut self,
        pair: &TablePair<'_>,
        mut range: KeyRange,
        chunk_rows: u32,
    ) -> Result<ScanProgress, Failure> {
        let TablePair { source, replica, .. } = pair;
        if let Some(bound) = source.bound(&range, chunk_rows).await?.filter(|bound| range.until.as_ref() != Some(bound))
        {
            let rest = KeyRange { after: Some(bound.clone()), until: range.until.replace(bound) };
            self.tasks.push(ScanStep::Sum(rest, chunk_rows));
        }
        // The limit keeps the statement short where a side has far more rows than the range was cut for.
        let limit = 2 * chunk_rows;
        let (ours, theirs) = tokio::try_join!(source.checksum(&range, limit), replica.checksum(&range, limit))?;
        if ours == theirs && ours.0 < limit.into() {
            return Ok(ScanProgress { rows: ours.0.unsigned_abs(), suspects: Vec::new() });
        }
        if chunk_rows > pair.page() && ours.0.min(theirs.0) > 0 {
            self.tasks.push(ScanStep::Sum(range, pair.page()));
        } else {
            self.go_row_by_row(pair, range);
        }
        Ok(ScanProgress::default())
    }

    /// Extra rows come first, since a repair has to remove them before others can take their unique values.
    fn go_row_by_row(&mut self, pair: &TablePair<'_>, range: KeyRange) {
        self.tasks.push(ScanStep::Forward(range.clone()));
        if pair.extra_rows != ExtraRows::FromDeletes {
            self.tasks.push(ScanStep::Backward(range));
        }
    }

    async fn forward(&mut self, pair: &TablePair<'_>, range: KeyRange) -> Result<ScanProgress, Failure> {
        let records = pair.source.records(&range, pair.page()).await?;
        let keys: Vec<_> = records.iter().map(|(key, ..)| key.clone()).collect();
        self.tasks.extend(rest(pair, range, &keys).map(ScanStep::Forward));
        let source = pair.as_the_sink_sees(records)?;
        let replica = pair.replica_rows(&Vec::from_iter(&keys), &[]).await?;
        let differs =
            |key: &Key| pair.difference_kind(version(&source, key).content, version(&replica, key).content).is_some();
        Ok(ScanProgress { rows: keys.len() as u64, suspects: keys.into_iter().filter(differs).collect() })
    }

    async fn backward(&mut self, pair: &TablePair<'_>, range: KeyRange) -> Result<ScanProgress, Failure> {
        let mut keys = pair.replica.keys(&range, pair.page()).await?;
        self.tasks.extend(rest(pair, range, &keys).map(ScanStep::Backward));
        let known: HashSet<_> = pair.source.existing(&Vec::from_iter(&keys)).await?.into_iter().collect();
        keys.retain(|key| !known.contains(key));
        Ok(ScanProgress { rows: 0, suspects: keys })
    }
}

/// What is left of a range after a page of its keys.
fn rest(pair: &TablePair<'_>, range: KeyRange, page: &[Key]) -> Option<KeyRange> {
    let last = page.last().filter(|last| page.len() >= pair.page() as usize && range.until.as_ref() != Some(last))?;
    Some(KeyRange { after: Some(last.clone()), until: range.until })
}
