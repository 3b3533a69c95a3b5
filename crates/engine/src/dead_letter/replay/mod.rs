//! Delivers letters again, each to the sink that failed it.
//!
//! One sink's letters are put in the source's `order` and taken in waves, in which no two are about the same row. A
//! `courier` sends a wave until each of its letters has an outcome. Where a letter must not arrive after a later
//! change of its row, `later_changes` looks for one in the source topic. That has an `effect` only if the `history` show
//! that the sink got it. A replay that a replica has lost is made again by `undone`.

mod courier;
mod duplicates;
mod later_changes;
mod lost;
mod order;
mod reopen;
mod run;
mod sink_history;
mod supersession;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use deltafan_core::Failure;
use serde::Serialize;

pub use self::lost::LostReplays;
use self::run::Run;
use super::resolution::Action;
use super::{Attribution, DeadLetterQueue, LetterEntry};

#[derive(Clone, Debug)]
pub struct ReplayOptions {
    pub attribution: Attribution,
    /// Send nothing and record nothing. Every letter that would be sent counts as delivered.
    pub dry_run: bool,
    /// Leave out letters whose row has changed since. A replica always does.
    pub skip_superseded: bool,
    /// The sinks that get their letters even if they are parked.
    pub even_if_parked: Vec<String>,
}

/// What became of one letter.
#[derive(Clone, Debug)]
pub enum ReplayOutcome {
    Resolved(Action),
    /// It stays open.
    Failed(Failure),
}

#[derive(Debug, Default, Serialize)]
pub struct ReplayCounts {
    pub delivered: usize,
    pub superseded: usize,
    pub filtered: usize,
    pub failed: usize,
    /// The letters of stopped sinks that have no outcome. They stay open.
    pub unfinished: usize,
    /// Why a sink's replay ended early.
    #[serde(skip)]
    pub stopped: BTreeMap<Arc<str>, Failure>,
}

impl ReplayCounts {
    fn count(&mut self, outcome: &ReplayOutcome) {
        self.unfinished -= 1;
        *match outcome {
            ReplayOutcome::Resolved(Action::Delivered) => &mut self.delivered,
            ReplayOutcome::Resolved(Action::Superseded) => &mut self.superseded,
            ReplayOutcome::Resolved(Action::Filtered | Action::Discarded) => &mut self.filtered,
            ReplayOutcome::Failed(_) => &mut self.failed,
        } += 1;
    }
}

/// Hears of each outcome once it is recorded.
type Observer<'a> = &'a mut (dyn FnMut(&LetterEntry, &ReplayOutcome) + Send);

impl DeadLetterQueue<'_> {
    /// Replays those of the letters that are open. A sink that is away or blocked ends only its own part.
    ///
    /// It may be dropped at any point: a later replay then repeats only the letters that were in flight.
    pub async fn replay(
        &self,
        entries: &[&LetterEntry],
        options: &ReplayOptions,
        observer: Observer<'_>,
    ) -> ReplayCounts {
        let open: Vec<_> = entries.iter().copied().filter(|entry| entry.is_open()).collect();
        let mut counts = ReplayCounts { unfinished: open.len(), ..ReplayCounts::default() };
        let sinks: BTreeSet<_> = open.iter().map(|entry| entry.sink.clone()).collect();
        for sink in sinks {
            let mut count = |entry: &LetterEntry, outcome: &ReplayOutcome| {
                counts.count(outcome);
                observer(entry, outcome);
            };
            if let Err(failure) = Run::replay(self, &sink, &open, options, &mut count).await {
                counts.stopped.insert(sink, failure);
            }
        }
        counts
    }
}
