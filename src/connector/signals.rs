//! The settings by which a connector takes signals from Kafka, and reports on its snapshots.

use deltafan_core::Failure;

use super::Definition;

const SIGNAL_TOPIC: &str = "signal.kafka.topic";
const NOTIFICATION_TOPIC: &str = "notification.sink.topic.name";

/// What is read of `[source.connector]` besides the two topics.
pub(super) const KEYS: [&str; 2] = ["signal.enabled.channels", "notification.enabled.channels"];

pub struct SignalTopics<'a> {
    pub signals: &'a str,
    pub notifications: &'a str,
}

impl Definition {
    /// `prefix` is only for the advice.
    pub fn signal_topics(&self, prefix: &str) -> Result<SignalTopics<'_>, Failure> {
        // An excerpt may leave the channels out.
        let has = |key, channel| self.list(key).any(|it| it == channel) || !self.settings().contains_key(key);
        let is_enabled = has("signal.enabled.channels", "kafka") && has("notification.enabled.channels", "sink");
        match (self.get(SIGNAL_TOPIC), self.get(NOTIFICATION_TOPIC)) {
            (Some(signals), Some(notifications)) if is_enabled => Ok(SignalTopics { signals, notifications }),
            _ => Err(Failure::blocked("no_signals", "a backfill needs the connector's signal and notification topics")
                .with_fix(format!(
                    "give the connector {}, and copy {SIGNAL_TOPIC} and {NOTIFICATION_TOPIC} to [source.connector]",
                    signal_settings(prefix).map(|(key, value)| format!("{key}={value}")).join(" ")
                ))),
        }
    }

    /// The topics that are about the connector, and hold no changes.
    pub fn control_topics(&self) -> impl Iterator<Item = &str> {
        [SIGNAL_TOPIC, NOTIFICATION_TOPIC].into_iter().filter_map(|key| self.get(key))
    }
}

/// What a connector needs for backfills, with the names that `config/connector.json` uses. The first two are topics.
pub fn signal_settings(prefix: &str) -> [(&'static str, String); 7] {
    [
        (SIGNAL_TOPIC, format!("{prefix}-signals")),
        (NOTIFICATION_TOPIC, format!("{prefix}-notifications")),
        ("signal.enabled.channels", "kafka".into()),
        ("signal.kafka.bootstrap.servers", "<brokers>".into()),
        ("notification.enabled.channels", "sink".into()),
        ("read.only", "true".into()),
        // A read-only snapshot can fail the task as it starts, and with this the task restarts by itself.
        ("internal.custom.retriable.exception", ".*incremental.*".into()),
    ]
}
