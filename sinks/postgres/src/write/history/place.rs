//! Which of a change and a version is the later.
//!
//! Records come in their row's order, and a clock may disagree: a snapshot row has the connector's time, and a server's
//! can be set back. So a time alone never makes a change late. Its LSN or its offset has to say so too.

use deltafan_core::{Offset, Position, Timestamp};

use crate::names::Ident;
use crate::schema::own_columns::VersionColumns;
use crate::write::table_batch::BatchEntry;

/// Where a change, or the version that it began, stands among its row's.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    /// In microseconds.
    pub time: i64,
    pub offset: Offset,
    pub lsn: Option<i64>,
}

impl Place {
    pub fn of(entry: BatchEntry<'_>) -> Self {
        let (source, offset) = (&entry.change.source, entry.change.origin.offset);
        // A binary log's positions can fall within one transaction.
        let lsn = if let Some(Position::Wal { lsn, .. }) = source.position { Some(lsn.cast_signed()) } else { None };
        Self { time: source.committed_at.unix_micros(), offset, lsn }
    }

    /// Whether a change at this place began that version, or comes before it. Offsets count only in what is read again,
    /// as a row may have moved to another partition.
    pub fn is_not_after(self, version: Self, is_reread: bool) -> bool {
        let by_lsn = self.lsn.is_some() && self.lsn <= version.lsn;
        self.time <= version.time && (by_lsn || (is_reread && self.offset <= version.offset))
    }
}

/// The opposite of [`Place::is_not_after`], for a change `s` and a version `t`.
pub fn follows_version(columns: &VersionColumns<&Ident>) -> String {
    let VersionColumns { valid_from, offset, lsn, .. } = columns;
    format!("(s.at <= t.{valid_from} AND (s.lsn <= t.{lsn} OR (s.is_reread AND s.offset <= t.{offset}))) IS NOT TRUE")
}

pub fn time_text(micros: i64) -> String {
    Timestamp::from_unix_micros(micros).utc().to_string()
}
