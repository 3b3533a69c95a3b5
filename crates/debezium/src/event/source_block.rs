//! The envelope's `source` block.

use compact_str::{CompactString, ToCompactString};
use deltafan_core::{Op, Position, Source, TableId, Timestamp};

use crate::database::Database;
use crate::error::DecodeError;
use crate::json::datum::{Datum, Fields};

/// Which table a change belongs to.
#[derive(Clone, Copy)]
pub struct Names<'a> {
    pub source_name: &'a str,
    pub database: &'a str,
    pub schema: &'a str,
    pub table: &'a str,
}

#[derive(Default)]
pub struct SourceBlock<'a>(pub Fields<'a>);

impl Names<'_> {
    pub fn table_id(&self) -> TableId {
        TableId { database: self.database.into(), schema: self.schema.into(), name: self.table.into() }
    }
}

impl SourceBlock<'_> {
    /// `None` unless it names a table. Other programs than Debezium leave out whatever they like.
    pub fn names(&self) -> Option<Names<'_>> {
        let text = |name| self.0.get(name).text().ok().filter(|text| !text.is_empty());
        let database = text("db").or_else(|| text("keyspace")).or_else(|| text("schema"))?;
        Some(Names {
            source_name: text("name").unwrap_or_default(),
            database,
            schema: text("schema").unwrap_or(database),
            table: text("table").or_else(|| text("collection"))?,
        })
    }

    pub fn database(&self) -> Database {
        self.0.get("connector").text().map_or(Database::Other, Database::named)
    }

    /// `written_ms` stands in for a commit time that it lacks.
    pub fn source(&self, op: Op, written_ms: impl FnOnce() -> i64) -> Result<Source, DecodeError> {
        let millis = || match self.0.get("ts_ms") {
            Datum::Null => Ok(written_ms()),
            _ => self.0.read("ts_ms", Datum::int),
        };
        let micros = self.0.get("ts_us").int().or_else(|_| millis().map(|millis| millis.saturating_mul(1_000)))?;
        Ok(Source {
            committed_at: Timestamp::from_unix_micros(micros),
            transaction_id: self.transaction_id(),
            position: match self.database() {
                // An incremental snapshot runs beside the stream, and any position on its rows is some other change's.
                _ if op == Op::Snapshot
                    && matches!(self.0.get("snapshot"), Datum::Text(kind) if kind == "incremental") =>
                {
                    None
                }
                Database::Postgres => self.wal_position(op),
                Database::Mysql => self.binlog_position(),
                Database::SqlServer | Database::Other => None,
            },
        })
    }

    fn transaction_id(&self) -> Option<CompactString> {
        let id = self.0.find("txId").unwrap_or_else(|| self.0.get("gtid"));
        id.int::<i64>()
            .map(|number| number.to_compact_string())
            .or_else(|_| id.text().map(Into::into))
            .ok()
            .filter(|id| !id.is_empty())
    }

    fn wal_position(&self, op: Op) -> Option<Position> {
        let lsn = self.0.get("lsn").int().ok()?;
        Some(match op {
            Op::Snapshot => Position::WalSnapshot { lsn },
            _ => Position::Wal { lsn, previous_commit: self.previous_commit() },
        })
    }

    /// The files are numbered, as in `binlog.000042`.
    fn binlog_position(&self) -> Option<Position> {
        let name = self.0.get("file").text().ok()?;
        let (series, file) = name.rsplit_once('.').unwrap_or(("", name));
        Some(Position::Binlog {
            series: fnv1a(series),
            server: self.0.get("server_id").int().unwrap_or(0),
            file: file.parse().ok()?,
            // Some connectors subtract the event's length from its end, which MariaDB 11.4 gives as 0.
            offset: u64::try_from(self.0.get("pos").int::<i64>().ok()?).unwrap_or(0),
            row: self.0.get("row").int().unwrap_or(0),
            repeat: 0,
        })
    }

    /// `sequence` is a JSON array inside a string: `["123621496","123621640"]`, or `[null,"123621048"]`.
    fn previous_commit(&self) -> Option<u64> {
        let (previous, _): (Option<&str>, Option<&str>) =
            serde_json::from_str(self.0.get("sequence").text().ok()?).ok()?;
        previous.map_or(Some(0), |lsn| lsn.parse().ok())
    }
}

/// Marks store this digest, so it must never change.
fn fnv1a(text: &str) -> u32 {
    text.bytes().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}
