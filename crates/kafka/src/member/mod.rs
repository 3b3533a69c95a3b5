//! Membership of a sink's consumer group: which partitions are ours, and the group's offsets.

mod poller;
mod rebalances;

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use deltafan_core::{Checkpoint, Failure, Offset, Partition};
use deltafan_engine::ports::{Assignment, Checkpoints, Topics};
use rdkafka::TopicPartitionList;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::KafkaResult;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, debug};

use self::poller::Poller;
use self::rebalances::Rebalances;
use super::client::{Handle, TIMEOUT, list_of};
use super::failure::from_error;
use super::{Cluster, Settings, static_membership};

pub struct GroupMember {
    settings: Settings,
    group: String,
    /// It is replaced only after it has been fenced, from which librdkafka does not recover.
    client: Mutex<Arc<Client>>,
}

struct Client {
    consumer: Handle<BaseConsumer<Rebalances>>,
    /// Told when the consumer's queue ceases to be empty.
    events: Arc<Notify>,
    leave: CancellationToken,
    /// Set on joining, and cancelled when the group is left.
    left: OnceLock<CancellationToken>,
}

impl Client {
    fn new(settings: &Settings, group: &str) -> Result<Arc<Self>, Failure> {
        let consumer = settings.member(group).create_with_context(Rebalances::default());
        let mut consumer: BaseConsumer<_> = consumer.map_err(|error| from_error(&error, "make a Kafka consumer"))?;
        let events = Arc::new(Notify::new());
        let told = events.clone();
        consumer.set_nonempty_callback(move || told.notify_one());
        let consumer = Handle::of(settings, consumer);
        Ok(Arc::new(Self { consumer, events, leave: CancellationToken::new(), left: OnceLock::new() }))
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
                let poller = Poller::new(client.consumer.share(), &self.settings, &self.group, topics.clone());
                let (events, leave, left) = (client.events.clone(), client.leave.clone(), CancellationToken::new());
                let guard = left.clone().drop_guard();
                let poll = async move {
                    poller.run(&events, leave).await;
                    drop(guard);
                };
                tokio::spawn(poll.in_current_span());
                left
            });
            let rebalances = client.consumer.context();
            if let Some(offer) = rebalances.take_offer() {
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

/// Nothing here is left half changed by a panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
