//! What a record says, in whichever shape it comes: Debezium's envelope, or a flattened row.

use deltafan_core::{Op, Record, Source, TableId};

use super::source_block::{Names, SourceBlock};
use crate::Skip;
use crate::database::Database;
use crate::error::DecodeError;
use crate::json::datum::{Datum, Fields, NestedObjects};

/// A change whose values have not been given their types yet.
pub struct Event<'a> {
    pub op: Op,
    pub names: Names<'a>,
    pub alias: Option<&'a TableId>,
    pub source: Source,
    pub database: Database,
    pub before: Option<Fields<'a>>,
    pub after: Option<Fields<'a>>,
}

impl<'a> Event<'a> {
    pub fn of_envelope<'b: 'a>(
        record: &Record,
        (envelope, nested): (&Fields<'b>, &mut NestedObjects<'b>),
        block: &SourceBlock<'_>,
        names: Names<'a>,
    ) -> Result<Self, DecodeError> {
        if matches!(block.0.get("connector"), Datum::Text(name) if name == "mongodb") {
            return Err(mongodb());
        }
        let op = envelope.read("op", |op| operation(op.text()?))?;
        let written_ms = || envelope.get("ts_ms").int().ok().or(record.timestamp).unwrap_or(0);
        let source = block.source(op, written_ms).map_err(|error| error.within("source"))?;
        let before = match op {
            Op::Update | Op::Delete if !envelope.get("before").is_null() => {
                Some(envelope.read("before", |row| nested.fields(row))?)
            }
            _ => None,
        };
        let after = match op {
            Op::Delete | Op::Truncate => None,
            _ => Some(envelope.read("after", |row| nested.fields(row))?),
        };
        Ok(Self { op, names, alias: None, source, database: block.database(), before, after })
    }
}

/// A document has no columns, and its updates may hold only what changed.
pub fn mongodb() -> DecodeError {
    DecodeError::new("it is a MongoDB document, which deltafan does not read")
        .with_fix("leave this topic out of source.topics")
        .of_every_record()
}

pub fn operation(letter: &str) -> Result<Op, DecodeError> {
    match letter {
        "c" => Ok(Op::Insert),
        "u" => Ok(Op::Update),
        "d" => Ok(Op::Delete),
        "r" => Ok(Op::Snapshot),
        "t" => Ok(Op::Truncate),
        _ => Err(DecodeError::expected("one of c, u, d, r and t")),
    }
}

/// Whether an object without a schema is an envelope. A table's columns may have the same names, but no column's
/// value is an object that names a connector, and no table has only these columns.
pub fn is_envelope(value: &Fields<'_>) -> bool {
    let has_only_rows = || {
        let is_own = |name: &str| {
            matches!(name, "before" | "after" | "op" | "source" | "transaction" | "ts_ms" | "ts_us" | "ts_ns")
        };
        value.0.iter().all(|(name, _)| is_own(name))
            && ["before", "after"].iter().any(|name| matches!(value.get(name), Datum::Object(_)))
    };
    value.find("op").is_some() && (has_source_block(value) || has_only_rows())
}

/// Whether it is an envelope without a row, such as a watermark of TiCDC's.
pub fn is_message(value: &Fields<'_>) -> bool {
    matches!(value.get("op"), Datum::Text(op) if op == "m") && has_source_block(value)
}

fn has_source_block(value: &Fields<'_>) -> bool {
    value
        .get("source")
        .fields()
        .is_ok_and(|source| ["connector", "db", "table"].iter().any(|name| source.find(name).is_some()))
}

/// Recognises, without a schema, the records that Debezium writes besides changes.
pub fn skip_reason(value: &Fields<'_>, key: Option<&Fields<'_>>) -> Option<Skip> {
    let has = |name: &str| value.find(name).is_some();
    if value.0.len() == 1 && has("ts_ms") && key.is_none_or(|key| key.find("ts_ms").is_none()) {
        Some(Skip::Heartbeat)
    } else if has("event_count") && has("data_collections") && matches!(value.get("status").text(), Ok("BEGIN" | "END"))
    {
        Some(Skip::Transaction)
    } else if has("ddl") && has_source_block(value) {
        Some(Skip::SchemaChange)
    } else if (has("message") && has_source_block(value)) || is_message(value) {
        Some(Skip::LogicalMessage)
    } else {
        None
    }
}
