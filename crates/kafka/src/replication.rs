//! Creates the pipeline's own topics so that they survive the loss of a broker.

use deltafan_core::Failure;
use deltafan_engine::ports::NewTopic;
use rdkafka::admin::{self, AdminOptions, TopicReplication};
use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode;

use super::Cluster;
use super::client::TIMEOUT;
use super::failure::{classify, from_error};
use super::settings::MAX_RECORD_BYTES;

/// The replication factors to ask for, until the cluster takes one. It knows better than its metadata, which leaves
/// out a broker that is being restarted. The last stands for the brokers' default, which is 1 unless it was set.
const REPLICATION_FACTORS: [i32; 3] = [3, 2, -1];

impl Cluster {
    pub(super) async fn create(&self, topic: &NewTopic<'_>, dry_run: bool) -> Result<(), Failure> {
        let doing = format!("create the topic {}", topic.name);
        let (admin, (brokers, _)) = (self.admin(&doing)?, self.brokers_and_replicas(topic.name).await?);
        let options =
            AdminOptions::new().request_timeout(Some(TIMEOUT)).operation_timeout(Some(TIMEOUT)).validate_only(dry_run);
        let mut refusal = RDKafkaErrorCode::InvalidReplicationFactor;
        for factor in REPLICATION_FACTORS {
            let mut new = admin::NewTopic::new(topic.name, 1, TopicReplication::Fixed(factor));
            new.config = [&[("max.message.bytes", MAX_RECORD_BYTES)], topic.properties].concat();
            // Otherwise `acks=all` is content with the leader alone. Of two replicas, one must be free to restart.
            if factor == 3 && brokers > 1 {
                new = new.set("min.insync.replicas", "2");
            }
            match admin.create_topics([&new], &options).await.map_err(|error| from_error(&error, &doing))?.pop() {
                Some(Ok(_) | Err((_, RDKafkaErrorCode::TopicAlreadyExists))) | None => return Ok(()),
                Some(Err((_, code))) => refusal = code,
            }
            // A hosted cluster's policy may allow only its own default.
            let is_of_factor = matches!(
                refusal,
                RDKafkaErrorCode::InvalidReplicationFactor
                    | RDKafkaErrorCode::PolicyViolation
                    | RDKafkaErrorCode::InvalidConfig
            );
            if !is_of_factor {
                break;
            }
        }
        Err(classify(refusal, &doing, None)
            .with_fix("create it yourself, or grant the ACLs that `deltafan check` lists"))
    }

    /// Whether a partition of the topic has one replica, although the cluster has more brokers.
    pub async fn is_unreplicated(&self, topic: &str) -> Result<bool, Failure> {
        let (brokers, replicas) = self.brokers_and_replicas(topic).await?;
        Ok(brokers > 1 && replicas == Some(1))
    }

    /// How many brokers are up, and the fewest replicas that a partition of the topic has.
    async fn brokers_and_replicas(&self, topic: &str) -> Result<(usize, Option<usize>), Failure> {
        let topic = topic.to_owned();
        self.ask("count Kafka's brokers", move |client| {
            let metadata = client.fetch_metadata(Some(&topic), TIMEOUT)?;
            let partitions = metadata.topics().iter().flat_map(|topic| topic.partitions());
            Ok((metadata.brokers().len(), partitions.map(|partition| partition.replicas().len()).min()))
        })
        .await
    }
}
