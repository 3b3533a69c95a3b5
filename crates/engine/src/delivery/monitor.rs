//! Between a worker and the outside: its state and position one way, and pause and resume the other.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use deltafan_core::{Class, Failure, Origin, Partition};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::Instant;
use tracing::{error, info, warn};

use super::metrics::Metrics;
use crate::ports::Offsets;

/// In the order of how much each calls for an operator.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Flowing,
    #[default]
    Starting,
    /// Single changes are being tried again, and the others flow.
    Retrying,
    /// No write begins, and those in flight are awaited.
    Pausing,
    Paused,
    /// Waiting out an outage.
    Waiting,
    /// Waiting for an operator.
    Blocked,
}

impl State {
    pub const ALL: [Self; 7] =
        [Self::Flowing, Self::Starting, Self::Retrying, Self::Pausing, Self::Paused, Self::Waiting, Self::Blocked];

    /// Whether a failure keeps everything from flowing.
    pub fn is_halted(self) -> bool {
        matches!(self, Self::Waiting | Self::Blocked)
    }
}

/// A failure, with where and when it was first seen.
#[derive(Clone, Debug)]
pub struct Incident {
    pub failure: Failure,
    pub origin: Option<Origin>,
    pub at: SystemTime,
}

/// A row with many changes waiting. They go one at a time, so no setting makes them faster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HotRow {
    pub table: String,
    pub partition: String,
    /// Those that have been read.
    pub changes: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Status {
    /// The state, but for a pause.
    condition: State,
    /// What the condition is due to.
    cause: Option<Incident>,
    /// The latest failure that is over, or has become a dead letter.
    past: Option<Incident>,
    is_paused: bool,
    /// Whether a write is in flight, or may begin without another look at the pause.
    is_writing: bool,
    next_retry: Option<Instant>,
    /// The first unsettled offset of each partition that this process holds. It is `None` while that is unknown.
    pub settled: Option<Offsets>,
    /// How many records had been settled by then.
    pub passed: u64,
    /// Set while all that is left in the topics waits for a transaction that is incomplete.
    pub stalled: Option<Failure>,
    pub hot_row: Option<HotRow>,
}

impl Status {
    pub fn state(&self) -> State {
        match (self.is_paused, self.is_writing) {
            (true, true) => State::Pausing,
            (true, false) => State::Paused,
            (false, _) => self.condition,
        }
    }

    /// Takes on the obstacle of something that the sink depends on, unless it has one of its own.
    pub fn behind(self, other: &Self) -> Self {
        match other.obstacle().filter(|_| !self.condition.is_halted()) {
            Some(cause) => Self { condition: other.condition, cause: Some(cause.clone()), next_retry: None, ..self },
            None => self,
        }
    }

    /// Why the sink is waiting or blocked.
    pub fn obstacle(&self) -> Option<&Incident> {
        self.cause.as_ref().filter(|_| self.state().is_halted())
    }

    /// The failure that is in the way now, or else the latest one.
    pub fn last_error(&self) -> Option<&Incident> {
        self.cause.as_ref().or(self.past.as_ref())
    }

    pub fn next_retry(&self) -> Option<SystemTime> {
        let at = self.next_retry.filter(|_| !self.is_paused && self.cause.is_some())?;
        Some(SystemTime::now() + at.saturating_duration_since(Instant::now()))
    }

    /// Says whether that is news.
    fn enter(&mut self, condition: State, cause: Option<(&Failure, Option<&Origin>)>) -> bool {
        // Many changes meet one outage, but a block is about one record, which an operator may want to skip.
        let is_known = match (&self.cause, cause) {
            (Some(known), Some((failure, at))) => {
                let is_about_record = condition == State::Blocked && !failure.is_ambiguous && at.is_some();
                known.failure.message == failure.message && (!is_about_record || known.origin.as_ref() == at)
            }
            (known, cause) => known.is_none() && cause.is_none(),
        };
        if self.condition == condition && is_known {
            if let Some((known, (_, Some(at)))) = self.cause.as_mut().zip(cause) {
                known.origin = Some(at.clone());
            }
            return false;
        }
        if self.condition.is_halted() && !condition.is_halted() {
            info!("flowing again");
        }
        let earlier = std::mem::replace(&mut self.cause, cause.map(|(failure, at)| Incident::new(failure, at)));
        if let Some(earlier) = earlier.filter(|earlier| self.past.as_ref().is_none_or(|past| past.at < earlier.at)) {
            self.past = Some(earlier);
        }
        self.condition = condition;
        true
    }
}

impl Incident {
    pub fn new(failure: &Failure, origin: Option<&Origin>) -> Self {
        Self { failure: Failure { detail: None, ..failure.clone() }, origin: origin.cloned(), at: SystemTime::now() }
    }
}

#[derive(Default)]
pub struct Monitor {
    status: watch::Sender<Status>,
    /// Rung at each pause, resume and retry.
    commands: watch::Sender<()>,
    /// Set by a resume, until a session has seen it.
    allows_more_letters: AtomicBool,
    pub metrics: Metrics,
}

/// The outside's part.
impl Monitor {
    pub fn status(&self) -> Status {
        self.status.borrow().clone()
    }

    /// Lets no new write begin. The sink keeps its partitions.
    pub fn pause(&self) {
        self.order(true);
    }

    /// Waits until the writes in flight have finished, or the pause is taken back.
    pub async fn wait_while_pausing(&self) {
        self.status.subscribe().wait_for(|status| status.state() != State::Pausing).await.ok();
    }

    /// Ends a pause, tries at once whatever waits for a retry, and allows a new run of dead letters.
    pub fn resume(&self) {
        self.allows_more_letters.store(true, Ordering::Relaxed);
        self.order(false);
    }

    /// Only tries at once whatever waits for a retry.
    pub fn retry(&self) {
        self.commands.send_replace(());
    }

    fn order(&self, pause: bool) {
        self.status.send_modify(|status| status.is_paused = pause);
        self.commands.send_replace(());
    }

    pub fn report(&self, result: &Result<(), Failure>) {
        match result {
            Ok(()) => self.flowing(),
            Err(failure) => self.halted(failure, None),
        }
    }
}

/// The worker's part.
impl Monitor {
    pub(super) fn commands(&self) -> watch::Receiver<()> {
        self.commands.subscribe()
    }

    /// Whether there has been a resume since the last call.
    pub(super) fn take_resume(&self) -> bool {
        self.allows_more_letters.swap(false, Ordering::Relaxed)
    }

    /// Whether a failure is in the way of some change or of all, paused or not.
    pub(super) fn has_failure(&self) -> bool {
        self.status.borrow().cause.is_some()
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.status.borrow().is_paused
    }

    pub(super) async fn wait_until_resumed(&self) {
        self.status.subscribe().wait_for(|status| !status.is_paused).await.ok();
    }

    /// Whether writes may begin. It is one step, so that a pause cannot return between the look and the write.
    pub(super) fn may_write(&self, is_in_flight: bool) -> bool {
        let mut may = false;
        self.status.send_if_modified(|status| {
            may = !status.is_paused;
            set(&mut status.is_writing, may || is_in_flight)
        });
        may
    }

    /// A session has ended, with all that it held.
    pub(super) fn rest(&self) {
        self.metrics.set_buffered(0);
        self.status.send_if_modified(|status| set(&mut status.is_writing, false) | set(&mut status.hot_row, None));
    }

    pub(super) fn hot_row(&self, row: Option<HotRow>) {
        self.status.send_if_modified(|status| set(&mut status.hot_row, row));
    }

    pub(super) fn stalled(&self, why: Option<&Failure>) {
        self.status.send_if_modified(|status| set(&mut status.stalled, why.cloned()));
    }

    pub(super) fn settled(&self, offsets: Option<Offsets>) {
        let passed = self.metrics.outcomes().map(|(_, count)| count).sum();
        self.status.send_if_modified(|status| set(&mut status.settled, offsets) | set(&mut status.passed, passed));
    }

    pub(super) fn will_retry(&self, at: Option<Instant>) {
        self.status.send_if_modified(|status| set(&mut status.next_retry, at));
    }

    pub(super) fn flowing(&self) {
        self.status.send_if_modified(|status| status.enter(State::Flowing, None));
    }

    pub(super) fn retrying(&self, failure: &Failure, at: &Origin) {
        self.status.send_if_modified(|status| status.enter(State::Retrying, Some((failure, Some(at)))));
    }

    /// Reports why nothing flows. It is logged when it is news, not at every try.
    pub(super) fn halted(&self, failure: &Failure, at: Option<&Origin>) {
        let state = if failure.class == Class::Blocked { State::Blocked } else { State::Waiting };
        if self.status.send_if_modified(|status| status.enter(state, Some((failure, at)))) {
            let (code, at, fix) = (failure.code, at.map(tracing::field::display), failure.fix.as_deref());
            match state {
                State::Blocked => error!(code, at, fix, "blocked: {}", failure.message),
                _ => warn!(code, at, fix, "waiting: {}", failure.message),
            }
        }
    }

    /// Returns once the sink is paused, or one of these partitions is no longer this process's.
    pub(crate) async fn interruption_of(&self, partitions: &BTreeSet<&Partition>) {
        let has_all = |offsets: &Offsets| partitions.iter().all(|partition| offsets.contains_key(partition));
        let is_interrupted = |status: &Status| status.is_paused || !status.settled.as_ref().is_some_and(has_all);
        self.status.subscribe().wait_for(is_interrupted).await.ok();
    }

    /// The letters of rows that nothing holds any more cannot be delivered.
    pub(crate) fn cannot_release(&self, failure: &Failure) {
        let is_news = |status: &Status| status.past.as_ref().is_none_or(|past| past.failure.message != failure.message);
        if is_news(&self.status.borrow()) {
            warn!(code = failure.code, fix = failure.fix, "held rows wait for their letters: {}", failure.message);
            self.status.send_modify(|status| status.past = Some(Incident::new(failure, None)));
        }
    }

    pub(crate) fn dead_lettered(&self, failure: &Failure, at: &Origin, attempts: u32) {
        warn!(%at, code = failure.code, attempts, fix = failure.fix, "dead letter: {}", failure.message);
        self.metrics.count_letter(failure.code);
        self.status.send_modify(|status| status.past = Some(Incident::new(failure, Some(at))));
    }
}

/// Says whether that changed anything.
fn set<T: PartialEq>(place: &mut T, value: T) -> bool {
    std::mem::replace(place, value) != *place
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
