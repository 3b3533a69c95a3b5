//! Writes records durably.

use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use deltafan_core::{Failure, Headers};
use deltafan_engine::ports::Producer;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer as _};

use super::client::{ErrorContext, Handle, TIMEOUT};
use super::failure::from_error;
use super::{Cluster, Settings};

type Client = Handle<FutureProducer<ErrorContext>>;

/// Most runs write nothing, so the client is made when first needed.
pub struct DurableProducer {
    settings: Settings,
    client: Mutex<Option<Arc<Client>>>,
}

impl DurableProducer {
    pub fn new(cluster: &Cluster) -> Self {
        Self { settings: cluster.settings.clone(), client: Mutex::new(None) }
    }

    /// An idempotent producer that has met a fatal error stays broken, and is replaced.
    fn client(&self) -> rdkafka::error::KafkaResult<Arc<Client>> {
        let mut current = self.client.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(client) = current.as_ref().filter(|client| client.client().fatal_error().is_none()) {
            return Ok(client.clone());
        }
        let client = Handle::new(self.settings.producer().create_with_context(ErrorContext::default())?);
        Ok(current.insert(Arc::new(client)).clone())
    }
}

#[async_trait]
impl Producer for DurableProducer {
    async fn send(
        &self,
        topic: &str,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &Headers,
    ) -> Result<(), Failure> {
        let doing = format!("write to the topic {topic}");
        let client = self.client().map_err(|error| from_error(&error, &doing))?;
        // Kafka's protocol has header names as UTF-8, and the crate takes nothing else.
        let headers = headers.iter().fold(OwnedHeaders::new(), |all, (name, value)| {
            all.insert(Header { key: &String::from_utf8_lossy(name), value })
        });
        let record =
            FutureRecord { topic, partition: None, key, payload: value, timestamp: None, headers: Some(headers) };
        client.send(record, TIMEOUT).await.map(drop).map_err(|(error, _)| from_error(&error, &doing))
    }
}
