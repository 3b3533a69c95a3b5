//! What a record says, in whichever shape it comes: Debezium's envelope, or a flattened row.

use deltafan_core::{Op, Source, TableId};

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
        envelope: &Fields<'b>,
        nested: &mut NestedObjects<'b>,
        block: &'a SourceBlock<'a>,
    ) -> Result<Self, DecodeError> {
        if matches!(block.0.get("connector"), Datum::Text(name) if name == "mongodb") {
            return Err(DecodeError::new("it is a MongoDB document, which deltafan does not read")
                .with_fix("leave this topic out of source.topics"));
        }
        let op = envelope.read("op", |op| operation(op.text()?))?;
        let (names, source) =
            block.names().and_then(|names| Ok((names, block.source(op)?))).map_err(|error| error.within("source"))?;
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
/// value is an object that names a connector.
pub fn is_envelope(value: &Fields<'_>) -> bool {
    value.find("op").is_some() && has_source_block(value)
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
    } else if has("message") && has_source_block(value) {
        Some(Skip::LogicalMessage)
    } else {
        None
    }
}
