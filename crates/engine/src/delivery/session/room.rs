//! Keeps a slow row or partition from taking the whole buffer.

use std::collections::VecDeque;

use deltafan_core::Failure;
use tracing::Instrument;

use super::{End, Session};
use crate::delivery::input::{Input, Pressure};
use crate::delivery::reread::Reread;
use crate::delivery::window::{Arrival, Window};

/// Making room costs reads, which a sink that gets through its buffer within so many ticks is spared.
const SLOW_TICKS: usize = 8;

/// Tells whether the window's oldest entry has waited long.
#[derive(Default)]
pub struct Pace {
    /// The newest arrival at each of the latest ticks.
    arrivals: VecDeque<Arrival>,
    pub is_slow: bool,
}

impl Pace {
    pub fn tick(&mut self, window: &Window) {
        self.arrivals.push_back(window.newest());
        let long_ago = (self.arrivals.len() > SLOW_TICKS).then(|| self.arrivals.pop_front()).flatten();
        self.is_slow = window.oldest().is_some_and(|oldest| Some(oldest) <= long_ago);
    }
}

impl<I: Input> Session<'_, I> {
    /// `is_tick` allows for work that is not worth repeating after each record.
    pub(super) fn share_room(&mut self, is_tick: bool) {
        let buffer = self.policy.buffer_bytes;
        let is_short = self.pace.is_slow && self.window.is_nearly_full(buffer);
        if I::CAN_REREAD && is_short && (is_tick || self.window.queued_bytes() >= buffer / 16) {
            self.schedule.make_room(&mut self.window, buffer);
        }
        if self.rereads.is_empty() {
            let unread = self.schedule.take_unread(&self.window, buffer);
            if !unread.is_empty() {
                self.rereads.spawn(self.input.reread(&unread, &self.window).in_current_span());
            }
        }
        let (is_retrying, is_idle) = (self.failure_policy.is_retrying(), self.tasks.is_empty());
        let is_down = self.failure_policy.probe_at().is_some();
        let pressure = Pressure { is_slow: self.pace.is_slow, is_retrying, is_idle, is_down };
        if let Err(failure) = self.input.share_room(&self.window, pressure) {
            self.end(End::Failed(failure), self.newest_written);
        }
    }

    /// Puts records back into their evicted entries. If that fails, the next session reads them anew.
    pub(super) fn restore(&mut self, reread: Result<Reread, Failure>) {
        let records = match reread {
            Ok(records) => records,
            Err(failure) => return self.end(End::Failed(failure), self.newest_written),
        };
        for (slot, record) in records {
            let Some(change) = self.input.decode_again(&record) else {
                return self.end(End::Outdated, self.newest_written);
            };
            self.window.restore(slot, &record, change);
            self.schedule.retry(slot, &self.window);
        }
    }
}
