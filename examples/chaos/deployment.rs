//! The running pipeline: two deltafan processes, a relay on each of their links, and what is at both ends.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use reqwest::Url;
use tokio::process::Command;

use crate::arrivals::Arrivals;
use crate::database::{Database, Versions};
use crate::process::Process;
use crate::relay::Relay;
use crate::{Result, cluster, config_file, eventually, receivers, variable};

const ANY_PORT: &str = "127.0.0.1:0";

#[derive(Clone, Copy, Debug)]
pub enum Link {
    Kafka,
    Replica,
    RabbitMq,
    Webhook,
}

pub struct Deployment {
    pub source: Database,
    pub replica: Database,
    pub streams: [(&'static str, Arrivals); 2],
    pub processes: Vec<Process>,
    /// In the order of [`Link`].
    relays: [Vec<Relay>; 4],
    /// What `deltafan.toml` takes from the environment.
    addresses: [(&'static str, String); 4],
    deltafan: PathBuf,
    pub logs: PathBuf,
}

impl Deployment {
    pub async fn start_all(deltafan: &Path, logs: &Path) -> Result<Self> {
        let (replica_url, amqp_url) = (variable("REPLICA_URL")?, variable("AMQP_URL")?);
        let (webhook_address, at_webhook) = receivers::webhook().await?;
        let (base, mut kafka) = (variable("KAFKA_RELAY_BASE")?.parse::<u16>()?, Vec::new());
        for port in (base..).step_by(2).take(cluster::STACKS.len()) {
            kafka.push(Relay::start(&format!("127.0.0.1:{port}"), (Ipv4Addr::LOCALHOST, port + 1).into()).await?);
        }
        let brokers: Vec<_> = kafka.iter().map(|relay| relay.address.to_string()).collect();
        let (replica, relayed_replica) = relay_to(&replica_url).await?;
        let (rabbitmq, relayed_amqp) = relay_to(&amqp_url).await?;
        let (webhook, relayed_webhook) = relay_to(&format!("http://{webhook_address}/")).await?;
        let mut deployment = Self {
            source: Database { url: variable("POSTGRES_URL")? },
            replica: Database { url: replica_url },
            streams: [("the queue", receivers::queue(amqp_url)), ("the webhook", at_webhook)],
            processes: Vec::new(),
            addresses: [
                ("KAFKA_BROKERS", brokers.join(",")),
                ("REPLICA_URL", relayed_replica),
                ("AMQP_URL", relayed_amqp),
                ("WEBHOOK_URL", relayed_webhook),
            ],
            relays: [kafka, vec![replica], vec![rabbitmq], vec![webhook]],
            deltafan: deltafan.into(),
            logs: logs.into(),
        };
        for (name, instance_id) in [("deltafan-0", "static"), ("deltafan-1", "")] {
            let mut command = deployment.command(&["run"]);
            command.env("INSTANCE_ID", instance_id);
            deployment.processes.push(Process::start(name, command, logs)?);
        }
        Ok(deployment)
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.deltafan);
        command.args(arguments).arg("--config").arg(config_file("deltafan.toml"));
        command.envs(self.addresses.clone()).env("INSTANCE_ID", "");
        command
    }

    pub fn replay_command(&self) -> Command {
        self.command(&["dead-letters", "replay", "--all"])
    }

    pub fn relays(&self, link: Link) -> &[Relay] {
        &self.relays[link as usize]
    }

    /// Waits until every sink has all that the source has now.
    pub async fn await_flow(&self) -> Result {
        let goal = self.source.versions().await?;
        for (name, arrivals) in &self.streams {
            let caught_up = eventually(&format!("{name} has caught up"), async || {
                expect_reached(&arrivals.received().versions, &goal)
            })
            .await;
            arrivals.received().expect_in_order().map_err(|violation| format!("at {name}, {violation}"))?;
            caught_up?;
        }
        eventually("the replica has caught up", async || expect_reached(&self.replica.versions().await?, &goal)).await
    }
}

fn expect_reached(versions: &Versions, goal: &Versions) -> Result {
    match goal.iter().find(|(row, version)| versions.get(row) < Some(version)) {
        None => Ok(()),
        Some(((table, number), version)) => Err(format!("it lacks version {version} of {table} {number}").into()),
    }
}

/// A relay to a service on loopback, and the URL that leads through it.
async fn relay_to(url: &str) -> Result<(Relay, String)> {
    let mut url = Url::parse(url)?;
    let target = SocketAddr::from((Ipv4Addr::LOCALHOST, url.port().ok_or("a service's URL has no port")?));
    let relay = Relay::start(ANY_PORT, target).await?;
    url.set_port(Some(relay.address.port())).map_err(|()| "a service's URL has no host")?;
    Ok((relay, url.into()))
}
