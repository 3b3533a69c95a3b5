//! How the latest replay in this process is getting on. It holds only what is logged too.

use std::collections::BTreeSet;
use std::time::SystemTime;

use deltafan_core::Failure;
use deltafan_engine::dead_letter::{LetterEntry, LetterId, ReplayCounts, ReplayOutcome, Resolution};
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use super::status::Time;

/// How many of a replay's errors are told, and how many of the letters that it found resolved.
const MOST_TOLD: usize = 20;

#[derive(Clone, Serialize)]
pub struct ReplayReport {
    started_at: Time,
    state: ReplayState,
    sinks: BTreeSet<String>,
    #[serde(flatten)]
    pub counts: ReplayCounts,
    pub errors: Vec<ReplayError>,
    #[serde(skip)]
    pub stop: CancellationToken,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum ReplayState {
    Running,
    Finished,
    Stopped,
}

#[derive(Clone, Serialize)]
pub struct ReplayError {
    /// `None` if the sink's whole replay ended early.
    id: Option<LetterId>,
    sink: String,
    code: &'static str,
    message: String,
    fix: Option<String>,
}

/// A letter that was named, and that somebody had resolved before.
#[derive(Serialize)]
pub struct AlreadyResolved {
    id: LetterId,
    #[serde(flatten)]
    resolution: Resolution,
}

impl AlreadyResolved {
    pub fn among(entries: &[&LetterEntry]) -> Vec<Self> {
        let resolved = |entry: &&LetterEntry| Some(Self { id: entry.id, resolution: *entry.resolution.clone()? });
        entries.iter().filter_map(resolved).take(MOST_TOLD).collect()
    }
}

impl ReplayReport {
    pub fn begin(entries: &[&LetterEntry]) -> Self {
        let open = entries.iter().filter(|entry| entry.is_open());
        Self {
            started_at: Time(SystemTime::now()),
            state: ReplayState::Running,
            sinks: open.clone().map(|entry| entry.sink.to_string()).collect(),
            counts: ReplayCounts { unfinished: open.count(), ..ReplayCounts::default() },
            errors: Vec::new(),
            stop: CancellationToken::new(),
        }
    }

    pub fn note(&mut self, entry: &LetterEntry, outcome: &ReplayOutcome) {
        self.counts.count(outcome);
        match outcome {
            ReplayOutcome::Failed(why) if self.errors.len() < MOST_TOLD => {
                self.errors.push(ReplayError::new(Some(entry.id), &entry.sink, why));
            }
            _ => {}
        }
    }

    /// There are no counts if it was stopped.
    pub fn end(&mut self, counts: Option<ReplayCounts>) {
        self.state = ReplayState::Stopped;
        if let Some(counts) = counts {
            self.errors.splice(..0, counts.stopped.iter().map(|(sink, why)| ReplayError::new(None, sink, why)));
            (self.state, self.counts) = (ReplayState::Finished, counts);
        }
    }
}

impl ReplayError {
    fn new(id: Option<LetterId>, sink: &str, why: &Failure) -> Self {
        Self { id, sink: sink.into(), code: why.code, message: why.message.clone(), fix: why.fix.clone() }
    }
}
