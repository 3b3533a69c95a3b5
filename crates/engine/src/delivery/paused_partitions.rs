//! Which partitions are not read for now, so that the others get a part of the buffer.

use std::collections::BTreeSet;

use deltafan_core::Failure;

use super::input::Pressure;
use super::unread_partitions::UnreadPartitions;
use super::window::Window;
use crate::ports::Reader;

/// By their queues.
#[derive(Default)]
pub struct PausedPartitions(BTreeSet<usize>);

impl PausedPartitions {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A transaction needs a little of many partitions, so each is paused as soon as it has its share.
    pub fn limit_each(&mut self, reader: &mut dyn Reader, window: &Window, buffer: usize) -> Result<(), Failure> {
        self.set(reader, window, |queue| window.is_full(queue, buffer))
    }

    /// Pauses the partitions that have filled the buffer, if it empties slowly or waits for a retry. What a retry waits
    /// for may be in a partition that was crowded out.
    pub fn limit_crowding(
        &mut self,
        reader: &mut dyn Reader,
        (window, buffer): (&Window, usize),
        Pressure { is_slow, is_retrying, is_idle, is_down }: Pressure,
        unread: &UnreadPartitions,
    ) -> Result<(), Failure> {
        let is_crowded = window.queues().len() > 1 && window.bytes() >= buffer && (is_slow || (is_retrying && is_idle));
        if !is_crowded && self.is_empty() {
            return Ok(());
        }
        let (paused, stays) = (self.0.clone(), (is_slow || is_retrying) && window.is_nearly_full(buffer));
        // In an outage, a few changes of each partition are enough to find out whether those would be taken.
        let is_large = window.holds_more_than_its_share(buffer / if is_down { 32 } else { 2 });
        let is_large = |queue: usize| is_large(queue) && !unread.contains(&window.queues()[queue].partition);
        self.set(reader, window, |queue| is_large(queue) && (is_crowded || (stays && paused.contains(&queue))))
    }

    fn set(&mut self, reader: &mut dyn Reader, window: &Window, pauses: impl Fn(usize) -> bool) -> Result<(), Failure> {
        let paused: BTreeSet<_> = (0..window.queues().len()).filter(|queue| pauses(*queue)).collect();
        for queue in paused.symmetric_difference(&self.0) {
            reader.set_paused(&window.queues()[*queue].partition, paused.contains(queue))?;
        }
        self.0 = paused;
        Ok(())
    }
}
