//! What a row schedule writes with.

use std::sync::Arc;

use async_trait::async_trait;
use deltafan_core::{Change, Encoder, Failure, Message, StreamLimits, StreamSink};
use futures_util::future::BoxFuture;

use super::{Write, WriteResult};
use crate::delivery::window::{Slot, Window};
use crate::ports::{Hold, RowHolds};

#[async_trait]
pub trait Writer: Send + Sync {
    fn limits(&self) -> StreamLimits;

    /// Why an entry must not be written, now that the earlier ones of its row are settled.
    fn hold(&self, slot: Slot, window: &Window) -> Option<Hold>;

    /// No two changes in flight are about the same row. Each insert into a keyless table is a row of its own.
    async fn write(&self, changes: Vec<(Slot, Arc<Change>)>) -> WriteResult;

    /// What a schedule needs to send several changes as one. A replica has none.
    fn stream(&self) -> Option<&MessageWriter>;

    /// Entries that were sent as one have arrived.
    async fn acknowledge(&self, _slots: &[Slot]) -> Result<(), Failure> {
        Ok(())
    }
}

/// The write of entries that are `sent` as one.
pub fn write_as_one(
    writer: Arc<dyn Writer>,
    slots: Vec<Slot>,
    sent: BoxFuture<'static, Result<(), Failure>>,
    result: impl FnOnce(Result<(), Failure>) -> WriteResult + Send + 'static,
) -> Write {
    let own = slots.clone();
    let call = async move {
        match sent.await {
            Ok(()) => {
                writer.acknowledge(&own).await.map_or_else(|why| WriteResult::Lost(None, why), |()| result(Ok(())))
            }
            failed => result(failed),
        }
    };
    Write { slots, call: Box::pin(call) }
}

/// Sends each change to a stream sink as a message.
pub struct MessageWriter {
    pub sink: Arc<dyn StreamSink>,
    pub encoder: Encoder,
    pub is_replay: bool,
    pub holds: Option<Arc<dyn RowHolds>>,
}

impl MessageWriter {
    pub fn encode(&self, change: Arc<Change>) -> Result<Message, Failure> {
        self.encoder.encode(change, self.is_replay)
    }
}

#[async_trait]
impl Writer for MessageWriter {
    fn limits(&self) -> StreamLimits {
        self.sink.limits()
    }

    fn hold(&self, slot: Slot, window: &Window) -> Option<Hold> {
        self.holds.as_ref()?.of(window[slot].change.as_ref()?, window[slot].key().as_deref())
    }

    async fn write(&self, changes: Vec<(Slot, Arc<Change>)>) -> WriteResult {
        let (mut slots, mut messages, mut failures) = (Vec::new(), Vec::new(), Vec::new());
        for (slot, change) in changes {
            match self.encode(change) {
                Ok(message) => {
                    slots.push(slot);
                    messages.push(message);
                }
                Err(failure) => failures.push((slot, failure)),
            }
        }
        let results = if messages.is_empty() { Vec::new() } else { self.sink.send(&messages).await };
        if results.len() != messages.len() {
            return WriteResult::Failed(
                None,
                Failure::blocked("internal", "the sink did not answer for every message"),
            );
        }
        failures.extend(slots.into_iter().zip(results).filter_map(|(slot, result)| Some((slot, result.err()?))));
        WriteResult::Written(failures)
    }

    fn stream(&self) -> Option<&MessageWriter> {
        Some(self)
    }
}
