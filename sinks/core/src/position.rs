//! Where a change stands in its source's log.

use std::fmt;

/// A change's place in the source's log. It prints as a string that sorts one row's changes bytewise.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Position {
    /// In PostgreSQL's write-ahead log.
    Wal {
        /// The change's own LSN. Transactions interleave, so this alone is not in stream order. The rows of one
        /// `COPY` share it, and so do the delete and the insert that make up a key change.
        lsn: u64,
        /// The LSN of the commit before this change's transaction: 0 when the connector has seen none, and `None`
        /// when it is too old to say. It may differ when the change is sent again.
        previous_commit: Option<u64>,
    },
    /// In the initial snapshot of a PostgreSQL source, which sorts before everything streamed.
    WalSnapshot {
        /// The LSN that all the snapshot's rows share.
        lsn: u64,
    },
    /// In MySQL's or MariaDB's binary log.
    Binlog {
        /// A digest of the file's name without its number.
        series: u32,
        /// The `server_id` of the server that made the change, which need not be the one that the log belongs to.
        server: u32,
        /// The number that ends the file's name.
        file: u64,
        /// The event's place in the file, which wraps at 4 GiB, or 0 if the connector gives none. The events of a
        /// transaction may all have the same.
        offset: u64,
        /// The row's place in the event.
        row: u64,
        /// Sets the change apart from earlier ones of its key with the same numbers and time. It is 0 for the first.
        repeat: u32,
    },
}

impl Position {
    /// A value that grows in the order in which the connector sends changes.
    pub fn stream_order(&self) -> [u64; 3] {
        match *self {
            // Both LSNs lie before this transaction's commit, which is the next one's `previous_commit`.
            Self::Wal { lsn, previous_commit } => [lsn.max(previous_commit.unwrap_or(0)), lsn, 0],
            Self::WalSnapshot { lsn } => [0, lsn, 0],
            Self::Binlog { file, offset, row, .. } => [file, offset, row],
        }
    }

    /// The part that stays the same when the same server sends the change again.
    pub fn own(&self) -> [u64; 3] {
        match *self {
            Self::Wal { lsn, .. } | Self::WalSnapshot { lsn } => [0, lsn, 0],
            Self::Binlog { .. } => self.stream_order(),
        }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [first, second, third] = self.stream_order();
        write!(f, "{first:016X}-{second:016X}")?;
        if matches!(self, Self::Binlog { .. }) { write!(f, "-{third:08X}") } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn positions_sort_in_stream_order_when_transactions_interleave() {
        let wal = |previous_commit, lsn| Position::Wal { lsn, previous_commit: Some(previous_commit) };
        let stream = [Position::WalSnapshot { lsn: 95 }, wal(0, 90), wal(0, 110), wal(120, 100), wal(120, 0x1000)];
        assert!(stream.map(|position| position.to_string()).is_sorted_by(|a, b| a < b));
    }
}
