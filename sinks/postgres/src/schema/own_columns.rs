//! The columns that the sink adds to those of the source.

use deltafan_core::Failure;

use crate::names::Ident;
use crate::{Config, Mode};

/// A column of the sink's own.
#[derive(Clone, Debug)]
pub struct OwnColumn {
    pub name: Ident,
    pub definition: &'static str,
}

/// What a history table records of each version, or something for each of those columns.
#[derive(Clone, Debug)]
pub struct VersionColumns<T = Ident> {
    pub valid_from: T,
    pub valid_to: T,
    /// Its record's offset, which orders the versions that begin at one time.
    pub offset: T,
    /// The LSN of the row's latest streamed change, by which one that Debezium sends again is known.
    pub lsn: T,
    /// Whether it is a row of an incremental snapshot, which may have been read ahead of the stream.
    pub backfilled: T,
}

impl VersionColumns {
    /// `None` for a mirror.
    pub fn of(config: &Config) -> Result<Option<Self>, Failure> {
        let names = VersionColumns {
            valid_from: "valid_from",
            valid_to: "valid_to",
            offset: "source_offset",
            lsn: "source_lsn",
            backfilled: "from_backfill",
        };
        let with_prefix = |name: &&str| Ident::for_column(&format!("{}{name}", config.history_column_prefix), config);
        (config.mode == Mode::History).then(|| names.try_map(with_prefix)).transpose()
    }
}

impl<T> VersionColumns<T> {
    pub fn in_order(&self) -> [&T; 5] {
        [&self.valid_from, &self.valid_to, &self.offset, &self.lsn, &self.backfilled]
    }

    pub fn map<'a, U>(&'a self, map: impl Fn(&'a T) -> U) -> VersionColumns<U> {
        let [valid_from, valid_to, offset, lsn, backfilled] = self.in_order().map(map);
        VersionColumns { valid_from, valid_to, offset, lsn, backfilled }
    }

    pub fn try_map<U>(&self, map: impl Fn(&T) -> Result<U, Failure>) -> Result<VersionColumns<U>, Failure> {
        let [valid_from, valid_to, offset, lsn, backfilled] = self.in_order().map(map);
        Ok(VersionColumns {
            valid_from: valid_from?,
            valid_to: valid_to?,
            offset: offset?,
            lsn: lsn?,
            backfilled: backfilled?,
        })
    }
}

/// Those of a history, or that of soft deletes.
pub fn own_columns(config: &Config) -> Result<Vec<OwnColumn>, Failure> {
    let Some(history) = VersionColumns::of(config)? else {
        return Ok(Vec::from_iter(
            Ident::end_column(config)?.map(|name| OwnColumn { name, definition: "timestamptz" }),
        ));
    };
    // The defaults are for versions that were there before the sink.
    let definitions = [
        "timestamptz NOT NULL",
        "timestamptz",
        "bigint NOT NULL DEFAULT -1",
        "bigint",
        "boolean NOT NULL DEFAULT false",
    ];
    let column = |(name, definition): (&Ident, _)| OwnColumn { name: name.clone(), definition };
    Ok(history.in_order().into_iter().zip(definitions).map(column).collect())
}
