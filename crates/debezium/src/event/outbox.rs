//! The events that Debezium's outbox event router (`EventRouter`) publishes.
//!
//! The key is the aggregate's id, the value is the payload, and the header `id` is the event's id. Each may be bare
//! text or a converter's JSON, and the key and the value may be in a registry's format.

use std::collections::BTreeMap;
use std::sync::Arc;

use deltafan_core::{Change, Op, Record, Source, Table, Timestamp, Value, outbox};
use foldhash::{HashMap, HashSet};
use tracing::info;

use super::envelope::is_envelope;
use crate::error::DecodeError;
use crate::json::datum::{Datum, Fields};
use crate::json::writer::{Object, push_json_string};
use crate::lookup::Undecoded;
use crate::predicate::Predicate;
use crate::wire::Part;
use crate::wire::frame::refuse_stringified;
use crate::wire::parser::RecordParser;
use crate::{Decoded, Settings, Skip};

pub const ID_HEADER: &str = "id";
const MAX_ID_BYTES: usize = 255;

/// What an `EventRouter` is set to.
#[derive(Clone, Debug)]
pub struct OutboxRouter {
    /// What its topics begin with.
    pub topic_prefix: String,
    predicate: Option<Predicate>,
    type_header: String,
}

impl Default for OutboxRouter {
    fn default() -> Self {
        Self { topic_prefix: "outbox.event.".into(), predicate: None, type_header: "type".into() }
    }
}

impl OutboxRouter {
    /// The transformation of this name, in a connector's settings.
    pub fn new(connector: &BTreeMap<String, String>, name: &str) -> Self {
        let setting = |key: &str| connector.get(&format!("transforms.{name}.{key}")).map(|value| value.trim());
        let placements = setting("table.fields.additional.placement").unwrap_or_default().split(',');
        let type_header = placements.filter_map(|placement| placement.trim().strip_prefix("type:header:")).next();
        let usual = Self::default();
        Self {
            topic_prefix: setting("route.topic.replacement")
                .and_then(|it| it.split('$').next())
                .map_or(usual.topic_prefix, String::from),
            predicate: Predicate::of(connector, name),
            type_header: type_header.map_or(usual.type_header, String::from),
        }
    }

    /// Says of a table's own topic whether the router takes its records. `None` if its predicate is not known.
    pub fn routes(&self) -> Option<impl Fn(&str) -> bool + Clone + Send + use<>> {
        self.predicate.clone().map(|predicate| move |topic: &str| predicate.holds_for(topic))
    }
}

pub struct OutboxReader {
    router: OutboxRouter,
    source_name: String,
    /// By topic, and whether the events have a key.
    tables: HashMap<(Arc<str>, bool), Arc<Table>>,
    /// For a replica, the topics of which it has been said that they are passed over.
    passed_over: Option<HashSet<Arc<str>>>,
}

impl OutboxReader {
    pub fn new(settings: &Settings, is_for_replica: bool) -> Option<Self> {
        Some(Self {
            router: settings.outbox_router()?,
            source_name: settings.topic_prefix.clone().unwrap_or_default(),
            tables: HashMap::default(),
            passed_over: is_for_replica.then(HashSet::default),
        })
    }

    /// `None` if the record is no outbox event. The same connector may write changes too.
    pub fn read(&mut self, parser: &mut RecordParser, record: &Record) -> Result<Option<Decoded>, Undecoded> {
        let Some(id) = record.headers.get(ID_HEADER) else { return Ok(None) };
        let topic = &record.origin.partition.topic;
        if !topic.starts_with(&self.router.topic_prefix) && is_change(parser, record)? {
            return Ok(None);
        }
        if let Some(topics) = &mut self.passed_over {
            if topics.insert(topic.clone()) {
                info!("passing over {topic}, whose outbox events are no rows of a table");
            }
            return Ok(Some(Decoded::Skip(Skip::OutboxEvent)));
        }
        let subject = parser.text(record, Part::Key)?.map(|text| scalar(&text)).transpose();
        let subject = subject.map_err(|error| error.within("the key"))?.flatten();
        let payload = parser.text(record, Part::Value)?.map(|text| payload(&text)).transpose();
        let payload = payload.map_err(|error| error.within("the value"))?.unwrap_or(Value::Null);
        Ok(Some(Decoded::Change(self.change(record, event_id(id)?, subject, payload))))
    }

    fn change(&mut self, record: &Record, id: String, subject: Option<String>, payload: Value) -> Change {
        let topic = &record.origin.partition.topic;
        let name = topic.rsplit('.').next().unwrap_or(topic);
        let new_table = || Arc::new(outbox::table(&self.source_name, name, subject.is_some()));
        let table = self.tables.entry((topic.clone(), subject.is_some())).or_insert_with(new_table).clone();
        let header = |name: &str| record.headers.get(name).and_then(header_text).filter(|text| !text.is_empty());
        let kind = header("type").or_else(|| header(&self.router.type_header)).unwrap_or_else(|| name.into());
        let subject = subject.map(Value::text);
        let row = [
            Value::text(id),
            Value::text(kind),
            subject.clone().unwrap_or(Value::Null),
            payload,
            other_headers(record),
        ];
        let committed_at = Timestamp::from_unix_micros(record.timestamp.unwrap_or(0).saturating_mul(1_000));
        Change {
            op: Op::Insert,
            table,
            key: Vec::from_iter(subject),
            before: None,
            after: Some(row.into()),
            rekeyed: false,
            source: Source { committed_at, transaction_id: None, position: None },
            origin: record.origin.clone(),
            envelope: None,
            trace: None,
        }
    }
}

/// Other transformations give changes and their tombstones a header `id` too. A change's key is an object.
fn is_change(parser: &RecordParser, record: &Record) -> Result<bool, Undecoded> {
    let is_one = |value: Fields<'_>| is_envelope(&value) || value.find("iodebeziumop").is_some();
    Ok(match parser.text(record, Part::Value)? {
        Some(value) => unframed(&value).fields().is_ok_and(is_one),
        None => parser.text(record, Part::Key)?.is_some_and(|key| unframed(&key).fields().is_ok()),
    })
}

/// Takes a value out of the JSON converter's `{"schema": …, "payload": …}`. What is not JSON is text.
fn unframed(text: &str) -> Datum<'_> {
    let whole = Datum::parse(text).unwrap_or(Datum::Text(text.into()));
    let is_schema = |schema: &Datum<'_>| schema.is_null() || schema.fields().is_ok_and(|it| it.find("type").is_some());
    let framed = whole.fields().ok().filter(|outer| outer.0.len() == 2 && outer.find("schema").is_some_and(is_schema));
    framed.and_then(|outer| outer.find("payload").cloned()).unwrap_or(whole)
}

/// A string as itself, and any other value as its JSON.
fn scalar(text: &str) -> Result<Option<String>, DecodeError> {
    refuse_stringified(text.as_bytes())?;
    Ok(match unframed(text) {
        Datum::Null => None,
        Datum::Text(text) => Some(text.into_owned()),
        other => Some(json_of(&other)),
    })
}

/// A string that holds JSON stands for that JSON.
fn payload(text: &str) -> Result<Value, DecodeError> {
    refuse_stringified(text.as_bytes())?;
    Ok(match unframed(text) {
        Datum::Null => Value::Null,
        Datum::Text(json) if Datum::parse(&json).is_ok() => Value::Json(json.trim().into()),
        other => Value::Json(json_of(&other).into()),
    })
}

fn json_of(datum: &Datum<'_>) -> String {
    let mut json = String::new();
    datum.write_json(&mut json);
    json
}

fn header_text(bytes: &[u8]) -> Option<String> {
    scalar(str::from_utf8(bytes).ok()?).ok()?
}

/// It has to fit an HTTP header and AMQP's `message_id`.
fn event_id(header: &[u8]) -> Result<String, DecodeError> {
    let fits = |id: &String| (1..=MAX_ID_BYTES).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_graphic());
    header_text(header).filter(fits).ok_or_else(|| {
        DecodeError::new(format!("its header id is not from 1 to {MAX_ID_BYTES} ASCII characters without spaces"))
            .with_fix("give the outbox table's events ids such as UUIDs or numbers")
    })
}

fn other_headers(record: &Record) -> Value {
    let is_the_applications =
        |name: &&str| *name != ID_HEADER && !["__", "deltafan.", "apicurio."].iter().any(|it| name.starts_with(it));
    let headers = record.headers.iter().filter_map(|(name, value)| {
        Some((str::from_utf8(name).ok().filter(is_the_applications)?, header_text(value?)?))
    });
    let mut object = Object::default();
    BTreeMap::from_iter(headers).iter().for_each(|(name, value)| push_json_string(object.member(name), value));
    Value::Json(object.finish().into())
}
