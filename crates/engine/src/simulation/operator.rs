//! Replays a sink's dead letters, as `deltafan dead-letters replay` does.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use deltafan_core::{Failure, code};
use tokio::time::{sleep, timeout};

use super::checker::Checker;
use super::deployment::Deployment;
use super::faults::millis;
use super::kafka::SimulatedKafka;
use crate::PipelineSpec;
use crate::dead_letter::{Attribution, DeadLetterQueue, LetterEntry, LetterFilter, ReplayCounts, ReplayOptions};

pub struct Operator {
    pipeline: PipelineSpec,
    kafka: Arc<SimulatedKafka>,
    checker: Arc<Mutex<Checker>>,
}

fn attribution() -> Attribution {
    Attribution { by: "the simulation".into(), reason: None }
}

impl Operator {
    pub fn new(deployment: &Deployment) -> Self {
        let pipeline = deployment.pipeline();
        Self { pipeline, kafka: Arc::new(deployment.kafka.clone()), checker: deployment.checker.clone() }
    }

    /// Replays all letters or some, beside the workers. A replay may fail, or be killed at any point.
    pub async fn keep_replaying(&self) {
        loop {
            sleep(millis(1..2_000)).await;
            let (takes_all, skip_superseded) = (fastrand::bool(), fastrand::u32(..3) == 0);
            let lifetime = millis(if fastrand::bool() { 0..2_000 } else { 20_000..20_001 });
            timeout(lifetime, self.replay(|_| takes_all || fastrand::u32(..4) > 0, skip_superseded)).await.ok();
        }
    }

    /// A replay to a sink that stays down ends by itself.
    pub async fn replay_in_an_outage(&self) {
        let ended = timeout(Duration::from_secs(600), self.replay(|_| true, false)).await;
        if !matches!(&ended, Ok(Ok(counts)) if counts.delivered == 0) {
            self.checker.lock().unwrap().violate(format!("a replay in an outage ended in {ended:?}"));
        }
    }

    /// Without faults, discarding what cannot be decoded and one replay leave no letter open.
    pub async fn resolve_all(&self) {
        let resolve = async {
            self.discard_undecodable().await?;
            self.replay(|_| true, false).await
        };
        let ended = timeout(Duration::from_secs(600), resolve).await;
        let mut checker = self.checker.lock().unwrap();
        if !matches!(&ended, Ok(Ok(counts)) if counts.failed + counts.unfinished == 0) {
            checker.violate(format!("the last replay ended in {ended:?}"));
        }
        checker.open_letter().into_iter().for_each(|what| checker.violate(what));
    }

    /// Resolves only the letters with a cause of their own, and leaves those behind them to the running sink.
    pub async fn keep_resolving_causes(&self) {
        loop {
            self.discard_undecodable().await.ok();
            self.replay(|entry| *entry.code != *code::BEHIND_DEAD_LETTER, false).await.ok();
            sleep(Duration::from_secs(5)).await;
        }
    }

    async fn discard_undecodable(&self) -> Result<(), Failure> {
        let dlq = DeadLetterQueue::open(&self.pipeline, self.kafka.clone()).await?;
        let undecodable = LetterFilter { codes: vec!["undecodable".into()], ..LetterFilter::default() };
        dlq.discard(&dlq.select(&undecodable)?, &attribution()).await
    }

    async fn replay(
        &self,
        is_chosen: impl Fn(&LetterEntry) -> bool,
        skip_superseded: bool,
    ) -> Result<ReplayCounts, Failure> {
        self.checker.lock().unwrap().begin_replay(skip_superseded);
        let dlq = DeadLetterQueue::open(&self.pipeline, self.kafka.clone()).await?;
        let mut chosen = dlq.select(&LetterFilter::default())?;
        chosen.retain(|entry| is_chosen(entry));
        let options =
            ReplayOptions { attribution: attribution(), dry_run: false, skip_superseded, even_if_parked: Vec::new() };
        let counts = dlq.replay(&chosen, &options, &mut |_, _| {}).await;
        self.checker.lock().unwrap().end_replay(&counts);
        Ok(counts)
    }
}
