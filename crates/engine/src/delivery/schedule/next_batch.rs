//! How long a replica's next batch is left to fill, and how far to read ahead for it.

use std::time::Duration;

use tokio::time::Instant;

/// A transaction costs a replica as much as hundreds of rows, so a batch that is filling fast waits: so long for each
/// entry, counted from the start of the batch before. Entries that come more slowly than that never wait.
const LINGER_PER_ENTRY: Duration = Duration::from_micros(100);
const MAX_LINGER: Duration = Duration::from_millis(100);

/// However small the batches, so many entries are read ahead, among which the partitions are put in order.
const FEWEST_READ_AHEAD: usize = 10_000;

/// Its methods are told how many entries are `queued` in the window, and the `size` of a full batch.
#[derive(Default)]
pub struct NextBatch {
    pub last_began: Option<Instant>,
    /// The entries that the last batch had room for and could not take, as behind a change that waits for a retry.
    pub held_up: usize,
}

impl NextBatch {
    /// Until when it waits for more entries, if it does.
    pub fn lingers_until(&self, queued: usize, size: usize, now: Instant) -> Option<Instant> {
        let entries = Some(queued.saturating_sub(self.held_up)).filter(|entries| *entries < size)?;
        let linger = LINGER_PER_ENTRY.saturating_mul(entries.try_into().ok()?).min(MAX_LINGER);
        Some(self.last_began? + linger).filter(|until| now < *until)
    }

    /// Whether there is enough for it and for the batch that is being written. More would only take memory.
    pub fn is_read(&self, queued: usize, size: usize) -> bool {
        queued.saturating_sub(self.held_up) >= size.saturating_mul(2).max(FEWEST_READ_AHEAD)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_entries_that_come_fast_are_waited_for_and_only_until_the_batch_is_full() {
        let began = Instant::now();
        let next = NextBatch { last_began: Some(began), held_up: 0 };
        let millis_until_written = |per_millisecond: usize| {
            let now = |millis: usize| began + Duration::from_millis(millis as u64);
            (1..).find(|&millis| next.lingers_until(millis * per_millisecond, 5_000, now(millis)).is_none())
        };
        assert_eq!([1, 10, 11, 100, 5_000].map(millis_until_written), [1, 1, 100, 50, 1].map(Some));
    }

    #[test]
    fn entries_that_are_held_up_do_not_keep_the_others_from_being_read() {
        let is_read = |held_up, queued| NextBatch { last_began: None, held_up }.is_read(queued, 5_000);
        assert_eq!([is_read(0, 10_000), is_read(10_000, 10_100), is_read(10_000, 20_000)], [true, false, true]);
    }
}
