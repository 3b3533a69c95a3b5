//! A real Debezium connector of a test's own.

use serde_json::{Value, json};

use super::database::Database;
use super::pipeline::Pipeline;
use super::{clean_up, eventually, service};

/// Declare it after its database, so that it is dropped first.
pub struct Connector<'a> {
    url: String,
    name: String,
    source: &'a Database,
}

impl<'a> Connector<'a> {
    /// Starts the demo's connector on `source`, with `settings` over its own, and waits until it streams.
    pub async fn start(pipeline: &Pipeline, source: &'a Database, settings: &[(&str, &str)]) -> Self {
        Self::start_on(&service("CONNECT_URL"), pipeline, source, settings).await
    }

    /// The same, on the Connect worker at this URL.
    pub async fn start_on(worker: &str, pipeline: &Pipeline, source: &'a Database, settings: &[(&str, &str)]) -> Self {
        let definition: Value = serde_json::from_str(include_str!("../../config/connector.json")).unwrap();
        let mut config = definition.get("config").unwrap_or(&definition).clone();
        let (name, url) = (pipeline.name.as_str(), reqwest::Url::parse(&source.url).unwrap());
        let port = url.port().unwrap().to_string();
        let own = [
            ("name", name),
            ("topic.prefix", name),
            ("slot.name", name),
            ("database.hostname", url.host_str().unwrap()),
            ("database.port", &port),
            ("database.user", url.username()),
            ("database.password", url.password().unwrap()),
            ("database.dbname", &source.name),
            ("table.include.list", ".*"),
            ("signal.kafka.bootstrap.servers", &service("KAFKA_BROKERS")),
            ("signal.kafka.topic", &format!("{name}-signals")),
            ("notification.sink.topic.name", &format!("{name}-notifications")),
        ];
        for (key, value) in own.iter().chain(settings) {
            config[key] = json!(value);
        }
        let connector = Self { url: format!("{worker}/connectors/{name}"), name: name.into(), source };
        let response =
            reqwest::Client::new().put(format!("{}/config", connector.url)).json(&config).send().await.unwrap();
        assert!(response.status().is_success(), "{}", response.text().await.unwrap());
        // The slot is also in use while it is being created, but only a streaming connector has a replication state.
        let streaming = format!(
            "select count(*) from pg_replication_slots join pg_stat_replication on pid = active_pid \
             where slot_name = '{name}' and state = 'streaming'"
        );
        source.wait_for(&streaming, "1").await;
        connector
    }

    /// A paused connector still reads its slot, but sends nothing.
    pub async fn set_paused(&self, is_paused: bool) {
        let (action, state) = if is_paused { ("pause", "PAUSED") } else { ("resume", "RUNNING") };
        let client = reqwest::Client::new();
        client.put(format!("{}/{action}", self.url)).send().await.unwrap().error_for_status().unwrap();
        eventually(&format!("the connector's task is {state}"), async || {
            let status = client.get(format!("{}/status", self.url)).send().await.unwrap();
            status.json::<Value>().await.unwrap()["tasks"][0]["state"] == state
        })
        .await;
    }
}

impl Drop for Connector<'_> {
    fn drop(&mut self) {
        clean_up(async || {
            reqwest::Client::new().delete(&self.url).send().await.unwrap();
            let drop_slot = format!(
                "select pg_drop_replication_slot(slot_name) from pg_replication_slots where slot_name = '{}'",
                self.name
            );
            eventually("the slot is free", async || self.source.try_sql(&drop_slot).await.is_ok()).await;
        });
    }
}
