//! Puts what Debezium's `CloudEventsConverter` writes back into an envelope.
//!
//! The rows are the event's `data`. The operation and the `source` block are spread over its extension attributes,
//! under names without underscores, and with their numbers in strings.

use super::frame::Frame;
use crate::error::DecodeError;
use crate::json::datum::{Datum, Fields};
use crate::json::writer::Object;

const PREFIX: &str = "iodebezium";

/// The attributes that are no plain copies of a text in `source`, each with its name there.
const NUMBERS: [(&str, &str); 10] = [
    ("tsms", "ts_ms"),
    ("tsus", "ts_us"),
    ("tsns", "ts_ns"),
    ("lsn", "lsn"),
    ("txId", "txId"),
    ("xmin", "xmin"),
    ("serverid", "server_id"),
    ("pos", "pos"),
    ("row", "row"),
    ("thread", "thread"),
];

/// A table of events may have the same attributes as columns, but not with Debezium's values.
pub fn is_cloud_event(value: &Frame<'_>) -> bool {
    let members = &value.payload;
    let is_debeziums = || {
        members.find("iodebeziumop").is_some()
            || members.get("source").text().is_ok_and(|source| source.starts_with("/debezium/"))
    };
    members.find("specversion").is_some() && members.find("data").is_some() && is_debeziums()
}

/// The envelope's JSON, and the schema of its rows if the event has one.
pub fn envelope<'a>(event: &Frame<'a>) -> Result<(String, Option<&'a str>), DecodeError> {
    let (members, mut envelope) = (&event.payload, Object::default());
    let data = members.get("data").fields().map_err(|_| in_avro())?;
    let Some(op) = members.find("iodebeziumop") else {
        return Err(DecodeError::new("it is a CloudEvent that names neither its operation nor its table")
            .blocking("converter")
            .with_fix("set the converter's extension.attributes.enable=true, and run `deltafan backfill`"));
    };
    let (schema, rows) = match (data.find("schema"), data.find("payload")) {
        (Some(&Datum::Object(schema)), Some(payload)) => (Some(schema), payload.fields()?),
        (_, Some(payload)) => (None, payload.fields()?),
        (_, None) => (None, data),
    };
    for name in ["before", "after"] {
        rows.get(name).write_json(envelope.member(name));
    }
    *envelope.member("source") += &source_block(members);
    op.write_json(envelope.member("op"));
    Ok((envelope.finish(), schema))
}

pub fn in_avro() -> DecodeError {
    DecodeError::new("it is a CloudEvent in Avro, which deltafan does not read")
        .blocking("converter")
        .with_fix("set the converter's serializer.type and data.serializer.type to json, and run `deltafan backfill`")
}

fn source_block(members: &Fields<'_>) -> String {
    let mut block = Object::default();
    for (attribute, value) in &members.0 {
        let name = match attribute.strip_prefix(PREFIX) {
            // It is the id in the transaction metadata, unless the converter has put the source's in lower case too.
            Some("txid") if members.find("iodebeziumtxId").is_none() && number(value).is_some() => "txId",
            None | Some("op" | "txid" | "txtotalorder" | "txdatacollectionorder") => continue,
            Some(name) => name,
        };
        match NUMBERS.iter().find(|(attribute, _)| *attribute == name) {
            Some((_, name)) => number(value).as_ref().unwrap_or(value).write_json(block.member(name)),
            None => value.write_json(block.member(name)),
        }
    }
    block.finish()
}

fn number<'a>(value: &'a Datum<'_>) -> Option<Datum<'a>> {
    Datum::parse(value.text().ok()?).ok().filter(|parsed| matches!(parsed, Datum::Number(_)))
}
