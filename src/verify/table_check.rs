//! One table under comparison: its mismatches, and what became of them.

use std::collections::BTreeMap;

use deltafan_core::{Class, Failure};
use deltafan_postgres::verify::{DifferenceKind, Key, RepairClaims, RowComparison, ScanProgress, TablePair};

use super::mismatch::Mismatch;
use super::report::{RowDifference, RowKey, TableReport};

pub struct TableCheck<'a> {
    pub pair: TablePair<'a>,
    pub mismatches: BTreeMap<Key, Mismatch>,
    pub report: TableReport,
    /// Whether the scan has found all of its mismatches.
    pub is_scanned: bool,
    /// The most rows in each of the report's lists.
    limit: usize,
}

/// A mismatch that is no longer watched.
struct ClosedMismatch {
    key: Key,
    last: RowComparison,
    fault: DifferenceKind,
    rows: u64,
}

impl<'a> TableCheck<'a> {
    pub fn new(pair: TablePair<'a>, report: TableReport, limit: usize) -> Self {
        let report = TableReport { omitted_columns: pair.omitted_columns.clone(), ..report };
        Self { pair, mismatches: BTreeMap::new(), report, is_scanned: false, limit }
    }

    /// An outage ends the run. Any other failure ends only this table's part in it.
    pub fn skip_table_on_failure<T>(&mut self, result: Result<T, Failure>) -> Result<Option<T>, Failure> {
        match result {
            Err(failure) if failure.class == Class::Outage => {
                Err(Failure { message: format!("{}: {}", self.report.table, failure.message), ..failure })
            }
            Err(failure) => {
                self.report.obstacle = Some(failure.to_string());
                self.mismatches.clear();
                Ok(None)
            }
            Ok(found) => Ok(Some(found)),
        }
    }

    pub fn add_scanned(&mut self, chunk: ScanProgress) {
        self.report.rows += chunk.rows;
        for key in chunk.suspects {
            self.mismatches.entry(key).or_default();
        }
    }

    /// Compares the mismatches again, and clears those that the replica has got right.
    pub async fn recheck(&mut self) -> Result<(), Failure> {
        if self.mismatches.is_empty() {
            return Ok(());
        }
        let comparisons = self.pair.compare_rows(&Vec::from_iter(self.mismatches.keys())).await;
        let comparisons = self.skip_table_on_failure(comparisons)?.unwrap_or_default();
        self.mismatches.values_mut().zip(comparisons).for_each(|(mismatch, now)| mismatch.record(now));
        // Without a key, a count that the source once had may be made up of other copies.
        let pair = &self.pair;
        self.mismatches
            .retain(|_, mismatch| fault(pair, mismatch).is_some() && !(pair.has_key() && mismatch.is_following()));
        Ok(())
    }

    /// How many of the mismatches are extra rows that the sink is not about to delete.
    pub fn extra_rows(&self) -> u64 {
        let faults = self.mismatches.values().filter(|it| !it.is_waiting).filter_map(|it| fault(&self.pair, it));
        faults.filter(|(fault, _)| *fault == DifferenceKind::Extra).map(|(_, rows)| rows).sum()
    }

    /// Reports the mismatches that have stood still while the pipeline passed them, and repairs them under
    /// `claims` unless that is unsafe for this table or refused for the whole run.
    pub async fn report_differences(
        &mut self,
        claims: Option<&RepairClaims>,
        repair_refusal: Option<&Failure>,
    ) -> Result<(), Failure> {
        let mut rows = self.close(|mismatch| !mismatch.has_moved && !mismatch.is_waiting && !mismatch.is_unsent);
        // Extra rows go first, as they may hold the unique values of others.
        rows.sort_by_key(|row| row.fault);
        let mut listed = self.describe(&rows, self.report.differences.len()).await?;
        rows.iter().for_each(|row| *self.report.count_of(row.fault) += row.rows);

        if let Some(repair_refusal) = claims.and(self.pair.repair_risk.as_ref().or(repair_refusal)) {
            self.report.not_repaired_because.extend(rows.first().map(|_| repair_refusal.to_string()));
        } else if let Some(claims) = claims {
            let comparisons: Vec<_> = rows.iter().map(|row| (&row.key, row.last)).collect();
            let refusals = self.pair.repair(claims, &comparisons).await?;
            listed.iter_mut().zip(&refusals).for_each(|(row, refusal)| row.repaired = refusal.is_none());
            self.report.repaired += refusals.iter().filter(|refusal| refusal.is_none()).count() as u64;
            self.report.not_repaired_because.extend(refusals.iter().flatten().map(Failure::to_string));
        }
        self.report.differences.extend(listed);
        Ok(())
    }

    /// Leaves the mismatches that have a change waiting to their sink, which is stopped.
    pub fn leave_waiting(&mut self) {
        let rows = self.close(|mismatch| mismatch.is_waiting && !mismatch.is_unsent);
        self.report.waiting += rows.iter().map(|row| row.rows).sum::<u64>();
    }

    /// Reports those of the mismatches that pass the test as neither equal nor different.
    pub async fn report_unsettled(&mut self, why: &str, test: impl Fn(&Mismatch) -> bool) -> Result<(), Failure> {
        let rows = self.close(test);
        let listed = self.describe(&rows, self.report.unsettled_keys.len()).await?;
        self.report.unsettled += rows.iter().map(|row| row.rows).sum::<u64>();
        self.report.unsettled_keys.extend(listed.into_iter().map(|row| row.key));
        self.report.unsettled_because.extend(rows.first().map(|_| why.to_owned()));
        Ok(())
    }

    fn close(&mut self, test: impl Fn(&Mismatch) -> bool) -> Vec<ClosedMismatch> {
        let closed = self.mismatches.extract_if(.., |_, mismatch| test(mismatch));
        let close = |(key, mismatch): (Key, Mismatch)| {
            fault(&self.pair, &mismatch).map(|(fault, rows)| ClosedMismatch {
                key,
                last: mismatch.last.unwrap_or_default(),
                fault,
                rows,
            })
        };
        closed.filter_map(close).collect()
    }

    /// As many of the rows as fit into a list that has so many already.
    async fn describe(&mut self, rows: &[ClosedMismatch], listed: usize) -> Result<Vec<RowDifference>, Failure> {
        let named = rows.iter().take(self.limit.saturating_sub(listed)).map(|row| (&row.key, row.fault));
        let named: Vec<_> = named.collect();
        if named.is_empty() {
            return Ok(Vec::new());
        }
        let differences = self.pair.describe(&named).await;
        let listed = self.skip_table_on_failure(differences)?.unwrap_or_default().into_iter().zip(rows);
        let listed = listed.map(|(difference, row)| RowDifference {
            fault: row.fault,
            key: RowKey(difference.key),
            columns: difference.columns,
            rows: row.rows,
            repaired: false,
        });
        Ok(listed.collect())
    }
}

fn fault(pair: &TablePair<'_>, mismatch: &Mismatch) -> Option<(DifferenceKind, u64)> {
    mismatch.last.and_then(|last| pair.difference_kind(last.source.content, last.replica.content))
}
