//! Compares two changes of a binary log where there is no mark, as when a dead letter is replayed.

use deltafan_core::Change;

use super::group::Fingerprint;
use super::stream::Place;
use super::{Event, MAX_RESTART_REWIND, State};

#[derive(Clone, Copy, Debug)]
pub struct BinlogIdentity {
    place: Place,
    event: Event,
    fingerprint: Fingerprint,
}

impl BinlogIdentity {
    /// `None` unless the change is from a binary log.
    pub fn of(change: &Change) -> Option<Self> {
        let located = State::default().locate(change, None)?;
        Some(Self { place: located.place, event: located.event, fingerprint: Fingerprint::of(change, &located.event) })
    }

    /// Whether this is the other change again, or one that the source made before it.
    pub fn is_no_later_than(&self, other: &Self) -> bool {
        let is_in_file = self.event.is_in_file_of(&other.event);
        let is_just_behind = (1..=MAX_RESTART_REWIND).contains(&other.event.offset.saturating_sub(self.event.offset));
        if self.place.stream != other.place.stream {
            false
        } else if self.place.sequence != other.place.sequence && (self.place.is_gtid || !is_in_file) {
            self.place.sequence < other.place.sequence
        } else if is_in_file && self.event.offset != other.event.offset {
            is_just_behind
        } else {
            self.fingerprint == other.fingerprint
        }
    }
}
