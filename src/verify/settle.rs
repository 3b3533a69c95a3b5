//! Tells a row that is wrong from one whose change is on its way.
//!
//! A round compares the mismatches again, sets a sync point, and waits for the pipeline to pass it. A row that neither
//! side has written meanwhile, and that has no change waiting in Kafka, is wrong. The others get another round.

use std::collections::HashMap;
use std::time::Duration;

use deltafan_core::{Change, Failure, Op};
use tokio::time::{Instant, sleep, timeout};

use super::sync_point::{IdleConnector, Synced};
use super::table_check::TableCheck;
use super::topics::Ranges;
use super::{Progress, Run, Verifier};

/// Between rechecks, which also take at most a fifth of the time.
const MIN_PAUSE: Duration = Duration::from_millis(25);

const STILL_CHANGING: &str = "they change too often to be seen at rest; verify again, or give a longer --wait";
const UNSENT: &str = "the source has rows that are newer than all that Debezium has sent; either that is paused, or \
                      an idle source's last transaction used a savepoint; check that it runs, and commit any change to \
                      a table that it reads";
const STUCK: &str = "the sink runs, but does not take their changes from Kafka; its log says why";

impl Verifier<'_> {
    /// Clears or reports every mismatch, within the request's `max_wait`.
    pub(super) async fn settle(&self, run: &mut Run<'_>) -> Result<(), Failure> {
        let started = Instant::now();
        let mut has_passed = false;
        run.recheck(|_| true).await?;
        while run.mismatches() > 0 && run.delay.is_none() {
            let mut delay = String::from("the wait was too short");
            let left = self.request.max_wait.saturating_sub(started.elapsed());
            let Ok(synced) = timeout(left, self.round(run, &mut delay)).await else {
                run.delay = (!has_passed).then_some(delay);
                break;
            };
            let Some(synced) = synced? else { break };
            has_passed = true;
            run.recheck(|_| true).await?;
            if self.request.repair && !self.request.force {
                run.guard_against_mass_delete().await?;
            }
            for check in &mut run.checks {
                let before = check.report.differing();
                check.report_differences(run.claims.as_ref(), run.repair_refusal.as_ref()).await?;
                run.assumed_idle |= synced.idle_connector.is_some() && check.report.differing() > before;
                if !synced.sink_is_running {
                    check.leave_waiting();
                }
            }
        }
        for check in &mut run.checks {
            check.report_unsettled(UNSENT, |mismatch| mismatch.is_unsent).await?;
            check.report_unsettled(STUCK, |mismatch| mismatch.is_waiting).await?;
            check.report_unsettled(run.delay.as_deref().unwrap_or(STILL_CHANGING), |_| true).await?;
        }
        Ok(())
    }

    /// `None` if all the mismatches are cleared first.
    async fn round(&self, run: &mut Run<'_>, delay: &mut String) -> Result<Option<Synced>, Failure> {
        let mut writers = Vec::new();
        for mismatch in run.checks.iter_mut().flat_map(|check| check.mismatches.values_mut()) {
            mismatch.has_moved = false;
            writers.extend(mismatch.last.and_then(|last| last.source.writer));
        }
        let synced = tokio::select! {
            synced = self.wait_for_sync_point(delay) => synced?,
            cleared = run.watch() => return cleared.map(|()| None),
        };
        run.mark_unsent(synced.idle_connector, &writers);
        *delay = "the sink's backlog is too long to read; run the sink, or give a longer --wait".into();
        self.mark_waiting(run, synced.backlog.clone()).await?;
        Ok(Some(synced))
    }

    async fn mark_waiting(&self, run: &mut Run<'_>, backlog: Ranges) -> Result<(), Failure> {
        let mut by_table = HashMap::new();
        for check in run.checks.iter_mut().filter(|check| !check.mismatches.is_empty()) {
            check.mismatches.values_mut().for_each(|mismatch| mismatch.is_waiting = false);
            if backlog.is_empty() {
                continue;
            }
            let identities = check.pair.key_identities(&Vec::from_iter(check.mismatches.keys())).await;
            let by_key: Option<HashMap<_, _>> = check
                .skip_table_on_failure(identities)?
                .flatten()
                .map(|all| all.into_iter().zip(check.mismatches.keys().cloned()).collect());
            by_table.insert(check.pair.table.id.clone(), (check, by_key));
        }
        if by_table.is_empty() {
            return Ok(());
        }
        let mark = |change: Change| match by_table.get_mut(&change.table.id) {
            Some((check, Some(by_key))) if change.op != Op::Truncate => {
                if let Some(mismatch) = by_key.get(&change.key_identity()).and_then(|key| check.mismatches.get_mut(key))
                {
                    mismatch.is_waiting = true;
                }
            }
            // It may be about any row.
            Some((check, _)) => {
                check.mismatches.values_mut().for_each(|mismatch| mismatch.is_waiting = true);
                by_table.remove(&change.table.id);
            }
            None => {}
        };
        self.changes(backlog, mark).await
    }
}

impl Run<'_> {
    /// `writers` are those of all the mismatches when the sync point was set.
    fn mark_unsent(&mut self, idle_connector: Option<IdleConnector>, writers: &[u32]) {
        let is_unsent = |writer| idle_connector.is_some_and(|idle_connector| !idle_connector.has_sent(writer));
        // A deleted row has no writer to go by, so any sign that changes are held back counts for it.
        let is_any_unsent = writers.iter().copied().any(is_unsent);
        for mismatch in self.checks.iter_mut().flat_map(|check| check.mismatches.values_mut()) {
            mismatch.is_unsent = mismatch.last.and_then(|last| last.source.writer).map_or(is_any_unsent, is_unsent);
        }
    }

    async fn recheck(&mut self, is_chosen: impl Fn(&TableCheck<'_>) -> bool) -> Result<(), Failure> {
        (self.observer)(Progress::Settling { mismatches: self.mismatches() });
        let mut busy = Duration::ZERO;
        for check in self.checks.iter_mut().filter(|check| is_chosen(check)) {
            let started = Instant::now();
            check.recheck().await?;
            if is_watched(check) {
                busy += started.elapsed();
            }
        }
        self.pause = MIN_PAUSE.max(4 * busy);
        Ok(())
    }

    /// Rechecks again and again until no mismatch is left.
    async fn watch(&mut self) -> Result<(), Failure> {
        while self.mismatches() > 0 {
            sleep(self.pause).await;
            self.recheck(is_watched).await?;
        }
        Ok(())
    }
}

/// Without a key, each recheck scans all rows.
fn is_watched(check: &TableCheck<'_>) -> bool {
    check.pair.has_key()
}
