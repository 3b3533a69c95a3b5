//! What all of rdkafka's clients need: a context that keeps their last error, and a handle that keeps their blocking
//! calls off the async threads.

use std::ops::Deref;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::Duration;

use deltafan_core::{Class, Failure, Partition};
use rdkafka::admin::AdminClient;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, StreamConsumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::producer::{FutureProducer, Producer};
use rdkafka::{ClientConfig, ClientContext, TopicPartitionList};
use tracing::debug;

use super::failure::{classify, from_error, true_cause};
use super::login::TakesTokens;
use super::{AccessToken, Settings, native};

/// For one request to the cluster.
pub const TIMEOUT: Duration = Duration::from_secs(5);

/// librdkafka reports a failed login or handshake on the side, and lets the request itself time out.
#[derive(Default)]
pub struct ErrorContext(Mutex<Option<(RDKafkaErrorCode, String)>>);

impl ErrorContext {
    /// The failure of a request, explained by the latest error if it has no better reason itself.
    pub fn explain(&self, error: &KafkaError, doing: &str) -> Failure {
        let failure = from_error(error, doing);
        match &*self.0.lock().unwrap_or_else(PoisonError::into_inner) {
            Some((code, reason)) if failure.code == "kafka_unavailable" => classify(*code, doing, Some(reason)),
            _ => failure,
        }
    }

    pub fn forget(&self) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }
}

impl ClientContext for ErrorContext {
    fn log(&self, _level: RDKafkaLogLevel, facility: &str, message: &str) {
        debug!(facility, "librdkafka: {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        debug!("librdkafka: {reason}");
        let Some(code) = error.rdkafka_error_code().filter(|code| *code != RDKafkaErrorCode::AllBrokersDown) else {
            return;
        };
        let code = true_cause(code, reason);
        let blocks = |code| classify(code, "", None).class == Class::Blocked;
        let mut latest = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        // A refused login is followed by a disconnect, which explains less.
        if blocks(code) || !latest.as_ref().is_some_and(|(earlier, _)| blocks(*earlier)) {
            // The duration would make the same error look new each time.
            *latest = Some((code, reason.split(" (after ").next().unwrap_or(reason).to_owned()));
        }
    }
}

impl ConsumerContext for ErrorContext {}

/// A shared client that is dropped on a thread of its own, since closing one waits for the brokers.
pub struct Handle<T: Send + Sync + 'static> {
    client: Arc<T>,
    /// It is dropped after `client`, which lets the closing thread go on.
    closing: Option<mpsc::Sender<()>>,
}

impl<T: Send + Sync + 'static> Handle<T> {
    /// Makes a client from one of the configurations of `settings`, and has it logged in.
    pub fn new<C: ClientContext>(settings: &Settings, config: &ClientConfig, context: C) -> KafkaResult<Self>
    where
        T: FromClientConfigAndContext<C> + TakesTokens,
    {
        config.create_with_context(context).map(|client| Self::of(settings, client))
    }

    /// The same for a client that has just been made.
    pub fn of(settings: &Settings, client: T) -> Self
    where
        T: TakesTokens,
    {
        let client = Arc::new(client);
        settings.login.iter().for_each(|login| login.add(&client));
        Self { client, closing: None }
    }

    pub fn share(&self) -> Arc<T> {
        self.client.clone()
    }

    /// Makes one of librdkafka's blocking calls.
    pub async fn call<R: Send + 'static>(
        &self,
        call: impl FnOnce(&T) -> Result<R, Failure> + Send + 'static,
    ) -> Result<R, Failure> {
        let client = self.share();
        let result = tokio::task::spawn_blocking(move || call(&client)).await;
        result.unwrap_or_else(|_| Err(Failure::blocked("internal", "a call to Kafka panicked")))
    }
}

impl<T: Send + Sync + 'static> Drop for Handle<T> {
    fn drop(&mut self) {
        let ((closing, dropped), last) = (mpsc::channel(), self.client.clone());
        self.closing = Some(closing);
        // Without a thread, the client is closed here.
        _ = std::thread::Builder::new().spawn(move || {
            dropped.iter().for_each(drop);
            drop(last);
        });
    }
}

impl<T: Send + Sync + 'static> Deref for Handle<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.client
    }
}

impl<C: ConsumerContext + 'static> TakesTokens for BaseConsumer<C> {
    fn set_token(&self, token: &AccessToken) -> Result<(), String> {
        native::set_token(self.client(), token)
    }
}

impl<C: ConsumerContext + 'static> TakesTokens for StreamConsumer<C> {
    fn set_token(&self, token: &AccessToken) -> Result<(), String> {
        native::set_token(self.client(), token)
    }
}

impl<C: ClientContext + 'static> TakesTokens for FutureProducer<C> {
    fn set_token(&self, token: &AccessToken) -> Result<(), String> {
        native::set_token(self.client(), token)
    }
}

impl<C: ClientContext + 'static> TakesTokens for AdminClient<C> {
    fn set_token(&self, token: &AccessToken) -> Result<(), String> {
        native::set_token(self.inner(), token)
    }
}

pub fn list_of<'a>(
    partitions: impl IntoIterator<Item = (&'a Partition, rdkafka::Offset)>,
) -> Result<TopicPartitionList, KafkaError> {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in partitions {
        list.add_partition(&partition.topic, partition.number).set_offset(offset)?;
    }
    Ok(list)
}
