//! A message as AMQP carries it.

use deltafan_core::{Failure, Message, Template};
use lapin::BasicProperties;
use lapin::types::{AMQPValue, FieldTable, ShortString};

/// The delivery mode of a message that survives the broker's restart.
const PERSISTENT: u8 = 2;

/// A message with its routing key and id.
#[derive(Clone)]
pub(crate) struct AmqpMessage<'a> {
    pub original: &'a Message,
    pub routing_key: ShortString,
    pub id: ShortString,
}

impl<'a> AmqpMessage<'a> {
    pub fn new(message: &'a Message, routing_key: &Template) -> Result<Self, Failure> {
        let change = &message.change;
        let routing_key = ShortString::try_new(routing_key.render(&change.table, change.op)).map_err(|_| {
            let problem = format!("the routing key for {} is longer than AMQP's 255 bytes", change.table.id);
            Failure::rejected("routing_key", problem).with_fix("shorten routing_key")
        })?;
        Ok(Self { original: message, routing_key, id: message.id.to_string().into() })
    }

    pub fn size(&self) -> usize {
        self.original.body.len()
    }

    pub fn properties(&self) -> BasicProperties {
        let Message { change, replay, .. } = self.original;
        let mut properties = BasicProperties::default()
            .with_message_id(self.id.clone())
            .with_content_type("application/json".into())
            .with_delivery_mode(PERSISTENT);
        // The body has the type too, so one that does not fit here is no reason to refuse the change.
        if let Ok(kind) = ShortString::try_new(format!("{}.{}", change.table.id, change.op)) {
            properties = properties.with_type(kind);
        }
        if *replay {
            let mut headers = FieldTable::default();
            headers.insert("deltafan-replay".into(), AMQPValue::LongString("true".into()));
            properties = properties.with_headers(headers);
        }
        properties
    }
}
