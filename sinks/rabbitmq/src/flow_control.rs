//! How many messages of a routing key may await their confirms together.
//!
//! When one queue refuses a message, the others that it was routed to keep it, and get it again with each new try. So
//! a routing key starts with one message at a time, and gets more as they are taken. After a refusal it starts again,
//! and is not tried at all for a while.

use std::collections::HashMap;
use std::time::{Duration, Instant};

/// Keys beyond these are forgotten, and so start again.
const MAX_KEYS: usize = 10_000;
/// A limit grows by this part of what was taken, which is also the most by which it can overshoot a queue's room.
const GROWTH: usize = 8;
/// A key rests for this part of the time that it has been refused, so tries become rarer as that lasts.
const REST: u32 = 2;
const LONGEST_REST: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct FlowControl(HashMap<String, Flow>);

#[derive(Clone, Copy)]
enum Flow {
    Open { limit: usize },
    Refused { since: Instant, until: Instant },
}

impl FlowControl {
    /// It is 0 while the key rests.
    pub fn limit(&self, key: &str) -> usize {
        match self.0.get(key) {
            Some(Flow::Open { limit }) => *limit,
            Some(Flow::Refused { until, .. }) if Instant::now() < *until => 0,
            _ => 1,
        }
    }

    pub fn taken(&mut self, key: &str, count: usize) {
        let limit = self.limit(key).max(count + count / GROWTH + 1);
        self.set(key, Flow::Open { limit });
    }

    pub fn refused(&mut self, key: &str) {
        let now = Instant::now();
        let since = if let Some(Flow::Refused { since, .. }) = self.0.get(key) { *since } else { now };
        self.set(key, Flow::Refused { since, until: now + ((now - since) / REST).min(LONGEST_REST) });
    }

    fn set(&mut self, key: &str, flow: Flow) {
        if self.0.len() >= MAX_KEYS && !self.0.contains_key(key) {
            self.0.retain(|_, flow| matches!(flow, Flow::Refused { until, .. } if Instant::now() < *until));
        }
        self.0.insert(key.to_owned(), flow);
    }
}
