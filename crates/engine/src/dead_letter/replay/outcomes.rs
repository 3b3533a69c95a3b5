//! Records what becomes of each letter of a replay.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use deltafan_core::Failure;
use tokio::sync::mpsc::UnboundedSender;

use super::order::Holds;
use super::{ReplayOptions, ReplayOutcome};
use crate::dead_letter::resolution::Action;
use crate::dead_letter::topic::{self, LetterTopic};
use crate::dead_letter::{Attribution, DeadLetterQueue, LetterEntry};
use crate::delivery::Slot;

/// A letter is named by its index in the replay's order.
pub struct Outcomes {
    pub letters: Vec<LetterEntry>,
    pub is_dry_run: bool,
    topics: Arc<[LetterTopic]>,
    attribution: Attribution,
    holds: Mutex<Holds>,
    observer: UnboundedSender<(usize, ReplayOutcome)>,
}

/// Each letter of a replay makes one entry of its window, whether it is sent or not, and arrivals count from 1.
pub fn index_of(slot: Slot) -> usize {
    slot.arrival.0 as usize - 1
}

impl Outcomes {
    pub fn new(
        dlq: &DeadLetterQueue<'_>,
        letters: &[&LetterEntry],
        options: &ReplayOptions,
        observer: UnboundedSender<(usize, ReplayOutcome)>,
    ) -> Self {
        Self {
            letters: letters.iter().copied().cloned().collect(),
            is_dry_run: options.dry_run,
            topics: dlq.topics.clone(),
            attribution: options.attribution.clone(),
            holds: Mutex::default(),
            observer,
        }
    }

    /// Returns once the resolutions are durable.
    pub async fn resolve(&self, letters: &[(usize, Action)]) -> Result<(), Failure> {
        if !self.is_dry_run {
            let entries = letters.iter().map(|&(index, action)| (&self.letters[index], action));
            let open: Vec<_> = entries.filter(|(entry, _)| entry.is_open()).collect();
            topic::resolve(&self.topics, &open, &self.attribution).await?;
        }
        for &(index, action) in letters {
            self.observer.send((index, ReplayOutcome::Resolved(action))).ok();
        }
        Ok(())
    }

    pub fn fail(&self, index: usize, failure: Failure) {
        self.leave_open(index);
        self.observer.send((index, ReplayOutcome::Failed(failure))).ok();
    }

    pub fn leave_open(&self, index: usize) {
        self.holds().stays_open(index, &self.letters[index]);
    }

    /// Why a letter has to stay open behind an earlier one.
    pub fn hold(&self, index: usize) -> Option<Failure> {
        self.holds().check(index, &self.letters[index]).err()
    }

    fn holds(&self) -> MutexGuard<'_, Holds> {
        self.holds.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
