//! The exchange, the queues and the bindings that the configuration asks for.

use std::fmt;

use deltafan_core::{Failure, Finding};
use lapin::options::{ExchangeDeclareOptions, QueueBindOptions, QueueDeclareOptions};
use lapin::protocol::{AMQPErrorKind, AMQPSoftError};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{Channel, Error, ErrorKind, ExchangeKind};

use crate::broker::{Broker, Link};
use crate::config::invalid;
use crate::{Argument, Config, Queue, QueueType, classify};

const QUEUE_TYPE: &str = "x-queue-type";

pub(crate) struct Topology {
    pub exchange: ShortString,
    /// Whether it is ours to declare.
    pub declares: bool,
    queues: Vec<BoundQueue>,
}

struct BoundQueue {
    name: ShortString,
    arguments: FieldTable,
    bindings: Vec<ShortString>,
}

#[derive(Clone, Copy)]
enum Entity<'a> {
    Exchange(&'a ShortString),
    Queue(&'a BoundQueue),
}

impl Topology {
    pub fn new(config: &Config) -> Result<Self, Failure> {
        if !config.declare && !config.queues.is_empty() {
            return Err(invalid("queues is set, but declare is false", "remove one of them"));
        }
        let queues = config.queues.iter().enumerate().map(|(index, queue)| BoundQueue::new(index, queue));
        Ok(Self {
            exchange: name("exchange", &config.exchange)?,
            declares: config.declare,
            queues: queues.collect::<Result<_, _>>()?,
        })
    }

    /// Makes what is missing. What exists is used as it is, whatever its type and arguments.
    ///
    /// If it succeeds, the link's channel is open.
    pub async fn declare(&self, broker: &Broker, link: &mut Link) -> Result<(), Failure> {
        if !self.declares {
            return Ok(());
        }
        Entity::Exchange(&self.exchange).ensure(broker, link).await?;
        for queue in &self.queues {
            Entity::Queue(queue).ensure(broker, link).await?;
            let action = format!("bind {}", Entity::Queue(queue));
            broker.within(&action, queue.bind(&link.channel, &self.exchange)).await?;
        }
        Ok(())
    }

    /// Says what exists, and changes nothing.
    pub async fn inspect(&self, broker: &Broker, link: &mut Link) -> Vec<Finding> {
        let mut findings = vec![self.look_up(broker, link, Entity::Exchange(&self.exchange)).await];
        for queue in &self.queues {
            findings.push(self.look_up(broker, link, Entity::Queue(queue)).await);
        }
        findings
    }

    async fn look_up(&self, broker: &Broker, link: &mut Link, entity: Entity<'_>) -> Finding {
        let action = format!("find {entity}");
        let failure = match entity.declare(broker, link, &action, true).await {
            Ok(None) => return Finding::ok(format!("{entity} exists")),
            Ok(Some(error)) if self.declares && refusal(&error) == Some(&AMQPSoftError::NOTFOUND) => {
                return Finding::ok(format!("{entity} is missing, and will be declared"));
            }
            Ok(Some(error)) => broker.failure(&action, &error),
            Err(failure) => failure,
        };
        if failure.code == classify::PERMISSION && !self.declares {
            return Finding::warning(failure.message, "make sure that it exists, and that this user may write to it");
        }
        failure.into()
    }
}

impl Entity<'_> {
    /// Declares it, and forgives a refusal if a passive declaration then finds it.
    async fn ensure(self, broker: &Broker, link: &mut Link) -> Result<(), Failure> {
        let action = format!("declare {self}");
        if let Some(error) = self.declare(broker, link, &action, false).await?
            && self.declare(broker, link, &action, true).await?.is_some()
        {
            return Err(broker.failure(&action, &error));
        }
        Ok(())
    }

    /// Returns the broker's refusal, if it refuses.
    async fn declare(
        self,
        broker: &Broker,
        link: &mut Link,
        action: &str,
        passive: bool,
    ) -> Result<Option<Error>, Failure> {
        let channel = broker.channel(link).await?;
        let answer = async {
            match self.declare_on(&channel, passive).await {
                Err(error) if refusal(&error).is_some() => Ok(Some(error)),
                outcome => outcome.map(|()| None),
            }
        };
        broker.within(action, answer).await
    }

    async fn declare_on(self, channel: &Channel, passive: bool) -> lapin::Result<()> {
        match self {
            Self::Exchange(name) => {
                let options = ExchangeDeclareOptions { passive, durable: true, ..Default::default() };
                channel.exchange_declare(name.clone(), ExchangeKind::Topic, options, FieldTable::default()).await
            }
            Self::Queue(queue) => {
                let options = QueueDeclareOptions { passive, durable: true, ..Default::default() };
                channel.queue_declare(queue.name.clone(), options, queue.arguments.clone()).await.map(drop)
            }
        }
    }
}

impl fmt::Display for Entity<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exchange(name) => write!(f, "the exchange \"{name}\""),
            Self::Queue(queue) => write!(f, "the queue \"{}\"", queue.name),
        }
    }
}

impl BoundQueue {
    fn new(index: usize, queue: &Queue) -> Result<Self, Failure> {
        let key = |field| format!("queues[{index}].{field}");
        if queue.bindings.is_empty() {
            return Err(invalid(format!("{} is empty", key("bindings")), "list a pattern, or leave it out for \"#\""));
        }
        if queue.arguments.contains_key(QUEUE_TYPE) {
            return Err(invalid(format!("{} sets {QUEUE_TYPE}", key("arguments")), format!("use {}", key("type"))));
        }

        let mut arguments = FieldTable::default();
        let kind = match queue.kind {
            QueueType::Quorum => "quorum",
            QueueType::Classic => "classic",
        };
        arguments.insert(QUEUE_TYPE.into(), AMQPValue::LongString(kind.into()));
        for (argument, value) in &queue.arguments {
            let value = match value {
                Argument::Bool(value) => AMQPValue::Boolean(*value),
                Argument::Int(value) => AMQPValue::LongLongInt(*value),
                Argument::Text(value) => AMQPValue::LongString(value.as_str().into()),
            };
            arguments.insert(name(&format!("a key of {}", key("arguments")), argument)?, value);
        }
        let bindings = queue.bindings.iter().map(|pattern| short(&key("bindings"), pattern));
        Ok(Self { name: name(&key("name"), &queue.name)?, arguments, bindings: bindings.collect::<Result<_, _>>()? })
    }

    async fn bind(&self, channel: &Channel, exchange: &ShortString) -> lapin::Result<()> {
        for pattern in &self.bindings {
            let (options, arguments) = (QueueBindOptions::default(), FieldTable::default());
            channel.queue_bind(self.name.clone(), exchange.clone(), pattern.clone(), options, arguments).await?;
        }
        Ok(())
    }
}

/// The broker's reason for closing a channel, as opposed to a failure of the connection.
fn refusal(error: &Error) -> Option<&AMQPSoftError> {
    let ErrorKind::ProtocolError(reply) = error.kind() else { return None };
    let AMQPErrorKind::Soft(reason) = reply.kind() else { return None };
    Some(reason)
}

fn name(key: &str, text: &str) -> Result<ShortString, Failure> {
    if text.is_empty() { Err(invalid(format!("{key} is empty"), "give it a name")) } else { short(key, text) }
}

fn short(key: &str, text: &str) -> Result<ShortString, Failure> {
    ShortString::try_new(text).map_err(|_| invalid(format!("{key} is longer than AMQP's 255 bytes"), "shorten it"))
}
