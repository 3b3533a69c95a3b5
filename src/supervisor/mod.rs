//! Runs a worker for each sink until there is a reason to stop.
//!
//! A `sink_worker` is made from the `loaded` configuration, with all that only its sink uses. The set of `workers`
//! starts and stops each one alone. Start-up, shutdown and a `reload` are made of those two operations.

mod catch_up;
mod ending;
mod loaded;
mod reload;
mod replay_audit;
mod sink_worker;
mod workers;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use deltafan_core::Failure;
use deltafan_engine::delivery::{Monitor, State, Status};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub use self::catch_up::Goal;
pub use self::ending::Ending;
pub use self::loaded::Loaded;
pub use self::reload::Reloaded;
use self::reload::Reloads;
use self::sink_worker::{SharedClients, SinkWorker};
use self::workers::Workers;
use crate::config::ConfigError;
use crate::factory::{Factory, Loader};

/// How soon a new topic is noticed.
const REFRESH: Duration = Duration::from_secs(2);

pub struct Supervisor {
    pub options: Options,
    /// Whether Kafka can be reached.
    pub kafka: Monitor,
    pub reloads: Reloads,
    loaded: watch::Sender<Arc<Loaded>>,
}

#[derive(Default)]
pub struct Options {
    /// The sinks to run, or none for all that are enabled.
    pub sinks: Vec<String>,
    /// Set when the pipeline is to end once it has caught up.
    pub goal: Option<Goal>,
    /// Whether a change of the file is reason enough to reload.
    pub watch: bool,
}

/// The worker of every sink, made but not started.
pub struct Startup(Vec<SinkWorker>);

/// Why all workers have stopped.
enum Exit {
    End(Ending),
    Restart(Startup),
}

impl Supervisor {
    /// `factory` is what the loader has loaded.
    pub fn new((loader, factory): (Loader, Factory), options: Options) -> Result<(Arc<Self>, Startup), ConfigError> {
        let loaded = Loaded::new((Arc::new(loader), factory), &options.sinks, None)?;
        let workers = loaded.workers(|_| true)?;
        loaded.warn_of(&workers);
        let (kafka, reloads) = Default::default();
        Ok((Arc::new(Self { options, kafka, reloads, loaded: watch::Sender::new(Arc::new(loaded)) }), Startup(workers)))
    }

    /// What it runs now.
    pub fn loaded(&self) -> Arc<Loaded> {
        self.loaded.borrow().clone()
    }

    /// A worker does not notice that Kafka is away, as its reader only falls silent.
    pub fn status_of(&self, sink: &Monitor) -> Status {
        sink.status().behind(&self.kafka.status())
    }

    pub async fn run(&self, mut startup: Startup, stop: &CancellationToken) -> Ending {
        loop {
            match self.supervise(startup, stop).await {
                Exit::End(ending) => return ending,
                Exit::Restart(next) => startup = next,
            }
        }
    }

    /// Starts every worker once Kafka is reached, and returns when all have stopped again.
    async fn supervise(&self, Startup(unstarted): Startup, stop: &CancellationToken) -> Exit {
        let (workers, clients) = (Workers::new(stop), self.loaded().clients.clone());
        let deliver = async {
            let is_reached = tokio::select! {
                is_reached = self.reach_kafka(&clients) => is_reached,
                next = self.follow_reloads(&workers, false) => return Exit::Restart(next),
            };
            if !is_reached {
                return Exit::End(Ending::Blocked);
            }
            unstarted.into_iter().for_each(|worker| workers.start(worker));
            tokio::select! {
                ending = self.catch_up(&workers) => Exit::End(ending),
                next = self.follow_reloads(&workers, true) => Exit::Restart(next),
                never = self.follow_topics(&clients) => match never {},
            }
        };
        let exit = tokio::select! {
            biased;
            () = stop.cancelled() => Exit::End(Ending::Stopped),
            // The process ends and is restarted, instead of running on with one sink dead.
            () = workers.panicked.cancelled() => Exit::End(Ending::Panicked),
            exit = deliver => exit,
        };
        workers.stop_all().await;
        if workers.panicked.is_cancelled() { Exit::End(Ending::Panicked) } else { exit }
    }

    /// Waits for the first list of the topics. It gives up only on the way to a goal, and only if it is blocked.
    async fn reach_kafka(&self, clients: &SharedClients) -> bool {
        let goal = self.options.goal.as_ref();
        loop {
            let mut listed = self.list_topics(clients).await;
            if let (Ok(()), Some(goal)) = (&listed, goal) {
                let topics = clients.topics.borrow().clone();
                listed = goal.set(&clients.cluster, &topics).await;
            }
            self.kafka.report(&listed);
            if listed.is_ok() || (goal.is_some() && self.kafka.status().state() == State::Blocked) {
                return listed.is_ok();
            }
            tokio::time::sleep(REFRESH / 4).await;
        }
    }

    async fn follow_topics(&self, clients: &SharedClients) -> Infallible {
        loop {
            tokio::time::sleep(REFRESH).await;
            self.kafka.report(&self.list_topics(clients).await);
        }
    }

    /// A reload may have added sinks, with topics of their own.
    async fn list_topics(&self, clients: &SharedClients) -> Result<(), Failure> {
        let mut catalog = clients.catalog.lock().await;
        catalog.extend(&self.loaded().factory.config.subscription);
        catalog.refresh().await
    }
}
