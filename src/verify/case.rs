//! One table under comparison: its suspects, and the verdicts on them.

use std::collections::BTreeMap;

use deltafan_core::{Class, Failure};
use deltafan_postgres::verify::{DifferenceKind, Key, RepairClaims, RowComparison, ScanProgress, TablePair};

use super::report::{Listed, RowKey, TableReport};
use super::suspect::Suspect;

pub struct Case<'a> {
    pub pair: TablePair<'a>,
    pub suspects: BTreeMap<Key, Suspect>,
    pub report: TableReport,
    /// Whether the scan has found all of its suspects.
    pub is_scanned: bool,
    /// The most rows in each of the report's lists.
    limit: usize,
}

/// A suspect that is no longer watched.
struct Closed {
    key: Key,
    last: RowComparison,
    fault: DifferenceKind,
    rows: u64,
}

impl<'a> Case<'a> {
    pub fn new(pair: TablePair<'a>, report: TableReport, limit: usize) -> Self {
        let report = TableReport { omitted_columns: pair.omitted_columns.clone(), ..report };
        Self { pair, suspects: BTreeMap::new(), report, is_scanned: false, limit }
    }

    /// An outage ends the run. Any other failure ends only this table's part in it.
    pub fn unless_unfit<T>(&mut self, result: Result<T, Failure>) -> Result<Option<T>, Failure> {
        match result {
            Err(failure) if failure.class == Class::Outage => {
                Err(Failure { message: format!("{}: {}", self.report.table, failure.message), ..failure })
            }
            Err(failure) => {
                self.report.obstacle = Some(failure.to_string());
                self.suspects.clear();
                Ok(None)
            }
            Ok(found) => Ok(Some(found)),
        }
    }

    pub fn admit(&mut self, stretch: ScanProgress) {
        self.report.rows += stretch.rows;
        for key in stretch.suspects {
            self.suspects.entry(key).or_default();
        }
    }

    /// Looks at the suspects, and clears those that the replica has got right.
    pub async fn look(&mut self) -> Result<(), Failure> {
        if self.suspects.is_empty() {
            return Ok(());
        }
        let sightings = self.pair.compare_rows(&Vec::from_iter(self.suspects.keys())).await;
        let sightings = self.unless_unfit(sightings)?.unwrap_or_default();
        self.suspects.values_mut().zip(sightings).for_each(|(suspect, now)| suspect.see(now));
        // Without a key, a count that the source once had may be made up of other copies.
        let pair = &self.pair;
        self.suspects
            .retain(|_, suspect| fault(pair, suspect).is_some() && !(pair.has_key() && suspect.is_following()));
        Ok(())
    }

    /// How many of the suspects are extra rows that the sink is not about to delete.
    pub fn extra_suspects(&self) -> u64 {
        let faults = self.suspects.values().filter(|it| !it.is_waiting).filter_map(|it| fault(&self.pair, it));
        faults.filter(|(fault, _)| *fault == DifferenceKind::Extra).map(|(_, rows)| rows).sum()
    }

    /// Reports the suspects that have stood still while the pipeline passed them, and mends them behind a fence unless
    /// there is a doubt about this table or about the whole run.
    pub async fn convict(&mut self, fence: Option<&RepairClaims>, doubt: Option<&Failure>) -> Result<(), Failure> {
        let mut rows = self.close(|suspect| !suspect.has_moved && !suspect.is_waiting && !suspect.is_unsent);
        // Extra rows go first, as they may hold the unique values of others.
        rows.sort_by_key(|row| row.fault);
        let mut listed = self.describe(&rows, self.report.differences.len()).await?;
        rows.iter().for_each(|row| *self.report.count_of(row.fault) += row.rows);

        if let Some(doubt) = fence.and(self.pair.repair_risk.as_ref().or(doubt)) {
            self.report.not_repaired_because.extend(rows.first().map(|_| doubt.to_string()));
        } else if let Some(fence) = fence {
            let sightings: Vec<_> = rows.iter().map(|row| (&row.key, row.last)).collect();
            let refusals = self.pair.repair(fence, &sightings).await?;
            listed.iter_mut().zip(&refusals).for_each(|(row, refusal)| row.repaired = refusal.is_none());
            self.report.repaired += refusals.iter().filter(|refusal| refusal.is_none()).count() as u64;
            self.report.not_repaired_because.extend(refusals.iter().flatten().map(Failure::to_string));
        }
        self.report.differences.extend(listed);
        Ok(())
    }

    /// Leaves the suspects that have a change waiting to their sink, which is stopped.
    pub fn leave_waiting(&mut self) {
        let rows = self.close(|suspect| suspect.is_waiting && !suspect.is_unsent);
        self.report.waiting += rows.iter().map(|row| row.rows).sum::<u64>();
    }

    /// Reports those of the suspects that pass the test as neither equal nor different.
    pub async fn give_up(&mut self, why: &str, test: impl Fn(&Suspect) -> bool) -> Result<(), Failure> {
        let rows = self.close(test);
        let listed = self.describe(&rows, self.report.unsettled_keys.len()).await?;
        self.report.unsettled += rows.iter().map(|row| row.rows).sum::<u64>();
        self.report.unsettled_keys.extend(listed.into_iter().map(|row| row.key));
        self.report.unsettled_because.extend(rows.first().map(|_| why.to_owned()));
        Ok(())
    }

    fn close(&mut self, test: impl Fn(&Suspect) -> bool) -> Vec<Closed> {
        let closed = self.suspects.extract_if(.., |_, suspect| test(suspect));
        let close = |(key, suspect): (Key, Suspect)| {
            fault(&self.pair, &suspect).map(|(fault, rows)| Closed {
                key,
                last: suspect.last.unwrap_or_default(),
                fault,
                rows,
            })
        };
        closed.filter_map(close).collect()
    }

    /// As many of the rows as fit into a list that has so many already.
    async fn describe(&mut self, rows: &[Closed], listed: usize) -> Result<Vec<Listed>, Failure> {
        let named = rows.iter().take(self.limit.saturating_sub(listed)).map(|row| (&row.key, row.fault));
        let named: Vec<_> = named.collect();
        if named.is_empty() {
            return Ok(Vec::new());
        }
        let differences = self.pair.describe(&named).await;
        let listed = self.unless_unfit(differences)?.unwrap_or_default().into_iter().zip(rows);
        let listed = listed.map(|(difference, row)| Listed {
            fault: row.fault,
            key: RowKey(difference.key),
            columns: difference.columns,
            rows: row.rows,
            repaired: false,
        });
        Ok(listed.collect())
    }
}

fn fault(pair: &TablePair<'_>, suspect: &Suspect) -> Option<(DifferenceKind, u64)> {
    suspect.last.and_then(|last| pair.difference_kind(last.source.content, last.replica.content))
}
