//! One test's exchange and queue, seen from a consumer's side.

use std::time::UNIX_EPOCH;

use deltafan_rabbitmq::RabbitSink;
use lapin::message::Delivery;
use lapin::options::{BasicGetOptions, ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::{Channel, Connection, ExchangeKind};
use serde_json::{Value, json};

pub struct TestQueue {
    pub url: String,
    /// The name of both the exchange and the queue.
    pub name: String,
    connection: Connection,
}

impl TestQueue {
    /// On the broker that all tests share.
    pub async fn new(test: &str) -> Self {
        Self::at(std::env::var("AMQP_URL").expect("AMQP_URL is not set; use scripts/test"), test).await
    }

    pub async fn at(url: String, test: &str) -> Self {
        let connection = Connection::connect(&url, Default::default()).await.unwrap();
        Self { url, name: format!("test.{test}.{}", UNIX_EPOCH.elapsed().unwrap().as_nanos()), connection }
    }

    /// A sink that declares the exchange and the queue, unless `overrides` say otherwise.
    pub fn sink(&self, overrides: Value) -> RabbitSink {
        let mut config = json!({"url": self.url, "exchange": self.name, "queues": [{"name": self.name}]});
        config.as_object_mut().unwrap().extend(overrides.as_object().unwrap().clone());
        super::sink(config)
    }

    pub async fn channel(&self) -> Channel {
        self.connection.create_channel().await.unwrap()
    }

    /// Whether the exchange or the queue exists.
    pub async fn is_declared(&self) -> bool {
        let name = || self.name.clone().into();
        let (channel, passive) = (self.channel().await, ExchangeDeclareOptions { passive: true, ..Default::default() });
        let exchange = channel.exchange_declare(name(), ExchangeKind::Topic, passive, Default::default()).await;
        // A refusal closes its channel.
        let (channel, passive) = (self.channel().await, QueueDeclareOptions { passive: true, ..Default::default() });
        exchange.is_ok() || channel.queue_declare(name(), passive, Default::default()).await.is_ok()
    }

    /// Empties the queue.
    pub async fn deliveries(&self) -> Vec<Delivery> {
        let channel = self.channel().await;
        let mut deliveries = Vec::new();
        while let Some(got) = channel.basic_get(self.name.clone().into(), BasicGetOptions::default()).await.unwrap() {
            deliveries.push(got.delivery);
        }
        if let Some(last) = deliveries.last() {
            last.ack(lapin::options::BasicAckOptions { multiple: true }).await.unwrap();
        }
        deliveries
    }

    /// Empties the queue, and returns the number in each body.
    pub async fn numbers(&self) -> Vec<i64> {
        self.deliveries().await.iter().map(|delivery| serde_json::from_slice(&delivery.data).unwrap()).collect()
    }

    /// Deletes the exchange and the queue.
    pub async fn delete(&self) {
        let channel = self.channel().await;
        channel.queue_delete(self.name.clone().into(), Default::default()).await.unwrap();
        channel.exchange_delete(self.name.clone().into(), Default::default()).await.unwrap();
    }
}
