//! Writes letters to their sink, and resolves those that arrive.

use std::num::NonZeroUsize;
use std::sync::Arc;

use async_trait::async_trait;
use deltafan_core::{Change, Destination, Encoder, Failure, Replayed, ReplicaSink, StreamLimits};

use super::outcomes::{Outcomes, index_of};
use crate::dead_letter::resolution::Action;
use crate::delivery::{MessageWriter, Slot, Window, WriteResult, Writer};
use crate::ports::Hold;

pub struct ReplayWriter {
    outcomes: Arc<Outcomes>,
    target: Target,
}

enum Target {
    Stream(MessageWriter),
    Replica(Arc<dyn ReplicaSink>),
}

impl ReplayWriter {
    pub fn new(outcomes: Arc<Outcomes>, destination: Destination, encoder: Encoder) -> Self {
        let target = match destination {
            Destination::Stream(sink) => Target::Stream(MessageWriter { sink, encoder, is_replay: true, holds: None }),
            Destination::Replica(replica) => Target::Replica(replica),
        };
        Self { outcomes, target }
    }
}

#[async_trait]
impl Writer for ReplayWriter {
    fn limits(&self) -> StreamLimits {
        match &self.target {
            Target::Stream(writer) => writer.limits(),
            Target::Replica(_) => {
                StreamLimits { batch: NonZeroUsize::MIN, in_flight: NonZeroUsize::MIN, per_second: None, as_one: None }
            }
        }
    }

    fn hold(&self, slot: Slot, _window: &Window) -> Option<Hold> {
        self.outcomes.hold(index_of(slot)).map(Hold::Letter)
    }

    /// The resolutions are part of the write, so an interruption repeats no more than was in flight.
    async fn write(&self, changes: Vec<(Slot, Arc<Change>)>) -> WriteResult {
        let (mut resolved, mut failures) = (Vec::new(), Vec::new());
        match &self.target {
            Target::Stream(writer) => {
                let slots: Vec<_> = changes.iter().map(|(slot, _)| *slot).collect();
                failures = match writer.write(changes).await {
                    WriteResult::Written(failures) => failures,
                    unwritten => return unwritten,
                };
                let arrived = slots.into_iter().filter(|slot| failures.iter().all(|(failed, _)| failed != slot));
                resolved.extend(arrived.map(|slot| (index_of(slot), Action::Delivered)));
            }
            Target::Replica(replica) => {
                for (slot, change) in changes {
                    match replica.replay(&change).await.and_then(action_of) {
                        Ok(action) => resolved.push((index_of(slot), action)),
                        Err(failure) => failures.push((slot, failure)),
                    }
                }
            }
        }
        match self.outcomes.resolve(&resolved).await {
            Ok(()) => WriteResult::Written(failures),
            Err(failure) => WriteResult::Lost(None, failure),
        }
    }

    fn stream(&self) -> Option<&MessageWriter> {
        if let Target::Stream(writer) = &self.target { Some(writer) } else { None }
    }

    async fn acknowledge(&self, slots: &[Slot]) -> Result<(), Failure> {
        self.outcomes.resolve(&Vec::from_iter(slots.iter().map(|&slot| (index_of(slot), Action::Delivered)))).await
    }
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
