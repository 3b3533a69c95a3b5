//! Hands the group's partitions to the worker, and takes them back.

use std::sync::{Mutex, mpsc};

use deltafan_core::{Failure, Partition};
use deltafan_engine::ports::Assignment;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, TopicPartitionList};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tracing::{debug, warn};

use super::lock;
use crate::client::ErrorContext;
use crate::static_membership;

#[derive(Default)]
pub struct Rebalances {
    errors: ErrorContext,
    /// What the worker has yet to pick up.
    offer: Mutex<Option<Result<Assignment, Failure>>>,
    pub offered: Notify,
    lease: Mutex<Option<Lease>>,
}

/// Our end of an [`Assignment`].
struct Lease {
    revoked: CancellationToken,
    lost: CancellationToken,
    released: mpsc::Receiver<()>,
}

impl Rebalances {
    pub fn take_offer(&self) -> Option<Result<Assignment, Failure>> {
        lock(&self.offer).take()
    }

    /// Has the worker told why it gets no partitions.
    pub fn refuse(&self, failure: Failure) {
        lock(&self.offer).get_or_insert(Err(failure));
        self.offered.notify_one();
    }

    pub fn has_assignment(&self) -> bool {
        lock(&self.lease).is_some()
    }

    fn grant(&self, list: &TopicPartitionList) {
        let partitions =
            list.elements().iter().map(|element| Partition::new(element.topic(), element.partition())).collect();
        let (revoked, lost) = (CancellationToken::new(), CancellationToken::new());
        let (release, released) = mpsc::channel();
        *lock(&self.lease) = Some(Lease { revoked: revoked.clone(), lost: lost.clone(), released });
        *lock(&self.offer) = Some(Ok(Assignment { partitions, revoked, lost, _release: Box::new(release) }));
        self.offered.notify_one();
    }

    /// Waits until the worker has finished what is in flight and committed it.
    pub fn revoke(&self, lost: bool) {
        lock(&self.offer).take();
        let Some(lease) = lock(&self.lease).take() else { return };
        lease.revoked.cancel();
        if lost {
            lease.lost.cancel();
        }
        lease.released.iter().for_each(drop);
    }
}

impl ConsumerContext for Rebalances {
    /// Takes note of the partitions but assigns none, since this consumer is not the one that reads.
    fn rebalance(&self, consumer: &BaseConsumer<Self>, event: RDKafkaRespErr, list: &mut TopicPartitionList) {
        let is_lost = consumer.assignment_lost();
        if is_lost && self.has_assignment() && !static_membership::is_fenced(consumer) {
            warn!("the group has given this process's partitions away, as it did not hear from it in time");
        }
        self.revoke(is_lost);
        let acknowledged = if event == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
            consumer.assign(&TopicPartitionList::new()).inspect(|()| self.grant(list))
        } else {
            consumer.unassign()
        };
        if let Err(error) = acknowledged {
            debug!("a rebalance was not acknowledged: {error}");
        }
    }
}

impl ClientContext for Rebalances {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.errors.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.errors.error(error, reason);
    }
}
