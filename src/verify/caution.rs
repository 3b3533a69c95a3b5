//! Holds a repair back where it would do the harm that a wrong source does.

use deltafan_core::Failure;

use super::case::Case;
use super::{MAX_SUSPECTS, Run};

/// A table may lose one row in so many.
const SHARE: u64 = 10;
/// It may also lose this many, up to half of its rows.
const FEW: u64 = 10;

impl Run<'_> {
    /// Ends all repairs if they would remove too much of any table, as the others then have the wrong source too.
    pub(super) async fn weigh_removals(&mut self) -> Result<(), Failure> {
        for case in &mut self.cases {
            if self.doubt.is_some() {
                break;
            }
            let excess = excess(case).await;
            self.doubt = case.unless_unfit(excess)?.flatten().map(|message| {
                Failure::blocked("mass_delete", message).with_fix(
                    "check that --source is the database that Debezium reads; then give --force with that --table",
                )
            });
        }
        Ok(())
    }
}

async fn excess(case: &Case<'_>) -> Result<Option<String>, Failure> {
    let (table, extra) = (&case.report.table, case.extra_suspects());
    if extra == 0 || !case.pair.removes_extra_rows() || case.pair.repair_risk.is_some() {
        return Ok(None);
    }
    if !case.is_scanned {
        return Ok(Some(format!(
            "{MAX_SUSPECTS} rows differ, too many to tell first how much of {table} would be deleted"
        )));
    }
    let rows = case.pair.count_replica(extra * SHARE).await?;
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
