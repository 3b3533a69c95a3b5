//! A consumer group: it shares out the partitions, and keeps the offsets.

use std::sync::{Arc, Mutex, Weak};

use async_trait::async_trait;
use deltafan_core::{Failure, Partition};
use tokio::sync::{Notify, mpsc};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::ledger::Ledger;
use super::{Weather, millis};
use crate::ports::{Assignment, Checkpoints, Group, Offsets, Past, TopicIds};

pub struct Coordinator {
    weather: Arc<Weather>,
    ledger: Arc<Mutex<Ledger>>,
    overshoot: i64,
    committed: Mutex<Checkpoints>,
    seats: Mutex<Vec<Weak<Seat>>>,
    unsettled: Notify,
}

/// What the coordinator knows of a member.
struct Seat {
    offers: mpsc::UnboundedSender<Assignment>,
    lease: Mutex<Option<Lease>>,
}

#[derive(Clone, Default)]
struct Lease {
    revoked: CancellationToken,
    lost: CancellationToken,
    released: CancellationToken,
}

pub struct Member {
    coordinator: Arc<Coordinator>,
    seat: Arc<Seat>,
    offers: tokio::sync::Mutex<mpsc::UnboundedReceiver<Assignment>>,
}

impl Coordinator {
    pub fn start(
        partitions: Vec<Partition>,
        weather: Arc<Weather>,
        ledger: Arc<Mutex<Ledger>>,
        overshoot: i64,
    ) -> Arc<Self> {
        let (committed, seats) = Default::default();
        let coordinator = Arc::new(Self { weather, ledger, overshoot, committed, seats, unsettled: Notify::new() });
        tokio::spawn(coordinator.clone().share_out(partitions));
        coordinator
    }

    pub fn member(self: &Arc<Self>) -> Member {
        let (offers, offered) = mpsc::unbounded_channel();
        let seat = Arc::new(Seat { offers, lease: Mutex::default() });
        self.seats.lock().unwrap().push(Arc::downgrade(&seat));
        self.rebalance();
        Member { coordinator: self.clone(), seat, offers: offered.into() }
    }

    pub fn rebalance(&self) {
        self.unsettled.notify_one();
    }

    /// Gives a member's partitions away at once. It goes on working, and hears of it only later.
    pub fn expel_a_member(self: &Arc<Self>) {
        let Some(seat) = fastrand::choice(self.seats()) else { return };
        let Some(lease) = seat.lease.lock().unwrap().take() else { return };
        let (seat, coordinator) = (Arc::downgrade(&seat), self.clone());
        self.seats.lock().unwrap().retain(|other| !other.ptr_eq(&seat));
        tokio::spawn(async move {
            sleep(millis(0..5_000)).await;
            lease.revoked.cancel();
            lease.lost.cancel();
            lease.released.cancelled().await;
            coordinator.seats.lock().unwrap().push(seat);
            coordinator.rebalance();
        });
        self.rebalance();
    }

    pub fn offsets(&self) -> Offsets {
        self.committed
            .lock()
            .unwrap()
            .iter()
            .map(|(partition, checkpoint)| (partition.clone(), checkpoint.offset))
            .collect()
    }

    fn seats(&self) -> Vec<Arc<Seat>> {
        self.seats.lock().unwrap().iter().filter_map(Weak::upgrade).collect()
    }

    async fn share_out(self: Arc<Self>, mut partitions: Vec<Partition>) {
        loop {
            self.unsettled.notified().await;
            let leases: Vec<_> = self.seats().iter().filter_map(|seat| seat.lease.lock().unwrap().clone()).collect();
            leases.iter().for_each(|lease| lease.revoked.cancel());
            for lease in leases {
                lease.released.cancelled().await;
            }
            fastrand::shuffle(&mut partitions);
            let seats = self.seats();
            for (index, seat) in seats.iter().enumerate() {
                let Lease { revoked, lost, released } = seat.lease.lock().unwrap().insert(Lease::default()).clone();
                let partitions = partitions.iter().skip(index).step_by(seats.len()).cloned().collect();
                seat.offers
                    .send(Assignment { partitions, revoked, lost, _release: Box::new(released.drop_guard()) })
                    .ok();
            }
        }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.coordinator.rebalance();
    }
}

#[async_trait]
impl Group for Member {
    async fn assignment(&self) -> Result<Assignment, Failure> {
        Ok(self.offers.lock().await.recv().await.unwrap())
    }

    async fn committed(&self, partitions: &[Partition]) -> Result<Checkpoints, Failure> {
        let mut all = self.coordinator.weather.call(|| self.coordinator.committed.lock().unwrap().clone()).await?;
        all.retain(|partition, _| partitions.contains(partition));
        Ok(all)
    }

    async fn commit(&self, checkpoints: Checkpoints) -> Result<(), Failure> {
        let Coordinator { weather, ledger, overshoot, committed, .. } = &*self.coordinator;
        let generation = self.seat.lease.lock().unwrap().clone();
        let commit = || {
            let current = self.seat.lease.lock().unwrap().as_ref().map(|lease| lease.released.clone());
            if current.is_none() || current != generation.map(|lease| lease.released) {
                return Err(Failure::outage("simulated", "not a member of this generation"));
            }
            for (partition, mut checkpoint) in checkpoints {
                checkpoint.offset.0 += overshoot;
                ledger.lock().unwrap().pass(&partition, checkpoint.offset);
                committed.lock().unwrap().insert(partition, checkpoint);
            }
            Ok(())
        };
        weather.call(commit).await?
    }

    async fn past(&self) -> Result<Past, Failure> {
        Ok(Past::default())
    }

    async fn remember(&self, _partitions: TopicIds) {}
}
