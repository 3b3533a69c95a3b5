//! An exchange and a queue of a test's own, which the pipeline declares.

use lapin::options::{BasicGetOptions, ExchangeDeleteOptions, QueueDeleteOptions};
use lapin::{BasicProperties, Channel, Connection, ConnectionProperties};
use serde_json::Value;

use super::pipeline::Pipeline;
use super::{clean_up, eventually, service, unique_name};

pub struct Queue {
    pub name: String,
    received: Vec<Delivery>,
}

#[derive(Clone)]
pub struct Delivery {
    pub routing_key: String,
    pub properties: BasicProperties,
    pub message: Value,
}

impl Queue {
    pub fn new() -> Self {
        Self { name: unique_name(), received: Vec::new() }
    }

    /// Adds a sink that feeds this queue. More of its keys may follow.
    pub fn attach(&self, pipeline: Pipeline, sink: &str) -> Pipeline {
        let keys = format!("exchange = '{0}'\nqueues = [{{ name = '{0}' }}]", self.name);
        pipeline.with_sink(sink, "rabbitmq", &service("AMQP_URL")).with(keys)
    }

    /// Waits for at least so many messages in all, and returns every one so far.
    pub async fn wait_for(&mut self, count: usize) -> Vec<Delivery> {
        let mut link = connect().await;
        eventually(&format!("the queue has had {count} messages"), async || {
            loop {
                match link.1.basic_get(self.name.as_str().into(), BasicGetOptions { no_ack: true }).await {
                    Ok(Some(got)) => self.received.push(Delivery {
                        routing_key: got.routing_key.to_string(),
                        properties: got.properties.clone(),
                        message: serde_json::from_slice(&got.data).unwrap(),
                    }),
                    Ok(None) => return self.received.len() >= count,
                    // RabbitMQ closes the channel if the queue is not declared yet, and the whole connection if it is
                    // a quorum queue that is just starting.
                    Err(_) => {
                        link = connect().await;
                        return false;
                    }
                }
            }
        })
        .await;
        self.received.clone()
    }

    pub async fn delete(&self) {
        let (_connection, channel) = connect().await;
        channel.queue_delete(self.name.as_str().into(), QueueDeleteOptions::default()).await.unwrap();
    }

    pub async fn messages(&mut self, count: usize) -> Vec<Value> {
        self.wait_for(count).await.into_iter().map(|delivery| delivery.message).collect()
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        let name = self.name.as_str();
        clean_up(async || {
            let (_connection, channel) = connect().await;
            channel.queue_delete(name.into(), QueueDeleteOptions::default()).await.ok();
            channel.exchange_delete(name.into(), ExchangeDeleteOptions::default()).await.ok();
        });
    }
}

async fn connect() -> (Connection, Channel) {
    let connection = Connection::connect(&service("AMQP_URL"), ConnectionProperties::default()).await.unwrap();
    let channel = connection.create_channel().await.unwrap();
    (connection, channel)
}
