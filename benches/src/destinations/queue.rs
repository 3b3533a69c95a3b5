//! A quorum queue that takes everything from a topic exchange of the same name.

use anyhow::{Context, Result};
use futures_util::StreamExt;
use lapin::options::{
    BasicAckOptions, BasicConsumeOptions, BasicQosOptions, ExchangeDeclareOptions, QueueBindOptions,
    QueueDeclareOptions, QueueDeleteOptions,
};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{Channel, Connection, ConnectionProperties, ExchangeKind};

use super::Arrivals;
use crate::report::Figure;
use crate::stack::{PATIENCE, Stack};
use crate::stopwatch::Gauge;

const PREFETCH: u16 = 1_000;

pub struct Queue {
    connection: Connection,
    channel: Channel,
    expected: usize,
}

impl Queue {
    pub const NAME: &str = "bench";
    /// Messages that await their confirms together, for the sink and its floor alike. It is the sink's default.
    pub const WINDOW: usize = 1_000;

    pub async fn recreate(stack: &Stack, expected: usize) -> Result<Self> {
        let connection = Connection::connect(&stack.amqp, ConnectionProperties::default()).await?;
        let channel = connection.create_channel().await?;
        let (name, none) = (|| Self::NAME.into(), FieldTable::default);
        let mut quorum = none();
        quorum.insert("x-queue-type".into(), AMQPValue::LongString("quorum".into()));
        let durable = ExchangeDeclareOptions { durable: true, ..Default::default() };

        channel.queue_delete(name(), QueueDeleteOptions::default()).await?;
        channel.exchange_declare(name(), ExchangeKind::Topic, durable, none()).await?;
        channel.queue_declare(name(), QueueDeclareOptions { durable: true, ..Default::default() }, quorum).await?;
        channel.queue_bind(name(), name(), "#".into(), QueueBindOptions::default(), none()).await?;
        Ok(Self { connection, channel, expected })
    }

    /// Consumes the expected number of messages, or all that the queue holds now if those are more.
    pub async fn collect(&self) -> Result<Arrivals> {
        let count = self.expected.max(self.depth().await?);
        self.channel.basic_qos(PREFETCH, BasicQosOptions::default()).await?;
        let (options, arguments) = (BasicConsumeOptions::default(), FieldTable::default());
        let mut consumer = self.channel.basic_consume(Self::NAME.into(), "".into(), options, arguments).await?;
        let mut arrivals = Arrivals::default();
        while arrivals.count() < count {
            let next = tokio::time::timeout(PATIENCE, consumer.next()).await.ok().flatten();
            let delivery = next.with_context(|| format!("the queue has had {} of {count}", arrivals.count()))??;
            arrivals.push(delivery.data);
            if arrivals.count().is_multiple_of(usize::from(PREFETCH / 4)) {
                delivery.acker.ack(BasicAckOptions { multiple: true }).await?;
            }
        }
        self.connection.close(200, "done".into()).await?;
        Ok(arrivals)
    }

    async fn depth(&self) -> Result<usize> {
        let passive = QueueDeclareOptions { passive: true, ..Default::default() };
        let queue = self.channel.queue_declare(Self::NAME.into(), passive, FieldTable::default()).await?;
        Ok(queue.message_count() as usize)
    }
}

impl Gauge for &Queue {
    const SERVICE: Option<(&'static str, Figure)> = Some(("rabbitmq", Figure::RabbitmqCpu));

    async fn share(&mut self) -> Result<f64> {
        Ok(self.depth().await? as f64 / self.expected as f64)
    }
}
