//! Sorts Kafka's errors into the failure classes.

use deltafan_core::{Failure, code};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

pub const TOO_LARGE: &str = "kafka_record_too_large";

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
            Failure::blocked(TOO_LARGE, message).with_fix("raise the topic's max.message.bytes")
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

/// Corrects the two codes that librdkafka gives by when a connection failed, and not by why.
pub fn true_cause(code: Code, reason: &str) -> Code {
    let alert = reason.split_once(" alert ").map_or("", |(_, alert)| alert);
    let broke = ["Local: Broker transport failure", "Local: Timed out"].iter().any(|text| reason.contains(text));
    match code {
        // In TLS 1.3 a client's certificate is refused after the handshake.
        Code::BrokerTransportFailure if alert.contains("certificate") || alert.starts_with("unknown ca") => Code::SSL,
        Code::Authentication if broke => Code::BrokerTransportFailure,
        _ => code,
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
    fn a_connection_that_breaks_during_the_login_is_no_wrong_password() {
        for (reason, cause) in [
            ("SASL PLAIN mechanism handshake failed: Local: Broker transport failure", Code::BrokerTransportFailure),
            ("SASL authentication error: Authentication failed: Invalid username or password", Code::Authentication),
        ] {
            assert_eq!(true_cause(Code::Authentication, reason), cause, "{reason}");
        }
    }

    #[test]
    fn a_refused_certificate_is_no_broken_connection() {
        for (reason, cause) in [
            ("Receive failed: error:0A000412:SSL routines::sslv3 alert bad certificate", Code::SSL),
            ("Receive failed: error:0A000418:SSL routines::tlsv1 alert unknown ca", Code::SSL),
            ("Receive failed: error:0A000438:SSL routines::tlsv1 alert internal error", Code::BrokerTransportFailure),
            ("ssl://certificate-team:9093/1: Disconnected: connection reset by peer", Code::BrokerTransportFailure),
        ] {
            assert_eq!(true_cause(Code::BrokerTransportFailure, reason), cause, "{reason}");
        }
    }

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
