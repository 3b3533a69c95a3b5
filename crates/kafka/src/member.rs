//! Membership of a sink's consumer group: which partitions are ours, and the group's offsets.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, mpsc};
use std::time::Duration;

use deltafan_core::{Checkpoint, Class, Failure, Offset, Partition};
use deltafan_engine::ports::{Assignment, Checkpoints, Topics};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, TopicPartitionList};
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;
use tracing::{Span, debug, warn};

use super::client::{ErrorContext, Handle, TIMEOUT, list_of};
use super::failure::from_error;
use super::{Cluster, Settings, static_membership};

/// How soon the polling thread notices new topics, or that it should leave.
const POLL: Duration = Duration::from_millis(100);

pub struct GroupMember {
    settings: Settings,
    group: String,
    /// It is replaced only after it has been fenced, from which librdkafka does not recover.
    client: Mutex<Arc<Client>>,
}

struct Client {
    consumer: Handle<BaseConsumer<Rebalances>>,
    leave: CancellationToken,
    /// Set on joining, and cancelled when the group is left.
    left: OnceLock<CancellationToken>,
}

impl Client {
    fn new(settings: &Settings, group: &str) -> Result<Arc<Self>, Failure> {
        let consumer = Handle::new(settings, &settings.member(group), Rebalances::default());
        let consumer = consumer.map_err(|error| from_error(&error, "make a Kafka consumer"))?;
        Ok(Arc::new(Self { consumer, leave: CancellationToken::new(), left: OnceLock::new() }))
    }
}

impl GroupMember {
    /// It can read and commit offsets without joining, though Kafka takes such commits only for an empty group.
    pub fn new(cluster: &Cluster, group: &str) -> Result<Self, Failure> {
        let client = Mutex::new(Client::new(&cluster.settings, group)?);
        Ok(Self { settings: cluster.settings.clone(), group: group.into(), client })
    }

    /// Joins the group for these topics unless it has, and waits for the next assignment.
    pub async fn assignment(&self, topics: &watch::Receiver<Topics>) -> Result<Assignment, Failure> {
        loop {
            let client = self.unfenced().await?;
            client.left.get_or_init(|| {
                let (consumer, topics, leave, span) =
                    (client.consumer.share(), topics.clone(), client.leave.clone(), Span::current());
                let static_in = self.settings.instance_id.as_ref().map(|_| self.group.clone());
                let (settings, left) = (self.settings.clone(), CancellationToken::new());
                let guard = left.clone().drop_guard();
                std::thread::spawn(move || {
                    span.in_scope(|| poll_group((&consumer, &settings), topics, static_in, &leave));
                    drop(guard);
                });
                left
            });
            let rebalances = client.consumer.context();
            if let Some(offer) = lock(&rebalances.offer).take() {
                return offer;
            }
            rebalances.offered.notified().await;
        }
    }

    /// A fenced member stands aside for as long as its id is taken, or the two would take it from each other for ever.
    /// The other may also be a request of its own that arrived late, which expires with its session.
    async fn unfenced(&self) -> Result<Arc<Client>, Failure> {
        let client = self.client();
        let fenced = self.settings.instance_id.clone().filter(|_| static_membership::is_fenced(&client.consumer));
        let Some(id) = fenced else { return Ok(client) };
        let (next, group) = (Client::new(&self.settings, &self.group)?, self.group.clone());
        next.consumer.call(move |consumer| static_membership::ensure_free(consumer, &group, &id)).await?;
        *lock(&self.client) = next.clone();
        Ok(next)
    }

    fn client(&self) -> Arc<Client> {
        lock(&self.client).clone()
    }

    /// Leaves the group, so that the others need not wait for the session to time out.
    pub async fn leave(&self) {
        let client = self.client();
        client.leave.cancel();
        if let Some(left) = client.left.get()
            && tokio::time::timeout(Duration::from_secs(2), left.cancelled()).await.is_err()
        {
            debug!("Kafka did not confirm that the group was left");
        }
    }

    pub async fn committed(&self, partitions: &[Partition]) -> Result<Checkpoints, Failure> {
        if partitions.is_empty() {
            return Ok(Checkpoints::new());
        }
        let partitions = partitions.to_vec();
        let fetch = move |consumer: &BaseConsumer<Rebalances>| {
            let wanted = list_of(partitions.iter().map(|partition| (partition, rdkafka::Offset::Invalid)))?;
            let mut checkpoints = Checkpoints::new();
            for element in consumer.committed_offsets(wanted, TIMEOUT)?.elements() {
                element.error()?;
                if let rdkafka::Offset::Offset(offset) = element.offset() {
                    let checkpoint = Checkpoint { offset: Offset(offset), state: element.metadata().to_owned() };
                    checkpoints.insert(Partition::new(element.topic(), element.partition()), checkpoint);
                }
            }
            Ok(checkpoints)
        };
        self.call("read the group's offsets", fetch).await
    }

    pub async fn commit(&self, checkpoints: Checkpoints) -> Result<(), Failure> {
        let commit = move |consumer: &BaseConsumer<Rebalances>| {
            let mut list = TopicPartitionList::new();
            for (partition, checkpoint) in &checkpoints {
                let mut element = list.add_partition(&partition.topic, partition.number);
                element.set_offset(rdkafka::Offset::Offset(checkpoint.offset.0))?;
                element.set_metadata(&checkpoint.state);
            }
            // An asynchronous commit would fail in silence.
            consumer.commit(&list, CommitMode::Sync)
        };
        self.call("commit the group's offsets", commit).await
    }

    async fn call<R: Send + 'static>(
        &self,
        doing: &str,
        call: impl FnOnce(&BaseConsumer<Rebalances>) -> KafkaResult<R> + Send + 'static,
    ) -> Result<R, Failure> {
        let result = self.client().consumer.call(move |consumer| Ok(call(consumer))).await?;
        result.map_err(|error| self.settings.failure(&error, doing))
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.leave.cancel();
    }
}

/// Polls until told to leave. Rebalances happen inside the polls.
fn poll_group(
    (consumer, settings): (&BaseConsumer<Rebalances>, &Settings),
    mut topics: watch::Receiver<Topics>,
    mut static_in: Option<String>,
    leave: &CancellationToken,
) {
    let mut subscribed = Vec::new();
    while !leave.is_cancelled() {
        if static_membership::is_fenced(consumer) {
            consumer.context().revoke(true);
            return consumer.context().offered.notify_one();
        }
        if let Some(group) = static_in.take_if(|_| lock(&consumer.context().lease).is_some())
            && static_membership::assigned(consumer, &group) != Some(topics.borrow().partitions().into_iter().collect())
        {
            debug!("joining the group anew, as its topics have changed");
            consumer.unsubscribe();
            subscribed.clear();
        }
        let mut problem = None;
        let known = topics.borrow_and_update();
        if !known.0.keys().eq(&subscribed) {
            subscribed = known.0.keys().cloned().collect();
            match subscribed.iter().map(|name| &**name).collect::<Vec<_>>().as_slice() {
                [] => consumer.unsubscribe(),
                names => problem = consumer.subscribe(names).err(),
            }
        }
        drop(known);
        let problem = problem
            .or_else(|| consumer.poll(POLL)?.err())
            .map(|error| settings.failure(&error, "join the sink's group"));
        let blocks = |failure: &Failure| failure.class == Class::Blocked && !static_membership::is_fenced(consumer);
        if let Some(failure) = problem.filter(blocks) {
            lock(&consumer.context().offer).get_or_insert(Err(failure));
            consumer.context().offered.notify_one();
        }
    }
    if consumer.close_queue().is_ok() {
        while !consumer.closed() {
            consumer.poll(Duration::from_millis(5));
        }
    }
}

#[derive(Default)]
struct Rebalances {
    errors: ErrorContext,
    /// What the worker has yet to pick up.
    offer: Mutex<Option<Result<Assignment, Failure>>>,
    offered: Notify,
    lease: Mutex<Option<Lease>>,
}

/// Our end of an [`Assignment`].
struct Lease {
    revoked: CancellationToken,
    lost: CancellationToken,
    released: mpsc::Receiver<()>,
}

impl Rebalances {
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
    fn revoke(&self, lost: bool) {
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
        if is_lost && lock(&self.lease).is_some() && !static_membership::is_fenced(consumer) {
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

/// Nothing here is left half changed by a panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
