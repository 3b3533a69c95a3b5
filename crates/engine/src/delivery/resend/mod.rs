//! Recognises the changes that Debezium sends again, at new offsets, after a crash.
//!
//! Applied again they would turn rows back in time and double the rows of keyless tables. Dropping a new change would
//! be worse, so in doubt a change is delivered.

mod binlog;
mod wal;

use std::sync::Arc;

use deltafan_core::{Change, Op, Position};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub use self::binlog::{BinlogIdentity, MAX_RESTART_REWIND};

/// What one partition last accepted from one source. It is stored with the partition's offset.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub struct ResendMark {
    /// A digest of the source's name.
    pub source: u64,
    /// The greatest commit time accepted, in microseconds.
    pub latest_commit: i64,
    state: State,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum State {
    Wal(wal::State),
    /// It is three times as large, and every record in the buffer has room for a mark.
    Binlog(Arc<binlog::State>),
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Stored {
    Wal(wal::State),
    Binlog { source: u64, latest_commit: i64, binlog: binlog::State },
}

impl From<Stored> for ResendMark {
    fn from(stored: Stored) -> Self {
        match stored {
            Stored::Wal(state) => state.into(),
            Stored::Binlog { source, latest_commit, binlog } => {
                Self { source, latest_commit, state: State::Binlog(binlog.into()) }
            }
        }
    }
}

impl From<ResendMark> for Stored {
    fn from(ResendMark { source, latest_commit, state }: ResendMark) -> Self {
        match state {
            State::Wal(state) => Self::Wal(state),
            State::Binlog(binlog) => Self::Binlog { source, latest_commit, binlog: *binlog },
        }
    }
}

impl ResendMark {
    /// Whether both stand at one position of one life of one source.
    pub fn is_at_same_position(&self, other: &Self) -> bool {
        (self.source, self.latest_commit) == (other.source, other.latest_commit)
            && match (&self.state, &other.state) {
                (State::Wal(one), State::Wal(other)) => one.is_at_same_position(other),
                (State::Binlog(one), State::Binlog(other)) => one.is_at_same_position(other),
                _ => false,
            }
    }

    /// Tells the change that was checked last from the others of its transaction at the same binlog position.
    pub fn index(&self) -> u32 {
        match &self.state {
            State::Wal(_) => 0,
            State::Binlog(state) => state.index(),
        }
    }

    /// The `repeat` of [`Position::Binlog`] for the change that was checked last.
    pub fn repeat(&self) -> u32 {
        match &self.state {
            State::Wal(_) => 0,
            State::Binlog(state) => state.repeat(),
        }
    }
}

/// Whether a change is to be dropped as delivered before, and the mark as it stands afterwards.
#[derive(Debug)]
pub struct ResendCheck {
    pub resent: bool,
    /// Whether this drops the first of several keyless rows at one position. Had the connector instead resumed in
    /// the middle of identical rows, its records would look just the same.
    pub is_ambiguous: bool,
    pub mark: ResendMark,
}

/// Checks a change against its partition's marks. A change without a known order gives `None`, and is delivered.
pub fn check(marks: &[ResendMark], change: &Change, run_id: Option<&[u8]>) -> Option<ResendCheck> {
    let position = change.source.position.as_ref().filter(|_| change.op != Op::Snapshot)?;
    let (source, run) = (digest(change.table.source_name.as_bytes()), run_id.map(digest));
    let mark = marks.iter().find(|mark| mark.source == source);
    let by_wal = match mark.map(|mark| &mark.state) {
        Some(State::Wal(state)) => Some(state),
        _ => None,
    };
    if !matches!(position, Position::Binlog { .. }) {
        return wal::check(by_wal, source, change, run);
    }
    // 0.1.0 marked a binary log as it did PostgreSQL's. Such a mark holds until the stream has passed it.
    let earlier = by_wal.and_then(|state| state.check_binlog(change, run));
    earlier.or_else(|| binlog::check(mark, source, change, run))
}

/// Digests are stored, so they come from a hash that never changes.
pub fn digest(bytes: &[u8]) -> u64 {
    Sha256::digest(bytes).iter().take(8).fold(0, |high, &byte| high << 8 | u64::from(byte))
}

#[cfg(test)]
mod tests;
