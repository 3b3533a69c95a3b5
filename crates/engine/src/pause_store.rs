//! The state topic's facts about which sinks are paused. Every process follows them, so a pause outlives its own.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use deltafan_core::Failure;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep};

use crate::SinkSpec;
use crate::dead_letter::StateTopic;
use crate::delivery::Monitor;
use crate::ports::{Extents, Kafka, appended, whole};

/// Begins an order's key, which goes on with the names of the pipeline and the sink.
pub(crate) const PREFIX: &str = "paused ";
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// One serves all of a process's sinks, which so share its requests.
pub struct PauseStore {
    kafka: Arc<dyn Kafka>,
    prefix: String,
    made_at: Instant,
    /// By dead-letter topic. It is held while a monitor is told, so that no older order overtakes a newer one.
    known: Mutex<BTreeMap<String, Known>>,
}

/// A sink's latest pause or resume.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Order {
    pub paused: bool,
    #[serde(with = "humantime_serde")]
    at: SystemTime,
}

#[derive(Default)]
struct Known {
    /// By sink.
    orders: BTreeMap<String, Order>,
    read: Extents,
    read_at: Option<Instant>,
}

impl PauseStore {
    pub fn new(pipeline: &str, kafka: Arc<dyn Kafka>) -> Self {
        Self { kafka, prefix: format!("{PREFIX}{pipeline} "), made_at: Instant::now(), known: Mutex::default() }
    }

    pub async fn is_paused(&self, sink: &SinkSpec) -> Result<bool, Failure> {
        Ok(self.latest(sink, &mut *self.known.lock().await).await?.is_some_and(|order| order.paused))
    }

    /// Pauses or resumes the sink in this process, and then has the others do so.
    pub async fn set(&self, sink: &SinkSpec, monitor: &Monitor, paused: bool) -> Result<(), Failure> {
        // The lock is long in coming while Kafka is away.
        if paused {
            monitor.pause();
        }
        let mut known = self.known.lock().await;
        let orders = &mut known.entry(sink.letter_topic.clone()).or_default().orders;
        orders.remove(&sink.name);
        tell(monitor, paused);
        let order = BTreeMap::from([(sink.name.clone(), Order { paused, at: SystemTime::now() })]);
        StateTopic::new(self.kafka.clone(), &sink.letter_topic, &sink.group).write(&self.prefix, &order).await?;
        orders.extend(order);
        Ok(())
    }

    /// Waits until the monitor has been told whether the sink is paused. The future that it returns keeps that so.
    pub async fn follow<'a>(
        &'a self,
        sink: &'a SinkSpec,
        monitor: &'a Monitor,
    ) -> impl Future<Output = Infallible> + use<'a> {
        let mut told = None;
        while let Err(failure) = self.pass_on(sink, monitor, &mut told).await {
            monitor.report(&Err(failure));
            sleep(POLL_INTERVAL).await;
        }
        // All sinks keep the same beat, so that they wake the process once.
        let mut ticks = interval_at(self.made_at, POLL_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        async move {
            loop {
                ticks.tick().await;
                // An outage of Kafka is reported by others, and the sink stays as it is meanwhile.
                self.pass_on(sink, monitor, &mut told).await.ok();
            }
        }
    }

    /// Each order is passed on once, so that one which could not be stored holds until the next.
    async fn pass_on(&self, sink: &SinkSpec, monitor: &Monitor, told: &mut Option<Order>) -> Result<(), Failure> {
        let mut known = self.known.lock().await;
        let Some(order) = self.latest(sink, &mut known).await? else { return Ok(()) };
        if told.replace(order) != Some(order) && order.paused != monitor.is_paused() {
            let verb = if order.paused { "paused" } else { "resumed" };
            tracing::info!(
                "{verb}, as was ordered at {}",
                humantime_serde::re::humantime::format_rfc3339_seconds(order.at)
            );
            tell(monitor, order.paused);
        }
        Ok(())
    }

    async fn latest(&self, sink: &SinkSpec, known: &mut BTreeMap<String, Known>) -> Result<Option<Order>, Failure> {
        let known = known.entry(sink.letter_topic.clone()).or_default();
        if known.read_at.is_none_or(|at| at.elapsed() >= POLL_INTERVAL / 2) {
            match self.read_on(sink, known).await {
                // Such a login cannot have stored a pause either, and `check` tells of the missing right.
                Err(failure) if failure.code == "kafka_forbidden" => {}
                read => read?,
            }
            known.read_at = Some(Instant::now());
        }
        Ok(known.orders.get(&sink.name).copied())
    }

    async fn read_on(&self, sink: &SinkSpec, known: &mut Known) -> Result<(), Failure> {
        let extents = self.kafka.extents_of(vec![StateTopic::name_beside(&sink.letter_topic)]).await?;
        let unread = appended(&known.read, &extents).unwrap_or_else(|| whole(&extents));
        let records = self.kafka.records(&sink.group, unread)?;
        known.orders.append(&mut StateTopic::facts_among(records, &self.prefix).await?);
        known.read = extents;
        Ok(())
    }
}

fn tell(monitor: &Monitor, paused: bool) {
    if paused { monitor.pause() } else { monitor.resume() }
}
