//! The sink: a batch in, a result for each message out.

use std::collections::{HashMap, HashSet};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use deltafan_core::code::NACKED;
use deltafan_core::{Class, Failure, Finding, Message, Sink, StreamLimits, StreamSink, Table};
use tokio::sync::Mutex;

use crate::amqp_message::AmqpMessage;
use crate::broker::Broker;
use crate::flow_control::FlowControl;
use crate::publisher::{PublishOutcome, Publisher};
use crate::shape::MessageShapes;
use crate::topology::Topology;
use crate::unroutable::Unroutable;
use crate::{Config, OnUnroutable, classify};

/// Messages that no binding is meant to take must not cost a new connection for each batch.
const REDECLARE_INTERVAL: Duration = Duration::from_secs(1);

/// Publishes each change to one exchange.
pub struct RabbitSink {
    broker: Broker,
    topology: Topology,
    shapes: MessageShapes,
    batch_size: NonZeroUsize,
    /// Whether changes are dropped unless somebody else has bound a queue.
    may_drop_everything: bool,
    declares_queues: bool,
    state: Mutex<State>,
}

struct State {
    /// Taken out while in use and put back only on success, so that a failed or cancelled call closes it.
    publisher: Option<Publisher>,
    flow: FlowControl,
    unroutable: Unroutable,
    redeclared_at: Option<Instant>,
}

impl RabbitSink {
    /// Validates the settings and reads the certificate files, without touching the network.
    pub fn new(config: Config) -> Result<Self, Failure> {
        Ok(Self {
            broker: Broker::new(&config)?,
            topology: Topology::new(&config)?,
            shapes: MessageShapes::new(config.routing_key, config.message)?,
            batch_size: config.batch_size,
            may_drop_everything: config.on_unroutable == OnUnroutable::Drop && config.queues.is_empty(),
            declares_queues: !config.queues.is_empty(),
            state: Mutex::new(State {
                redeclared_at: None,
                publisher: None,
                flow: FlowControl::default(),
                unroutable: Unroutable::new(config.on_unroutable, config.exchange),
            }),
        })
    }

    /// One result for each message. They go in rounds, each with as many of a routing key as its flow allows.
    async fn publish(&self, messages: &[AmqpMessage<'_>]) -> Vec<Result<(), Failure>> {
        let (mut state, mut results) = (self.state.lock().await, vec![Ok(()); messages.len()]);
        let key_of = |index: usize| messages[index].routing_key.as_str();
        let (mut unsent, mut refused): (Vec<_>, _) = ((0..messages.len()).collect(), HashSet::new());
        while !unsent.is_empty() {
            let (mut counts, mut round) = (HashMap::new(), Vec::new());
            unsent.retain(|&index| {
                let key = key_of(index);
                let limit = || if refused.contains(key) { 0 } else { state.flow.limit(key) };
                let (count, limit) = counts.entry(key).or_insert_with(|| (0, limit()));
                if *limit == 0 {
                    results[index] = Err(self.nacked(&messages[index]));
                } else if count < limit {
                    *count += 1;
                    round.push(index);
                } else {
                    return true;
                }
                false
            });
            let sent: Vec<_> = round.iter().map(|&index| messages[index].clone()).collect();
            let mut answered = 0;
            while answered < round.len() {
                match self.publish_run(&mut state, &sent[answered..]).await {
                    Ok(run) => run.into_iter().for_each(|result| {
                        results[round[answered]] = result;
                        answered += 1;
                    }),
                    // A failure that is no one message's fault goes to all that are left.
                    Err(failure) => {
                        let failure = self.for_whole_batch(failure);
                        round[answered..]
                            .iter()
                            .chain(&unsent)
                            .for_each(|&index| results[index] = Err(failure.clone()));
                        return results;
                    }
                }
            }
            let is_nacked = |index: &&usize| results[**index].as_ref().is_err_and(|failure| failure.code == NACKED);
            refused.extend(round.iter().filter(is_nacked).map(|&index| key_of(index)));
            for (key, (count, _)) in counts.into_iter().filter(|(_, (count, _))| *count > 0) {
                if refused.contains(key) { state.flow.refused(key) } else { state.flow.taken(key, count) }
            }
        }
        results
    }

    fn nacked(&self, message: &AmqpMessage<'_>) -> Failure {
        Failure::outage(
            NACKED,
            format!("a queue at {} did not take a message for {}", self.broker, message.logged_key()),
        )
        .with_fix("look for a queue that is full or has lost its quorum")
    }

    /// Gives a result for at least the first message.
    async fn publish_run(
        &self,
        state: &mut State,
        rest: &[AmqpMessage<'_>],
    ) -> Result<Vec<Result<(), Failure>>, Failure> {
        let mut publisher = match state.publisher.take().filter(Publisher::is_open) {
            Some(publisher) => publisher,
            None => Publisher::open(&self.broker, &self.topology).await?,
        };
        let run = &rest[..publisher.run_length(rest)];
        let mut outcomes = match publisher.publish(&self.broker, run).await {
            Err(failure) if failure.code == classify::TOO_LARGE && run.len() == 1 => return Ok(vec![Err(failure)]),
            outcome => outcome?,
        };
        // One of our own queues may have been deleted. A new connection declares it again.
        if self.declares_queues
            && outcomes.contains(&PublishOutcome::Unroutable)
            && state.redeclared_at.is_none_or(|at| at.elapsed() > REDECLARE_INTERVAL)
        {
            publisher = Publisher::open(&self.broker, &self.topology).await?;
            state.redeclared_at = Some(Instant::now());
            let returned = run.iter().zip(&mut outcomes).filter(|(_, outcome)| **outcome == PublishOutcome::Unroutable);
            let (again, outdated): (Vec<_>, Vec<_>) =
                returned.map(|(message, outcome)| (message.clone(), outcome)).unzip();
            for (outcome, second) in outdated.into_iter().zip(publisher.publish(&self.broker, &again).await?) {
                *outcome = second;
            }
        }
        state.publisher = Some(publisher);

        let apply_policy = |(message, outcome): (&AmqpMessage<'_>, PublishOutcome)| match outcome {
            PublishOutcome::Queued => Ok(()),
            PublishOutcome::Unroutable => state.unroutable.apply_policy(message),
            PublishOutcome::Nacked => Err(self.nacked(message)),
        };
        Ok(run.iter().zip(outcomes).map(apply_policy).collect())
    }

    /// Makes an outage of what the next connection fixes by itself: it declares a deleted exchange again, and sends a
    /// message larger than any confirmed one alone.
    fn for_whole_batch(&self, failure: Failure) -> Failure {
        let is_temporary =
            failure.class == Class::Rejected || (failure.code == classify::NO_EXCHANGE && self.topology.declares);
        if is_temporary { Failure::outage(failure.code, failure.message) } else { failure }
    }
}

#[async_trait]
impl Sink for RabbitSink {
    async fn check(&self, _tables: &[Arc<Table>]) -> Vec<Finding> {
        let mut session = match self.broker.connect().await {
            Ok(session) => session,
            Err(failure) => return vec![failure.into()],
        };
        let mut findings = vec![Finding::ok(format!("logged in to {}", self.broker))];
        findings.extend(self.topology.inspect(&self.broker, &mut session).await);
        self.broker.close(&session).await;
        if self.may_drop_everything {
            findings.push(Finding::warning(
                "changes are dropped for as long as no queue is bound",
                "bind the consumers' queues before the first run, or list them in queues",
            ));
        }
        findings
    }

    async fn prepare(&self) -> Result<(), Failure> {
        let mut state = self.state.lock().await;
        // Always anew: an open connection says nothing of a queue that was deleted since.
        state.publisher = Some(Publisher::open(&self.broker, &self.topology).await?);
        Ok(())
    }
}

#[async_trait]
impl StreamSink for RabbitSink {
    fn limits(&self) -> StreamLimits {
        StreamLimits { batch: self.batch_size, in_flight: NonZeroUsize::MIN, per_second: None, as_one: None }
    }

    async fn send(&self, messages: &[Message]) -> Vec<Result<(), Failure>> {
        let mut routable = Vec::with_capacity(messages.len());
        let mut results = Vec::with_capacity(messages.len());
        for message in messages {
            results.push(self.shapes.apply(message).map(|message| routable.push(message)));
        }
        let published = self.publish(&routable).await;
        for (result, outcome) in results.iter_mut().filter(|result| result.is_ok()).zip(published) {
            *result = outcome;
        }
        results
    }

    fn check_for_transactions(&self) -> Result<(), Failure> {
        self.shapes.check_for_transactions()
    }

    fn preview(&self, message: &Message) -> Option<Result<Vec<String>, Failure>> {
        self.shapes.preview(message)
    }
}
