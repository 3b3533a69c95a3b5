//! Recognises the changes that Debezium sends again, at new offsets, after a crash.
//!
//! Applied again they would turn rows back in time and double the rows of keyless tables. Dropping a new change would
//! be worse, so in doubt a change is delivered.

use std::cmp::Ordering;

use deltafan_core::{Change, Op, Position};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// What one partition last accepted from one source. It is stored with the partition's offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    /// A digest of the source's name.
    pub source: u64,
    /// The last accepted position, even when it is lower than the one before.
    place: Place,
    /// The greatest commit time accepted, in microseconds.
    pub latest_commit: i64,
    /// The greatest own position accepted. Nothing beyond it can have been seen before.
    furthest: [u64; 3],
    /// A digest of the connector's run id.
    run: Option<u64>,
    /// The keyless rows accepted at `place`, and a digest of the first.
    rows: u64,
    first_row: u64,
    /// How many of those rows a re-send that is under way has yet to repeat.
    to_drop: u64,
    /// Whether a re-send has gone back behind `place`, and will therefore pass it again.
    rewound: bool,
}

impl Mark {
    /// Whether both stand at one position of one life of one source.
    pub fn is_beside(&self, other: &Self) -> bool {
        (self.source, self.latest_commit) == (other.source, other.latest_commit)
            && self.place.compare(&other.place).is_eq()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Place {
    /// For PostgreSQL, the previous commit and the LSN. For MySQL, the file and the event.
    order: [u64; 2],
    /// PostgreSQL's transaction id.
    transaction: Option<u64>,
}

impl Place {
    /// The place of a streamed change whose source tells us its order.
    fn of(change: &Change) -> Option<Self> {
        match *change.source.position.as_ref().filter(|_| change.op != Op::Snapshot)? {
            Position::Wal { lsn, previous_commit } => Some(Self {
                order: [previous_commit?, lsn],
                transaction: change.source.transaction_id.as_ref().and_then(|id| id.parse().ok()),
            }),
            // The row number is left out: it starts over within an event when the log is compressed.
            Position::Binlog { file, offset, .. } => Some(Self { order: [file, offset], transaction: None }),
            _ => None,
        }
    }

    /// The previous commit may differ when a change is sent again, so within a transaction only the LSN counts.
    fn compare(&self, other: &Self) -> Ordering {
        if self.transaction.is_some() && self.transaction == other.transaction {
            self.order[1].cmp(&other.order[1])
        } else {
            self.order.cmp(&other.order)
        }
    }
}

/// Whether a change was delivered before, and the mark as it stands afterwards.
#[derive(Debug)]
pub struct Verdict {
    pub resent: bool,
    pub mark: Mark,
}

/// Judges a change by its partition's marks. A change without a known order has no verdict, and is delivered.
pub fn judge(marks: &[Mark], change: &Change, run_id: Option<&[u8]>) -> Option<Verdict> {
    let place = Place::of(change)?;
    let keyless = change.key.is_empty();
    let fresh = Mark {
        source: digest(change.table.source_name.as_bytes()),
        place,
        latest_commit: change.source.committed_at.unix_micros(),
        furthest: change.source.position.as_ref()?.own(),
        run: run_id.map(digest),
        rows: u64::from(keyless),
        first_row: if keyless { row_digest(change) } else { 0 },
        to_drop: 0,
        rewound: false,
    };
    let accept = |mark| Some(Verdict { resent: false, mark });
    let drop = |mark| Some(Verdict { resent: true, mark });
    let Some(&mark) = marks.iter().find(|mark| mark.source == fresh.source) else { return accept(fresh) };

    // A restored or failed-over source uses positions again, but with later times.
    let could_be_old = fresh.latest_commit <= mark.latest_commit && fresh.furthest <= mark.furthest;
    let fresh = Mark {
        latest_commit: fresh.latest_commit.max(mark.latest_commit),
        furthest: fresh.furthest.max(mark.furthest),
        ..fresh
    };
    match place.compare(&mark.place) {
        Ordering::Less if could_be_old => drop(Mark { rewound: true, ..mark }),
        // Keyed rows that share a position are different rows, or the same change again, which does no harm.
        Ordering::Equal if keyless && mark.rows > 0 && fresh.latest_commit == mark.latest_commit => {
            let restarted = mark.rewound || fresh.run != mark.run;
            match (restarted, mark.to_drop) {
                (true, _) if fresh.first_row == mark.first_row => {
                    drop(Mark { run: fresh.run, to_drop: mark.rows - 1, rewound: false, ..mark })
                }
                (true, _) => accept(fresh),
                (false, 0) => accept(Mark { rows: mark.rows.saturating_add(1), ..mark }),
                (false, left) => drop(Mark { to_drop: left - 1, ..mark }),
            }
        }
        _ => accept(fresh),
    }
}

impl Verdict {
    /// Whether this drops the first of several keyless rows at one position. Had the connector instead resumed in
    /// the middle of identical rows, its records would look just the same.
    pub fn is_doubtful(&self) -> bool {
        self.resent && !self.mark.rewound && self.mark.rows > 1 && self.mark.to_drop == self.mark.rows - 1
    }
}

fn row_digest(change: &Change) -> u64 {
    let mut bytes = format!("{} {}", change.op, change.table.id).into_bytes();
    change.before.iter().chain(&change.after).flatten().for_each(|value| value.write_identity(&mut bytes));
    digest(&bytes)
}

/// Digests are stored, so they come from a hash that never changes.
pub fn digest(bytes: &[u8]) -> u64 {
    Sha256::digest(bytes).iter().take(8).fold(0, |high, &byte| high << 8 | u64::from(byte))
}

#[cfg(test)]
mod tests;
