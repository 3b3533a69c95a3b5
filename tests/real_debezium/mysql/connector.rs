//! Debezium's MariaDB or MySQL connector, in the worker that the stack keeps for it.

use std::process::Command;

use reqwest::{Client, Method};
use serde_json::{Value, json};

use super::server::{Flavour, SourceServers};
use crate::support::{clean_up, eventually, service};

pub struct Connector {
    flavour: Flavour,
    url: String,
}

impl Connector {
    pub async fn start(source: &SourceServers) -> Self {
        let url = format!("{}connectors/{}", source.flavour.url("CONNECT_URL"), source.name);
        let connector = Self { flavour: source.flavour, url };
        connector.configure(source).await;
        // What is written after the snapshot has begun is streamed.
        let has_begun = async || {
            let topics = connector.try_call(Method::GET, "topics", None).await.unwrap_or_default();
            topics[&source.name]["topics"].as_array().is_some_and(|topics| !topics.is_empty())
        };
        eventually("the connector has sent a row", has_begun).await;
        connector
    }

    /// Points it at the source's primary.
    pub async fn configure(&self, SourceServers { name, primary, .. }: &SourceServers) {
        let config = json!({
            "connector.class": match self.flavour {
                Flavour::Mariadb => "io.debezium.connector.mariadb.MariaDbConnector",
                Flavour::Mysql => "io.debezium.connector.mysql.MySqlConnector",
            },
            "database.hostname": primary.host_str(),
            "database.port": primary.port().unwrap().to_string(),
            "database.user": primary.username(),
            "database.password": primary.password(),
            "database.server.id": fastrand::u32(100_000..1 << 31).to_string(),
            "database.include.list": name,
            "topic.prefix": name,
            "topic.creation.default.partitions": "1",
            "topic.creation.default.replication.factor": "-1",
            "schema.history.internal.kafka.bootstrap.servers": service("KAFKA_BROKERS"),
            "schema.history.internal.kafka.topic": format!("history-{name}"),
            "schema.history.internal.store.only.captured.databases.ddl": "true",
            "include.schema.changes": "false",
            "provide.transaction.metadata": "true",
            "poll.interval.ms": "50",
            "bigint.unsigned.handling.mode": "precise",
            "column.propagate.source.type": ".*",
            "value.converter": "org.apache.kafka.connect.json.JsonConverter",
            "value.converter.replace.null.with.default": "false",
            "producer.override.enable.idempotence": "true",
        });
        self.call(Method::PUT, "config", Some(&config)).await;
    }

    pub async fn stop(&self) {
        self.call(Method::PUT, "stop", None).await;
        let is_stopped = async || {
            let status = self.call(Method::GET, "status", None).await;
            status["connector"]["state"] == "STOPPED" && status["tasks"] == json!([])
        };
        eventually("the connector has stopped", is_stopped).await;
    }

    pub async fn resume(&self) {
        self.call(Method::PUT, "resume", None).await;
    }

    /// Kills the worker, and starts it again.
    pub fn crash(&self) {
        for action in ["crash", "start"] {
            let mut stack = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/stack"));
            assert!(stack.args([action, &format!("{}-connect", self.flavour.name())]).status().unwrap().success());
        }
    }

    pub async fn offsets(&self) -> Value {
        self.call(Method::GET, "offsets", None).await
    }

    pub async fn set_offsets(&self, offsets: &Value) {
        self.call(Method::PATCH, "offsets", Some(offsets)).await;
    }

    /// A worker refuses requests while it rebalances.
    async fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Value {
        let mut answer = None;
        eventually(&format!("Connect takes {method} {path}"), async || {
            answer = self.try_call(method.clone(), path, body).await;
            answer.is_some()
        })
        .await;
        answer.unwrap()
    }

    async fn try_call(&self, method: Method, path: &str, body: Option<&Value>) -> Option<Value> {
        let request = Client::new().request(method, format!("{}/{path}", self.url));
        let response = body.into_iter().fold(request, |request, body| request.json(body)).send().await.ok()?;
        Some(response.error_for_status().ok()?.json().await.unwrap_or_default())
    }
}

impl Drop for Connector {
    fn drop(&mut self) {
        let has_failed = std::thread::panicking();
        clean_up(async || {
            if has_failed {
                eprintln!("the connector's status: {:?}", self.try_call(Method::GET, "status", None).await);
            }
            Client::new().delete(&self.url).send().await.unwrap();
        });
    }
}
