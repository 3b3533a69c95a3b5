//! Where a session's records come from: the source topics, the dead letters of a replay, or a search.

use deltafan_core::{Change, Failure, Origin, Record};
use futures_util::future::{self, BoxFuture, FutureExt};
use tokio::time::Instant;

use super::failure_policy::{OutageLimit, PendingLetter};
use super::reread::Reread;
use super::window::{Slot, Window};

/// Fills a session's window, and keeps what has to outlast the session. Order, limits and retries are the session's.
pub trait Input: Send {
    const OUTAGE_LIMIT: OutageLimit;
    /// Whether entries may be evicted, as it can [`reread`](Self::reread) them.
    const CAN_REREAD: bool = false;

    fn has_room(&self, window: &Window) -> bool;

    /// Waits until there may be something to add. Dropping the call loses nothing.
    fn ready(&mut self) -> impl Future<Output = Result<(), Failure>> + Send;

    /// Adds the next record to the window, if there is one and there is room.
    fn add(&mut self, window: &mut Window) -> Option<Added>;

    /// Whether it will never add another.
    fn is_exhausted(&self) -> bool {
        false
    }

    /// Makes sure that an entry which will not be delivered is an open dead letter.
    fn dead_letter(&mut self, entry: &PendingLetter, window: &Window) -> BoxFuture<'static, Result<(), Failure>>;

    /// Why no more is added for now.
    fn obstacle(&self) -> Option<Obstacle<'_>> {
        None
    }

    /// Ends the wait at an obstacle.
    fn retry_now(&mut self) {}

    /// Who has asked for an entry to be skipped, and why.
    fn skip_request(&self, _slot: Slot, _window: &Window) -> Option<String> {
        None
    }

    /// Keeps partitions that cannot move from taking the room of those that can.
    fn share_room(&mut self, _window: &Window, _pressure: Pressure) -> Result<(), Failure> {
        Ok(())
    }

    /// Fetches the records of evicted entries.
    fn reread(&self, _slots: &[Slot], _window: &Window) -> BoxFuture<'static, Result<Reread, Failure>> {
        future::ok(Reread::new()).boxed()
    }

    /// The change that such a record had before, unless that takes a look-up.
    fn decode_again(&mut self, _record: &Record) -> Option<Change> {
        None
    }

    /// Whether what it reads is no longer what the session began with.
    fn is_outdated(&mut self, _window: &Window) -> bool {
        false
    }

    /// Called a few times a second, to store how far the window has come.
    fn tick(&mut self, _window: &Window, _is_reading: bool) {}

    /// Called last, unless the partitions were lost.
    fn finish(&mut self, _window: &Window) -> impl Future<Output = ()> + Send {
        async {}
    }
}

/// How the window's entries are getting on.
#[derive(Clone, Copy)]
pub struct Pressure {
    /// The oldest has waited for seconds.
    pub is_slow: bool,
    /// Some wait for a retry, while the sink as a whole is well.
    pub is_retrying: bool,
    /// None is being written.
    pub is_idle: bool,
    /// The destination fails as a whole.
    pub is_down: bool,
}

/// A new entry of the window.
pub enum Added {
    Change(Slot),
    Skipped(Slot),
    Refused(Slot, Failure),
}

/// A record that cannot be added, through no fault of its own.
pub struct Obstacle<'a> {
    pub failure: &'a Failure,
    pub at: &'a Origin,
    pub next_try: Instant,
}
