//! Polls a member's consumer. Rebalances happen inside the polls and block, so it starts a thread when there is work.

use std::sync::Arc;
use std::time::Duration;

use deltafan_core::Class;
use deltafan_engine::ports::Topics;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use tokio::sync::{Notify, oneshot, watch};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::{Span, debug};

use super::rebalances::Rebalances;
use crate::{Settings, native, static_membership};

pub struct Poller {
    consumer: Arc<BaseConsumer<Rebalances>>,
    settings: Settings,
    topics: watch::Receiver<Topics>,
    subscribed: Vec<Arc<str>>,
    /// The group of a static member, until its first assignment has been looked at.
    static_in: Option<String>,
}

impl Poller {
    pub fn new(
        consumer: Arc<BaseConsumer<Rebalances>>,
        settings: &Settings,
        group: &str,
        topics: watch::Receiver<Topics>,
    ) -> Self {
        let static_in = settings.instance_id.as_ref().map(|_| group.into());
        Self { consumer, settings: settings.clone(), topics, subscribed: Vec::new(), static_in }
    }

    /// Returns once the group is left, or the member is fenced.
    pub async fn run(mut self, events: &Notify, leave: CancellationToken) {
        loop {
            // Not one of Tokio's threads, all of which a program's handlers may hold for longer than the group waits.
            let ((done, served), span, leaves) = (oneshot::channel(), Span::current(), leave.clone());
            std::thread::spawn(move || _ = done.send(span.in_scope(|| self.serve(&leaves).then_some(self))));
            let Ok(Some(poller)) = served.await else { return };
            self = poller;
            tokio::select! {
                () = events.notified() => {}
                Ok(()) = self.topics.changed() => {}
                () = leave.cancelled() => {}
                () = sleep(self.settings.max_poll_interval() / 4) => {}
            }
        }
    }

    /// Polls until nothing is left to do, and says whether it is still a member.
    fn serve(&mut self, leave: &CancellationToken) -> bool {
        while !leave.is_cancelled() {
            self.subscribe();
            if let Some(Err(error)) = self.consumer.poll(Duration::ZERO) {
                self.report(&error);
            }
            if static_membership::is_fenced(&self.consumer) {
                self.consumer.context().revoke(true);
                self.consumer.context().offered.notify_one();
                return false;
            }
            self.rejoin_if_outdated();
            if !native::has_events(self.consumer.client()) {
                return true;
            }
        }
        if self.consumer.close_queue().is_ok() {
            while !self.consumer.closed() {
                self.consumer.poll(Duration::from_millis(5));
            }
        }
        false
    }

    fn subscribe(&mut self) {
        if self.topics.borrow_and_update().0.keys().eq(&self.subscribed) {
            return;
        }
        self.subscribed = self.topics.borrow().0.keys().cloned().collect();
        match self.subscribed.iter().map(|name| &**name).collect::<Vec<_>>().as_slice() {
            [] => self.consumer.unsubscribe(),
            names => self.consumer.subscribe(names).unwrap_or_else(|error| self.report(&error)),
        }
    }

    fn rejoin_if_outdated(&mut self) {
        if let Some(group) = self.static_in.take_if(|_| self.consumer.context().has_assignment())
            && static_membership::assigned(&self.consumer, &group)
                != Some(self.topics.borrow().partitions().into_iter().collect())
        {
            debug!("joining the group anew, as its topics have changed");
            self.consumer.unsubscribe();
            self.subscribed.clear();
            self.subscribe();
        }
    }

    fn report(&self, error: &KafkaError) {
        let failure = self.settings.failure(error, "join the sink's group");
        if failure.class == Class::Blocked && !static_membership::is_fenced(&self.consumer) {
            self.consumer.context().refuse(failure);
        }
    }
}
