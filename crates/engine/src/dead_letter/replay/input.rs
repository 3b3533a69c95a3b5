//! Dead letters as a session's input.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use deltafan_core::{Change, Class, Destination, Failure, Record};
use futures_util::future::{BoxFuture, FutureExt};
use futures_util::stream::{self, BoxStream, StreamExt};
use tokio_util::sync::CancellationToken;

use super::decision::{Decider, Decision};
use super::outcomes::{Outcomes, index_of};
use crate::SinkSpec;
use crate::dead_letter::LetterId;
use crate::dead_letter::queue::Letters;
use crate::dead_letter::resolution::Action;
use crate::delivery::{Added, Input, OutageLimit, PendingLetter, Pressure, ProgressUpdate, Stage, Window};

/// How many of a stream sink's letters are decided ahead of the window, so that their resolutions share round trips.
const READ_AHEAD: usize = 64;

pub struct ReplayInput<'a> {
    outcomes: Arc<Outcomes>,
    decided: BoxStream<'a, Vec<Result<Decided, Failure>>>,
    /// Decided, but not yet in the window.
    ready: VecDeque<Result<Decided, Failure>>,
    /// Ends `decided` after the letters that are decided already.
    stop: CancellationToken,
    added: usize,
    buffer_bytes: usize,
    /// Whether the session has nothing to write or to wait for.
    is_idle: bool,
}

enum Decided {
    Send(Record, Box<Change>),
    Resolve(Action),
    StaysOpen,
}

/// Goes through the letters in the replay's order.
struct LetterReader<'a> {
    outcomes: Arc<Outcomes>,
    chosen: &'a HashSet<LetterId>,
    letters: Letters<'a>,
    decider: Decider<'a>,
    next: usize,
}

impl<'a> ReplayInput<'a> {
    /// `letters` are the `chosen` ones among those of `outcomes`.
    pub fn new(
        outcomes: Arc<Outcomes>,
        (letters, chosen): (Letters<'a>, &'a HashSet<LetterId>),
        decider: Decider<'a>,
        (sink, destination): (&SinkSpec, &Destination),
    ) -> Self {
        // A replica's rows may refer to each other, and a decision about one holds only for the moment. So it gets one
        // letter at a time.
        let (ahead, buffer_bytes) = match destination {
            Destination::Stream(_) => (READ_AHEAD, sink.policy.buffer_bytes),
            Destination::Replica(_) => (1, 1),
        };
        let reader = LetterReader { outcomes: outcomes.clone(), chosen, letters, decider, next: 0 };
        let recorder = outcomes.clone();
        let record = move |next: Result<(usize, Decided), Failure>| {
            let outcomes = recorder.clone();
            async move {
                let (index, decided) = next?;
                if let Decided::Resolve(action) = decided {
                    outcomes.resolve(&[(index, action)]).await?;
                }
                Ok(decided)
            }
        };
        let stop = CancellationToken::new();
        let decided = stream::try_unfold(reader, LetterReader::next).take_until(stop.clone().cancelled_owned());
        // Unlike `try_buffered`, this lets no failure overtake the letters before it.
        let decided = decided.map(record).buffered(ahead).ready_chunks(ahead).boxed();
        Self { outcomes, decided, ready: VecDeque::new(), stop, added: 0, buffer_bytes, is_idle: false }
    }
}

impl Input for ReplayInput<'_> {
    const OUTAGE_LIMIT: OutageLimit = OutageLimit::MaxAttempts;

    /// A transaction's message may need more letters than the buffer holds.
    fn has_room(&self, window: &Window) -> bool {
        let is_needed = || self.is_idle && self.outcomes.continues_transaction(self.added);
        !self.is_exhausted() && (window.bytes() < self.buffer_bytes || is_needed())
    }

    fn share_room(&mut self, _window: &Window, pressure: Pressure) -> Result<(), Failure> {
        self.is_idle = pressure.is_idle && !pressure.is_retrying && !pressure.is_down;
        Ok(())
    }

    async fn ready(&mut self) -> Result<(), Failure> {
        if self.ready.is_empty() {
            let cut_short = || Failure::blocked("internal", "a replay ran out of letters");
            self.ready.extend(self.decided.next().await.ok_or_else(cut_short)?);
        }
        match self.ready.front() {
            Some(Err(failure)) => Err(failure.clone()),
            _ => Ok(()),
        }
    }

    fn add(&mut self, window: &mut Window) -> Option<Added> {
        let origin = &self.outcomes.letters.get(self.added).filter(|_| self.has_room(window))?.origin;
        let queue = window.queue_of(&origin.partition)?;
        let Some(Ok(decided)) = self.ready.pop_front_if(|next| next.is_ok()) else { return None };
        self.added += 1;
        Some(match decided {
            Decided::Send(record, change) => {
                Added::Change(window.push(queue, &record, ProgressUpdate::default(), Some(*change)))
            }
            Decided::Resolve(_) | Decided::StaysOpen => {
                Added::Skipped(window.push_settled(queue, origin.offset, ProgressUpdate::default(), Stage::Hole))
            }
        })
    }

    fn is_exhausted(&self) -> bool {
        self.added == self.outcomes.letters.len()
    }

    /// It is one already, and has only to stay open.
    fn dead_letter(&mut self, entry: &PendingLetter, _window: &Window) -> BoxFuture<'static, Result<(), Failure>> {
        self.outcomes.refused(index_of(entry.slot), entry.failure.clone()).map(Ok).boxed()
    }

    /// Awaits the resolutions that are under way, or their letters would be closed without a word.
    async fn finish(&mut self, _window: &Window) {
        self.stop.cancel();
        while self.decided.next().await.is_some() {}
    }
}

impl LetterReader<'_> {
    async fn next(mut self) -> Result<Option<((usize, Decided), Self)>, Failure> {
        let index = self.next;
        let Some(entry) = self.outcomes.letters.get(index) else { return Ok(None) };
        self.next += 1;
        let letter = if self.chosen.contains(&entry.id) { self.letters.next().await? } else { None };
        let Some((entry, letter)) = letter else {
            self.outcomes.leave_open(index);
            return Ok(Some(((index, Decided::StaysOpen), self)));
        };
        if self.outcomes.is_no_longer_in_message(index) {
            return Ok(Some(((index, Decided::Resolve(Action::Superseded)), self)));
        }
        let decided = match self.decider.decide(entry, &letter, self.outcomes.hold(index)).await {
            Ok(Decision::Send(_)) if self.outcomes.is_dry_run => Decided::Resolve(Action::Delivered),
            Ok(Decision::Send(change)) => Decided::Send(letter.record, change),
            Ok(Decision::LeaveOut(action)) => Decided::Resolve(action),
            Err(failure) if failure.class == Class::Rejected => {
                self.outcomes.fail(index, failure);
                Decided::StaysOpen
            }
            Err(failure) => return Err(failure),
        };
        Ok(Some(((index, decided), self)))
    }
}
