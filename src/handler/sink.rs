//! Calls a handler so that whatever it does, be it a panic, a hang or a blocked thread, is only a failure.

use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use deltafan_core::{Failure, Finding, Message, Sink, StreamLimits, StreamSink, Table};
use futures_util::future::join_all;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::runtime::Handle;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::handlers::AnyHandler;
use super::{Change, Handlers};

/// The threads come from Tokio's pool of 512, which calls to Kafka need too.
const MAX_CONCURRENCY: usize = 128;

/// The settings of a `type = "handler"` sink.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// How long one call may take.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String")]
    pub timeout: Duration,
    /// The most calls at one time.
    pub concurrency: NonZeroUsize,
}

impl Default for Config {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(30), concurrency: const { NonZeroUsize::new(16).unwrap() } }
    }
}

pub struct HandlerSink {
    handler: Arc<dyn AnyHandler>,
    config: Config,
    calls: Mutex<Vec<Call>>,
}

#[derive(Clone, Default)]
struct Call {
    /// Nobody waits for its result any more.
    abandoned: CancellationToken,
    ended: CancellationToken,
}

impl HandlerSink {
    pub fn new(name: &str, handlers: &Handlers, config: Config) -> Result<Self, Failure> {
        if config.timeout.is_zero() {
            return Err(Failure::blocked("config", "timeout is 0").with_fix("give at least \"1ms\""));
        }
        if config.concurrency.get() > MAX_CONCURRENCY {
            let fix = format!("give at most {MAX_CONCURRENCY}, and start more processes for more");
            return Err(Failure::blocked("config", "concurrency is too high").with_fix(fix));
        }
        Ok(Self { handler: handlers.get(name)?, config, calls: Mutex::default() })
    }

    async fn call(&self, change: Change) -> Result<(), Failure> {
        self.wait_for_abandoned_calls().await?;
        let call = Call::default();
        self.calls.lock().unwrap_or_else(PoisonError::into_inner).push(call.clone());
        let _abandon = call.abandoned.clone().drop_guard();
        let (handler, runtime, end) = (self.handler.clone(), Handle::current(), call.ended.drop_guard());
        let thread = tokio::task::spawn_blocking(move || {
            let _end = end;
            runtime.block_on(call.abandoned.run_until_cancelled(handler.handle(&change)))
        });
        match timeout(self.config.timeout, thread).await {
            Ok(Ok(Some(result))) => result.map_err(|error| *error.0),
            Ok(Err(error)) if error.is_panic() => {
                Err(Failure::transient("panic", "the handler panicked").with_detail(error.to_string()))
            }
            Ok(_) => Err(Failure::outage("shutdown", "the runtime is shutting down")),
            Err(_) => {
                let message = format!("the handler took more than {}", humantime::format_duration(self.config.timeout));
                Err(Failure::outage("timeout", message).with_fix("make it quicker, or raise timeout").ambiguous())
            }
        }
    }

    /// One that is still running could take effect after a later change of its row.
    async fn wait_for_abandoned_calls(&self) -> Result<(), Failure> {
        let abandoned: Vec<_> = {
            let mut calls = self.calls.lock().unwrap_or_else(PoisonError::into_inner);
            calls.retain(|call| !call.ended.is_cancelled());
            calls.iter().filter(|call| call.abandoned.is_cancelled()).map(|call| call.ended.clone()).collect()
        };
        let ended = timeout(self.config.timeout, join_all(abandoned.iter().map(CancellationToken::cancelled))).await;
        ended.map(drop).map_err(|_| {
            Failure::outage("stuck", "a call that timed out is blocking its thread, and nothing may overtake it")
                .with_fix("restart the program if it never returns, and give what it waits for a timeout")
        })
    }
}

#[async_trait]
impl Sink for HandlerSink {
    async fn check(&self, _tables: &[Arc<Table>]) -> Vec<Finding> {
        vec![Finding::ok("the program has a handler for this sink")]
    }
}

#[async_trait]
impl StreamSink for HandlerSink {
    fn limits(&self) -> StreamLimits {
        StreamLimits { batch: NonZeroUsize::MIN, in_flight: self.config.concurrency, per_second: None, as_one: None }
    }

    async fn send(&self, messages: &[Message]) -> Vec<Result<(), Failure>> {
        let mut results = Vec::with_capacity(messages.len());
        for message in messages {
            results.push(self.call(Change::new(message.clone())).await);
        }
        results
    }
}
