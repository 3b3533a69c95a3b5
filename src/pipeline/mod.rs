//! Joins the parts: a worker for each sink, on real Kafka, until there is a reason to stop.

mod catch_up;
mod group;
mod replay_audit;
mod rotation;
mod verdict;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use deltafan_core::Failure;
use deltafan_engine::dead_letter::LetterProducer;
use deltafan_engine::decoder_for;
use deltafan_engine::delivery::{Intake, Monitor, State, Status, Worker};
use deltafan_kafka::{Catalog, Cluster, SourceLog};
use futures_util::future::join_all;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, error_span, warn};

pub use self::catch_up::Goal;
pub use self::group::SinkGroup;
use self::rotation::Fingerprint;
use crate::config::{Config, ConfigError, Document, SinkConfig};

/// How soon a new topic is noticed.
const REFRESH: Duration = Duration::from_secs(2);

pub struct Pipeline {
    pub document: Document,
    /// Its sinks, by name.
    pub monitors: BTreeMap<String, Arc<Monitor>>,
    /// Whether Kafka can be reached.
    pub kafka: Monitor,
    /// Set when the pipeline is to end once it has caught up.
    pub goal: Option<Goal>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Stopped,
    CaughtUp,
    /// It was to catch up, and cannot.
    Blocked,
    /// A task has panicked.
    Broken,
}

/// One sink's worker and the clients that only it uses.
struct Crew {
    worker: Arc<Worker>,
    group: Arc<SinkGroup>,
    letter_writer: Arc<LetterProducer>,
}

impl Pipeline {
    pub fn new(document: Document, sinks: &[&SinkConfig], goal: Option<Goal>) -> Self {
        let monitors = sinks.iter().map(|sink| (sink.name.clone(), Arc::default())).collect();
        Self { document, monitors, kafka: Monitor::default(), goal }
    }

    /// A worker does not notice that Kafka is away, as its reader only falls silent.
    pub fn status_of(&self, sink: &Monitor) -> Status {
        sink.status().behind(&self.kafka.status())
    }

    /// Starts over whenever a login has failed and the files that hold its secrets have changed.
    pub async fn run(&self, mut config: Config, stop: &CancellationToken) -> Result<Ending, ConfigError> {
        loop {
            let (fingerprint, finish) = (Fingerprint::of(&config.files), stop.child_token());
            let mut delivery = Box::pin(self.deliver(&config, &finish));
            let renewed = tokio::select! {
                ending = &mut delivery => return ending,
                renewed = self.renewed_secrets(fingerprint) => renewed,
            };
            finish.cancel();
            match delivery.await? {
                Ending::Stopped if !stop.is_cancelled() => {}
                ending => return Ok(ending),
            }
            config = renewed;
        }
    }

    async fn deliver(&self, config: &Config, stop: &CancellationToken) -> Result<Ending, ConfigError> {
        let unusable = |failure: Failure| ConfigError::new(failure.to_string());
        let cluster = Arc::new(Cluster::new(&config.kafka).map_err(unusable)?);
        let mut catalog = Catalog::new(cluster.clone(), config.subscription.clone());
        let mut crews = Vec::new();
        for (name, monitor) in &self.monitors {
            let sink = config.sink(name)?;
            for finding in &sink.warnings {
                warn!(sink = name, fix = finding.fix, "{}", finding.message);
            }
            let group = Arc::new(SinkGroup::new(cluster.clone(), (config, sink), catalog.topics()).map_err(unusable)?);
            let letter_writer = Arc::new(LetterProducer::new(cluster.clone(), &config.name, &sink.spec()));
            let worker = Arc::new(Worker {
                name: name.clone(),
                policy: sink.policy.clone(),
                destination: sink.destination()?,
                encoder: sink.encoder,
                log: Arc::new(SourceLog {
                    cluster: cluster.clone(),
                    topics: catalog.topics(),
                    group: sink.group.clone(),
                }),
                group: group.clone(),
                letter_writer: letter_writer.clone(),
                monitor: monitor.clone(),
            });
            let intake =
                Intake::new(decoder_for(&config.decoding, &worker.destination), sink.selection.clone(), sink.format);
            crews.push((Crew { worker, group, letter_writer }, intake));
        }

        match stop.run_until_cancelled(self.reach_kafka(&cluster, &mut catalog)).await {
            Some(true) => {}
            Some(false) => return Ok(Ending::Blocked),
            None => return Ok(Ending::Stopped),
        }
        let finish = stop.child_token();
        let (crews, intakes): (Vec<_>, Vec<_>) = crews.into_iter().unzip();
        let work = join_all(crews.iter().zip(intakes).map(|(crew, intake)| crew.work(intake, &finish)));
        let oversight = async {
            let ending = tokio::select! {
                () = finish.cancelled() => Ending::Stopped,
                ending = self.auditing_replays(config, &cluster, self.catch_up(&crews)) => ending,
                never = self.follow_topics(&mut catalog) => match never {},
            };
            finish.cancel();
            ending
        };
        let (sound, ending) = tokio::join!(work, oversight);
        Ok(if sound.contains(&false) { Ending::Broken } else { ending })
    }

    /// Waits for the first look at the topics. It gives up only on the way to a goal, and only if it is blocked.
    async fn reach_kafka(&self, cluster: &Cluster, catalog: &mut Catalog) -> bool {
        loop {
            let mut looked = catalog.refresh().await;
            if let (Ok(()), Some(goal)) = (&looked, &self.goal) {
                let topics = catalog.topics().borrow().clone();
                looked = goal.set(cluster, &topics).await;
            }
            self.kafka.report(&looked);
            if looked.is_ok() || (self.goal.is_some() && self.kafka.status().state() == State::Blocked) {
                return looked.is_ok();
            }
            tokio::time::sleep(REFRESH / 4).await;
        }
    }

    async fn follow_topics(&self, catalog: &mut Catalog) -> std::convert::Infallible {
        loop {
            tokio::time::sleep(REFRESH).await;
            self.kafka.report(&catalog.refresh().await);
        }
    }
}

impl Crew {
    /// Works until `finish`, and says whether all went without a panic. A panic finishes the other sinks too, so
    /// that the process ends and is restarted instead of running on with one sink dead.
    async fn work(&self, intake: Intake, finish: &CancellationToken) -> bool {
        let span = error_span!("worker", sink = self.worker.name);
        let (worker, stop) = (self.worker.clone(), finish.clone());
        let delivery = tokio::spawn(async move { worker.run(intake, &stop).await }.instrument(span.clone()));
        let topic = async {
            if let Some(Err(failure)) = finish.run_until_cancelled(self.letter_writer.ensure_topic()).await {
                warn!(fix = failure.fix, "the dead-letter topic is not ready: {}", failure.message);
            }
        };
        let (delivery, ()) = tokio::join!(delivery, topic.instrument(span));
        finish.cancel();
        self.group.member.leave().await;
        delivery.is_ok()
    }
}
