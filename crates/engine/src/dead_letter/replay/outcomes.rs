//! Records what becomes of each letter of a replay.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use deltafan_core::Failure;
use tokio::sync::mpsc::UnboundedSender;
use tracing::warn;

use super::order::{HELD_BACK, Holds};
use super::transactions::Beginnings;
use super::{ReplayOptions, ReplayOutcome};
use crate::dead_letter::resolution::Action;
use crate::dead_letter::topic::{self, LetterTopic};
use crate::dead_letter::{Attribution, DeadLetterQueue, LetterEntry, latest_cause};
use crate::delivery::Slot;

/// A letter is named by its index in the replay's order.
pub struct Outcomes {
    pub letters: Vec<LetterEntry>,
    pub is_dry_run: bool,
    topics: Arc<[LetterTopic]>,
    attribution: Attribution,
    holds: Mutex<Holds>,
    beginnings: Beginnings,
    observer: UnboundedSender<(usize, ReplayOutcome)>,
}

/// Each letter of a replay makes one entry of its window, whether it is sent or not, and arrivals count from 1.
pub fn index_of(slot: Slot) -> usize {
    slot.arrival.0 as usize - 1
}

impl Outcomes {
    pub fn new(
        dlq: &DeadLetterQueue<'_>,
        (letters, beginnings): (&[&LetterEntry], Beginnings),
        options: &ReplayOptions,
        observer: UnboundedSender<(usize, ReplayOutcome)>,
    ) -> Self {
        Self {
            letters: letters.iter().copied().cloned().collect(),
            is_dry_run: options.dry_run,
            topics: dlq.topics.clone(),
            attribution: options.attribution.clone(),
            holds: Mutex::default(),
            beginnings,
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

    /// As [`fail`](Self::fail), where the sink has refused it. The future keeps the cause for those who look later.
    pub fn refused(self: &Arc<Self>, index: usize, failure: Failure) -> impl Future<Output = ()> + use<> {
        self.fail(index, failure.clone());
        let outcomes = self.clone();
        async move {
            let entry = &outcomes.letters[index];
            let is_its_own = entry.is_open() && failure.code != HELD_BACK;
            for topic in outcomes.topics.iter().filter(|topic| is_its_own && topic.holds(entry)) {
                if let Err(why) = latest_cause::note(&topic.state_topic, entry, &failure).await {
                    warn!("letter {} keeps its earlier cause: {}", entry.id, why.message);
                }
            }
        }
    }

    pub fn leave_open(&self, index: usize) {
        self.holds().stays_open(index, &self.letters[index]);
    }

    pub fn is_left_open(&self, index: usize) -> bool {
        self.holds().is_open(index)
    }

    /// Why a letter has to stay open: it is behind an earlier one, or its transaction is not whole.
    pub fn hold(&self, index: usize) -> Option<Failure> {
        let entry = &self.letters[index];
        let incomplete = entry.transaction_id().and_then(|id| self.beginnings.get(id)?.as_ref().err().cloned());
        incomplete.or_else(|| self.holds().check(index, entry).err())
    }

    /// The id and the first part of the transaction whose message a letter is in.
    pub fn transaction_of(&self, index: usize) -> Option<(&str, u32)> {
        let id = self.letters.get(index)?.transaction_id()?;
        Some((id, self.beginnings.get(id)?.as_ref().ok()?.part))
    }

    /// Whether a letter's change has since been delivered in an earlier part, or has a letter of another copy.
    pub fn is_no_longer_in_message(&self, index: usize) -> bool {
        let entry = &self.letters[index];
        let beginning = entry.transaction_id().and_then(|id| self.beginnings.get(id)?.as_ref().ok());
        beginning.is_some_and(|beginning| beginning.left_out.contains(&entry.id))
    }

    /// Whether a letter is of the same transaction as the one before it.
    pub fn continues_transaction(&self, index: usize) -> bool {
        self.transaction_of(index).is_some_and(|own| index > 0 && self.transaction_of(index - 1) == Some(own))
    }

    fn holds(&self) -> MutexGuard<'_, Holds> {
        self.holds.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
