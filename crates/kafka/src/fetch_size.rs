//! Chooses the size of a reader's fetches.
//!
//! Kafka limits a fetch by its compressed size, and librdkafka unpacks it whole. Records that repeat their schema grow
//! fiftyfold and more, so a fetch that is safe for them is small, and small fetches triple the broker's work for
//! records that are not compressed. Only librdkafka's statistics tell the two apart. Those pile up in a reader that is
//! held back, so they come from a consumer that lives for a moment.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::{ClientConfig, ClientContext, Statistics, TopicPartitionList};

use super::Settings;
use super::client::Handle;

/// A reader begins with this. A batch that is larger is still fetched, alone.
pub const SMALL_FETCH: usize = 128 << 10;
/// What a fetch should come to once it is unpacked. More gains nothing, and costs more if compression is turned on.
const UNPACKED_FETCH: usize = 512 << 10;
/// Enough records to outweigh all else that a consumer receives.
pub const SAMPLE_BYTES: usize = 1 << 20;
const TIMEOUT: Duration = Duration::from_secs(5);

/// The size of fetch for the records from these offsets on, if it is worth changing to. It blocks.
pub fn larger_fetch(settings: &Settings, mut config: ClientConfig, from: &TopicPartitionList) -> Option<usize> {
    let config = config.set("statistics.interval.ms", "20").set("queued.max.messages.kbytes", "256");
    let consumer: Handle<BaseConsumer<_>> = Handle::new(settings, config, Sample::default()).ok()?;
    consumer.assign(from).ok()?;
    let (started, mut read) = (Instant::now(), 0);
    while consumer.context().0.get().is_none() && started.elapsed() < TIMEOUT {
        if let Some(Ok(message)) = consumer.poll(Duration::from_millis(10)) {
            read += message.key_len() + message.payload_len();
            // Many more could be fetched before the next statistics come.
            if read >= SAMPLE_BYTES {
                consumer.pause(from).ok()?;
            }
        }
    }
    consumer.context().0.get().and_then(|&(received, unpacked)| fetch_for(received, unpacked))
}

fn fetch_for(received: usize, unpacked: usize) -> Option<usize> {
    let bytes = (received.saturating_mul(UNPACKED_FETCH) / unpacked).min(UNPACKED_FETCH);
    (bytes >= 2 * SMALL_FETCH).then_some(bytes)
}

/// The bytes that came from the brokers, and those of the records in them.
#[derive(Default)]
struct Sample(OnceLock<(usize, usize)>);

impl ClientContext for Sample {
    fn stats(&self, statistics: Statistics) {
        if let (Ok(received), Ok(unpacked @ SAMPLE_BYTES..)) =
            (statistics.rx_bytes.try_into(), statistics.rxmsg_bytes.try_into())
        {
            self.0.get_or_init(|| (received, unpacked));
        }
    }

    /// The reader meets the same trouble, and reports it.
    fn error(&self, _error: rdkafka::error::KafkaError, _reason: &str) {}
}

impl ConsumerContext for Sample {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_better_records_compress_the_smaller_the_fetch() {
        assert_eq!(fetch_for(1_100, 1_000), Some(512 << 10));
        assert_eq!(fetch_for(1_000, 2_000), Some(256 << 10));
        assert_eq!(fetch_for(1_000, 50_000), None);
    }
}
