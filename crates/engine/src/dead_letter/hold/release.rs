//! Delivers the letters that were only held, once nothing holds them any more.

use std::collections::HashSet;
use std::convert::Infallible;
use std::time::Duration;

use deltafan_core::Failure;
use tokio::time::sleep;
use tracing::{debug, info};

use super::{HeldRows, Open};
use crate::dead_letter::replay::HELD_BACK;
use crate::dead_letter::{Attribution, DeadLetterQueue, LetterEntry, LetterId, ReplayOptions, ReplayOutcome};
use crate::delivery::{Monitor, State};
use crate::ports::DeadLetterWriter;

/// How soon a replay or a discard is noticed.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// An operator's replay or discard is taken to be over when no letter has been resolved for so many polls.
const QUIET_POLLS: u32 = 3;

impl HeldRows {
    /// Follows the open letters while there are any. It may be dropped at any point.
    pub async fn release(&self, letter_writer: &dyn DeadLetterWriter, monitor: &Monitor) -> Infallible {
        let (mut free, mut quiet_polls) = (HashSet::<LetterId>::new(), 0);
        loop {
            sleep(POLL_INTERVAL).await;
            if self.state().is_empty() {
                continue;
            }
            let released = async {
                let open = self.read().await?;
                let now: HashSet<_> = open.free().map(|entry| entry.id).collect();
                quiet_polls = if now == free { quiet_polls + 1 } else { 0 };
                free = now;
                if quiet_polls < QUIET_POLLS {
                    return Ok(());
                }
                quiet_polls = 0;
                self.replay(open, letter_writer, monitor).await
            };
            released.await.unwrap_or_else(|failure| debug!("will try again to release held rows: {failure}"));
        }
    }

    /// Each process replays the letters of its own partitions.
    async fn replay(&self, open: Open, letter_writer: &dyn DeadLetterWriter, monitor: &Monitor) -> Result<(), Failure> {
        let status = monitor.status();
        let is_ours = |entry: &&LetterEntry| {
            status.settled.as_ref().is_some_and(|offsets| offsets.contains_key(&entry.origin.partition))
        };
        let chosen: Vec<_> = open.free().filter(is_ours).collect();
        if chosen.is_empty() || matches!(status.state(), State::Pausing | State::Paused) {
            return Ok(());
        }
        let dlq = DeadLetterQueue::of(&self.pipeline, self.kafka.clone(), open.letters.clone());
        let options = ReplayOptions {
            attribution: Attribution { by: "deltafan".into(), reason: Some("nothing held it any more".into()) },
            dry_run: false,
            skip_superseded: false,
            even_if_parked: vec![self.sink.name.clone()],
        };
        let (mut finished, mut failed) = (HashSet::new(), Vec::new());
        let mut observe = |entry: &LetterEntry, outcome: &ReplayOutcome| {
            finished.insert(entry.id);
            match outcome {
                ReplayOutcome::Failed(failure) if failure.code != HELD_BACK => {
                    failed.push((entry.clone(), failure.clone()));
                }
                _ => {}
            }
        };
        let mut counts = dlq.replay(&chosen, &options, &mut observe).await;
        if counts.delivered > 0 {
            info!(letters = counts.delivered, "delivered the letters of rows that are no longer held");
        }
        // With nothing else to send, a replay cannot tell a bad row from an outage. The row's changes must not wait for
        // ever, so an operator gets to decide again.
        let stopped = counts.stopped.pop_first().map(|(_, failure)| failure).filter(|failure| failure.is_ambiguous);
        failed.extend(chosen.iter().find(|entry| !finished.contains(&entry.id)).copied().cloned().zip(stopped));

        // Written again under its own cause, a letter holds its row.
        for (entry, failure) in &failed {
            if let Some((_, letter)) = dlq.letters(&[entry]).next().await? {
                letter_writer.write_letter(&letter.record, failure, letter.attempts).await?;
                monitor.dead_lettered(failure, &entry.origin, letter.attempts);
            }
        }
        self.read().await.map(drop)
    }
}

impl Open {
    fn free(&self) -> impl Iterator<Item = &LetterEntry> {
        self.letters.iter().zip(&self.stuck).filter(|(_, is_stuck)| !**is_stuck).map(|(entry, _)| entry)
    }
}
