//! Where a session's records come from: the source topics, or the dead letters of a replay.

use deltafan_core::{Failure, Origin};
use futures_util::future::BoxFuture;
use tokio::time::Instant;

use super::failure_policy::{OutageLimit, PendingLetter};
use super::window::{Slot, Window};

/// Fills a session's window, and keeps what has to outlast the session. Order, limits and retries are the session's.
pub trait Input: Send {
    const OUTAGE_LIMIT: OutageLimit;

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

    /// Keeps partitions that cannot move from taking the room of those that can.
    fn share_room(&mut self, _window: &Window, _is_retrying: bool, _is_idle: bool) -> Result<(), Failure> {
        Ok(())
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
