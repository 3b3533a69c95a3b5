//! Re-sends from MySQL and MariaDB.
//!
//! A position alone proves little here: it wraps at 4 GiB, another server numbers its files anew, and times may be
//! whole seconds. So changes are compared only within one [`Stream`], and those of the last [`Group`] one by one.

mod binlog_identity;
mod group;
mod packed;
mod stream;
#[cfg(test)]
mod tests;

use deltafan_core::{Change, Op, Position};

pub use self::binlog_identity::BinlogIdentity;
use self::group::{Fingerprint, Group, Relation};
use self::stream::{Place, Stream};
use super::{ResendCheck, ResendMark, digest};

/// The streams that a mark remembers. Re-sends from one that it has forgotten are delivered.
const STREAMS: usize = 4;
/// An event's offset has four bytes.
const WRAP: u64 = 1 << 32;
/// Room for a file of 64 GiB, below the file's number.
const OFFSET_BITS: u32 = 36;
/// How far a restarted connector is believed to go back in a file. Further than this, the offset has wrapped.
pub const MAX_RESTART_REWIND: u64 = WRAP / 2;
/// The same for a connector that has not restarted, whose producer can only repeat its last batches.
const MAX_RETRY_REWIND: u64 = 16 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct State {
    /// A digest of the connector's run id.
    run: Option<u64>,
    /// Whether a re-send has gone back behind the group, and will therefore pass all of it again.
    rewound: bool,
    /// Whether one log has had a stream's GTIDs out of order, as under Group Replication with several primaries.
    disordered: bool,
    /// The most recent first, which is the group's.
    streams: [Stream; STREAMS],
    group: Group,
    /// The lowest and the highest [`Event::sequence`] accepted with the mark's latest time.
    used: [u64; 2],
    /// Whether the group lies between those, in another log than they did. Its ids may be taken.
    overlaps: bool,
}

/// Where a change stands in one server's log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Event {
    series: u32,
    file: u64,
    /// Counted on past 4 GiB.
    offset: u64,
    /// Twice the row's number, plus one unless it is a delete: the halves of a key change share a number.
    row: u32,
}

impl Event {
    fn is_in_file_of(&self, other: &Self) -> bool {
        (self.series, self.file) == (other.series, other.file)
    }

    /// The file and the offset as one number.
    fn sequence(&self) -> u64 {
        self.file << OFFSET_BITS | self.offset.min((1 << OFFSET_BITS) - 1)
    }

    fn order(&self) -> (u64, u64, u32) {
        (self.file, self.offset, self.row)
    }

    /// Takes the offset for one at most `max_rewind` behind `last` and not before `start`, or else for one ahead.
    fn unwrapped(self, last: &Self, start: u64, max_rewind: u64) -> Self {
        if !self.is_in_file_of(last) || self.offset >= WRAP {
            return self;
        }
        let back = last.offset.wrapping_sub(self.offset) % WRAP;
        let behind = last.offset.checked_sub(back).filter(|&offset| back <= max_rewind && offset >= start);
        Self { offset: behind.unwrap_or(last.offset.saturating_add(WRAP - back)), ..self }
    }
}

/// A change as the mark sees it.
struct Located<'a> {
    change: &'a Change,
    run: Option<u64>,
    place: Place,
    event: Event,
}

pub fn check(mark: Option<&ResendMark>, source: u64, change: &Change, run: Option<u64>) -> Option<ResendCheck> {
    let mut state = match mark.map(|mark| &mark.state) {
        Some(super::State::Binlog(state)) => **state,
        _ => State::default(),
    };
    let located = state.locate(change, run)?;
    let (time, latest) = (change.source.committed_at.unix_micros(), mark.map_or(i64::MIN, |mark| mark.latest_commit));
    let is_in_group = state.is_in_group(located.place);
    let (resent, is_ambiguous) = if time > latest {
        // A restored source uses positions and GTIDs again, but with later times.
        state.streams.iter_mut().for_each(Stream::begin_instant);
        state.used = [u64::MAX, 0];
        state.accept(&located, true);
        (false, false)
    } else if is_in_group {
        state.check_in_group(&located, time == latest)
    } else if state.has_passed(&located, time == latest) {
        state.rewound = true;
        (true, false)
    } else {
        state.accept(&located, time == latest);
        (false, false)
    };
    if time <= latest && mark.is_some_and(|mark| matches!(mark.state, super::State::Wal(_))) {
        // A mark of 0.1.0 does not say where the changes of its latest time began.
        state.streams[0].floor = 0;
        state.used = [located.event.sequence(); 2];
    }
    let mark = ResendMark { source, latest_commit: time.max(latest), state: super::State::Binlog(state.into()) };
    Some(ResendCheck { resent, is_ambiguous, mark })
}

impl State {
    pub fn is_at_same_position(&self, other: &Self) -> bool {
        let at = |State { streams, group, .. }: &Self| (streams[0].id, group.sequence, group.last.offset);
        at(self) == at(other)
    }

    pub fn index(&self) -> u32 {
        self.group.index()
    }

    pub fn repeat(&self) -> u32 {
        if !self.overlaps {
            return self.group.repeat();
        }
        let log = digest(&(u64::from(self.streams[0].id) << 32 ^ self.group.sequence).to_be_bytes()) as u32;
        log.wrapping_add(self.group.passed) | 1 << 31
    }

    fn locate<'a>(&self, change: &'a Change, run: Option<u64>) -> Option<Located<'a>> {
        let Some(Position::Binlog { series, server, file, offset, row, .. }) = change.source.position else {
            return None;
        };
        let row = u32::try_from(row).unwrap_or(u32::MAX).saturating_mul(2) | u32::from(change.op != Op::Delete);
        let event = Event { series, file, offset, row };
        let max_rewind = if self.is_same_run(run) { MAX_RETRY_REWIND } else { MAX_RESTART_REWIND };
        // A file is closed after the transaction that fills it, so no other comes after a wrap.
        let (place, event) = match change.source.transaction_id.as_deref().and_then(Place::of_gtid) {
            Some(place) if self.is_in_group(place) => {
                (place, event.unwrapped(&self.group.last, self.group.first.offset, max_rewind))
            }
            Some(place) => (place, event),
            None => {
                let is_same_stream = Place::of_event(&event, server).stream == self.streams[0].id;
                let event = if is_same_stream { event.unwrapped(&self.group.last, 0, max_rewind) } else { event };
                (Place::of_event(&event, server), event)
            }
        };
        Some(Located { change, run, place, event })
    }

    fn is_same_run(&self, run: Option<u64>) -> bool {
        run.is_some() && run == self.run
    }

    fn is_in_group(&self, place: Place) -> bool {
        self.group.count > 0 && (place.stream, place.sequence) == (self.streams[0].id, self.group.sequence)
    }

    fn stream_of(&self, place: Place) -> Option<&Stream> {
        self.streams.iter().find(|stream| stream.id == place.stream)
    }

    /// Whether a change outside the group has been accepted before.
    fn has_passed(&self, located: &Located<'_>, is_of_latest_instant: bool) -> bool {
        let Located { place, event, .. } = located;
        let is_behind = event.series == self.group.last.series && event.order() < self.group.last.order();
        self.stream_of(*place).is_some_and(|stream| stream.covers(place.sequence, is_of_latest_instant))
            && !self.goes_on_in_same_log(located)
            && (is_behind || !self.disordered)
    }

    /// Whether a change comes later in the very log that the group is in. Another server's may have the same names,
    /// but the connector gets there by a restart.
    fn goes_on_in_same_log(&self, &Located { run, place, event, .. }: &Located<'_>) -> bool {
        let last = &self.group.last;
        let is_same_log = match run {
            Some(_) => run == self.run && event.series == last.series,
            None => !self.rewound && event.is_in_file_of(last),
        };
        place.is_gtid && is_same_log && event.order() > last.order()
    }

    /// Says whether to drop the change, and whether that is ambiguous.
    fn check_in_group(&mut self, located: &Located<'_>, is_of_latest_instant: bool) -> (bool, bool) {
        let Located { change, run, event, .. } = *located;
        let (is_keyless, was_rewound) = (change.key.is_empty(), self.rewound);
        let restarted = was_rewound || run != self.run;
        let is_ambiguous = match self.group.relation(change, &event, restarted, was_rewound) {
            Relation::New => {
                self.accept(located, is_of_latest_instant);
                return (false, false);
            }
            Relation::Passed => {
                self.rewound = false;
                if event == self.group.last {
                    self.run = run;
                }
                false
            }
            Relation::Repeats(index) => {
                (self.run, self.rewound) = (run, false);
                self.group.pass_again(index, &event);
                is_keyless && restarted && !was_rewound && !self.group.is_ordered()
            }
        };
        // At the mark's own position a keyed change has the id that it had, and does no harm.
        let last = &self.group.last;
        let has_same_id = !is_keyless && event.is_in_file_of(last) && event.offset == last.offset && event.offset > 0;
        (!has_same_id, is_ambiguous)
    }

    fn accept(&mut self, located: &Located<'_>, is_of_latest_instant: bool) {
        let Located { change, run, place, event } = *located;
        if !self.is_in_group(place) {
            let is_lower = self.stream_of(place).is_some_and(|stream| place.sequence < stream.last);
            self.disordered |= is_lower && self.goes_on_in_same_log(located);
            self.overlaps = is_of_latest_instant && (self.used[0]..=self.used[1]).contains(&event.sequence());
            self.group = Group::at(place.sequence, event);
        }
        self.group.push(event, || Fingerprint::of(change, &event));
        (self.run, self.rewound) = (run, false);

        let known = self.streams.iter().position(|stream| stream.id == place.stream);
        self.streams[..=known.unwrap_or(STREAMS - 1)].rotate_right(1);
        let stream = &mut self.streams[0];
        if known.is_none() {
            *stream = Stream::new(place.stream);
        }
        stream.last = if self.disordered { stream.last.max(place.sequence) } else { place.sequence };
        if is_of_latest_instant {
            stream.floor = stream.floor.min(place.sequence);
            self.used = [self.used[0].min(event.sequence()), self.used[1].max(event.sequence())];
        }
    }
}
