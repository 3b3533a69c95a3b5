//! The JSON message that webhooks and RabbitMQ carry. Fields may be added, but never changed.

pub(crate) mod cells;
mod data;
mod document;

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use self::cells::Cell;
use self::data::{TransactionData, data_of};
use crate::{Change, Failure, outbox};

/// The `type` of a transaction's message, and its `{op}`.
const TRANSACTION: &str = "transaction";

/// How the values of 64-bit integer columns are written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Bigints {
    /// As JSON numbers.
    #[default]
    Number,
    /// For receivers that read every number as a double, as JavaScript does.
    String,
}

/// What a stream sink's messages look like.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MessageFormat {
    /// deltafan's own document.
    #[default]
    Deltafan,
    /// Debezium's own envelope.
    Debezium,
    /// CloudEvents 1.0, in structured JSON.
    #[serde(rename = "cloudevents")]
    CloudEvents,
}

/// A change, an outbox event or a transaction, ready to be sent.
#[derive(Clone, Debug)]
pub struct Message {
    /// The id by which the receiver recognises a repeat. It is printable ASCII.
    pub id: String,
    /// The JSON document to send.
    pub body: Bytes,
    /// The change, for routing. Of a transaction, it is the first.
    pub change: Arc<Change>,
    /// Whether it holds a transaction's changes.
    pub is_transaction: bool,
    /// How the body was written.
    pub encoder: Encoder,
    /// Whether this is a replayed dead letter, which the sink marks with the header `deltafan-replay: true`.
    pub replay: bool,
}

impl Message {
    /// Its `type`: `schema.table.op`, an outbox event's own, or `transaction`.
    pub fn type_name(&self) -> Cow<'_, str> {
        match outbox::text(&self.change, outbox::TYPE) {
            _ if self.is_transaction => TRANSACTION.into(),
            Some(name) => name.into(),
            None => format!("{}.{}", self.change.table.id, self.change.op).into(),
        }
    }

    /// Its change's operation, or `transaction`.
    pub fn op_name(&self) -> &'static str {
        if self.is_transaction { TRANSACTION } else { self.change.op.as_str() }
    }

    /// The media type of its body.
    pub fn content_type(&self) -> &'static str {
        match self.encoder.format {
            MessageFormat::CloudEvents => "application/cloudevents+json",
            MessageFormat::Deltafan | MessageFormat::Debezium => "application/json",
        }
    }
}

/// All of a source transaction, or a numbered part of one.
pub struct TransactionPart<'a> {
    /// The source's id of the transaction.
    pub id: &'a str,
    /// Counts from 1.
    pub number: u32,
    /// Whether it completes the transaction.
    pub is_last: bool,
    /// The messages of its changes, in the source's order.
    pub changes: &'a [Message],
}

/// Turns changes into one sink's messages. Each body is a single line.
#[derive(Clone, Copy, Debug, Default)]
pub struct Encoder {
    /// How 64-bit integers are written.
    pub bigints: Bigints,
    /// What surrounds the data.
    pub format: MessageFormat,
}

impl Encoder {
    /// The message for a change or an outbox event.
    pub fn encode(self, change: Arc<Change>, replay: bool) -> Result<Message, Failure> {
        let id = change.message_id();
        let mut message = Message { id, body: Bytes::new(), change, is_transaction: false, encoder: self, replay };
        let change = &message.change;
        message.body = match &change.envelope {
            Some(envelope) => envelope.clone(),
            None if change.table.is_outbox => {
                document::write(&message, outbox::value(change, outbox::DATA).map(Cell::new)).map_err(unencodable)?
            }
            None => document::write(&message, data_of(change, self.bigints)).map_err(unencodable)?,
        };
        Ok(message)
    }

    /// The message for a transaction that has changes. Its id is the same only for the same part and changes.
    pub fn encode_transaction(self, part: &TransactionPart<'_>) -> Result<Message, Failure> {
        let TransactionPart { id, number, is_last, changes } = *part;
        let first = changes.first().ok_or_else(|| Failure::blocked("internal", "a transaction has no changes"))?;
        let digest = Sha256::new_with_prefix(format!("{TRANSACTION} {number} {is_last}"));
        let digest = changes.iter().fold(digest, |digest, change| digest.chain_update(&change.id)).finalize();
        let message = Message { id: hex::encode(&digest[..16]), is_transaction: true, ..first.clone() };
        let changes = changes.iter().map(|change| serde_json::from_slice::<&RawValue>(&change.body));
        let changes = changes.collect::<Result<_, _>>().map_err(unencodable)?;
        let data = TransactionData { transaction_id: id, part: number, last: is_last, changes };
        Ok(Message { body: document::write(&message, data).map_err(unencodable)?, ..message })
    }
}

fn unencodable(error: serde_json::Error) -> Failure {
    Failure::rejected("unencodable", "the change cannot be written as JSON").with_detail(error.to_string())
}
