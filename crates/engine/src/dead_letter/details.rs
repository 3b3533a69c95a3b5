//! All that there is to say about one letter. It holds row values, and must never be logged.

use std::fmt;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use deltafan_core::{Encoder, Failure};
use serde::Serialize;
use serde_json::value::RawValue;

use super::resolution::Resolution;
use super::{ChangeReader, DeadLetterQueue, Letter, LetterEntry, LetterId};
use crate::PipelineSpec;

/// Whether a letter is shown as its sink may see it, or as it is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Masks {
    On,
    Off,
}

#[derive(Serialize)]
pub struct LetterDetails {
    pub id: LetterId,
    pub failed_at: String,
    pub sink: String,
    pub table: Option<String>,
    pub code: String,
    pub attempts: u32,
    pub origin: String,
    /// With the fix and the destination's own words.
    pub cause: String,
    /// Set if a replay has failed for another reason. That is then the `cause`, without the destination's words.
    pub first_cause: Option<String>,
    /// The sink's column rules were applied, and what they cannot be applied to is left out: the raw record and the
    /// destination's own words.
    pub masked: bool,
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

impl LetterDetails {
    pub async fn new(
        (entry, mut letter): (&LetterEntry, Letter),
        dlq: &DeadLetterQueue<'_>,
        changes: &mut ChangeReader,
        masks: Masks,
    ) -> Result<Self, Failure> {
        let pipeline = dlq.pipeline;
        let sink = pipeline.sink(&letter.sink);
        let masked = masks == Masks::On && hides_values(pipeline, &letter.sink);
        let mut change = changes.if_decodable(&letter).await?;
        let table = change.as_ref().map(|change| change.table.id.to_string());
        if masked {
            change = match sink.zip(change) {
                Some((sink, change)) => {
                    let mut selection = sink.selection.clone();
                    selection.prepare(&change).await?;
                    selection.project(change).ok()
                }
                None => None,
            };
            letter.drop_quotation();
        }
        let encoder =
            Encoder { bigints: sink.map(|sink| sink.encoder.bigints).unwrap_or_default(), ..Encoder::default() };
        let message = change.and_then(|change| encoder.encode(Arc::new(change), false).ok());
        let message = message.and_then(|message| serde_json::from_slice::<Box<RawValue>>(&message.body).ok());
        let raw = || RawRecord { key: letter.record.key.map(Bytes::from), value: letter.record.value.map(Bytes::from) };
        let (cause, first_cause) = match &entry.latest_cause {
            Some(latest) => {
                let fix = latest.fix.as_ref().map(|fix| format!("; {fix}")).unwrap_or_default();
                (format!("{}{fix}", entry.summary), Some(letter.message))
            }
            None => (letter.message, None),
        };
        Ok(Self {
            id: entry.id,
            failed_at: humantime::format_rfc3339_millis(entry.failed_at).to_string(),
            sink: letter.sink,
            table,
            code: entry.code.to_string(),
            attempts: letter.attempts,
            origin: entry.origin.to_string(),
            cause,
            first_cause,
            masked,
            resolution: entry.resolution.clone(),
            record: (message.is_none() && !masked).then(raw),
            message,
        })
    }
}

/// A sink that has left the configuration may have had masks.
fn hides_values(pipeline: &PipelineSpec, sink: &str) -> bool {
    pipeline.sink(sink).is_none_or(|sink| sink.selection.has_column_rules())
}
