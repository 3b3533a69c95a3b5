//! The exchange, the queues and the bindings that the configuration asks for.

use deltafan_core::{Failure, Finding};
use lapin::options::{ExchangeDeclareOptions, QueueBindOptions, QueueDeclareOptions};
use lapin::protocol::{AMQPErrorKind, AMQPSoftError};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{Connection, Error, ErrorKind, ExchangeKind};

use crate::broker::Broker;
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
    pub async fn declare(&self, broker: &Broker, connection: &Connection) -> Result<(), Failure> {
        if !self.declares {
            return Ok(());
        }
        let exchange = ensure(|passive| self.declare_exchange(connection, passive));
        broker.within(&format!("declare the exchange \"{}\"", self.exchange), exchange).await?;
        for queue in &self.queues {
            let declared = ensure(|passive| queue.declare(connection, passive));
            broker.within(&format!("declare the queue \"{}\"", queue.name), declared).await?;
            broker
                .within(&format!("bind the queue \"{}\"", queue.name), queue.bind(connection, &self.exchange))
                .await?;
        }
        Ok(())
    }

    /// Says what exists, and changes nothing.
    pub async fn inspect(&self, broker: &Broker, connection: &Connection) -> Vec<Finding> {
        let exchange = format!("the exchange \"{}\"", self.exchange);
        let mut findings = vec![self.look_up(broker, &exchange, self.declare_exchange(connection, true)).await];
        for queue in &self.queues {
            let what = format!("the queue \"{}\"", queue.name);
            findings.push(self.look_up(broker, &what, queue.declare(connection, true)).await);
        }
        findings
    }

    async fn look_up(&self, broker: &Broker, what: &str, probe: impl Future<Output = lapin::Result<()>>) -> Finding {
        let exists = async {
            match probe.await {
                Err(error) if self.declares && refusal(&error) == Some(&AMQPSoftError::NOTFOUND) => Ok(false),
                outcome => outcome.map(|()| true),
            }
        };
        match broker.within(&format!("find {what}"), exists).await {
            Ok(true) => Finding::ok(format!("{what} exists")),
            Ok(false) => Finding::ok(format!("{what} is missing, and will be declared")),
            Err(failure) if failure.code == classify::PERMISSION && !self.declares => {
                Finding::warning(failure.message, "make sure that it exists, and that this user may write to it")
            }
            Err(failure) => failure.into(),
        }
    }

    async fn declare_exchange(&self, connection: &Connection, passive: bool) -> lapin::Result<()> {
        let options = ExchangeDeclareOptions { passive, durable: true, ..Default::default() };
        let channel = connection.create_channel().await?;
        channel.exchange_declare(self.exchange.clone(), ExchangeKind::Topic, options, FieldTable::default()).await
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

    async fn declare(&self, connection: &Connection, passive: bool) -> lapin::Result<()> {
        let options = QueueDeclareOptions { passive, durable: true, ..Default::default() };
        let channel = connection.create_channel().await?;
        channel.queue_declare(self.name.clone(), options, self.arguments.clone()).await.map(drop)
    }

    async fn bind(&self, connection: &Connection, exchange: &ShortString) -> lapin::Result<()> {
        let channel = connection.create_channel().await?;
        for pattern in &self.bindings {
            let (options, arguments) = (QueueBindOptions::default(), FieldTable::default());
            channel.queue_bind(self.name.clone(), exchange.clone(), pattern.clone(), options, arguments).await?;
        }
        Ok(())
    }
}

/// Declares a thing, and forgives a refusal if a passive declaration then finds it. Each declaration opens a channel
/// of its own, because a refusal closes it.
async fn ensure<F: Future<Output = lapin::Result<()>>>(declare: impl Fn(bool) -> F) -> lapin::Result<()> {
    match declare(false).await {
        Err(error) if refusal(&error).is_some() => {
            declare(true).await.map_err(|second| if refusal(&second).is_some() { error } else { second })
        }
        outcome => outcome,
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
