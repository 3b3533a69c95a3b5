//! A cluster of the tests' own, whose brokers may be stopped and whose log cleaner is quick.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, AlterConfig, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::BaseConsumer;
use tempfile::TempDir;
use tokio::sync::Mutex;

use crate::support::kafka::{self, Record, java};
use crate::support::pipeline::Pipeline;
use crate::support::{eventually, service};

const SETTINGS: &str =
    concat!(include_str!("../../../scripts/stack.d/kafka.properties"), include_str!("cluster.properties"));
const TIMEOUT: Duration = Duration::from_secs(5);

/// Node 0 is also the controller and holds the groups' offsets, so it has to stay up.
pub struct Cluster {
    nodes: Vec<Node>,
}

struct Node {
    address: SocketAddr,
    process: Option<Child>,
    folder: TempDir,
}

/// Where a topic's first partition is.
#[derive(Default)]
pub struct Placement {
    pub leader: i32,
    pub replicas: usize,
    pub in_sync: usize,
}

impl Cluster {
    /// One broker. Tests that overlap share it, and the last of them stops it.
    pub async fn shared() -> Arc<Self> {
        static RUNNING: Mutex<Weak<Cluster>> = Mutex::const_new(Weak::new());
        let mut running = RUNNING.lock().await;
        if let Some(cluster) = running.upgrade() {
            return cluster;
        }
        let cluster = Arc::new(Self::of(1).await);
        *running = Arc::downgrade(&cluster);
        cluster
    }

    pub async fn of(brokers: usize) -> Self {
        let reserved: Vec<_> = (0..=brokers).map(|_| TcpListener::bind("127.0.0.1:0").unwrap()).collect();
        let mut addresses: Vec<_> = reserved.iter().map(|port| port.local_addr().unwrap()).collect();
        let controller = addresses.pop().unwrap();
        let nodes = addresses.into_iter().enumerate().map(|(id, address)| Node::new(id, address, controller));
        let mut cluster = Self { nodes: nodes.collect() };
        drop(reserved);
        cluster.nodes.iter_mut().for_each(Node::spawn);
        for node in &mut cluster.nodes {
            node.wait_until_started().await;
        }
        cluster.create_topic("__consumer_offsets", &[0], &[("cleanup.policy", "compact")]).await;
        cluster
    }

    pub async fn start(&mut self, node: usize) {
        self.nodes[node].spawn();
        self.nodes[node].wait_until_started().await;
    }

    /// A controlled shutdown, in which the node hands its partitions to replicas that are in sync.
    pub async fn stop(&mut self, node: usize) {
        let slot = &mut self.nodes[node].process;
        let process = slot.as_mut().unwrap();
        assert!(Command::new("sh").args(["-c", &format!("kill {}", process.id())]).status().unwrap().success());
        eventually("the broker has stopped", async || process.try_wait().unwrap().is_some()).await;
        *slot = None;
    }

    pub fn pipeline(&self) -> Pipeline {
        let mut pipeline = Pipeline::new();
        pipeline.config = pipeline.config.replace(&service("KAFKA_BROKERS"), &self.nodes[0].address.to_string());
        pipeline
    }

    pub fn client(&self) -> ClientConfig {
        ClientConfig::new().set("bootstrap.servers", self.nodes[0].address.to_string()).clone()
    }

    pub fn consumer(&self, group: &str) -> BaseConsumer {
        self.client().set("group.id", group).set("enable.auto.commit", "false").create().unwrap()
    }

    pub fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.client().create().unwrap()
    }

    /// It has one partition, which the first of the replicas leads.
    pub async fn create_topic(&self, name: &str, replicas: &[i32], properties: &[(&str, &str)]) {
        let (admin, assignment) = (self.admin(), [replicas]);
        let mut topic = NewTopic::new(name, 1, TopicReplication::Variable(&assignment));
        topic.config = properties.to_vec();
        eventually("the topic is created", async || {
            admin.create_topics([&topic], &AdminOptions::new()).await.unwrap()[0].is_ok()
        })
        .await;
        eventually("the topic is served", async || admin.inner().fetch_watermarks(name, 0, TIMEOUT).is_ok()).await;
    }

    /// For a topic on node 0.
    pub async fn remake_topic(&self, name: &str) {
        self.admin().delete_topics(&[name], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
        eventually("the broker has dropped the topic", async || !self.log_folder(name).exists()).await;
        self.create_topic(name, &[0], &[]).await;
    }

    /// Replaces all of the topic's own properties.
    pub async fn configure(&self, topic: &str, properties: &[(&str, &str)]) {
        let mut change = AlterConfig::new(ResourceSpecifier::Topic(topic));
        change.entries = properties.iter().copied().collect();
        self.admin().alter_configs([&change], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
    }

    pub async fn produce(&self, records: &[Record]) {
        kafka::produce_with(self.client(), records, SystemTime::now()).await;
    }

    pub fn placement(&self, topic: &str) -> Placement {
        let metadata = self.admin().inner().fetch_metadata(Some(topic), TIMEOUT);
        let partition = metadata.as_ref().ok().and_then(|metadata| metadata.topics()[0].partitions().first());
        partition.map_or_else(Placement::default, |partition| Placement {
            leader: partition.leader(),
            replicas: partition.replicas().len(),
            in_sync: partition.isr().len(),
        })
    }

    /// The id of a topic on node 0, in hexadecimal. The broker writes it down a moment after it has made the topic.
    pub async fn topic_id(&self, topic: &str) -> String {
        let file = self.log_folder(topic).join("partition.metadata");
        eventually("the topic's id is on disk", async || file.exists()).await;
        let metadata = fs::read_to_string(file).unwrap();
        hex::encode(URL_SAFE_NO_PAD.decode(metadata.split_once("topic_id: ").unwrap().1.trim()).unwrap())
    }

    fn log_folder(&self, topic: &str) -> PathBuf {
        self.nodes[0].folder.path().join(format!("kafka/{topic}-0"))
    }
}

impl Node {
    fn new(id: usize, address: SocketAddr, controller: SocketAddr) -> Self {
        let folder = TempDir::new().unwrap();
        let (roles, listeners) = match id {
            0 => ("broker,controller", format!("PLAINTEXT://{address},CONTROLLER://{controller}")),
            _ => ("broker", format!("PLAINTEXT://{address}")),
        };
        let values = [
            ("voters=1@", "voters=0@".into()),
            ("@KAFKA_PORT@", address.port().to_string()),
            ("@CONTROLLER_PORT@", controller.port().to_string()),
            ("@DATA@", folder.path().display().to_string()),
            ("@ROLES@", roles.into()),
            ("@NODE@", id.to_string()),
            ("@LISTENERS@", listeners),
        ];
        let settings = values.iter().fold(SETTINGS.to_owned(), |text, (name, value)| text.replace(name, value));
        fs::write(folder.path().join("kafka.properties"), settings).unwrap();
        // All that `kafka-storage format` has to write, without a JVM of its own.
        fs::create_dir(folder.path().join("kafka")).unwrap();
        let identity = format!("version=1\ncluster.id=ZGVsdGFmYW4tcHJpdmF0ZQ\nnode.id={id}\n");
        fs::write(folder.path().join("kafka/meta.properties"), identity).unwrap();
        Self { address, process: None, folder }
    }

    fn spawn(&mut self) {
        let log = File::create(self.folder.path().join("kafka.log")).unwrap();
        let mut broker = java("kafka.Kafka");
        broker.arg(self.folder.path().join("kafka.properties")).stdout(log.try_clone().unwrap()).stderr(log);
        self.process = Some(broker.spawn().unwrap());
    }

    async fn wait_until_started(&mut self) {
        eventually("the broker has started", async || {
            let log = fs::read_to_string(self.folder.path().join("kafka.log")).unwrap();
            assert!(self.process.as_mut().unwrap().try_wait().unwrap().is_none(), "the broker has ended:\n{log}");
            log.contains("Kafka Server started")
        })
        .await;
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if let Some(process) = &mut self.process {
            process.kill().and_then(|()| process.wait()).ok();
        }
    }
}
