//! One connection's confirming channel.

use std::collections::HashSet;

use deltafan_core::Failure;
use futures_util::future::join_all;
use lapin::Confirmation;
use lapin::options::{BasicPublishOptions, ConfirmSelectOptions};
use lapin::types::ShortString;

use crate::amqp_message::AmqpMessage;
use crate::broker::{Broker, Session};
use crate::topology::Topology;

/// What the broker did with one message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PublishOutcome {
    /// Every queue that it was routed to has it.
    Queued,
    /// No queue is bound for it.
    Unroutable,
    /// A queue could not take it.
    Nacked,
}

/// Publishes and awaits confirms. After a failure or a cancelled call it must be dropped, since late confirms and
/// returns would be taken for those of the next batch.
pub(crate) struct Publisher {
    session: Session,
    exchange: ShortString,
    /// The largest body that the broker has taken on this channel.
    largest_confirmed: usize,
}

impl Publisher {
    /// Connects and declares the topology, which a restarted or replaced broker may have lost.
    pub async fn open(broker: &Broker, topology: &Topology) -> Result<Self, Failure> {
        let mut session = broker.connect().await?;
        topology.declare(broker, &mut session).await?;
        broker.within("ask for confirms", session.channel.confirm_select(ConfirmSelectOptions::default())).await?;
        Ok(Self { session, exchange: topology.exchange.clone(), largest_confirmed: 0 })
    }

    pub fn is_open(&self) -> bool {
        self.session.connection.status().connected() && self.session.channel.status().connected()
    }

    /// How many of these messages, from the first, may be published together.
    ///
    /// The broker does not tell its size limit, and closes the channel on a message above it, which leaves the
    /// others unconfirmed. So one that is larger than any before it goes alone. That soon becomes rare.
    pub fn run_length(&self, messages: &[AmqpMessage<'_>]) -> usize {
        messages.iter().take_while(|message| message.size() <= self.largest_confirmed).count().max(1)
    }

    /// Publishes all the messages before it waits for any confirm, and returns an outcome for each.
    pub async fn publish(&mut self, broker: &Broker, run: &[AmqpMessage<'_>]) -> Result<Vec<PublishOutcome>, Failure> {
        let action = format!("publish to the exchange \"{}\"", self.exchange);
        let confirmations = broker.within(&action, self.confirm_all(run)).await.map_err(|failure| {
            if !self.session.connection.status().blocked() {
                return failure;
            }
            Failure::outage("alarm", format!("{broker} has blocked its publishers"))
                .with_fix("free its memory or disk; rabbitmq-diagnostics alarms says which")
        })?;
        self.largest_confirmed = run.iter().map(AmqpMessage::size).fold(self.largest_confirmed, usize::max);
        Ok(outcomes(run, &confirmations))
    }

    async fn confirm_all(&self, run: &[AmqpMessage<'_>]) -> lapin::Result<Vec<Confirmation>> {
        let outcomes = join_all(run.iter().map(|message| self.confirm(message))).await;
        // Some of the messages get the broker's reason for closing the channel, and the rest only that it is closed.
        match outcomes.iter().filter_map(|outcome| outcome.as_ref().err()).find(|error| error.is_amqp_error()) {
            Some(reason) => Err(reason.clone()),
            None => outcomes.into_iter().collect(),
        }
    }

    async fn confirm(&self, message: &AmqpMessage<'_>) -> lapin::Result<Confirmation> {
        let options = BasicPublishOptions { mandatory: true, immediate: false };
        let (exchange, key, body) = (self.exchange.clone(), message.routing_key.clone(), message.body());
        self.session.channel.basic_publish(exchange, key, options, body, message.properties()).await?.await
    }
}

/// An unroutable message is returned and then acked, and lapin attaches the return to whichever confirm comes next.
/// So an ack means something only once all the confirms are in, and their returns are matched by id.
fn outcomes(run: &[AmqpMessage<'_>], confirmations: &[Confirmation]) -> Vec<PublishOutcome> {
    let returned = confirmations.iter().filter_map(|confirmation| match confirmation {
        Confirmation::Ack(message) | Confirmation::Nack(message) => message.as_ref()?.properties.message_id().as_ref(),
        Confirmation::NotRequested => None,
    });
    let returned: HashSet<&str> = returned.map(ShortString::as_str).collect();
    let outcome = |(message, confirmation): (&AmqpMessage<'_>, &Confirmation)| match confirmation {
        Confirmation::Ack(_) if returned.contains(message.id.as_str()) => PublishOutcome::Unroutable,
        Confirmation::Ack(_) => PublishOutcome::Queued,
        Confirmation::Nack(_) | Confirmation::NotRequested => PublishOutcome::Nacked,
    };
    run.iter().zip(confirmations).map(outcome).collect()
}
