//! `deltafan skip`: an operator's request that a sink pass one record as a letter, if that record fails.
//!
//! A request is a fact of the state topic, so it reaches whichever process has the partition, now or later.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use deltafan_core::{Failure, Offset, Origin, Record};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::{Attribution, LetterId, OpenLetterIndex, StateTopic};
use crate::SinkSpec;
use crate::ports::{Extents, Kafka, SkipRequests};

/// How long a running sink is given to act on a request, and how often that is looked at.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);
const ANSWER_POLL_INTERVAL: Duration = Duration::from_millis(200);
const MAX_CHARS: usize = 500;

/// Stored under the record's origin.
#[derive(Serialize, Deserialize)]
struct Request {
    /// The id that the letter will have. A topic that is made again has another record at the same place.
    letter: String,
    #[serde(flatten)]
    attribution: Attribution,
    #[serde(with = "humantime_serde")]
    at: SystemTime,
}

/// What has come of a request.
#[derive(Debug, Serialize)]
pub struct Skipped {
    /// `false` if the sink is not running, and will act on the request when it is.
    pub skipped: bool,
    pub letter: LetterId,
}

/// One sink's requests.
pub struct SkipStore {
    pipeline: String,
    sink: SinkSpec,
    kafka: Arc<dyn Kafka>,
    state_topic: StateTopic,
    known: Mutex<KnownRequests>,
}

#[derive(Default)]
struct KnownRequests {
    requests: BTreeMap<String, Request>,
    /// How far the state topic was read for them.
    read: Extents,
}

impl SkipStore {
    pub fn new(pipeline: &str, sink: &SinkSpec, kafka: Arc<dyn Kafka>) -> Self {
        let state_topic = StateTopic::new(kafka.clone(), &sink.letter_topic, &sink.group);
        Self { pipeline: pipeline.into(), sink: sink.clone(), kafka, state_topic, known: Mutex::default() }
    }

    /// Asks for a record to be skipped. If the sink is running, it waits for the letter, and takes the request back if
    /// none comes.
    pub async fn request(&self, at: &Origin, attribution: Attribution) -> Result<Skipped, Failure> {
        let reason = attribution.reason.as_deref().unwrap_or_default();
        if reason.trim().is_empty() || [reason, &attribution.by].iter().any(|text| text.chars().count() > MAX_CHARS) {
            let message = format!("give a reason, and at most {MAX_CHARS} characters for it and for your name");
            return Err(Failure::rejected("bad_request", message));
        }
        let letter = LetterId::of(&self.record_at(at).await?, (&self.pipeline, &self.sink.name));
        if self.position_in(at).await? > Some(at.offset) {
            return Err(self.not_blocking(at, "has already passed"));
        }
        let request = Request { letter: letter.to_string(), attribution, at: SystemTime::now() };
        self.state_topic.write(&self.prefix(), &[(at.to_string(), request)].into()).await?;
        let answer = self.wait_for_letter(at, letter).await;
        if answer.is_err() {
            self.state_topic.remove(&self.prefix(), &at.to_string()).await?;
        }
        Ok(Skipped { skipped: answer?, letter })
    }

    /// It is `false` if the sink is not running. A process that was killed stays in its group for some seconds.
    async fn wait_for_letter(&self, at: &Origin, letter: LetterId) -> Result<bool, Failure> {
        let mut index = OpenLetterIndex::new(&self.pipeline, [&self.sink], self.kafka.clone());
        let deadline = Instant::now() + ANSWER_TIMEOUT;
        loop {
            // In this order, since a letter is stored before the position passes its record, and before a stop.
            let is_running = self.kafka.has_members(&self.sink.group).await?;
            let has_passed = self.position_in(at).await? > Some(at.offset);
            match index.refresh().await?.iter().any(|entry| entry.id == letter) {
                true if has_passed || is_running => return Ok(true),
                _ if has_passed => return Err(self.not_blocking(at, "has passed, without a letter,")),
                _ if !is_running => return Ok(false),
                _ if Instant::now() >= deadline => return Err(self.not_blocking(at, "is paused, or is not blocked by")),
                _ => sleep(ANSWER_POLL_INTERVAL).await,
            }
        }
    }

    async fn record_at(&self, at: &Origin) -> Result<Record, Failure> {
        let mut partitions = self.kafka.describe(vec![at.partition.topic.to_string()]).await?.partitions();
        partitions.retain(|partition| *partition == at.partition);
        let mut extents = self.kafka.extents(&partitions).await?;
        extents.retain(|_, extent| (extent.start..extent.end).contains(&at.offset));
        let ranges = extents.into_keys().map(|partition| (partition, at.offset..at.offset.next())).collect();
        self.kafka.records(&self.sink.group, ranges)?.next().await?.ok_or_else(|| {
            Failure::rejected("no_such_record", format!("there is no record at {at}")).with_fix(WHERE_TO_LOOK)
        })
    }

    /// A replica's own position counts, as it may have been restored to before its group's.
    async fn position_in(&self, at: &Origin) -> Result<Option<Offset>, Failure> {
        let checkpoints = match self.sink.destination.as_ref().ok().and_then(|it| it.replica()) {
            Some(replica) => replica.checkpoints().await?,
            None => self.kafka.offsets_of(&self.sink.group)?.committed(std::slice::from_ref(&at.partition)).await?,
        };
        Ok(checkpoints.get(&at.partition).map(|checkpoint| checkpoint.offset))
    }

    fn not_blocking(&self, at: &Origin, what: &str) -> Failure {
        Failure::rejected("not_blocking", format!("nothing was skipped: sink \"{}\" {what} {at}", self.sink.name))
            .with_fix(WHERE_TO_LOOK)
    }

    fn prefix(&self) -> String {
        format!("skip {} {} ", self.pipeline, self.sink.name)
    }

    fn known(&self) -> MutexGuard<'_, KnownRequests> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

const WHERE_TO_LOOK: &str = "`deltafan status` and the log name the record that blocks a sink";

#[async_trait]
impl SkipRequests for SkipStore {
    async fn refresh(&self) -> Result<(), Failure> {
        let topics = self.kafka.describe(vec![StateTopic::name_beside(&self.sink.letter_topic)]).await?;
        let extents = self.kafka.extents(&topics.partitions()).await?;
        if extents != self.known().read {
            let ranges = extents.iter().map(|(partition, all)| (partition.clone(), all.start..all.end)).collect();
            let requests =
                StateTopic::facts_among(self.kafka.records(&self.sink.group, ranges)?, &self.prefix()).await?;
            *self.known() = KnownRequests { requests, read: extents };
        }
        Ok(())
    }

    fn find(&self, at: &Origin, record: &dyn Fn() -> Option<Record>) -> Option<String> {
        let requests = &self.known().requests;
        if requests.is_empty() {
            return None;
        }
        let Request { letter, attribution: Attribution { by, reason }, .. } = requests.get(&at.to_string())?;
        // A letter's cause is one line.
        let text = format!("skipped by {by}: {}", reason.as_deref()?).replace(char::is_control, " ");
        (LetterId::of(&record()?, (&self.pipeline, &self.sink.name)) == LetterId::parse(letter)?).then_some(text)
    }
}
