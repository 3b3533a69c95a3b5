//! A program's handlers, by the names of their sinks.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use deltafan_core::{Failure, Op};

use super::{Change, Handler, HandlerError};

#[derive(Clone, Default)]
pub struct Handlers(Vec<(String, Arc<dyn AnyHandler>)>);

/// A [`Handler`] as a trait object, which its own `async fn`s do not allow.
#[async_trait]
pub(super) trait AnyHandler: Send + Sync {
    async fn handle(&self, change: &Change) -> Result<(), HandlerError>;
}

#[async_trait]
impl<H: Handler> AnyHandler for H {
    async fn handle(&self, change: &Change) -> Result<(), HandlerError> {
        match change.op() {
            Op::Insert | Op::Snapshot => self.created(change).await,
            Op::Update => self.updated(change).await,
            Op::Delete => self.deleted(change).await,
            Op::Truncate => self.truncated(change).await,
        }
    }
}

impl Handlers {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(name, _)| name.as_str())
    }

    pub fn register(&mut self, name: &str, handler: impl Handler) {
        self.0.push((name.into(), Arc::new(handler)));
    }

    pub(super) fn get(&self, sink: &str) -> Result<Arc<dyn AnyHandler>, Failure> {
        let mut found = self.0.iter().filter(|(name, _)| name == sink);
        let refuse = |message, fix| Err(Failure::blocked("config", message).with_fix(fix));
        match (found.next(), found.next()) {
            (Some((_, handler)), None) => Ok(handler.clone()),
            (Some(_), Some(_)) => refuse("the program has two handlers for this sink", "give each a sink of its own"),
            (None, _) => refuse(
                "this program has no handler for this sink",
                "use the program that registers it, or name the other sinks with --sink",
            ),
        }
    }
}

impl fmt::Debug for Handlers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.names()).finish()
    }
}
