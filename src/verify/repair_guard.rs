//! Holds a repair back where it would do the harm that a wrong source does.

use deltafan_core::Failure;

use super::table_check::TableCheck;
use super::{MAX_MISMATCHES, Run};

/// A table may lose one row in so many.
const SHARE: u64 = 10;
/// It may also lose this many, up to half of its rows.
const FEW: u64 = 10;

impl Run<'_> {
    /// Ends all repairs if they would remove too much of any table, as the others then have the wrong source too.
    pub(super) async fn guard_against_mass_delete(&mut self) -> Result<(), Failure> {
        for check in &mut self.checks {
            if self.repair_refusal.is_some() {
                break;
            }
            let mass_delete = mass_delete(check).await;
            self.repair_refusal = check.skip_table_on_failure(mass_delete)?.flatten().map(|message| {
                Failure::blocked("mass_delete", message).with_fix(
                    "check that --source is the database that Debezium reads; then give --force with that --table",
                )
            });
        }
        Ok(())
    }
}

async fn mass_delete(check: &TableCheck<'_>) -> Result<Option<String>, Failure> {
    let (table, extra) = (&check.report.table, check.extra_rows());
    if extra == 0 || !check.pair.removes_extra_rows() || check.pair.repair_risk.is_some() {
        return Ok(None);
    }
    if !check.is_scanned {
        return Ok(Some(format!(
            "{MAX_MISMATCHES} rows differ, too many to tell first how much of {table} would be deleted"
        )));
    }
    let rows = check.pair.count_replica(extra * SHARE).await?;
    Ok(is_large_share(extra, rows).then(|| format!("a repair would delete {extra} of the {rows} rows of {table}")))
}

fn is_large_share(extra: u64, rows: u64) -> bool {
    extra * SHARE > rows && (extra > FEW || extra * 2 > rows)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_may_lose_a_tenth_or_a_few_rows() {
        for (extra, rows, is_large) in [(100, 1000, false), (101, 1000, true), (10, 20, false), (3, 5, true)] {
            assert_eq!(is_large_share(extra, rows), is_large, "{extra} of {rows}");
        }
    }
}
