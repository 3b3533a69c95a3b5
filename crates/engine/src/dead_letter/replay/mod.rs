//! Delivers letters again, each to the sink that failed it.
//!
//! A replay is a session of the delivery loop, with the letters as its `input`, in the source's `order`. For each
//! there is a `decision` first. Where a letter must not arrive after a later change of its row, `later_changes` looks
//! for one in the source topic. That counts toward `supersession` only if the `sink_history` shows that the sink got
//! it. The `writer` sends the rest, and `outcomes` records what became of each. A replay that a replica has `lost` is
//! made again. A running sink sends its `held_letters` itself. Letters of refused `transactions` go as one message.

mod decision;
mod duplicates;
mod held_letters;
mod input;
mod later_changes;
mod lost;
mod order;
mod outcomes;
mod reopen;
mod run;
mod sink_history;
mod supersession;
mod transactions;
mod writer;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use deltafan_core::Failure;
use serde::Serialize;

pub use self::lost::LostReplays;
pub(super) use self::order::{HELD_BACK, as_at_the_source, at_or_behind};
pub(super) use self::run::replay as replay_to_sink;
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

#[derive(Clone, Debug, Default, Serialize)]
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
    pub fn count(&mut self, outcome: &ReplayOutcome) {
        // A transaction's letters are replayed together, also those that were not chosen.
        self.unfinished = self.unfinished.saturating_sub(1);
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
        let open = transactions::completed(self, entries.iter().copied().filter(|entry| entry.is_open()).collect());
        let mut counts = ReplayCounts { unfinished: open.len(), ..ReplayCounts::default() };
        let sinks: BTreeSet<_> = open.iter().map(|entry| entry.sink.clone()).collect();
        for sink in sinks {
            let mut count = |entry: &LetterEntry, outcome: &ReplayOutcome| {
                counts.count(outcome);
                observer(entry, outcome);
            };
            if let Err(failure) = held_letters::replay_beside_sink(self, &sink, &open, options, &mut count).await {
                counts.stopped.insert(sink, failure);
            }
        }
        counts
    }
}
