//! The changes that one partition has had of the latest transaction, or without GTIDs of the latest position.
//!
//! From MariaDB 11.4, and under MySQL's `binlog_transaction_compression`, all events of a transaction have one offset
//! and each numbers its rows from 0. Nothing in a record says that this is so. It shows only when the order fails to
//! rise, and from then on a change is known by its count within the group.

use deltafan_core::{Change, Op, Row};

use super::{Event, MAX_RESTART_REWIND};
use crate::delivery::resend::digest;

/// How many of a group's first changes are remembered one by one.
pub const FINGERPRINTS: usize = 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Group {
    pub sequence: u64,
    pub(super) first: Event,
    pub(super) last: Event,
    pub count: u32,
    /// How many of them the connector has sent in its latest pass. It is below `count` during a re-send.
    pub passed: u32,
    /// How many of the first came in rising order.
    pub ordered: u32,
    /// Whether another server has sent it again, after which positions do not compare.
    pub relocated: bool,
    pub fingerprints: [Fingerprint; FINGERPRINTS],
}

/// Short digests of one change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fingerprint {
    /// Of what makes up its id, but for the offset.
    pub identity: u16,
    /// Of the key with the row as it was, and as it became. Without a key, the halves of one digest of both rows.
    pub before: u16,
    pub after: u16,
}

impl Fingerprint {
    pub(super) fn of(change: &Change, event: &Event) -> Self {
        let mut name = change.table.id.to_string().into_bytes();
        name.extend(change.key_identity());
        let of_rows = |rows: &[&Option<Row>]| {
            let mut bytes = name.clone();
            for row in rows {
                bytes.push(b'|');
                row.iter().flatten().for_each(|value| value.write_identity(&mut bytes));
            }
            digest(&bytes)
        };
        let (before, after) = if change.key.is_empty() {
            let both = of_rows(&[&change.before, &change.after]);
            (both >> 16, both)
        } else {
            (of_rows(&[&change.before]), of_rows(&[&change.after]))
        };
        let millis = change.source.committed_at.unix_micros().div_euclid(1_000);
        let identity = [&name, change.op.as_str().as_bytes(), &event.row.to_be_bytes(), &millis.to_be_bytes()].concat();
        Self { identity: digest(&identity) as u16, before: before as u16, after: after as u16 }
    }

    fn has_rows_of(&self, other: &Self) -> bool {
        (self.before, self.after) == (other.before, other.after)
    }
}

pub enum Relation {
    New,
    /// Its position shows that it came before.
    Passed,
    /// It is the group's change with this index.
    Repeats(u32),
}

impl Group {
    pub(super) fn at(sequence: u64, event: Event) -> Self {
        Self { sequence, first: event, last: event, ..Self::default() }
    }

    pub fn is_ordered(&self) -> bool {
        self.ordered == self.count
    }

    pub(super) fn push(&mut self, event: Event, fingerprint: impl FnOnce() -> Fingerprint) {
        if self.count == 0 || (self.is_ordered() && event.order() > self.last.order()) {
            self.ordered = self.ordered.saturating_add(1);
        }
        if let Some(free) = self.fingerprints.get_mut(self.count as usize) {
            *free = fingerprint();
        }
        self.count = self.count.saturating_add(1);
        (self.last, self.passed) = (event, self.count);
    }

    pub(super) fn pass_again(&mut self, index: u32, event: &Event) {
        self.relocated |= !event.is_in_file_of(&self.first) || (index == 0 && *event != self.first);
        self.passed = index.saturating_add(1);
    }

    /// The index of the change that passed last, or 0 while positions tell the group's changes apart.
    pub fn index(&self) -> u32 {
        if self.passed > self.ordered { self.passed - 1 } else { 0 }
    }

    /// The index of the change that passed last if an earlier one may have the same id without it, and otherwise 0.
    pub fn repeat(&self) -> u32 {
        let index = self.index();
        let is_taken = |(fingerprint, earlier): (&Fingerprint, &[Fingerprint])| {
            earlier.iter().any(|it| it.identity == fingerprint.identity)
        };
        let may_collide =
            || self.fingerprints.get(..=index as usize).and_then(<[Fingerprint]>::split_last).is_none_or(is_taken);
        if may_collide() { index } else { 0 }
    }

    /// `restarted` says that the connector may have gone back, and `rewound` that it went back behind the group.
    pub(super) fn relation(&self, change: &Change, event: &Event, restarted: bool, rewound: bool) -> Relation {
        let is_in_file = event.is_in_file_of(&self.last);
        let has_order = is_in_file && self.is_ordered() && !self.relocated;
        let is_ahead = has_order && event.order() > self.last.order();
        if is_ahead && !restarted {
            return Relation::New;
        }
        let fingerprint = Fingerprint::of(change, event);
        let is_at =
            |index: u32| self.fingerprints.get(index as usize).is_none_or(|known| known.has_rows_of(&fingerprint));
        if !restarted && self.passed < self.count {
            return if is_at(self.passed) { Relation::Repeats(self.passed) } else { Relation::New };
        }
        if rewound && is_at(0) {
            return Relation::Repeats(0);
        }
        // A second offset shows that events have their own, and a restart within the rows that these are one event's.
        let resumes_in_event = restarted && event.row > self.first.row && self.count as usize > FINGERPRINTS;
        if has_order && !is_ahead && (self.first.offset < self.last.offset || resumes_in_event) {
            return Relation::Passed;
        }
        let is_elsewhere = !is_in_file || event.offset != self.last.offset;
        let is_same =
            |known: &Fingerprint| if is_elsewhere { known.has_rows_of(&fingerprint) } else { *known == fingerprint };
        let Some(index) = self.known().iter().position(is_same) else { return Relation::New };
        let restarted = restarted || !is_in_file;
        let is_repeat = if change.key.is_empty() {
            // Further on in the same file it is another row like the first.
            restarted
                && !(is_in_file && (1..=MAX_RESTART_REWIND).contains(&event.offset.saturating_sub(self.last.offset)))
        } else {
            self.cannot_be_new(change, &fingerprint, restarted, is_elsewhere)
        };
        if is_repeat { Relation::Repeats(index as u32) } else { Relation::New }
    }

    fn known(&self) -> &[Fingerprint] {
        &self.fingerprints[..FINGERPRINTS.min(self.count as usize)]
    }

    /// A keyed change can happen again only if its row has come back to what it was, as in A → B → A → B.
    fn cannot_be_new(&self, change: &Change, fingerprint: &Fingerprint, restarted: bool, is_elsewhere: bool) -> bool {
        let is_one_event = self.is_ordered() && !is_elsewhere;
        if change.before.is_none() && change.op != Op::Insert {
            return is_one_event;
        }
        let latest =
            self.known().iter().rfind(|known| known.before == fingerprint.before || known.after == fingerprint.before);
        let has_come_back = latest.is_some_and(|known| known.after == fingerprint.before);
        let knows_all = self.count as usize <= FINGERPRINTS;
        (restarted && is_one_event) || (!has_come_back && (knows_all || restarted || is_one_event))
    }
}
