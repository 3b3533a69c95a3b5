//! One contender's turn at one scenario. A trial gives figures only if its result is right.

mod backlog;
mod idle;
mod live;

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};

use crate::debezium::Feed;
use crate::destinations::Api;
use crate::report::Figures;
use crate::scenario::{Contender, IDLE_SINKS, Scenario, Size};
use crate::stack::Stack;
use crate::workload::Expected;

const SMALL_PEER: &str = "small peer";

pub struct Bench {
    stack: Stack,
    size: Size,
    small_heap: String,
    expectations: HashMap<(Scenario, Size), Expected>,
    /// Those that have had their unmeasured pass.
    warm_workers: HashSet<&'static str>,
}

/// What a trial works with.
struct Scene<'a> {
    stack: &'a Stack,
    feed: &'a Feed,
    expected: &'a Expected,
}

impl Bench {
    pub fn new(stack: Stack, size: Size, small_heap: &str) -> Self {
        Self { stack, size, small_heap: small_heap.into(), expectations: HashMap::new(), warm_workers: HashSet::new() }
    }

    pub async fn trial(&mut self, scenario: Scenario, contender: Contender) -> Result<Figures> {
        if scenario == Scenario::SmallHeap && !self.warm_workers.contains(SMALL_PEER) {
            self.warm_workers.remove("peer");
            self.stack.restart_peer(&self.small_heap).await?;
        }
        let jvm = match (scenario, contender) {
            // Mixed changes take the peer through every path that the other workloads do, and its compiler
            // needs this many to settle.
            (Scenario::SmallHeap, _) => Some((SMALL_PEER, Scenario::Mixed, Size::Full)),
            (_, Contender::Peer) => Some(("peer", Scenario::Mixed, Size::Full)),
            (Scenario::EndToEnd, _) => Some(("connect", scenario, self.size)),
            _ => None,
        };
        if let Some((worker, pass, size)) = jvm.filter(|(worker, ..)| !self.warm_workers.contains(worker)) {
            eprintln!("warming up the {worker} worker");
            self.run(pass, size, contender).await.context("in the warm-up")?;
            self.warm_workers.insert(worker);
        }
        self.run(scenario, self.size, contender).await
    }

    /// Stops what only this scenario needed.
    pub async fn finish(&self, scenario: Scenario) -> Result<()> {
        match scenario {
            Scenario::EndToEnd => self.stack.stop("connect").await,
            Scenario::SmallHeap => self.stack.stop("peer").await,
            _ => Ok(()),
        }
    }

    async fn run(&mut self, scenario: Scenario, size: Size, contender: Contender) -> Result<Figures> {
        let workload = scenario.workload(size);
        let expected = self.expectations.entry((scenario, size)).or_insert_with(|| Expected::of(&workload));
        let scene = Scene { stack: &self.stack, feed: &Feed::new(workload, contender.encoding()), expected };
        match scenario {
            Scenario::Rabbitmq => scene.queue(contender).await,
            Scenario::Webhook | Scenario::WebhookBadRows => scene.webhook(contender, Api::PLAIN).await,
            Scenario::WebhookShaped => scene.webhook(contender, Api::SHAPED).await,
            Scenario::SlowWebhook => scene.webhook(contender, Api::SLOW).await,
            Scenario::SlowWebhookBatches => scene.webhook(contender, Api::SLOW_BATCHES).await,
            Scenario::Latency => scene.latency(contender).await,
            Scenario::EndToEnd => scene.end_to_end().await,
            Scenario::Idle => scene.idle(size.seconds()).await,
            Scenario::IdleSinks => scene.idle_webhooks(IDLE_SINKS, size.seconds()).await,
            Scenario::IdleTopics => scene.idle_webhooks(1, size.seconds()).await,
            Scenario::OneTable => scene.one_table().await,
            _ if contender == Contender::FloorConsumer => scene.discard().await,
            _ => scene.replica(contender).await,
        }
    }
}
