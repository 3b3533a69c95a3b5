//! Tells a row that is wrong from one whose change is on its way.
//!
//! A round looks at the suspects, raises a barrier, and waits for the pipeline to pass it. A row that neither side has
//! written meanwhile, and that has no change waiting in Kafka, is wrong. The others get another round.

use std::collections::HashMap;
use std::time::Duration;

use deltafan_core::{Change, Failure, Op};
use tokio::time::{Instant, sleep, timeout};

use super::barrier::{Passage, Silence};
use super::case::Case;
use super::topics::Ranges;
use super::{Progress, Run, Verifier};

/// Between looks, which also take at most a fifth of the time.
const MIN_PAUSE: Duration = Duration::from_millis(25);

const RESTLESS: &str = "they change too often to be seen at rest; verify again, or give a longer --wait";
const UNSENT: &str = "the source has rows that are newer than all that Debezium has sent; either that is paused, or \
                      an idle source's last transaction used a savepoint; check that it runs, and commit any change to \
                      a table that it reads";
const STUCK: &str = "the sink runs, but does not take their changes from Kafka; its log says why";

impl Verifier<'_> {
    /// Comes to a verdict on every suspect, within the request's patience.
    pub(super) async fn settle(&self, run: &mut Run<'_>) -> Result<(), Failure> {
        let started = Instant::now();
        let mut has_passed = false;
        run.look(|_| true).await?;
        while run.suspects() > 0 && run.delay.is_none() {
            let mut delay = String::from("the wait was too short");
            let left = self.request.patience.saturating_sub(started.elapsed());
            let Ok(passage) = timeout(left, self.round(run, &mut delay)).await else {
                run.delay = (!has_passed).then_some(delay);
                break;
            };
            let Some(passage) = passage? else { break };
            has_passed = true;
            run.look(|_| true).await?;
            if self.request.repair && !self.request.force {
                run.weigh_removals().await?;
            }
            for case in &mut run.cases {
                let before = case.report.differing();
                case.convict(run.fence.as_ref(), run.doubt.as_ref()).await?;
                run.assumed_idle |= passage.silence.is_some() && case.report.differing() > before;
                if !passage.sink_is_running {
                    case.leave_waiting();
                }
            }
        }
        for case in &mut run.cases {
            case.give_up(UNSENT, |suspect| suspect.is_unsent).await?;
            case.give_up(STUCK, |suspect| suspect.is_waiting).await?;
            case.give_up(run.delay.as_deref().unwrap_or(RESTLESS), |_| true).await?;
        }
        Ok(())
    }

    /// `None` if all the suspects are cleared first.
    async fn round(&self, run: &mut Run<'_>, delay: &mut String) -> Result<Option<Passage>, Failure> {
        let mut writers = Vec::new();
        for suspect in run.cases.iter_mut().flat_map(|case| case.suspects.values_mut()) {
            suspect.has_moved = false;
            writers.extend(suspect.last.and_then(|last| last.source.writer));
        }
        let passage = tokio::select! {
            passage = self.pass_barrier(delay) => passage?,
            cleared = run.watch() => return cleared.map(|()| None),
        };
        run.mark_unsent(passage.silence, &writers);
        *delay = "the sink's backlog is too long to read; run the sink, or give a longer --wait".into();
        self.mark_waiting(run, passage.backlog.clone()).await?;
        Ok(Some(passage))
    }

    async fn mark_waiting(&self, run: &mut Run<'_>, backlog: Ranges) -> Result<(), Failure> {
        let mut by_table = HashMap::new();
        for case in run.cases.iter_mut().filter(|case| !case.suspects.is_empty()) {
            case.suspects.values_mut().for_each(|suspect| suspect.is_waiting = false);
            if backlog.is_empty() {
                continue;
            }
            let identities = case.pair.key_identities(&Vec::from_iter(case.suspects.keys())).await;
            let by_key: Option<HashMap<_, _>> = case
                .unless_unfit(identities)?
                .flatten()
                .map(|all| all.into_iter().zip(case.suspects.keys().cloned()).collect());
            by_table.insert(case.pair.table.id.clone(), (case, by_key));
        }
        if by_table.is_empty() {
            return Ok(());
        }
        let mark = |change: Change| match by_table.get_mut(&change.table.id) {
            Some((case, Some(by_key))) if change.op != Op::Truncate => {
                if let Some(suspect) = by_key.get(&change.key_identity()).and_then(|key| case.suspects.get_mut(key)) {
                    suspect.is_waiting = true;
                }
            }
            // It may be about any row.
            Some((case, _)) => {
                case.suspects.values_mut().for_each(|suspect| suspect.is_waiting = true);
                by_table.remove(&change.table.id);
            }
            None => {}
        };
        self.changes(backlog, mark).await
    }
}

impl Run<'_> {
    /// `writers` are those of all the suspects when the barrier was raised.
    fn mark_unsent(&mut self, silence: Option<Silence>, writers: &[u32]) {
        let is_unsent = |writer| silence.is_some_and(|silence| !silence.has_sent(writer));
        // A deleted row has no writer to go by, so any sign that changes are held back counts for it.
        let is_any_unsent = writers.iter().copied().any(is_unsent);
        for suspect in self.cases.iter_mut().flat_map(|case| case.suspects.values_mut()) {
            suspect.is_unsent = suspect.last.and_then(|last| last.source.writer).map_or(is_any_unsent, is_unsent);
        }
    }

    async fn look(&mut self, is_chosen: impl Fn(&Case<'_>) -> bool) -> Result<(), Failure> {
        (self.observer)(Progress::Settling { suspects: self.suspects() });
        let mut busy = Duration::ZERO;
        for case in self.cases.iter_mut().filter(|case| is_chosen(case)) {
            let started = Instant::now();
            case.look().await?;
            if is_watched(case) {
                busy += started.elapsed();
            }
        }
        self.pause = MIN_PAUSE.max(4 * busy);
        Ok(())
    }

    /// Looks again and again until no suspect is left.
    async fn watch(&mut self) -> Result<(), Failure> {
        while self.suspects() > 0 {
            sleep(self.pause).await;
            self.look(is_watched).await?;
        }
        Ok(())
    }
}

/// Without a key, each look is a walk through all rows.
fn is_watched(case: &Case<'_>) -> bool {
    case.pair.has_key()
}
