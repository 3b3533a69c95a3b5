//! Sorts Kafka's errors into the failure classes.

use deltafan_core::{Failure, code};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

/// `doing` completes "cannot …", and `reason` is librdkafka's explanation, if it gave one.
pub fn classify(code: Code, doing: &str, reason: Option<&str>) -> Failure {
    let message = format!("cannot {doing}: {}", reason.map_or_else(|| code.to_string(), str::to_owned));
    match code {
        Code::Authentication | Code::SaslAuthenticationFailed | Code::UnsupportedSASLMechanism => {
            Failure::blocked(code::CREDENTIALS, message).with_fix("check the sasl.* settings in kafka.properties")
        }
        Code::SSL => Failure::blocked(code::TLS, message).with_fix("check the ssl.* settings in kafka.properties"),
        Code::TopicAuthorizationFailed | Code::GroupAuthorizationFailed | Code::ClusterAuthorizationFailed => {
            Failure::blocked("kafka_forbidden", message).with_fix("grant the ACLs that `deltafan check` lists")
        }
        Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => {
            Failure::blocked("kafka_record_too_large", message).with_fix("raise the topic's max.message.bytes")
        }
        Code::AutoOffsetReset | Code::OffsetOutOfRange => Failure::outage("kafka_offset_gone", message),
        Code::UnknownTopic | Code::UnknownTopicOrPartition | Code::UnknownPartition | Code::UnknownTopicId => {
            Failure::outage("kafka_topic_missing", message)
        }
        Code::AllBrokersDown | Code::BrokerTransportFailure | Code::Resolve | Code::OperationTimedOut => {
            Failure::outage("kafka_unavailable", message)
                .with_fix("check that the brokers are up, and kafka.brokers and security.protocol")
        }
        Code::MessageTimedOut
        | Code::RequestTimedOut
        | Code::TimedOutQueue
        | Code::QueueFull
        | Code::Retry
        | Code::Partial
        | Code::Outdated
        | Code::BrokerDestroy
        | Code::DestroyBroker
        | Code::NetworkException
        | Code::KafkaStorageError
        | Code::BrokerNotAvailable
        | Code::ReplicaNotAvailable
        | Code::LeaderNotAvailable
        | Code::NotLeaderForPartition
        | Code::FencedLeaderEpoch
        | Code::UnknownLeaderEpoch
        | Code::OffsetNotAvailable
        | Code::NotEnoughReplicas
        | Code::NotEnoughReplicasAfterAppend
        | Code::NotController
        | Code::WaitingForCoordinator
        | Code::CoordinatorLoadInProgress
        | Code::CoordinatorNotAvailable
        | Code::NotCoordinator
        | Code::RebalanceInProgress
        | Code::IllegalGeneration
        | Code::UnknownMemberId
        | Code::AssignmentLost
        | Code::PollExceeded
        | Code::UnstableOffsetCommit => Failure::outage("kafka_unavailable", message),
        _ => Failure::blocked("kafka_error", message).with_fix("look at the brokers' logs"),
    }
}

pub fn from_error(error: &KafkaError, doing: &str) -> Failure {
    match (error, error.rdkafka_error_code()) {
        (_, Some(code)) => classify(code, doing, None),
        (KafkaError::ClientCreation(reason), _) => {
            Failure::blocked("kafka_settings", format!("cannot {doing}: {reason}")).with_fix("check kafka.properties")
        }
        // This one's text quotes the value.
        (KafkaError::ClientConfig(_, _, name, _), _) => {
            Failure::blocked("kafka_settings", format!("cannot {doing}: librdkafka refuses {name}"))
        }
        _ => Failure::blocked("kafka_error", format!("cannot {doing}: {error}")),
    }
}

#[cfg(test)]
mod tests {
    use deltafan_core::Class;

    use super::*;

    #[test]
    fn only_what_needs_an_operator_blocks() {
        for (error, class, name) in [
            (Code::AllBrokersDown, Class::Outage, "kafka_unavailable"),
            (Code::NotEnoughReplicas, Class::Outage, "kafka_unavailable"),
            (Code::RebalanceInProgress, Class::Outage, "kafka_unavailable"),
            (Code::Authentication, Class::Blocked, code::CREDENTIALS),
            (Code::SSL, Class::Blocked, code::TLS),
            (Code::TopicAuthorizationFailed, Class::Blocked, "kafka_forbidden"),
            (Code::MessageSizeTooLarge, Class::Blocked, "kafka_record_too_large"),
            (Code::PolicyViolation, Class::Blocked, "kafka_error"),
        ] {
            let failure = classify(error, "read", None);
            assert_eq!((failure.class, failure.code), (class, name), "{error}");
        }
    }
}
