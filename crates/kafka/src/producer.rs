//! Writes records durably.

use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use deltafan_core::{Failure, Headers};
use deltafan_engine::ports::Producer;
use rdkafka::error::KafkaResult;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer as _};

use super::client::{ErrorContext, Handle, TIMEOUT};
use super::failure::TOO_LARGE;
use super::{Cluster, Settings};

type Client = Handle<FutureProducer<ErrorContext>>;

/// It compresses only a record that is too large as it is, since some hosted clusters take no compression.
///
/// Most runs write nothing, so each client is made when first needed.
pub struct DurableProducer {
    settings: Settings,
    /// Without compression, and with it.
    clients: [Mutex<Option<Arc<Client>>>; 2],
}

impl DurableProducer {
    pub fn new(cluster: &Cluster) -> Self {
        Self { settings: cluster.settings.clone(), clients: Default::default() }
    }

    /// An idempotent producer that has met a fatal error stays broken, and is replaced.
    fn client(&self, compresses: bool) -> KafkaResult<Arc<Client>> {
        let mut current = self.clients[usize::from(compresses)].lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(client) = current.as_ref().filter(|client| client.client().fatal_error().is_none()) {
            return Ok(client.clone());
        }
        let client = Handle::new(&self.settings, &self.settings.producer(compresses), ErrorContext::default())?;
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
        let send = async |compresses| {
            // Kafka's protocol has header names as UTF-8, and the crate takes nothing else.
            let headers = headers.iter().fold(OwnedHeaders::new(), |all, (name, value)| {
                all.insert(Header { key: &String::from_utf8_lossy(name), value })
            });
            let record =
                FutureRecord { topic, partition: None, key, payload: value, timestamp: None, headers: Some(headers) };
            self.client(compresses)?.send(record, TIMEOUT).await.map(drop).map_err(|(error, _)| error)
        };
        let failure = |error| self.settings.failure(&error, &format!("write to the topic {topic}"));
        match send(false).await.map_err(failure) {
            Err(too_large) if too_large.code == TOO_LARGE => send(true).await.map_err(|_| too_large),
            result => result,
        }
    }
}
