//! The faults, and their seeded order.

use std::fmt;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use tokio::task::block_in_place;
use tokio::time::sleep;

use crate::deployment::{Deployment, Link};
use crate::process::stack;
use crate::relay::AfterHang;
use crate::{Result, cluster, eventually};

#[derive(Clone, Copy)]
pub enum Fault {
    /// kill -9 of one of the two processes, which is then started again.
    Kill(usize),
    /// SIGSTOP past the session timeout. The process wakes believing that its partitions are still its own.
    Freeze(usize),
    Restart(Service),
    /// A stop without warning. Connect then sends its last changes again.
    Crash(Service),
    Hang(Link),
    /// kill -9 of the broker that leads this topic's first partition. It stays away for a while.
    LoseLeader(&'static str),
}

/// The leader of its one partition is the coordinator of every group.
const OFFSETS: &str = "__consumer_offsets";
const ACCOUNTS: &str = "source.public.pgbench_accounts";

#[derive(Clone, Copy, Debug)]
pub enum Service {
    Kafka,
    Connect,
    Replica,
    RabbitMq,
}

pub const KINDS: [Fault; 16] = [
    Fault::Kill(0),
    Fault::Kill(1),
    Fault::Freeze(0),
    Fault::Freeze(1),
    Fault::Restart(Service::Kafka),
    Fault::Restart(Service::Connect),
    Fault::Restart(Service::Replica),
    Fault::Restart(Service::RabbitMq),
    Fault::Crash(Service::Connect),
    Fault::Crash(Service::Replica),
    Fault::Hang(Link::Kafka),
    Fault::Hang(Link::Replica),
    Fault::Hang(Link::RabbitMq),
    Fault::Hang(Link::Webhook),
    Fault::LoseLeader(ACCOUNTS),
    Fault::LoseLeader(OFFSETS),
];

pub struct Step {
    pub pause: Duration,
    fault: Fault,
    /// Of a freeze, a hang or a broker's absence. It outlasts the session timeout and the sinks' timeouts.
    length: Duration,
    after_hang: AfterHang,
    /// Faults that all came during a recovery would find nothing in flight, so only some do.
    pub awaits_recovery: bool,
}

/// Every kind comes once before any comes again.
pub fn plan(count: usize, seed: u64) -> Vec<Step> {
    let mut rng = Rng::with_seed(seed);
    let mut steps = Vec::new();
    while steps.len() < count {
        let mut round = KINDS;
        rng.shuffle(&mut round);
        steps.extend(round.map(|fault| Step {
            pause: Duration::from_millis(rng.u64(200..2_000)),
            fault,
            length: Duration::from_secs(rng.u64(8..=10)),
            after_hang: if rng.bool() { AfterHang::Resume } else { AfterHang::StaySilent },
            awaits_recovery: rng.u8(..3) == 0,
        }));
    }
    steps.truncate(count);
    steps
}

impl Step {
    /// Returns when the cause is gone.
    pub async fn inject(&self, deployment: &mut Deployment) -> Result {
        match self.fault {
            Fault::Kill(which) => deployment.processes[which].kill_and_start().await,
            Fault::Freeze(which) => {
                deployment.processes[which].signal("STOP").await?;
                sleep(self.length).await;
                deployment.processes[which].signal("CONT").await
            }
            Fault::Restart(service) => service.control("restart").await,
            Fault::Crash(service) => {
                // A connector that has yet to start has nothing to send again.
                eventually("Debezium streams", async || deployment.source.expect_streaming().await).await?;
                service.control("crash").await?;
                service.control("start").await
            }
            Fault::Hang(link) => {
                join_all(deployment.relays(link).iter().map(|relay| relay.hang(self.length, self.after_hang))).await;
                Ok(())
            }
            Fault::LoseLeader(topic) => {
                let broker = leader_of(topic).await?;
                stack(broker, "crash", "kafka").await?;
                sleep(self.length).await;
                stack(broker, "start", "kafka").await
            }
        }
    }
}

impl Service {
    async fn control(self, verb: &str) -> Result {
        match self {
            Self::Kafka => stack(leader_of("source.public.documents").await?, verb, "kafka").await,
            Self::Connect => stack("chaos", verb, "connect").await,
            Self::RabbitMq => stack("chaos", verb, "rabbitmq").await,
            Self::Replica => stack("chaos-replica", verb, "postgres").await,
        }
    }
}

/// An earlier fault may have left the partition without one.
async fn leader_of(topic: &str) -> Result<&'static str> {
    let mut leader = "";
    eventually("there is a leader", async || block_in_place(|| cluster::leader_of(topic)).map(|it| leader = it))
        .await?;
    Ok(leader)
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let length = self.length;
        match (self.fault, self.after_hang) {
            (Fault::Kill(which), _) => write!(f, "kill -9 of deltafan-{which}"),
            (Fault::Freeze(which), _) => write!(f, "SIGSTOP of deltafan-{which} for {length:?}"),
            (Fault::Restart(service), _) => write!(f, "restart of {service:?}"),
            (Fault::Crash(service), _) => write!(f, "crash of {service:?}"),
            (Fault::LoseLeader(OFFSETS), _) => write!(f, "loss of the groups' coordinator for {length:?}"),
            (Fault::LoseLeader(topic), _) => write!(f, "loss of the leader of {topic}[0] for {length:?}"),
            (Fault::Hang(link), AfterHang::Resume) => write!(f, "connections to {link:?} hang for {length:?}"),
            (Fault::Hang(link), AfterHang::StaySilent) => {
                write!(f, "connections to {link:?} go silent, and new ones work after {length:?}")
            }
        }
    }
}
