//! All that there is to say about one letter. It holds row values, and must never be logged.

use std::fmt;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use deltafan_core::{Class, Failure};
use serde::Serialize;
use serde_json::value::RawValue;

use super::resolution::Resolution;
use super::{Changes, Entry, Letter, LetterId};
use crate::config::Config;

#[derive(Serialize)]
pub struct Details {
    pub id: LetterId,
    pub failed_at: String,
    pub sink: String,
    pub table: Option<String>,
    pub code: String,
    pub attempts: u32,
    pub origin: String,
    /// With the fix and the destination's own words.
    pub cause: String,
    pub resolution: Option<Box<Resolution>>,
    /// The change, as a webhook would get it.
    pub message: Option<Box<RawValue>>,
    /// Only where there is no message.
    pub record: Option<RawRecord>,
}

#[derive(Serialize)]
pub struct RawRecord {
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Bytes {
    Text(String),
    Base64(String),
}

impl From<Vec<u8>> for Bytes {
    fn from(bytes: Vec<u8>) -> Self {
        String::from_utf8(bytes).map_or_else(|error| Self::Base64(STANDARD.encode(error.as_bytes())), Self::Text)
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => f.write_str(text),
            Self::Base64(encoded) => write!(f, "{encoded} (base64)"),
        }
    }
}

impl Details {
    pub async fn new(entry: &Entry, letter: Letter, config: &Config, changes: &mut Changes) -> Result<Self, Failure> {
        let change = match changes.of_letter(&letter).await {
            Err(failure) if failure.class == Class::Rejected => None,
            other => other?,
        };
        let encoder = config.sink(&letter.sink).map(|sink| sink.encoder).unwrap_or_default();
        let message = change.and_then(|change| encoder.encode(Arc::new(change), false).ok());
        let message = message.and_then(|message| serde_json::from_slice::<Box<RawValue>>(&message.body).ok());
        let raw = || RawRecord { key: letter.record.key.map(Bytes::from), value: letter.record.value.map(Bytes::from) };
        Ok(Self {
            id: entry.id,
            failed_at: humantime::format_rfc3339_millis(entry.failed_at).to_string(),
            sink: letter.sink,
            table: entry.gist.as_ref().map(|gist| gist.table.to_string()),
            code: letter.code,
            attempts: letter.attempts,
            origin: entry.origin.to_string(),
            cause: letter.message,
            resolution: entry.resolution.clone(),
            record: message.is_none().then(raw),
            message,
        })
    }
}
