//! Delivers the letters that were only held, once nothing holds them any more.

use std::collections::HashSet;
use std::convert::Infallible;
use std::time::Duration;

use deltafan_core::Failure;
use tokio::time::sleep;
use tracing::info;

use super::{HeldRows, SinkLetters};
use crate::dead_letter::replay::{HELD_BACK, replay_to_sink};
use crate::dead_letter::{Attribution, DeadLetterQueue, LetterEntry, LetterId, ReplayOptions, ReplayOutcome};
use crate::delivery::{Monitor, Outcome};
use crate::ports::DeadLetterWriter;

/// How soon a replay or a discard is noticed.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// An operator's discard is taken to be over when no letter has been resolved for so many polls.
const QUIET_POLLS: u32 = 3;

struct Release<'a> {
    rows: &'a HeldRows,
    letter_writer: &'a dyn DeadLetterWriter,
    monitor: &'a Monitor,
    /// The letters that nothing held at the last poll, and for how many polls that has been so.
    free: HashSet<LetterId>,
    quiet_polls: u32,
    /// If the last replay ended early, how many changes the sink had delivered by then.
    delivered_at_stop: Option<u64>,
}

impl HeldRows {
    /// Follows the open letters while there are any. It may be dropped at any point.
    pub async fn release(&self, letter_writer: &dyn DeadLetterWriter, monitor: &Monitor) -> Infallible {
        let mut release = Release {
            rows: self,
            letter_writer,
            monitor,
            free: HashSet::new(),
            quiet_polls: 0,
            delivered_at_stop: None,
        };
        loop {
            sleep(POLL_INTERVAL).await;
            if !self.state().is_empty()
                && let Err(failure) = release.poll().await
            {
                monitor.cannot_release(&failure);
            }
        }
    }
}

impl Release<'_> {
    /// Each process replays the letters of its own partitions, for as long as it has them.
    async fn poll(&mut self) -> Result<(), Failure> {
        let open = self.rows.read().await?;
        let free: HashSet<_> = open.free().map(|entry| entry.id).collect();
        self.quiet_polls = if free == self.free { self.quiet_polls + 1 } else { 0 };
        self.free = free;
        let (monitor, ours) = (self.monitor, self.monitor.status().settled.unwrap_or_default());
        let chosen: Vec<_> = open.free().filter(|entry| ours.contains_key(&entry.origin.partition)).collect();
        if self.quiet_polls < QUIET_POLLS || chosen.is_empty() {
            return Ok(());
        }
        self.quiet_polls = 0;
        let partitions = chosen.iter().map(|entry| &entry.origin.partition).collect();
        tokio::select! {
            biased;
            () = monitor.interruption_of(&partitions) => return Ok(()),
            replayed = self.replay(&open, &chosen) => replayed?,
        }
        self.rows.read().await.map(drop)
    }

    async fn replay(&mut self, open: &SinkLetters, chosen: &[&LetterEntry]) -> Result<(), Failure> {
        let HeldRows { pipeline, sink, kafka, .. } = self.rows;
        let dlq = DeadLetterQueue::of(pipeline, kafka.clone(), open.letters.clone());
        let options = ReplayOptions {
            attribution: Attribution { by: "deltafan".into(), reason: Some("nothing held it any more".into()) },
            dry_run: false,
            skip_superseded: false,
            even_if_parked: vec![sink.name.clone()],
        };
        let (mut finished, mut resolved, mut failed) = (HashSet::new(), 0, Vec::new());
        let mut observe = |entry: &LetterEntry, outcome: &ReplayOutcome| {
            finished.insert(entry.id);
            match outcome {
                ReplayOutcome::Resolved(_) => resolved += 1,
                ReplayOutcome::Failed(failure) if failure.code == HELD_BACK => {}
                ReplayOutcome::Failed(failure) => failed.push((entry.clone(), failure.clone())),
            }
        };
        let ended = replay_to_sink(&dlq, &sink.name, chosen, &options, &mut observe).await;
        if resolved > 0 {
            info!(letters = resolved, "delivered the letters of rows that are no longer held");
        }
        if let Some(failure) = self.fault_of_row(&ended)
            && let Some(&first) = chosen.iter().find(|entry| !finished.contains(&entry.id))
        {
            failed.push((first.clone(), failure));
        }

        // Written again under its own cause, a letter holds its row.
        for (entry, failure) in &failed {
            if let Some((_, letter)) = dlq.letters(&[entry]).next().await? {
                self.letter_writer.write_letter(&letter.record, failure, letter.attempts).await?;
                self.monitor.dead_lettered(failure, &entry.origin, letter.attempts);
            }
        }
        ended
    }

    /// With nothing else to send, a replay cannot tell a bad row from an outage. The row is at fault if the sink has
    /// delivered other changes between two replays that ended early.
    fn fault_of_row(&mut self, ended: &Result<(), Failure>) -> Option<Failure> {
        let (delivered, before) = (self.monitor.metrics.of(Outcome::Delivered), self.delivered_at_stop.take());
        let failure = ended.as_ref().err().filter(|failure| failure.is_ambiguous)?;
        if before.is_some_and(|before| before < delivered) && !self.monitor.status().state().is_halted() {
            return Some(failure.clone());
        }
        self.delivered_at_stop = Some(delivered);
        None
    }
}

impl SinkLetters {
    fn free(&self) -> impl Iterator<Item = &LetterEntry> {
        self.letters.iter().zip(&self.stuck).filter(|(_, is_stuck)| !**is_stuck).map(|(entry, _)| entry)
    }
}
