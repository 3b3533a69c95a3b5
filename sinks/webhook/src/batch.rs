//! Several messages in one request, as a JSON array.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use deltafan_core::{Failure, Message, MessageBatch};
use sha2::{Digest, Sha256};

use crate::WebhookSink;
use crate::classify::TOO_LARGE;
use crate::request::{Head, Request};

pub(crate) struct Batch {
    sink: Arc<WebhookSink>,
    /// That of the first message.
    head: Option<Head>,
    messages: usize,
    /// Without its closing bracket. It stays empty for a message without a body, which goes alone.
    array: Vec<u8>,
    /// Of the messages' ids. Shaped bodies may be equal although their changes differ.
    digest: Sha256,
}

impl Batch {
    pub fn new(sink: Arc<WebhookSink>) -> Self {
        Self { sink, head: None, messages: 0, array: Vec::new(), digest: Sha256::new() }
    }
}

#[async_trait]
impl MessageBatch for Batch {
    fn push(&mut self, message: &Message, max_bytes: usize) -> Result<bool, Failure> {
        let Request { head, id, body, .. } = self.sink.request_for(message)?;
        let fits = |body: &Bytes| !self.array.is_empty() && self.array.len() + body.len() + ",]".len() <= max_bytes;
        match &self.head {
            None => self.head = Some(head),
            Some(first) if *first == head && body.as_ref().is_some_and(fits) => {}
            Some(_) => return Ok(false),
        }
        if let Some(body) = body {
            self.array.push(if self.messages == 0 { b'[' } else { b',' });
            self.array.extend_from_slice(&body);
        }
        self.digest.update(id + "\n");
        self.messages += 1;
        Ok(true)
    }

    async fn send(self: Box<Self>) -> Result<(), Failure> {
        let Self { sink, head: Some(mut head), messages, mut array, digest } = *self else { return Ok(()) };
        array.extend((!array.is_empty()).then_some(b']'));
        if head.content_type == "application/cloudevents+json" {
            head.content_type = "application/cloudevents-batch+json".into();
        }
        let (id, bytes) = (hex::encode(&digest.chain_update(&array).finalize()[..16]), array.len());
        let result = sink.deliver(Request { head, id, body: (bytes > 0).then(|| array.into()), trace: None }).await;
        if messages > 1 && result.as_ref().is_err_and(|failure| failure.code == TOO_LARGE) {
            sink.limit_batches_to(bytes / 2);
        }
        result
    }
}
