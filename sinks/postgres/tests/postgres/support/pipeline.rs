use std::collections::BTreeMap;
use std::sync::Arc;

use deltafan_core::{
    Advance, ApplyError, Batch, Change, Checkpoint, Claim, Class, Failure, Offset, Partition, ReplicaSink, Rewind,
    Sink, Step,
};
use deltafan_postgres::PostgresSink;
use serde_json::json;
use url::Url;

use super::Database;

pub struct DeadLetter {
    pub change: Arc<Change>,
    pub failure: Failure,
}

pub fn codes(letters: &[DeadLetter]) -> Vec<&'static str> {
    letters.iter().map(|letter| letter.failure.code).collect()
}

pub fn sink(url: &Url, mut settings: serde_json::Value) -> PostgresSink {
    super::capture_log();
    settings["url"] = url.as_str().into();
    PostgresSink::new("pipeline", "replica", serde_json::from_value(settings).unwrap()).unwrap()
}

/// A prepared sink that has claimed one partition.
pub struct Pipeline {
    pub sink: PostgresSink,
    pub partition: Partition,
    pub claim: Claim,
    pub topic_partitions: usize,
}

impl Pipeline {
    pub async fn start(database: &Database) -> Self {
        Self::with(&database.url, json!({})).await
    }

    pub async fn with(url: &Url, settings: serde_json::Value) -> Self {
        Self::on_partition(url, settings, 0).await
    }

    pub async fn on_partition(url: &Url, settings: serde_json::Value, number: i32) -> Self {
        let (sink, partition) = (sink(url, settings), Partition::new("changes", number));
        sink.prepare().await.unwrap();
        let start = BTreeMap::from([(partition.clone(), Checkpoint { offset: Offset(0), state: String::new() })]);
        let claim = sink.claim(&start).await.unwrap().remove(&partition).unwrap();
        Self { sink, partition, claim, topic_partitions: 1 }
    }

    pub async fn rewind(&mut self, offset: i64) {
        let to =
            BTreeMap::from([(self.partition.clone(), Checkpoint { offset: Offset(offset), state: String::new() })]);
        self.sink.rewind(&Rewind { to: to.clone(), ..Rewind::default() }).await.unwrap();
        self.claim = self.sink.claim(&to).await.unwrap().remove(&self.partition).unwrap();
    }

    /// A batch of the next records.
    pub fn batch(&self, changes: impl IntoIterator<Item = Change>) -> Batch {
        let start = self.claim.checkpoint.offset.0;
        let step =
            |(offset, change)| Step::Apply(Arc::new(Change { origin: self.partition.at(Offset(offset)), ..change }));
        let steps: Vec<_> = (start..).zip(changes).map(step).collect();
        let end = start + steps.len() as i64;
        let advance = Advance {
            partition: self.partition.clone(),
            from: self.claim.clone(),
            to: Checkpoint { offset: Offset(end), state: format!("state at {end}") },
            topic_partitions: self.topic_partitions,
        };
        Batch { steps, advances: vec![advance] }
    }

    pub async fn submit(&mut self, batch: &Batch) -> Result<(), ApplyError> {
        self.sink.apply(batch).await?;
        self.claim.checkpoint = batch.advances[0].to.clone();
        Ok(())
    }

    /// Applies changes that must all succeed.
    pub async fn apply(&mut self, changes: impl IntoIterator<Item = Change>) {
        let batch = self.batch(changes);
        match self.submit(&batch).await {
            Err(ApplyError::Refused(refusals)) => panic!("{refusals:?}: {:?}", refusals[0].1.detail),
            Err(ApplyError::Failed(failure)) => panic!("{failure:?}: {:?}", failure.detail),
            result => result.unwrap(),
        }
    }

    /// Applies changes as the delivery loop does, and returns the dead letters.
    pub async fn deliver(&mut self, changes: impl IntoIterator<Item = Change>) -> Vec<DeadLetter> {
        let (mut batch, mut letters) = (self.batch(changes), Vec::new());
        while let Err(error) = self.submit(&batch).await {
            let ApplyError::Refused(refusals) = error else { panic!("{error:?}") };
            for (index, failure) in refusals {
                assert_eq!(failure.class, Class::Rejected, "{failure}: {:?}", failure.detail);
                let Step::Apply(change) = batch.steps[index].clone() else { panic!("a dead letter was refused") };
                batch.steps[index] = Step::Dead { origin: change.origin.clone(), change: Some(Arc::clone(&change)) };
                letters.push(DeadLetter { change, failure });
            }
        }
        letters.sort_by_key(|letter| letter.change.origin.offset);
        letters
    }

    /// The refusals of one call.
    pub async fn refusals(&self, changes: impl IntoIterator<Item = Change>) -> Vec<(usize, Failure)> {
        match self.sink.apply(&self.batch(changes)).await {
            Err(ApplyError::Refused(refusals)) => refusals,
            other => panic!("expected refusals, got {other:?}"),
        }
    }

    /// The failure of a change that must block the sink.
    pub async fn blocked(&self, change: Change) -> Failure {
        let (_, failure) = self.refusals([change]).await.remove(0);
        assert_eq!(failure.class, Class::Blocked, "{failure}");
        failure
    }

    /// The failure of changes that must block the sink together, through no fault of any one.
    pub async fn blocked_batch(&self, changes: impl IntoIterator<Item = Change>) -> Failure {
        match self.sink.apply(&self.batch(changes)).await {
            Err(ApplyError::Failed(failure)) if failure.class == Class::Blocked => failure,
            other => panic!("expected a block, got {other:?}"),
        }
    }

    /// The failure of a change that must meet an outage.
    pub async fn outage(&self, change: Change) -> Failure {
        match self.sink.apply(&self.batch([change])).await {
            Err(ApplyError::Failed(failure)) if failure.class == Class::Outage => failure,
            other => panic!("expected an outage, got {other:?}"),
        }
    }
}
