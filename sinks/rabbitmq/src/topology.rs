//! The exchange, the queues and the bindings that the configuration asks for.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::sync::{Mutex, PoisonError};

use deltafan_core::{Failure, Finding};
use lapin::options::{ExchangeDeclareOptions, QueueBindOptions, QueueDeclareOptions};
use lapin::protocol::{AMQPErrorKind, AMQPSoftError};
use lapin::types::{FieldTable, ShortString};
use lapin::{Channel, Error, ErrorKind, ExchangeKind};
use tracing::warn;

use crate::broker::{Broker, Session};
use crate::config::invalid;
use crate::queue_arguments::{BrokerDefaults, QUEUE_TYPE, QueueArguments};
use crate::{Config, Queue, classify};

/// More than the arguments that RabbitMQ compares. Each refusal names only one.
const MAX_DIFFERENCES: usize = 20;

pub(crate) struct Topology {
    pub exchange: ShortString,
    /// Whether it is ours to declare.
    pub declares: bool,
    queues: Vec<BoundQueue>,
    /// The queues, declared by others, of which it has been said what they can lose.
    warned: Mutex<HashSet<(ShortString, BrokerDefaults)>>,
}

struct BoundQueue {
    name: ShortString,
    /// As they are configured.
    arguments: QueueArguments,
    bindings: Vec<ShortString>,
}

#[derive(Clone, Copy)]
enum Entity<'a> {
    Exchange(&'a ShortString),
    Queue(&'a ShortString, &'a QueueArguments),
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
            warned: Mutex::default(),
        })
    }

    /// Makes what is missing. What exists is used as it is, whatever its type and arguments.
    ///
    /// If it succeeds, the session's channel is open.
    pub async fn declare(&self, broker: &Broker, session: &mut Session) -> Result<(), Failure> {
        if !self.declares {
            return Ok(());
        }
        Entity::Exchange(&self.exchange).ensure(broker, session).await?;
        let defaults = self.defaults(broker).await?;
        let warned = || self.warned.lock().unwrap_or_else(PoisonError::into_inner);
        for queue in &self.queues {
            let (arguments, key) = (queue.arguments.lossless(defaults), (queue.name.clone(), defaults));
            let entity = Entity::Queue(&queue.name, &arguments);
            if !entity.ensure(broker, session).await? && !warned().contains(&key) {
                if let Some(Finding { message, fix, .. }) = queue.loss_warning(broker, session, defaults).await? {
                    // Unescaped, so that its command can be copied from the log.
                    warn!(fix = fix.map(tracing::field::display), "{message}");
                }
                warned().insert(key);
            }
            let channel = broker.channel(session).await?;
            broker.within(&format!("bind {entity}"), queue.bind(&channel, &self.exchange)).await?;
        }
        Ok(())
    }

    /// Says what exists and what it can lose, and changes nothing.
    pub async fn inspect(&self, broker: &Broker, session: &mut Session) -> Vec<Finding> {
        let (_, exchange) = self.look_up(broker, session, Entity::Exchange(&self.exchange)).await;
        let mut findings = vec![exchange];
        let defaults = self.defaults(broker).await.unwrap_or_else(|failure| {
            findings.push(failure.into());
            BrokerDefaults::default()
        });
        for queue in &self.queues {
            let (exists, finding) = self.look_up(broker, session, Entity::Queue(&queue.name, &queue.arguments)).await;
            findings.push(finding);
            if exists {
                findings.extend(
                    queue.loss_warning(broker, session, defaults).await.unwrap_or_else(|failure| Some(failure.into())),
                );
            }
        }
        findings
    }

    /// They matter only to quorum queues.
    async fn defaults(&self, broker: &Broker) -> Result<BrokerDefaults, Failure> {
        let matters = self.queues.iter().any(|queue| queue.arguments.is_quorum());
        Ok(BrokerDefaults { limits_deliveries: matters && broker.major_version().await? >= Some(4) })
    }

    /// Whether it exists, and that in words.
    async fn look_up(&self, broker: &Broker, session: &mut Session, entity: Entity<'_>) -> (bool, Finding) {
        let action = format!("find {entity}");
        let failure = match entity.declare(broker, session, &action, true).await {
            Ok(None) => return (true, Finding::ok(format!("{entity} exists"))),
            Ok(Some(error)) if self.declares && refusal(&error) == Some(&AMQPSoftError::NOTFOUND) => {
                return (false, Finding::ok(format!("{entity} is missing, and will be declared")));
            }
            Ok(Some(error)) => broker.failure(&action, &error),
            Err(failure) => failure,
        };
        if failure.code == classify::PERMISSION && !self.declares {
            let fix = "make sure that it exists, and that this user may write to it";
            return (false, Finding::warning(failure.message, fix));
        }
        (false, failure.into())
    }
}

impl Entity<'_> {
    /// Declares it, and ignores a refusal if a passive declaration then finds it. Says whether it is as declared.
    async fn ensure(self, broker: &Broker, session: &mut Session) -> Result<bool, Failure> {
        let action = format!("declare {self}");
        let Some(error) = self.declare(broker, session, &action, false).await? else { return Ok(true) };
        match self.declare(broker, session, &action, true).await? {
            Some(_) => Err(broker.failure(&action, &error)),
            None => Ok(false),
        }
    }

    /// Returns the broker's refusal, if it refuses.
    async fn declare(
        self,
        broker: &Broker,
        session: &mut Session,
        action: &str,
        passive: bool,
    ) -> Result<Option<Error>, Failure> {
        let channel = broker.channel(session).await?;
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
            Self::Queue(name, arguments) => {
                let options = QueueDeclareOptions { passive, durable: true, ..Default::default() };
                channel.queue_declare(name.clone(), options, arguments.table()).await.map(drop)
            }
        }
    }
}

impl fmt::Display for Entity<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exchange(name) => write!(f, "the exchange \"{name}\""),
            Self::Queue(name, _) => write!(f, "the queue \"{name}\""),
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

        let mut own = BTreeMap::new();
        for (argument, value) in &queue.arguments {
            own.insert(name(&format!("a key of {}", key("arguments")), argument)?, value.clone());
        }
        let arguments = QueueArguments::new(queue.kind, own);
        let bindings = queue.bindings.iter().map(|pattern| short(&key("bindings"), pattern));
        Ok(Self { name: name(&key("name"), &queue.name)?, arguments, bindings: bindings.collect::<Result<_, _>>()? })
    }

    /// Says what the queue, which exists, can lose.
    ///
    /// AMQP has no way to ask for a queue's arguments. But the broker refuses a declaration that differs from them and
    /// names the difference, so they are found one by one.
    async fn loss_warning(
        &self,
        broker: &Broker,
        session: &mut Session,
        defaults: BrokerDefaults,
    ) -> Result<Option<Finding>, Failure> {
        let mut found = self.arguments.lossless(defaults);
        for _ in 0..MAX_DIFFERENCES {
            let entity = Entity::Queue(&self.name, &found);
            let Some(error) = entity.declare(broker, session, &format!("review {entity}"), false).await? else {
                return Ok(found.warning(&self.arguments, defaults, (broker.vhost(), self.name.as_str())));
            };
            if !matches!(error.kind(), ErrorKind::ProtocolError(reply) if found.adopt(reply.get_message().as_str())) {
                break;
            }
        }
        Ok(None)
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
