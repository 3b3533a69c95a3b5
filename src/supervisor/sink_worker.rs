//! One sink's worker, with what belongs to it alone: its group member, its dead-letter producer and its audit.

use std::sync::Arc;

use deltafan_engine::dead_letter::{HeldRows, LetterProducer, SkipStore};
use deltafan_engine::delivery::{Intake, Monitor, OnBadRecord, Worker};
use deltafan_engine::ports::Topics;
use deltafan_engine::{PauseStore, PipelineSpec, SinkSpec, decoder_for};
use deltafan_kafka::{Catalog, Cluster, SourceLog};
use tokio::sync::{Mutex, watch};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, error_span, warn};

use super::replay_audit::ReplayAudit;
use crate::config::{Config, ConfigError};
use crate::sink_group::SinkGroup;

/// What all workers use. It changes only when all of them restart.
pub struct SharedClients {
    pub cluster: Arc<Cluster>,
    pub catalog: Mutex<Catalog>,
    pub topics: watch::Receiver<Topics>,
    pub pauses: PauseStore,
}

/// It has not connected to its sink or joined its group.
pub struct SinkWorker {
    pub worker: Arc<Worker>,
    spec: SinkSpec,
    clients: Arc<SharedClients>,
    intake: Intake,
    group: Arc<SinkGroup>,
    letter_producer: Arc<LetterProducer>,
    held_rows: Option<Arc<HeldRows>>,
    audit: ReplayAudit,
}

/// How a running worker and the supervisor tell each other of events. Each is cancelled when its event has happened.
pub struct Signals {
    /// The worker is to finish what is in flight and leave its group.
    pub stop: CancellationToken,
    /// Every sink has reached the goal.
    pub caught_up: CancellationToken,
    /// The audit that follows `caught_up` is over.
    pub audited: CancellationToken,
    pub panicked: CancellationToken,
}

impl SinkWorker {
    /// `pipeline` is made from `config`.
    pub fn new(
        config: &Config,
        pipeline: &Arc<PipelineSpec>,
        name: &str,
        monitor: &Arc<Monitor>,
        clients: &Arc<SharedClients>,
    ) -> Result<Self, ConfigError> {
        let SharedClients { cluster, topics, .. } = &**clients;
        let sink = config.sink(name)?;
        let spec = pipeline.sink(name).ok_or_else(|| config.no_such_sink(name))?;
        let destination = spec.destination.clone().map_err(|failure| ConfigError::new(failure.message))?;
        let group = SinkGroup::new(cluster.clone(), (config, sink), topics.clone());
        let group = Arc::new(group.map_err(|failure| ConfigError::new(failure.to_string()))?);
        let letter_producer = Arc::new(LetterProducer::new(cluster.clone(), &config.name, spec));
        let intake =
            Intake::new(decoder_for(&pipeline.decoding, &destination), spec.selection.clone(), spec.encoder.format);
        let held_rows = (spec.policy.on_bad_record == OnBadRecord::HoldRow)
            .then(|| Arc::new(HeldRows::new(pipeline.clone(), spec.clone(), cluster.clone())));
        let worker = Arc::new(Worker {
            name: name.into(),
            policy: spec.policy.clone(),
            destination,
            encoder: spec.encoder,
            log: Arc::new(SourceLog { cluster: cluster.clone(), topics: topics.clone(), group: spec.group.clone() }),
            group: group.clone(),
            letter_writer: letter_producer.clone(),
            holds: held_rows.clone().map(|rows| rows as _),
            skips: Arc::new(SkipStore::new(&config.name, spec, cluster.clone())),
            monitor: monitor.clone(),
        });
        let audit = ReplayAudit {
            pipeline: pipeline.clone(),
            sink: spec.clone(),
            kafka: cluster.clone(),
            monitor: monitor.clone(),
        };
        Ok(Self {
            worker,
            spec: spec.clone(),
            clients: clients.clone(),
            intake,
            group,
            letter_producer,
            held_rows,
            audit,
        })
    }

    /// Returns once it has stopped and left its group.
    pub async fn run(self, Signals { stop, caught_up, audited, panicked }: Signals) {
        let Self { worker, spec, clients, intake, group, letter_producer, held_rows, audit } = self;
        let span = error_span!("worker", sink = worker.name);
        let (stop_delivery, releaser) = (stop.clone(), worker.clone());
        let release = stop.clone().run_until_cancelled_owned(async move {
            Some(held_rows?.release(releaser.letter_writer.as_ref(), &releaser.monitor).await)
        });
        let delivery = async move {
            let pauses = stop_delivery.run_until_cancelled(clients.pauses.follow(&spec, &worker.monitor));
            let Some(pauses) = pauses.await else { return };
            tokio::select! {
                () = worker.run(intake, &stop_delivery) => {}
                never = pauses => match never {},
            }
        };
        let create_topic = stop.clone().run_until_cancelled_owned(async move {
            if let Err(failure) = letter_producer.ensure_topic().await {
                warn!(fix = failure.fix, "the dead-letter topic is not ready: {}", failure.message);
            }
        });
        let audit = stop.run_until_cancelled_owned(async move {
            audit.run(&caught_up).await;
            audited.cancel();
        });
        tokio::join!(
            report_panic(tokio::spawn(delivery.instrument(span.clone())), &panicked),
            report_panic(tokio::spawn(create_topic.instrument(span.clone())), &panicked),
            report_panic(tokio::spawn(release.instrument(span.clone())), &panicked),
            report_panic(tokio::spawn(audit.instrument(span)), &panicked),
        );
        group.member.leave().await;
    }
}

async fn report_panic<T>(task: JoinHandle<T>, panicked: &CancellationToken) {
    if task.await.is_err() {
        panicked.cancel();
    }
}
