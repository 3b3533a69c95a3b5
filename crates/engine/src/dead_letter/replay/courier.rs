//! Hands changes to a sink within its limits, and judges its failures as the delivery loop would.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use deltafan_core::{Change, Class, Destination, Failure, Replayed, StreamSink};
use futures_util::future::join_all;
use tokio::time::{Instant, sleep_until};

use crate::SinkSpec;
use crate::dead_letter::resolution::Action;

/// Someone is waiting for the replay, so a destination that asks for a longer pause ends it instead.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub struct Courier<'a> {
    sink: &'a SinkSpec,
    destination: Destination,
    next_call: Instant,
    has_succeeded: bool,
}

/// What follows from a failure.
#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Retry(Duration),
    /// The letter has failed again.
    Fail,
    /// The sink takes nothing, so there is no use in going on.
    Stop,
}

impl<'a> Courier<'a> {
    pub fn new(sink: &'a SinkSpec, destination: Destination) -> Self {
        Self { sink, destination, next_call: Instant::now(), has_succeeded: false }
    }

    /// The most changes for one [`send`](Self::send): no more than may be in flight, or be sent in a second.
    pub fn capacity(&self) -> usize {
        let Destination::Stream(sink) = &self.destination else { return 1 };
        let limits = sink.limits();
        let per_second = limits.per_second.and_then(|rate| usize::try_from(rate.get()).ok()).unwrap_or(usize::MAX);
        limits.batch.get().saturating_mul(limits.in_flight.get().min(per_second))
    }

    /// Tries each change once, and returns a result for each. No two may be about the same row.
    pub async fn send(&mut self, changes: &[Arc<Change>]) -> Vec<Result<Action, Failure>> {
        let mut results = Vec::new();
        match &self.destination {
            Destination::Replica(replica) => {
                for change in changes {
                    results.push(replica.replay(change).await.and_then(action_of));
                }
            }
            Destination::Stream(stream) => {
                let (limits, mut calls) = (stream.limits(), Vec::new());
                let gap = limits.per_second.map(NonZeroU32::get).map(|rate| Duration::from_secs(1) / rate);
                for batch in changes.chunks(limits.batch.get()) {
                    let start = self.next_call.max(Instant::now());
                    self.next_call = start + gap.unwrap_or_default();
                    calls.push(call(stream.as_ref(), self.sink, batch, start));
                }
                results.extend(join_all(calls).await.into_iter().flatten());
            }
        }
        self.has_succeeded |= results.iter().any(Result::is_ok);
        results
    }

    /// Unlike the pipeline, a replay does not outwait an outage: it gives one `max_attempts` tries.
    pub fn judge(&self, failure: &Failure, attempts: u32) -> Verdict {
        let retry = &self.sink.policy.retry;
        match failure.class {
            Class::Rejected => Verdict::Fail,
            Class::Blocked => Verdict::Stop,
            _ if failure.retry_after.is_some_and(|pause| pause > LONGEST_PAUSE.max(retry.max_delay)) => Verdict::Stop,
            _ if attempts < retry.max_attempts.get() => Verdict::Retry(retry.delay(attempts, failure)),
            Class::Transient => Verdict::Fail,
            Class::Timeout if self.has_succeeded => Verdict::Fail,
            Class::Timeout | Class::Outage => Verdict::Stop,
        }
    }
}

async fn call(
    stream: &dyn StreamSink,
    sink: &SinkSpec,
    batch: &[Arc<Change>],
    start: Instant,
) -> Vec<Result<Action, Failure>> {
    let encoded: Vec<_> = batch.iter().map(|change| sink.encoder.encode(change.clone(), true)).collect();
    let messages: Vec<_> = encoded.iter().flatten().cloned().collect();
    sleep_until(start).await;
    let mut answers = if messages.is_empty() { Vec::new() } else { stream.send(&messages).await }.into_iter();
    let unanswered = || Err(Failure::blocked("internal", "the sink gave no result for a message"));
    let result = |message: Result<_, Failure>| message.and_then(|_| answers.next().unwrap_or_else(unanswered));
    encoded.into_iter().map(result).map(|sent| sent.map(|()| Action::Delivered)).collect()
}

fn action_of(replayed: Replayed) -> Result<Action, Failure> {
    match replayed {
        Replayed::Applied => Ok(Action::Delivered),
        Replayed::Superseded => Ok(Action::Superseded),
        Replayed::Doubtful => {
            Err(Failure::rejected("order_unknown", "the sink was rewound during this replay").with_fix("replay again"))
        }
        Replayed::Pending => Err(Failure::rejected("pending", "the sink has yet to pass this record, and will try it")
            .with_fix("let the sink catch up, then replay again")),
    }
}
