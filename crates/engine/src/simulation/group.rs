//! A consumer group: it shares out the partitions, and keeps the offsets.

use std::sync::{Arc, Mutex, Weak};

use async_trait::async_trait;
use deltafan_core::{Failure, Partition};
use tokio::sync::{Notify, mpsc};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::checker::Checker;
use super::faults::{Faults, millis};
use crate::ports::{Assignment, Checkpoints, Group, GroupHistory, Offsets, TopicIds};

pub struct Coordinator {
    faults: Arc<Faults>,
    checker: Arc<Mutex<Checker>>,
    overshoot: i64,
    committed: Mutex<Checkpoints>,
    memberships: Mutex<Vec<Weak<Membership>>>,
    rebalance_due: Notify,
}

/// What the coordinator knows of a member.
struct Membership {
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
    membership: Arc<Membership>,
    offers: tokio::sync::Mutex<mpsc::UnboundedReceiver<Assignment>>,
}

impl Coordinator {
    pub fn start(
        partitions: Vec<Partition>,
        faults: Arc<Faults>,
        checker: Arc<Mutex<Checker>>,
        overshoot: i64,
    ) -> Arc<Self> {
        let (committed, memberships) = Default::default();
        let coordinator =
            Arc::new(Self { faults, checker, overshoot, committed, memberships, rebalance_due: Notify::new() });
        tokio::spawn(coordinator.clone().share_out(partitions));
        coordinator
    }

    pub fn member(self: &Arc<Self>) -> Member {
        let (offers, offered) = mpsc::unbounded_channel();
        let membership = Arc::new(Membership { offers, lease: Mutex::default() });
        self.memberships.lock().unwrap().push(Arc::downgrade(&membership));
        self.rebalance();
        Member { coordinator: self.clone(), membership, offers: offered.into() }
    }

    pub fn rebalance(&self) {
        self.rebalance_due.notify_one();
    }

    /// Gives a member's partitions away at once. It goes on working, and hears of it only later.
    pub fn expel_a_member(self: &Arc<Self>) {
        let Some(membership) = fastrand::choice(self.memberships()) else { return };
        let Some(lease) = membership.lease.lock().unwrap().take() else { return };
        let (membership, coordinator) = (Arc::downgrade(&membership), self.clone());
        self.memberships.lock().unwrap().retain(|other| !other.ptr_eq(&membership));
        tokio::spawn(async move {
            sleep(millis(0..5_000)).await;
            lease.revoked.cancel();
            lease.lost.cancel();
            lease.released.cancelled().await;
            coordinator.memberships.lock().unwrap().push(membership);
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

    pub fn committed(&self, partitions: &[Partition]) -> Checkpoints {
        let mut committed = self.committed.lock().unwrap().clone();
        committed.retain(|partition, _| partitions.contains(partition));
        committed
    }

    pub fn has_members(&self) -> bool {
        !self.memberships().is_empty()
    }

    fn memberships(&self) -> Vec<Arc<Membership>> {
        self.memberships.lock().unwrap().iter().filter_map(Weak::upgrade).collect()
    }

    async fn share_out(self: Arc<Self>, mut partitions: Vec<Partition>) {
        loop {
            self.rebalance_due.notified().await;
            let leases: Vec<_> =
                self.memberships().iter().filter_map(|membership| membership.lease.lock().unwrap().clone()).collect();
            leases.iter().for_each(|lease| lease.revoked.cancel());
            for lease in leases {
                lease.released.cancelled().await;
            }
            fastrand::shuffle(&mut partitions);
            let memberships = self.memberships();
            for (index, membership) in memberships.iter().enumerate() {
                let Lease { revoked, lost, released } =
                    membership.lease.lock().unwrap().insert(Lease::default()).clone();
                let partitions = partitions.iter().skip(index).step_by(memberships.len()).cloned().collect();
                membership
                    .offers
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
        self.coordinator.faults.call(|| self.coordinator.committed(partitions)).await
    }

    async fn commit(&self, checkpoints: Checkpoints) -> Result<(), Failure> {
        let Coordinator { faults, checker, overshoot, committed, .. } = &*self.coordinator;
        let generation = self.membership.lease.lock().unwrap().clone();
        let commit = || {
            let current = self.membership.lease.lock().unwrap().as_ref().map(|lease| lease.released.clone());
            if current.is_none() || current != generation.map(|lease| lease.released) {
                return Err(Failure::outage("simulated", "not a member of this generation"));
            }
            for (partition, mut checkpoint) in checkpoints {
                checkpoint.offset.0 += overshoot;
                checker.lock().unwrap().pass(&partition, checkpoint.offset);
                committed.lock().unwrap().insert(partition, checkpoint);
            }
            Ok(())
        };
        faults.call(commit).await?
    }

    async fn history(&self) -> Result<GroupHistory, Failure> {
        Ok(GroupHistory::default())
    }

    async fn remember(&self, _partitions: TopicIds) {}
}
