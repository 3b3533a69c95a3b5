//! A broker with TLS, SASL, an authorizer and a topic policy. Tests that overlap share one, and the last of them stops
//! it.

use std::fs::{self, File};
use std::net::TcpListener;
use std::process::{Child, Command};
use std::sync::{Arc, Weak};
use std::time::Duration;

use deltafan_testkit::CertificateAuthority;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::{Consumer, StreamConsumer};
use rdkafka::message::Headers;
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use tempfile::TempDir;
use tokio::sync::Mutex;

use crate::support::kafka::{Record, java, java_with};
use crate::support::pipeline::Pipeline;
use crate::support::receiver::Receiver;
use crate::support::records::Table;
use crate::support::{MAX_WAIT, eventually, service};

/// Every user's at the start.
pub const PASSWORD: &str = "kafka-password-4f1c";

const SETTINGS: &str =
    concat!(include_str!("../../../scripts/stack.d/kafka.properties"), include_str!("broker.properties"));

pub struct Broker {
    pub authority: CertificateAuthority,
    /// It demands a client certificate.
    pub tls_address: String,
    pub sasl_address: String,
    /// OAUTHBEARER without TLS.
    pub plain_sasl_address: String,
    admin_address: String,
    process: Child,
    folder: TempDir,
}

impl Broker {
    pub async fn shared() -> Arc<Self> {
        static RUNNING: Mutex<Weak<Broker>> = Mutex::const_new(Weak::new());
        let mut running = RUNNING.lock().await;
        if let Some(broker) = running.upgrade() {
            return broker;
        }
        let broker = Arc::new(Self::start().await);
        *running = Arc::downgrade(&broker);
        broker
    }

    async fn start() -> Self {
        let (folder, authority) = (TempDir::new().unwrap(), CertificateAuthority::new("the cluster's authority"));
        let reserved = [(); 5].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [admin, controller, tls, sasl, plain_sasl] = reserved.each_ref().map(|port| port.local_addr().unwrap());
        let values = [
            ("@KAFKA_PORT@", admin.port().to_string()),
            ("@CONTROLLER_PORT@", controller.port().to_string()),
            ("@TLS_PORT@", tls.port().to_string()),
            ("@SASL_PORT@", sasl.port().to_string()),
            ("@PLAIN_SASL_PORT@", plain_sasl.port().to_string()),
            ("@DATA@", folder.path().display().to_string()),
            ("@IDENTITY@", authority.issue_bundle("127.0.0.1").display().to_string()),
            ("@CA@", authority.file.display().to_string()),
            ("@PASSWORD@", PASSWORD.into()),
        ];
        let [settings, log] = ["kafka.properties", "kafka.log"].map(|name| folder.path().join(name));
        fs::write(&settings, values.iter().fold(SETTINGS.to_owned(), |text, (name, value)| text.replace(name, value)))
            .unwrap();

        let mut format = java_with(folder.path(), "kafka.tools.StorageTool");
        format.args(["format", "--cluster-id", "ZGVsdGFmYW4tc2VjdXJlZA", "--config"]).arg(&settings);
        for (bits, user) in [(256, "trusted"), (512, "trusted"), (512, "rotating")] {
            format.arg("--add-scram").arg(format!("SCRAM-SHA-{bits}=[name={user},password={PASSWORD}]"));
        }
        let mut compile = Command::new("javac");
        compile.args([
            "-J-XX:TieredStopAtLevel=1",
            "-proc:none",
            "-Xlint:all,-path",
            "-Werror",
            "-cp",
            &service("KAFKA_CLASSPATH"),
            "-d",
        ]);
        compile
            .arg(folder.path())
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/real_kafka/security/HostedPolicy.java"));
        succeed(compile).await;
        succeed(format).await;

        let output = File::create(&log).unwrap();
        drop(reserved);
        let mut broker = Self {
            process: java_with(folder.path(), "kafka.Kafka")
                .arg(&settings)
                .stdout(output.try_clone().unwrap())
                .stderr(output)
                .spawn()
                .unwrap(),
            authority,
            tls_address: tls.to_string(),
            sasl_address: sasl.to_string(),
            plain_sasl_address: plain_sasl.to_string(),
            admin_address: admin.to_string(),
            folder,
        };
        eventually("the broker has started", async || {
            let log = fs::read_to_string(&log).unwrap();
            assert!(broker.process.try_wait().unwrap().is_none(), "the broker has ended:\n{log}");
            log.contains("Kafka Server started")
        })
        .await;
        // A cold JVM on a busy machine takes longer over its first handshakes than deltafan waits for an answer.
        let receiver = Receiver::up();
        let first = broker.pipeline("PLAIN", "trusted", PASSWORD).with_sink("erp", "webhook", &receiver.url);
        eventually("the broker takes logins", async || first.command(&["check"]).await.stdout.contains("connected to"))
            .await;
        broker
    }

    /// A pipeline that logs in with SASL over TLS.
    pub fn pipeline(&self, mechanism: &str, user: &str, password: &str) -> Pipeline {
        self.with_sasl(&format!(
            "sasl.mechanism = '{mechanism}'\nsasl.username = '{user}'\nsasl.password = '{password}'"
        ))
    }

    pub fn with_sasl(&self, login: &str) -> Pipeline {
        let trust = format!("security.protocol = 'SASL_SSL'\nssl.ca.location = {:?}", self.authority.file);
        pipeline_at(&self.sasl_address, &format!("{trust}\n{login}"))
    }

    /// The first file of a topic's first partition, as the producers sent it.
    pub fn segment(&self, topic: &str) -> Vec<u8> {
        fs::read(self.folder.path().join(format!("kafka/{topic}-0/00000000000000000000.log"))).unwrap()
    }

    /// A table whose topic is on this broker.
    pub async fn table(&self, pipeline: &Pipeline) -> Table {
        let table = Table::new(pipeline, "payments", 1).await;
        self.create_topic(&table.topic).await;
        table
    }

    pub async fn create_topic(&self, name: &str) {
        self.create_topic_with(name, &[]).await;
    }

    pub async fn create_topic_with(&self, name: &str, properties: &[(&str, &str)]) {
        let admin: AdminClient<_> = self.client().create().unwrap();
        let topic = NewTopic { config: properties.into(), ..NewTopic::new(name, 1, TopicReplication::Fixed(1)) };
        admin.create_topics([&topic], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
        let served = async || admin.inner().fetch_watermarks(name, 0, Duration::from_secs(5)).is_ok();
        eventually("the topic is served", served).await;
    }

    pub async fn produce(&self, record: Record) {
        let mut config = self.client();
        let producer: FutureProducer =
            config.set("message.max.bytes", "50000000").set("compression.type", "lz4").create().unwrap();
        let (key, payload) = (record.key.as_deref(), record.value.as_deref());
        producer.send(FutureRecord { key, payload, ..FutureRecord::to(&record.topic) }, MAX_WAIT).await.unwrap();
    }

    /// The values of the headers of the pipeline's first dead letter, one a line.
    pub async fn letter_headers(&self, pipeline: &Pipeline) -> String {
        let consumer: StreamConsumer = self.client().set("group.id", "test-reader").create().unwrap();
        let mut start = TopicPartitionList::new();
        start.add_partition_offset(&format!("{}.dead-letter", pipeline.name), 0, Offset::Beginning).unwrap();
        consumer.assign(&start).unwrap();
        let letter = tokio::time::timeout(MAX_WAIT, consumer.recv()).await.expect("a dead letter").unwrap();
        let values = letter.headers().unwrap().iter().filter_map(|header| header.value);
        values.map(String::from_utf8_lossy).collect::<Vec<_>>().join("\n")
    }

    /// Runs one of Kafka's tools as an administrator.
    pub async fn administer(&self, class: &str, arguments: &[&str]) {
        let mut tool = java(class);
        tool.args(["--bootstrap-server", &self.admin_address]).args(arguments);
        succeed(tool).await;
    }

    fn client(&self) -> ClientConfig {
        ClientConfig::new().set("bootstrap.servers", &self.admin_address).clone()
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).ok();
    }
}

/// A pipeline on another cluster than the stack's.
pub fn pipeline_at(address: &str, properties: &str) -> Pipeline {
    let mut pipeline = Pipeline::new();
    pipeline.config = pipeline.config.replace(&service("KAFKA_BROKERS"), address);
    pipeline.with(format!("[kafka.properties]\n{properties}"))
}

async fn succeed(command: Command) {
    let mut command = tokio::process::Command::from(command);
    let output = tokio::time::timeout(MAX_WAIT, command.kill_on_drop(true).output()).await.unwrap().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
}
