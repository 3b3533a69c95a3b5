//! What a trial can measure.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub type Figures = BTreeMap<Figure, f64>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Figure {
    #[serde(rename = "changes_per_second")]
    Rate,
    #[serde(rename = "own_cpu_us_per_change")]
    OwnCpu,
    #[serde(rename = "idle_cpu_percent")]
    IdleCpu,
    #[serde(rename = "threads")]
    Threads,
    #[serde(rename = "fetched_percent")]
    Fetched,
    #[serde(rename = "peak_resident_mib")]
    PeakMemory,
    #[serde(rename = "postgres_cpu_us_per_change")]
    PostgresCpu,
    #[serde(rename = "rabbitmq_cpu_us_per_change")]
    RabbitmqCpu,
    #[serde(rename = "kafka_cpu_us_per_change")]
    KafkaCpu,
    #[serde(rename = "message_bytes")]
    MessageSize,
    #[serde(rename = "p50_ms")]
    P50,
    #[serde(rename = "p99_ms")]
    P99,
    #[serde(rename = "replica_p99_ms")]
    ReplicaP99,
    #[serde(rename = "queue_p99_ms")]
    QueueP99,
    #[serde(rename = "webhook_p99_ms")]
    WebhookP99,
}

impl Figure {
    pub fn label(self) -> &'static str {
        match self {
            Self::Rate => "changes/s",
            Self::OwnCpu => "µs own CPU",
            Self::IdleCpu => "% of a core",
            Self::Threads => "threads",
            Self::Fetched => "% of the bytes fetched",
            Self::PeakMemory => "MiB peak",
            Self::PostgresCpu => "µs PostgreSQL",
            Self::RabbitmqCpu => "µs RabbitMQ",
            Self::KafkaCpu => "µs Kafka",
            Self::MessageSize => "bytes a message",
            Self::P50 => "ms p50",
            Self::P99 => "ms p99",
            Self::ReplicaP99 => "ms p99, replica",
            Self::QueueP99 => "ms p99, queue",
            Self::WebhookP99 => "ms p99, webhook",
        }
    }
}

/// To about three digits, which is more than repeats from run to run.
pub fn round(value: f64) -> String {
    match value {
        ..10.0 => format!("{value:.2}"),
        10.0..100.0 => format!("{value:.1}"),
        100.0..10_000.0 => thousands(value.round() as usize),
        _ => thousands((value / 100.0).round() as usize * 100),
    }
}

pub fn thousands(number: usize) -> String {
    match number {
        ..1_000 => number.to_string(),
        _ => format!("{},{:03}", thousands(number / 1_000), number % 1_000),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn larger_figures_lose_their_last_digits() {
        assert_eq!([0.304, 12.34, 1_004.6, 1_048_576.0].map(round), ["0.30", "12.3", "1,005", "1,048,600"]);
    }
}
