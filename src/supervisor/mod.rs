//! Runs a worker for each sink until there is a reason to stop.
//!
//! A `sink_worker` is made from the configuration, with all that only its sink uses. The set of `workers` starts, stops
//! and replaces each one alone. Start-up, shutdown and the `rotation` of secrets are made of those three operations.

mod catch_up;
mod ending;
mod replay_audit;
mod rotation;
mod sink_worker;
mod workers;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use deltafan_engine::delivery::{Monitor, State, Status};
use deltafan_kafka::{Catalog, Cluster};
use futures_util::future::join_all;
use tokio_util::sync::CancellationToken;
use tracing::warn;

pub use self::catch_up::Goal;
pub use self::ending::Ending;
use self::sink_worker::{SharedClients, SinkWorker};
use self::workers::Workers;
use crate::config::{ConfigError, SinkConfig};
use crate::factory::{Factory, Loader};

/// How soon a new topic is noticed.
const REFRESH: Duration = Duration::from_secs(2);

pub struct Supervisor {
    pub loader: Loader,
    /// The sinks that it runs, by name. A sink keeps its monitor, and so its counters and a pause, when it is replaced.
    pub monitors: BTreeMap<String, Arc<Monitor>>,
    /// Whether Kafka can be reached.
    pub kafka: Monitor,
    /// Set when the pipeline is to end once it has caught up.
    pub goal: Option<Goal>,
}

/// A whole pipeline that is made but not started.
pub struct Startup {
    pub factory: Factory,
    clients: SharedClients,
    catalog: Catalog,
    workers: Vec<SinkWorker>,
}

/// Why all workers have stopped.
enum Exit {
    End(Ending),
    Restart(Box<Startup>),
}

impl Supervisor {
    pub fn new(loader: Loader, sinks: &[&SinkConfig], goal: Option<Goal>) -> Self {
        let monitors = sinks.iter().map(|sink| (sink.name.clone(), Arc::default())).collect();
        Self { loader, monitors, kafka: Monitor::default(), goal }
    }

    /// A worker does not notice that Kafka is away, as its reader only falls silent.
    pub fn status_of(&self, sink: &Monitor) -> Status {
        sink.status().behind(&self.kafka.status())
    }

    pub async fn run(&self, mut startup: Startup, stop: &CancellationToken) -> Ending {
        loop {
            match self.supervise(startup, stop).await {
                Exit::End(ending) => return ending,
                Exit::Restart(next) => startup = *next,
            }
        }
    }

    /// Makes every sink and client, which finds the mistakes that only making them can.
    pub fn prepare(&self, factory: Factory) -> Result<Startup, ConfigError> {
        let cluster = Cluster::new(&factory.config.kafka).map_err(|failure| ConfigError::new(failure.to_string()))?;
        let cluster = Arc::new(cluster);
        let catalog = Catalog::new(cluster.clone(), factory.config.subscription.clone());
        let clients = SharedClients { cluster, topics: catalog.topics() };
        let pipeline = Arc::new(factory.pipeline_spec());
        let workers = self
            .monitors
            .iter()
            .map(|(name, monitor)| SinkWorker::new(&factory.config, &pipeline, name, monitor, &clients));
        Ok(Startup { workers: workers.collect::<Result<_, _>>()?, factory, clients, catalog })
    }

    /// Starts every worker once Kafka is reached, and returns when all have stopped again.
    async fn supervise(&self, startup: Startup, stop: &CancellationToken) -> Exit {
        let Startup { factory, clients, mut catalog, workers: unstarted } = startup;
        for sink in factory.config.sinks.iter().filter(|sink| self.monitors.contains_key(&sink.name)) {
            if let Some(finding) = factory.warning(sink) {
                warn!(sink = sink.name, fix = finding.fix, "{}", finding.message);
            }
        }
        let workers = Workers::new(stop);
        let deliver = async {
            if !self.reach_kafka(&clients.cluster, &mut catalog).await {
                return Ending::Blocked;
            }
            unstarted.into_iter().for_each(|worker| workers.start(worker));
            tokio::select! {
                ending = self.catch_up(&workers) => ending,
                never = self.follow_topics(&mut catalog) => match never {},
            }
        };
        let exit = tokio::select! {
            biased;
            () = stop.cancelled() => Exit::End(Ending::Stopped),
            // The process ends and is restarted, instead of running on with one sink dead.
            () = workers.panicked.cancelled() => Exit::End(Ending::Panicked),
            ending = deliver => Exit::End(ending),
            next = self.rotate_secrets(&factory.config.files, &clients, &workers) => Exit::Restart(Box::new(next)),
        };
        join_all(self.monitors.keys().map(|name| workers.stop(name))).await;
        if workers.panicked.is_cancelled() { Exit::End(Ending::Panicked) } else { exit }
    }

    /// Waits for the first list of the topics. It gives up only on the way to a goal, and only if it is blocked.
    async fn reach_kafka(&self, cluster: &Cluster, catalog: &mut Catalog) -> bool {
        loop {
            let mut listed = catalog.refresh().await;
            if let (Ok(()), Some(goal)) = (&listed, &self.goal) {
                let topics = catalog.topics().borrow().clone();
                listed = goal.set(cluster, &topics).await;
            }
            self.kafka.report(&listed);
            if listed.is_ok() || (self.goal.is_some() && self.kafka.status().state() == State::Blocked) {
                return listed.is_ok();
            }
            tokio::time::sleep(REFRESH / 4).await;
        }
    }

    async fn follow_topics(&self, catalog: &mut Catalog) -> Infallible {
        loop {
            tokio::time::sleep(REFRESH).await;
            self.kafka.report(&catalog.refresh().await);
        }
    }
}
