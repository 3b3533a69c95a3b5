//! How `routing_key` and `message` make a message what its consumers expect.

use std::collections::BTreeMap;

use deltafan_core::expression::Body;
use deltafan_core::shaping::{ContentShape, HeaderTemplate, Piece, Template, check_for_transactions};
use deltafan_core::{Failure, Message, Op};
use lapin::types::ShortString;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::amqp_message::{AmqpMessage, REPLAY_HEADER};
use crate::config::invalid;

/// RabbitMQ takes these for lists of further routing keys, and closes the channel on anything else.
const ROUTING_HEADERS: [&str; 2] = ["CC", "BCC"];
/// All of a message's headers have to fit one frame, which is 128 KiB unless the broker says otherwise.
const MAX_HEADERS: usize = 15;

/// A change's headers and body, where those are not the plain message's.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct MessageKeys {
    /// Templates, by the header's name.
    headers: BTreeMap<String, HeaderTemplate>,
    /// A CEL expression, whose value is sent as JSON. `null` sends an empty body.
    body: Option<Body>,
    /// What differs for inserts.
    insert: Option<OperationKeys>,
    /// What differs for updates.
    update: Option<OperationKeys>,
    /// What differs for deletes.
    delete: Option<OperationKeys>,
    /// What differs for a snapshot's rows.
    snapshot: Option<OperationKeys>,
    /// What differs for truncates.
    truncate: Option<OperationKeys>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct OperationKeys {
    /// Adds to the message's headers.
    headers: BTreeMap<String, HeaderTemplate>,
    /// Replaces its body.
    body: Option<Body>,
}

pub(crate) struct MessageShapes {
    routing_key: Template,
    /// Set if a row's values end up in the routing key.
    key_placeholders: Option<String>,
    common: ContentShape,
    overrides: Vec<(Op, ContentShape)>,
    is_shaped: bool,
}

impl MessageShapes {
    pub fn new(routing_key: Template, keys: Option<MessageKeys>) -> Result<Self, Failure> {
        let is_shaped = keys.is_some() || routing_key.has_columns();
        let MessageKeys { headers, body, insert, update, delete, snapshot, truncate } = keys.unwrap_or_default();
        let common = ContentShape::default().with("message", &headers, body.as_ref());
        let of_op = |(op, keys): (Op, Option<OperationKeys>)| {
            keys.map(|keys| (op, common.clone().with(&format!("message.{op}"), &keys.headers, keys.body.as_ref())))
        };
        let overrides: Vec<_> =
            Op::ALL.into_iter().zip([insert, update, delete, snapshot, truncate]).filter_map(of_op).collect();
        overrides.iter().map(|(_, shape)| shape).chain([&common]).try_for_each(check_header_names)?;
        let key_placeholders = routing_key.has_columns().then(|| routing_key.placeholders());
        Ok(Self { routing_key, key_placeholders, common, overrides, is_shaped })
    }

    pub fn check_for_transactions(&self) -> Result<(), Failure> {
        if let Some((op, _)) = self.overrides.iter().find(|(op, _)| *op != Op::Snapshot) {
            let problem = format!("message.{op} is about one change, and a transaction's message has many");
            return Err(invalid(problem, "remove it, or remove consistency"));
        }
        check_for_transactions("routing_key", &self.routing_key).and(self.common.check_for_transactions())
    }

    pub fn apply<'a>(&'a self, message: &'a Message) -> Result<AmqpMessage<'a>, Failure> {
        let too_long =
            |what: &str| format!("the {what} for {} is longer than AMQP's 255 bytes", message.change.table.id);
        let short = |text: String, what: &str, fix: &str| {
            ShortString::try_new(text).map_err(|_| Failure::rejected("shaping", too_long(what)).with_fix(fix))
        };
        let mut content = self.of(message).apply(message)?;
        let content_type = std::mem::take(&mut content.content_type);
        Ok(AmqpMessage {
            original: message,
            routing_key: ShortString::try_new(self.routing_key(message)?).map_err(|_| {
                Failure::rejected("routing_key", too_long("routing key")).with_fix("shorten routing_key")
            })?,
            key_placeholders: self.key_placeholders.as_deref(),
            id: short(message.id.clone(), "event's id", "give events shorter ids")?,
            content_type: short(content_type, "content type", "shorten it")?,
            content,
        })
    }

    pub fn preview(&self, message: &Message) -> Option<Result<Vec<String>, Failure>> {
        let lines = || {
            let (key, shape) = (self.apply(message)?.routing_key, self.of(message));
            Ok([vec![format!("routing key {key}")], shape.preview(&shape.apply(message)?)].concat())
        };
        self.is_shaped.then(lines)
    }

    /// A value is one word. A dot in it would move the words after it, and so could reach another consumer's queue.
    fn routing_key(&self, message: &Message) -> Result<String, Failure> {
        self.routing_key.pieces("routing_key", message).try_fold(String::new(), |key, piece| {
            Ok(match piece? {
                Piece::Value(value) => key + &value.replace('%', "%25").replace('.', "%2E"),
                other => key + other.as_str(),
            })
        })
    }

    fn of(&self, message: &Message) -> &ContentShape {
        let found = self.overrides.iter().find(|(op, _)| *op == message.change.op && !message.is_transaction);
        found.map_or(&self.common, |(_, shape)| shape)
    }
}

fn check_header_names(shape: &ContentShape) -> Result<(), Failure> {
    if shape.header_names().count() > MAX_HEADERS {
        return Err(invalid(
            format!("message has more than {MAX_HEADERS} headers"),
            "put the other values in the body",
        ));
    }
    for (name, setting) in shape.header_names() {
        if name == REPLAY_HEADER || ROUTING_HEADERS.contains(&name) {
            return Err(invalid(format!("{setting} is reserved"), "remove it"));
        }
        if name.is_empty() || ShortString::try_new(name).is_err() {
            return Err(invalid("message.headers has a key that is no header name", "use from 1 to 255 bytes"));
        }
    }
    Ok(())
}
