//! What a worker tells the outside: its state, its position and its counts.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};

use deltafan_core::{Class, Failure, Origin};
use tokio::sync::watch;
use tracing::{error, info, warn};

use super::ports::Offsets;

/// Why an offset may move past a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Delivered,
    DeadLettered,
    Resent,
    Filtered,
    Tombstone,
    Heartbeat,
    SchemaChange,
    Transaction,
    LogicalMessage,
}

impl Outcome {
    const NAMES: [&str; 9] = [
        "delivered",
        "dead_lettered",
        "resent",
        "filtered",
        "tombstone",
        "heartbeat",
        "schema_change",
        "transaction",
        "logical_message",
    ];
}

/// By outcome.
pub type Counts = [u64; Outcome::NAMES.len()];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    #[default]
    Starting,
    Flowing,
    /// Waiting out an outage.
    Waiting,
    /// Waiting for an operator.
    Blocked,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Status {
    pub state: State,
    /// Why the sink is waiting or blocked.
    pub failure: Option<Failure>,
    /// The first unsettled offset of each partition that this process holds. It is `None` while that is unknown.
    pub settled: Option<Offsets>,
    /// Set while all that is left in the topics waits for a transaction that is incomplete.
    pub stalled: Option<Failure>,
}

#[derive(Default)]
pub struct Monitor {
    status: watch::Sender<Status>,
    outcomes: [AtomicU64; Outcome::NAMES.len()],
}

impl Monitor {
    pub fn watch(&self) -> watch::Receiver<Status> {
        self.status.subscribe()
    }

    /// How many records ended each way, by the outcome's name.
    pub fn outcomes(&self) -> impl Iterator<Item = (&'static str, u64)> {
        Outcome::NAMES.into_iter().zip(self.outcomes.iter().map(|count| count.load(Ordering::Relaxed)))
    }

    pub(super) fn count(&self, outcome: Outcome) {
        self.outcomes[outcome as usize].fetch_add(1, Ordering::Relaxed);
    }

    pub(super) fn count_all(&self, counts: &Counts) {
        for (total, count) in self.outcomes.iter().zip(counts) {
            total.fetch_add(*count, Ordering::Relaxed);
        }
    }

    pub(super) fn stalled(&self, why: Option<&Failure>) {
        self.status.send_if_modified(|status| std::mem::replace(&mut status.stalled, why.cloned()) != status.stalled);
    }

    pub(super) fn settled(&self, offsets: Option<Offsets>) {
        self.status.send_if_modified(|status| std::mem::replace(&mut status.settled, offsets) != status.settled);
    }

    pub fn report(&self, result: &Result<(), Failure>) {
        match result {
            Ok(()) => self.flowing(),
            Err(failure) => self.halted(failure, None),
        }
    }

    pub(super) fn flowing(&self) {
        self.status.send_if_modified(|status| {
            if status.failure.take().is_some() {
                info!("flowing again");
            }
            std::mem::replace(&mut status.state, State::Flowing) != State::Flowing
        });
    }

    /// Reports why nothing flows. It is logged when it is news, not at every try.
    pub(super) fn halted(&self, failure: &Failure, at: Option<&Origin>) {
        let state = if failure.class == Class::Blocked { State::Blocked } else { State::Waiting };
        self.status.send_if_modified(|status| {
            if status.state == state && status.failure.as_ref().is_some_and(|last| last.message == failure.message) {
                return false;
            }
            let (code, at, fix) = (failure.code, at.map(tracing::field::display), failure.fix.as_deref());
            match state {
                State::Blocked => error!(code, at, fix, "blocked: {}", failure.message),
                _ => warn!(code, at, fix, "waiting: {}", failure.message),
            }
            status.state = state;
            status.failure = Some(failure.clone());
            true
        });
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Starting => "starting",
            Self::Flowing => "flowing",
            Self::Waiting => "waiting",
            Self::Blocked => "blocked",
        })
    }
}
