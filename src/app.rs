//! Runs a pipeline inside another program.

use std::path::Path;
use std::pin::pin;
use std::process::ExitCode;

use tokio_util::sync::CancellationToken;

use crate::admin::Listener;
use crate::config::ConfigError;
use crate::factory::Loader;
use crate::handler::{Handler, Handlers};
use crate::supervisor::{Goal, Options, Supervisor};

/// deltafan with your handlers in it.
///
/// It runs every enabled sink of a configuration file, the built-in kinds included.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct App {
    handlers: Handlers,
}

/// Why a pipeline could not start, or did not finish. It prints as the cause and the fix.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl App {
    /// An app without handlers, which is what the `deltafan` command is.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes `handler` the sink `[sinks.NAME]`, which the configuration must have, with `type = "handler"`.
    ///
    /// Registering a name twice is reported when the app starts.
    pub fn handler(mut self, name: &str, handler: impl Handler) -> Self {
        self.handlers.register(name, handler);
        self
    }

    /// Acts as the `deltafan` command, with the process's arguments, and returns its exit status.
    ///
    /// The program so gets `run`, `check`, `dead-letters replay` and the rest for its handlers, with logging and
    /// shutdown on a signal. It ends the process itself on wrong usage and after `--help`.
    ///
    /// # Panics
    ///
    /// It starts a Tokio runtime, and so must not be called from within one.
    pub fn main(self) -> ExitCode {
        crate::cli::main(self.handlers)
    }

    /// Delivers changes until `shutdown` completes, then finishes what is in flight.
    ///
    /// It needs a Tokio runtime with I/O and timers, logs through `tracing`, and handles no signals. Dropping it
    /// loses nothing, but more changes will come twice.
    ///
    /// # Errors
    ///
    /// If the configuration cannot be used. An outage or a blocked sink is logged and waited out instead.
    pub async fn run(&self, config: impl AsRef<Path>, shutdown: impl Future<Output = ()>) -> Result<(), Error> {
        self.deliver(config.as_ref(), None, shutdown).await
    }

    /// As [`run`](Self::run), but ends once every sink has settled all that the topics held at the start.
    ///
    /// # Errors
    ///
    /// Also if a sink is blocked, or `shutdown` completes first.
    pub async fn catch_up(&self, config: impl AsRef<Path>, shutdown: impl Future<Output = ()>) -> Result<(), Error> {
        self.deliver(config.as_ref(), Some(Goal::default()), shutdown).await
    }

    async fn deliver(&self, path: &Path, goal: Option<Goal>, shutdown: impl Future<Output = ()>) -> Result<(), Error> {
        let unusable = |error: ConfigError| Error(error.to_string());
        let loader = Loader::open(path, self.handlers.clone()).map_err(unusable)?;
        let factory = loader.load().map_err(unusable)?;
        let options = Options { goal, ..Options::default() };
        let (supervisor, startup) = Supervisor::new((loader, factory), options).map_err(unusable)?;

        let stop = CancellationToken::new();
        // The workers are tasks of their own, and would outlive a future that is dropped.
        let _stop_on_drop = stop.drop_guard_ref();
        let listener = Listener::start(&supervisor, &stop).await;
        let _listener = listener.map_err(|failure| Error(failure.to_string()))?;
        let mut delivery = pin!(supervisor.run(startup, &stop));
        let ending = tokio::select! {
            ending = &mut delivery => ending,
            () = shutdown => {
                stop.cancel();
                delivery.await
            }
        };
        supervisor.result(ending, "stopped").map_err(Error)
    }
}
