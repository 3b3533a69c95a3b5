//! The programs under test, each in a process of its own.

mod connector;
mod deltafan;

use anyhow::{Error, Result};

pub use connector::Connector;
pub use deltafan::{Deltafan, Sink};

use crate::usage::Process;

pub trait Running: Sized {
    fn process(&self) -> Process;

    /// Resolves only if it fails.
    async fn failure(&mut self) -> Error;

    /// Lets it finish what is in flight.
    async fn stop(self) -> Result<()>;

    /// Does the work unless the contender fails first, and stops the contender either way.
    async fn during<T>(mut self, work: impl AsyncFnOnce(Process) -> Result<T>) -> Result<T> {
        let process = self.process();
        let result = tokio::select! {
            result = work(process) => result,
            error = self.failure() => Err(error),
        };
        let stopped = self.stop().await;
        result.and_then(|value| stopped.map(|()| value))
    }
}
