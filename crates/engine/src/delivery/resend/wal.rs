//! Re-sends from PostgreSQL, whose log positions only grow within one life of the source.

use std::cmp::Ordering;

use deltafan_core::{Change, Position};
use serde::{Deserialize, Serialize};

use super::binlog::MAX_RESTART_REWIND;
use super::{ResendCheck, ResendMark, digest};

/// A whole mark, as it is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    /// A digest of the source's name.
    source: u64,
    /// The last accepted position, even when it is lower than the one before.
    place: Place,
    /// The greatest commit time accepted, in microseconds.
    latest_commit: i64,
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

impl From<State> for ResendMark {
    fn from(state: State) -> Self {
        Self { source: state.source, latest_commit: state.latest_commit, state: super::State::Wal(state) }
    }
}

impl State {
    pub fn is_at_same_position(&self, other: &Self) -> bool {
        self.place.compare(&other.place).is_eq()
    }

    /// Checks a change against a mark that 0.1.0 stored for a binary log. It is `None` beyond that mark.
    pub fn check_binlog(&self, change: &Change, run: Option<u64>) -> Option<ResendCheck> {
        let ([file, offset], [marked_file, marked_offset]) = (Place::of(change)?.order, self.place.order);
        let has_wrapped = file == marked_file && marked_offset.saturating_sub(offset) > MAX_RESTART_REWIND;
        let is_among_keyless_rows = change.key.is_empty() && [file, offset] == self.place.order;
        check(Some(self), self.source, change, run)
            .filter(|outcome| !has_wrapped && (outcome.resent || is_among_keyless_rows))
    }

    fn outcome(self, resent: bool) -> Option<ResendCheck> {
        let is_ambiguous = resent && !self.rewound && self.rows > 1 && self.to_drop == self.rows - 1;
        Some(ResendCheck { resent, is_ambiguous, mark: self.into() })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Place {
    /// For PostgreSQL, the previous commit and the LSN. For a binary log under 0.1.0, the file and the event.
    order: [u64; 2],
    /// PostgreSQL's transaction id.
    transaction: Option<u64>,
}

impl Place {
    /// The place of a streamed change whose source tells us its order.
    fn of(change: &Change) -> Option<Self> {
        match *change.source.position.as_ref()? {
            Position::Wal { lsn, previous_commit } => Some(Self {
                order: [previous_commit?, lsn],
                transaction: change.source.transaction_id.as_ref().and_then(|id| id.parse().ok()),
            }),
            Position::Binlog { file, offset, .. } => Some(Self { order: [file, offset], transaction: None }),
            Position::WalSnapshot { .. } => None,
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

pub fn check(mark: Option<&State>, source: u64, change: &Change, run: Option<u64>) -> Option<ResendCheck> {
    let place = Place::of(change)?;
    let keyless = change.key.is_empty();
    let fresh = State {
        source,
        place,
        latest_commit: change.source.committed_at.unix_micros(),
        furthest: change.source.position.as_ref()?.own(),
        run,
        rows: u64::from(keyless),
        first_row: if keyless { row_digest(change) } else { 0 },
        to_drop: 0,
        rewound: false,
    };
    let accept = |mark: State| mark.outcome(false);
    let drop = |mark: State| mark.outcome(true);
    let Some(&mark) = mark else { return accept(fresh) };

    // A restored or failed-over source uses positions again, but with later times.
    let could_be_old = fresh.latest_commit <= mark.latest_commit && fresh.furthest <= mark.furthest;
    let fresh = State {
        latest_commit: fresh.latest_commit.max(mark.latest_commit),
        furthest: fresh.furthest.max(mark.furthest),
        ..fresh
    };
    match place.compare(&mark.place) {
        Ordering::Less if could_be_old => drop(State { rewound: true, ..mark }),
        // Keyed rows that share a position are different rows, or the same change again, which does no harm.
        Ordering::Equal if keyless && mark.rows > 0 && fresh.latest_commit == mark.latest_commit => {
            let restarted = mark.rewound || fresh.run != mark.run;
            match (restarted, mark.to_drop) {
                (true, _) if fresh.first_row == mark.first_row => {
                    drop(State { run: fresh.run, to_drop: mark.rows - 1, rewound: false, ..mark })
                }
                (true, _) => accept(fresh),
                (false, 0) => accept(State { rows: mark.rows.saturating_add(1), ..mark }),
                (false, left) => drop(State { to_drop: left - 1, ..mark }),
            }
        }
        _ => accept(fresh),
    }
}

fn row_digest(change: &Change) -> u64 {
    let mut bytes = format!("{} {}", change.op, change.table.id).into_bytes();
    change.before.iter().chain(&change.after).flatten().for_each(|value| value.write_identity(&mut bytes));
    digest(&bytes)
}
