//! A connector in Kafka Connect: the peer, or Debezium's source.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Error, Result, bail, ensure};
use reqwest::{Client, RequestBuilder};
use serde_json::{Value, json};

use super::Running;
use crate::debezium::Feed;
use crate::destinations::Database;
use crate::stack::{PATIENCE, Stack, fresh_name, wait_until};
use crate::usage::Process;

pub struct Connector {
    client: Client,
    worker: String,
    name: String,
    process: Process,
}

impl Connector {
    /// Debezium's JDBC sink. Its worker stays up from trial to trial, and with it what the JVM has compiled.
    pub async fn peer(stack: &Stack, feed: &Feed, replica: &Database) -> Result<Self> {
        stack.start("peer").await?;
        let process = stack.process("peer")?;
        process.forget_peak()?;
        let url = &replica.url;
        let own = json!({
            "topics": feed.topic_names().join(","),
            "connection.url": format!("jdbc:postgresql://{}", &url[url::Position::BeforeHost..]),
            "connection.username": url.username(),
            "connection.password": url.password(),
        });
        Self::create(&stack.peer, process, [stack.json("scripts/stack.d/bench/peer.json")?, own]).await
    }

    /// Debezium's PostgreSQL connector, with the settings that deltafan recommends.
    pub async fn source(stack: &Stack, feed: &Feed, source: &Database) -> Result<Self> {
        stack.start("connect").await?;
        let own = json!({
            "topic.prefix": feed.source,
            "slot.name": fresh_name("bench"),
            "slot.drop.on.stop": "true",
            "signal.enabled.channels": "source",
            "notification.enabled.channels": "log",
            "database.hostname": source.url.host_str(),
            "database.port": source.url.port().map(|port| port.to_string()),
            "database.dbname": source.url.path().trim_start_matches('/'),
        });
        let recommended = stack.json("config/connector.json")?["config"].take();
        Self::create(&stack.connect, stack.process("connect")?, [recommended, own]).await
    }

    async fn create(worker: &str, process: Process, layers: [Value; 2]) -> Result<Self> {
        let client = Client::builder().no_proxy().timeout(PATIENCE).build()?;
        let connector = Self { client, worker: worker.to_owned(), name: fresh_name("bench"), process };
        // An interrupted run on a stack that was kept leaves its connector behind.
        connector.delete_all().await?;
        let config: serde_json::Map<_, _> = layers.iter().filter_map(Value::as_object).flatten().map(owned).collect();
        send(connector.client.put(connector.url(&format!("/{}/config", connector.name))).json(&config)).await?;
        Ok(connector)
    }

    async fn delete_all(&self) -> Result<()> {
        let names: Vec<String> = serde_json::from_str(&send(self.client.get(self.url(""))).await?)?;
        for name in names {
            // Stopping, unlike deleting, shows in the status when the tasks have ended.
            send(self.client.put(self.url(&format!("/{name}/stop")))).await?;
            wait_until("the connector's tasks have ended", async || {
                let status = self.status(&name).await?;
                Ok(status["tasks"].as_array().is_none_or(Vec::is_empty))
            })
            .await?;
            send(self.client.delete(self.url(&format!("/{name}")))).await?;
        }
        Ok(())
    }

    async fn watch(&self) -> Result<Infallible> {
        loop {
            tokio::time::sleep(Duration::from_secs(2)).await;
            let status = self.status(&self.name).await?;
            let tasks = status["tasks"].as_array().into_iter().flatten();
            if let Some(trace) = tasks.chain([&status["connector"]]).find_map(|part| part["trace"].as_str()) {
                let cause = trace.lines().rfind(|line| line.starts_with("Caused by")).or(trace.lines().next());
                bail!("the connector has failed: {}", cause.unwrap_or_default());
            }
        }
    }

    /// Until a connector has a status, the answer is an error object, which has no tasks either.
    async fn status(&self, name: &str) -> Result<Value> {
        Ok(self.client.get(self.url(&format!("/{name}/status"))).send().await?.json().await?)
    }

    fn url(&self, path: &str) -> String {
        format!("{}/connectors{path}", self.worker)
    }
}

impl Running for Connector {
    fn process(&self) -> Process {
        self.process
    }

    async fn failure(&mut self) -> Error {
        let Err(error) = self.watch().await;
        error
    }

    async fn stop(self) -> Result<()> {
        self.delete_all().await
    }
}

fn owned((key, value): (&String, &Value)) -> (String, Value) {
    (key.clone(), value.clone())
}

async fn send(request: RequestBuilder) -> Result<String> {
    let response = request.send().await.context("Connect does not answer")?;
    let (status, body) = (response.status(), response.text().await?);
    ensure!(status.is_success(), "Connect has answered {status}: {body}");
    Ok(body)
}
