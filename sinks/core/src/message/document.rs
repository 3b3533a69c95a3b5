//! What surrounds a message's data: deltafan's own fields, or those of a CloudEvent.

use std::fmt::Display;

use bytes::Bytes;
use percent_encoding::utf8_percent_encode;
use serde::Serialize;

use super::cells::Text;
use super::{Message, MessageFormat};
use crate::shaping::URL_COMPONENT;
use crate::{Change, Time, outbox};

pub fn write(message: &Message, data: impl Serialize) -> serde_json::Result<Bytes> {
    let Message { id, change, .. } = message;
    let (r#type, time) = (&*message.type_name(), Text(commit_time(change)));
    let subject = outbox::text(change, outbox::SUBJECT);
    let trace = change.trace.as_deref();
    let json = match message.encoder.format {
        MessageFormat::Deltafan | MessageFormat::Debezium => {
            serde_json::to_vec(&Document { id, r#type, timestamp: time, subject, data })
        }
        MessageFormat::CloudEvents => serde_json::to_vec(&CloudEvent {
            specversion: "1.0",
            id,
            source: source_of(change),
            r#type,
            time,
            subject: subject.filter(|subject| !subject.is_empty()),
            traceparent: trace.map(|trace| trace.parent.as_str()),
            tracestate: trace.and_then(|trace| trace.state.as_deref()),
            datacontenttype: "application/json",
            data,
        }),
    };
    json.map(Bytes::from)
}

#[derive(Serialize)]
struct Document<'a, Time, Data> {
    id: &'a str,
    r#type: &'a str,
    timestamp: Time,
    #[serde(skip_serializing_if = "Option::is_none")]
    subject: Option<&'a str>,
    data: Data,
}

#[derive(Serialize)]
struct CloudEvent<'a, Time, Data> {
    specversion: &'static str,
    id: &'a str,
    source: String,
    r#type: &'a str,
    time: Time,
    #[serde(skip_serializing_if = "Option::is_none")]
    subject: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    traceparent: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tracestate: Option<&'a str>,
    datacontenttype: &'static str,
    data: Data,
}

/// Within it, ids are unique.
fn source_of(change: &Change) -> String {
    let table = &change.table;
    let parts =
        if table.is_outbox { [&*change.origin.partition.topic, ""] } else { [&*table.source_name, &table.id.database] };
    let parts = parts.into_iter().filter(|part| !part.is_empty());
    format!("/{}", Vec::from_iter(parts.map(|part| utf8_percent_encode(part, URL_COMPONENT).to_string())).join("/"))
}

/// Always with three digits of fraction, so that the texts sort as the times do.
fn commit_time(change: &Change) -> impl Display {
    let at = change.source.committed_at;
    let (seconds, millis) = (at.time().0 / 1_000_000_000, at.time().0 / 1_000_000 % 1_000);
    let clock = Time(seconds * 1_000_000_000);
    std::fmt::from_fn(move |f| write!(f, "{}T{clock}.{millis:03}Z", at.date()))
}
