//! A message as AMQP carries it.

use deltafan_core::Message;
use deltafan_core::shaping::Content;
use lapin::BasicProperties;
use lapin::types::{AMQPValue, FieldTable, ShortString};

/// The delivery mode of a message that survives the broker's restart.
const PERSISTENT: u8 = 2;
pub(crate) const REPLAY_HEADER: &str = "deltafan-replay";

/// A message with its routing key, its id and its shaped content. All that has to be a short string fits one.
#[derive(Clone)]
pub(crate) struct AmqpMessage<'a> {
    pub original: &'a Message,
    pub routing_key: ShortString,
    /// Those that the routing key was made from, if it holds a row's values.
    pub key_placeholders: Option<&'a str>,
    pub id: ShortString,
    pub content_type: ShortString,
    pub content: Content,
}

impl AmqpMessage<'_> {
    pub fn body(&self) -> &[u8] {
        self.content.body.as_deref().unwrap_or_default()
    }

    pub fn size(&self) -> usize {
        self.body().len()
    }

    /// The routing key, as far as a log may show it.
    pub fn logged_key(&self) -> String {
        match self.key_placeholders {
            Some(placeholders) => format!("a routing key of {} that has {placeholders}", self.original.change.table.id),
            None => format!("\"{}\"", self.routing_key),
        }
    }

    pub fn properties(&self) -> BasicProperties {
        let Message { change, replay, .. } = self.original;
        let mut properties = BasicProperties::default().with_message_id(self.id.clone()).with_delivery_mode(PERSISTENT);
        if self.content.body.is_some() {
            properties = properties.with_content_type(self.content_type.clone());
        }
        // The body has the type too, so one that does not fit here is no reason to refuse the change.
        if let Ok(kind) = ShortString::try_new(self.original.type_name().into_owned()) {
            properties = properties.with_type(kind);
        }
        let of_trace = change.trace.iter().flat_map(|trace| trace.headers());
        let own = self.content.headers.iter().map(|(name, value)| (&**name, &**value));
        let mut headers = FieldTable::default();
        for (name, value) in of_trace.chain(own).chain(replay.then_some((REPLAY_HEADER, "true"))) {
            headers.insert(name.into(), AMQPValue::LongString(value.into()));
        }
        if headers.inner().is_empty() { properties } else { properties.with_headers(headers) }
    }
}
