//! The contract between the delivery loop and a sink.
//!
//! A sink writes a batch and says what happened to it. It never sleeps, retries, commits an offset or writes a dead
//! letter. It is built without touching the network, connects when first used, and connects anew after a failure.

use std::num::{NonZeroU32, NonZeroUsize};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use crate::{Failure, Finding, Message, ReplicaSink, Table};

/// What every sink can do.
///
/// **Time.** Every call ends by itself: a destination that hangs becomes a failure after a timeout.
///
/// **Cancellation.** Any call may be dropped at any `await`. Its effect is then unknown, and later calls must work.
#[async_trait]
pub trait Sink: Send + Sync {
    /// Tries the destination without changing it. `tables` are the source tables seen in the topics, if any.
    async fn check(&self, tables: &[Arc<Table>]) -> Vec<Finding>;

    /// Makes what the sink needs at the destination, such as queues or its own tables. It is called until it
    /// succeeds before anything is written, even if there is nothing to write, and may be called again.
    async fn prepare(&self) -> Result<(), Failure> {
        Ok(())
    }
}

/// A sink that hands each change on as a message, and leaves its position to Kafka.
#[async_trait]
pub trait StreamSink: Sink {
    /// How much may be sent at once.
    fn limits(&self) -> StreamLimits;

    /// Sends the messages in the given order, and returns one result for each.
    ///
    /// **Durability.** `Ok` means that the destination has taken responsibility for the message.
    ///
    /// **Duplicates.** A message reported as failed may have arrived. It is sent again with the same id.
    ///
    /// **Order.** No two messages in flight, in this call or a concurrent one, are about the same row, so each may
    /// fail without harm to the order of the others.
    async fn send(&self, messages: &[Message]) -> Vec<Result<(), Failure>>;

    /// An empty batch. A sink whose limits have [`as_one`](StreamLimits::as_one) is sent to by these alone.
    fn begin_batch(self: Arc<Self>) -> Option<Box<dyn MessageBatch>> {
        None
    }

    /// Refuses the settings that cannot be applied to a transaction's message.
    fn check_for_transactions(&self) -> Result<(), Failure> {
        Ok(())
    }

    /// The lines in which `deltafan check` shows what would be sent, if the user has shaped that. They hold no secret.
    fn preview(&self, _message: &Message) -> Option<Result<Vec<String>, Failure>> {
        None
    }
}

/// Messages that the destination gets as one, and takes or refuses as a whole. Several may be about the same row.
#[async_trait]
pub trait MessageBatch: Send {
    /// Adds a message after the others, unless it goes elsewhere or would make the batch larger than `max_bytes`. An
    /// empty batch takes any message. A failure is the message's own.
    fn push(&mut self, message: &Message, max_bytes: usize) -> Result<bool, Failure>;

    /// As [`StreamSink::send`].
    async fn send(self: Box<Self>) -> Result<(), Failure>;
}

/// The bounds within which the delivery loop calls [`StreamSink::send`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamLimits {
    /// The most messages in one call.
    pub batch: NonZeroUsize,
    /// The most calls at one time.
    pub in_flight: NonZeroUsize,
    /// The most calls in one second, retries included.
    pub per_second: Option<NonZeroU32>,
    /// Set if the messages of a call go as one [`MessageBatch`].
    pub as_one: Option<BatchLimits>,
}

/// The further bounds of a [`MessageBatch`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchLimits {
    /// Its largest size. The sink may lower it as it learns what the destination takes.
    pub bytes: usize,
    /// How long one that is not full waits for more.
    pub wait: Duration,
}

/// A sink of either kind.
#[derive(Clone)]
pub enum Destination {
    /// Takes each change at least once.
    Stream(Arc<dyn StreamSink>),
    /// Takes each change exactly once.
    Replica(Arc<dyn ReplicaSink>),
}

impl Destination {
    /// What both kinds can do.
    pub fn sink(&self) -> &dyn Sink {
        match self {
            Self::Stream(sink) => sink.as_ref(),
            Self::Replica(sink) => sink.as_ref(),
        }
    }

    /// The sink, if it is a replica.
    pub fn replica(&self) -> Option<&Arc<dyn ReplicaSink>> {
        match self {
            Self::Stream(_) => None,
            Self::Replica(sink) => Some(sink),
        }
    }
}
