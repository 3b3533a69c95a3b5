//! Fills the window, as far as it has room.

use std::collections::BTreeSet;

use deltafan_core::{Failure, Offset};

use super::ports::Reader;
use super::window::{Stage, Window};
use crate::record::Record;

/// Small enough that decoding it does not keep finished writes waiting.
const READ_BYTES: usize = 1 << 20;

pub struct Feed {
    reader: Box<dyn Reader>,
    buffer_bytes: usize,
    paused: BTreeSet<usize>,
    read_since_last_look: bool,
}

impl Feed {
    pub fn new(reader: Box<dyn Reader>, buffer_bytes: usize) -> Self {
        Self { reader, buffer_bytes, paused: BTreeSet::new(), read_since_last_look: false }
    }

    pub fn has_room(&self, window: &Window) -> bool {
        window.bytes() < self.buffer_bytes.saturating_mul(if self.paused.is_empty() { 1 } else { 2 })
    }

    /// Dropping the call loses nothing.
    pub async fn read(&mut self) -> Result<Vec<Record>, Failure> {
        let records = self.reader.read(READ_BYTES.min(self.buffer_bytes)).await?;
        self.read_since_last_look = true;
        Ok(records)
    }

    /// The tracks that have gone quiet before offsets that hold no record, each with the last such offset. Such a
    /// partition would otherwise never count as caught up.
    pub fn holes(&mut self, window: &Window) -> Vec<(usize, Offset)> {
        if std::mem::take(&mut self.read_since_last_look) {
            return Vec::new();
        }
        let hole = |(partition, position): (_, Offset)| {
            let last = Offset(position.0 - 1);
            Some((window.track_awaiting(&partition, last)?, last))
        };
        self.reader.positions().into_iter().filter_map(hole).collect()
    }

    /// When the window is full of entries that wait for a retry, what they wait for may be in a partition that was
    /// crowded out. The waiting partitions are then paused, and the others get as much room again.
    pub fn make_way(&mut self, window: &Window, stalled: bool) -> Result<(), Failure> {
        let crowded = stalled && window.bytes() >= self.buffer_bytes;
        let waiting = window.fronts().filter(|(_, entry)| entry.stage == Stage::Pending).map(|(slot, _)| slot.track);
        let paused: BTreeSet<_> = waiting.filter(|track| crowded || self.paused.contains(track)).collect();
        for track in paused.symmetric_difference(&self.paused) {
            self.reader.set_paused(&window.tracks()[*track].partition, paused.contains(track))?;
        }
        self.paused = paused;
        Ok(())
    }
}
