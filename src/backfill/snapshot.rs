//! Has the connector take one incremental snapshot for the sink, and waits until the sink has its rows.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use deltafan_core::{Class, Failure, Headers, Timestamp};
use deltafan_debezium::incremental_snapshot::{Notification, NotificationReader, SnapshotEvent, execute_snapshot};
use deltafan_engine::backfill::{Backfill, NotificationTopic, Phase, Timeline};
use deltafan_engine::dead_letter::StateTopic;
use deltafan_engine::ports::{Kafka, NewTopic, Ranges};
use tokio::time::{Instant, sleep};

use super::topics::records_in;
use super::{Backfiller, refusal};

const POLL_INTERVAL: Duration = Duration::from_millis(300);
/// A wait is explained after so long. The connector looks for signals every five seconds by default.
const ADVISE_AFTER: Duration = Duration::from_secs(10);
/// A snapshot that has told of nothing for so long may be that of a connector which no longer exists.
const ABANDONED_AFTER_MS: i64 = 15 * 60_000;
/// A connector that has restarted and says no more for so long has forgotten its snapshot.
const FORGOTTEN_AFTER_MS: i64 = 8_000;
const ROWS_ARRIVE_WITHIN: Duration = Duration::from_secs(5);
const MAX_SIGNALS: usize = 10;
/// How far back the notifications are read for a snapshot that is running.
const RECENT_NOTIFICATIONS: i64 = 100;

const IDLE_FIX: &str = "check that the connector's task runs; with read.only=true it moves only while the source commits changes that the connector reads, so \
    write to any of its tables, or give the connector heartbeat.interval.ms and a heartbeat.action.query that writes";

pub struct Snapshot {
    pub backfill: Backfill,
    /// How many the connector has read.
    pub rows: u64,
}

/// Advises once when something has stood still for a while.
struct Wait {
    since: Instant,
    has_advised: bool,
}

impl Wait {
    fn new() -> Self {
        Self { since: Instant::now(), has_advised: false }
    }

    fn needs_advice(&mut self) -> bool {
        self.since.elapsed() >= ADVISE_AFTER && !std::mem::replace(&mut self.has_advised, true)
    }
}

impl Backfiller<'_> {
    /// Signals again if the snapshot goes wrong in a way that may not repeat. Under `read.only`, the connector reads
    /// the first chunk on one thread while another sends it, which can fail the query, lose rows or restart the task.
    pub(super) async fn snapshot(&self, condition: Option<&str>) -> Result<Snapshot, Failure> {
        let mut signals = 1;
        loop {
            match self.try_snapshot(condition).await {
                Err(failure) if failure.class == Class::Transient && signals < MAX_SIGNALS => {
                    self.observer.advise(&format!("{}; trying again", failure.message));
                    signals += 1;
                }
                taken => return taken,
            }
        }
    }

    async fn try_snapshot(&self, condition: Option<&str>) -> Result<Snapshot, Failure> {
        let (id, mut backfill) = self.resume_or_signal(condition).await?;
        let events = self.follow(&id, &mut backfill).await?;
        self.store(&id, &backfill).await?;
        if backfill.timeline.phase != Phase::Ended {
            return Err(mishap("the connector has restarted without the snapshot", "its log says why"));
        }
        let snapshot = Snapshot { rows: self.rows_scanned(&events)?, backfill };
        self.wait_for_sink(&self.ranges_with_rows(&snapshot).await?).await.map(|()| snapshot)
    }

    /// A snapshot that runs is taken up if it is this very one, and otherwise waited for: a signal would join it.
    async fn resume_or_signal(&self, condition: Option<&str>) -> Result<(String, Backfill), Failure> {
        let topic = self.topics.notifications;
        let extents = self.cluster.extents_of(vec![topic.into()]).await?;
        if extents.is_empty() {
            let message = format!("the connector has written no notification, as the topic {topic} does not exist");
            let fix = format!(
                "give it notification.enabled.channels=sink and notification.sink.topic.name={topic}, or create the topic"
            );
            return Err(Failure::blocked("no_signals", message).with_fix(fix));
        }
        let wanted = Backfill {
            sink: self.sink.name.clone(),
            source: self.source.into(),
            table: self.request.table.to_string(),
            condition: Backfill::digest(condition),
            from: BTreeMap::new(),
            notifications: NotificationTopic::before_end(topic, &extents, RECENT_NOTIFICATIONS),
            timeline: Timeline::default(),
        };
        let is_wanted =
            |it: &Backfill| (&it.sink, &it.table, it.condition) == (&wanted.sink, &wanted.table, wanted.condition);
        let (mut notifications, mut last) = (wanted.notifications.clone(), None);
        let mut wait = Wait::new();
        loop {
            let new = self.read_on(&mut notifications).await?.pop();
            wait = if new.is_some() { Wait::new() } else { wait };
            last = new.or(last);
            let Some(running) = last.as_ref().filter(|last| may_be_running(last)) else { break };
            let mut stored = self.state_topic(&self.sink.letter_topic).read::<Backfill>(&self.prefix()).await?;
            if let Some(own) = stored.remove_entry(&running.signal_id).filter(|(_, it)| is_wanted(it)) {
                self.observer.advise("taking up the backfill that is under way");
                return Ok(own);
            }
            self.observer.progress("waiting for another snapshot of the connector's to end");
            self.check_patience(&mut wait, "another snapshot stands still", IDLE_FIX)?;
            sleep(POLL_INTERVAL).await;
        }

        let (id, backfill) = (
            format!("deltafan-{:032x}", fastrand::u128(..)),
            Backfill { from: self.ends().await?, notifications, ..wanted },
        );
        // A connector whose group has no offsets takes every signal that the topic still holds.
        let signals =
            NewTopic { name: self.topics.signals, properties: &[], preferences: &[("retention.ms", &["3600000"])] };
        self.cluster.ensure(&signals).await?;
        self.store(&id, &backfill).await?;
        let (key, signal) = (self.source.as_bytes(), execute_snapshot(&id, &backfill.table, condition));
        self.cluster.producer().send(signals.name, Some(key), Some(signal.as_bytes()), &Headers::default()).await?;
        Ok((id, backfill))
    }

    /// Waits until the snapshot has ended or is forgotten, and returns its events but for mere progress.
    async fn follow(&self, id: &str, backfill: &mut Backfill) -> Result<Vec<SnapshotEvent>, Failure> {
        let (mut events, mut wait, mut restart) = (Vec::new(), Wait::new(), None);
        while backfill.timeline.phase != Phase::Ended && restart.as_ref().is_none_or(may_be_running) {
            sleep(POLL_INTERVAL).await;
            for notification in self.read_on(&mut backfill.notifications).await? {
                let is_own = notification.signal_id == id || backfill.timeline.phase == Phase::Running;
                backfill.timeline.note(id, &notification);
                (wait, restart) = (Wait::new(), None);
                match notification.event {
                    SnapshotEvent::Restarted => restart = Some(notification),
                    SnapshotEvent::Progressed => {}
                    event => events.extend(is_own.then_some(event)),
                }
            }
            if backfill.timeline.phase == Phase::Signalled {
                self.observer.progress("waiting for the connector to take the signal");
                let fix = format!(
                    "check that its task runs, with topic.prefix={}, signal.enabled.channels=kafka, signal.kafka.topic={} (of one \
                     partition), signal.kafka.bootstrap.servers, and read.only=true or a signal table",
                    self.source, self.topics.signals
                );
                self.check_patience(&mut wait, "the connector has not taken the signal", &fix)?;
            } else {
                let records = records_in(&self.ranges_since(backfill).await?);
                self.observer.progress(&format!("the connector has sent {records} records"));
                self.check_patience(
                    &mut wait,
                    "the snapshot stands still",
                    &format!("{IDLE_FIX}; the same command takes it up again"),
                )?;
            }
        }
        Ok(events)
    }

    fn rows_scanned(&self, events: &[SnapshotEvent]) -> Result<u64, Failure> {
        let table = &self.request.table;
        let [SnapshotEvent::Started, SnapshotEvent::Scanned { status, rows }, ..] = events else {
            return Err(refusal("the snapshot was stopped, or ran together with another", "backfill again"));
        };
        match status.as_str() {
            "SUCCEEDED" | "EMPTY" => Ok(*rows),
            "NO_PRIMARY_KEY" => Err(refusal(
                format!("{table} has no key, by which an incremental snapshot could read it"),
                "give it one, or take a blocking snapshot as docs/guides/backfill.md shows",
            )),
            "UNKNOWN_SCHEMA" => Err(refusal(
                format!("the connector does not know the table {table}"),
                "write it as the source's schema.table, and check the connector's table.include.list",
            )),
            _ => Err(mishap(
                format!("the connector could not read {table} ({status})"),
                "check --where, and that the connector's user may read the table; the connector's log has the error",
            )),
        }
    }

    /// The notification can overtake rows. One that changed while it was read comes as that change.
    async fn ranges_with_rows(&self, Snapshot { backfill, rows }: &Snapshot) -> Result<Ranges, Failure> {
        let deadline = Instant::now() + ROWS_ARRIVE_WITHIN;
        loop {
            let ranges = self.ranges_since(backfill).await?;
            if records_in(&ranges) >= *rows {
                return Ok(ranges);
            } else if Instant::now() >= deadline {
                return Err(mishap(
                    "the pipeline's topics have fewer rows than the connector has read",
                    "check source.topics",
                ));
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn wait_for_sink(&self, ranges: &Ranges) -> Result<(), Failure> {
        let (mut wait, mut least) = (Wait::new(), i64::MAX);
        loop {
            let backlog = self.backlog(ranges).await?;
            if backlog == 0 {
                return Ok(());
            } else if backlog < least {
                (wait, least) = (Wait::new(), backlog);
            }
            self.observer.progress(&format!("the sink has {backlog} records to take"));
            let cause = format!("sink \"{}\" does not take the rows", self.sink.name);
            self.check_patience(&mut wait, &cause, "run it, or see `deltafan status`; it will get them all the same")?;
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Advises after a while, and gives up after the request's `max_wait`.
    fn check_patience(&self, wait: &mut Wait, cause: &str, fix: &str) -> Result<(), Failure> {
        if wait.since.elapsed() >= self.request.max_wait {
            return Err(refusal(cause, fix));
        }
        if wait.needs_advice() {
            self.observer.advise(&format!("{cause}; {fix}"));
        }
        Ok(())
    }

    async fn read_on(&self, topic: &mut NotificationTopic) -> Result<Vec<Notification>, Failure> {
        let mut reader = NotificationReader::new(&self.factory.decoding, self.source);
        topic.read_on((&*self.cluster, &self.sink.group), &mut reader).await
    }

    /// Puts it where each of the pipeline's sinks looks, and where one that is added later does by default.
    async fn store(&self, id: &str, backfill: &Backfill) -> Result<(), Failure> {
        let config = &self.factory.config;
        let own = config.sinks.iter().map(|sink| sink.letter_topic.clone());
        for letter_topic in BTreeSet::from_iter(own.chain([config.letter_topic.clone()])) {
            self.state_topic(&letter_topic).write(&self.prefix(), &[(id.to_owned(), backfill)].into()).await?;
        }
        Ok(())
    }

    fn state_topic(&self, letter_topic: &str) -> StateTopic {
        StateTopic::new(self.cluster.clone(), letter_topic, &self.sink.group)
    }

    fn prefix(&self) -> String {
        Backfill::prefix(&self.factory.config.name)
    }
}

fn mishap(message: impl Into<String>, fix: &str) -> Failure {
    Failure { class: Class::Transient, ..refusal(message, fix) }
}

/// Whether a snapshot may be running, if this is the connector's last notification.
fn may_be_running(last: &Notification) -> bool {
    let age = Timestamp::now().unix_micros() / 1_000 - last.at;
    match last.event {
        SnapshotEvent::Ended => false,
        SnapshotEvent::Restarted => age < FORGOTTEN_AFTER_MS,
        _ => age < ABANDONED_AFTER_MS,
    }
}
