//! Creates the pipeline's own topics, as durable and as roomy as the cluster allows.
//!
//! A hosted cluster has a policy, and tells it only by refusing. So each setting is tried out before a topic is made.

use std::time::Duration;

use deltafan_core::Failure;
use deltafan_engine::ports::NewTopic;
use rdkafka::admin::{self, AdminClient, AdminOptions, TopicReplication};
use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode as Code;
use tracing::warn;

use super::client::{ErrorContext, TIMEOUT};
use super::failure::classify;
use super::{Cluster, TopicLimits};

/// Otherwise `acks=all` is content with the leader alone. Of two replicas, one must be free to restart.
const TWO_IN_SYNC: (&str, &str) = ("min.insync.replicas", "2");

/// A topic that is being asked for.
struct Request<'a> {
    admin: &'a AdminClient<ErrorContext>,
    name: &'a str,
    factor: i32,
    properties: Vec<(&'a str, &'a str)>,
}

impl Cluster {
    /// Creates a topic unless it exists, which then takes no right to create.
    pub async fn ensure(&self, topic: &NewTopic<'_>) -> Result<(), Failure> {
        if self.exists(topic.name).await? || self.is_built_in().await {
            return Ok(());
        }
        let admin = self.admin(&creating(topic.name))?;
        let request = self.negotiate(&admin, topic).await?;
        self.send(&request, false).await?.map_err(|code| refused(topic.name, code))?;
        let wanted_for_good = topic.preferences.iter().any(|(_, values)| values.first() == Some(&"-1"));
        if wanted_for_good && !request.properties.contains(&("retention.ms", "-1")) {
            warn!(
                fix = "replay or discard them before then",
                "the cluster does not let {} keep its records for good", topic.name
            );
        }
        // A new topic reaches the brokers' metadata a moment after its creation is confirmed.
        for _ in 0..50 {
            if self.exists(topic.name).await? {
                break;
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }

    /// The limits that a topic would be created with. It creates nothing.
    pub async fn try_out(&self, topic: &NewTopic<'_>) -> Result<TopicLimits, Failure> {
        if self.is_built_in().await {
            return Ok(TopicLimits::default());
        }
        let admin = self.admin(&creating(topic.name))?;
        let Request { properties, .. } = self.negotiate(&admin, topic).await?;
        // Kafka's own defaults stand in for the cluster's, which it need not tell.
        let defaults = [("max.message.bytes", "1048588"), ("retention.ms", "604800000")];
        Ok(TopicLimits::new(|key| properties.iter().chain(&defaults).find(|(name, _)| *name == key).map(|it| it.1)))
    }

    pub async fn exists(&self, name: &str) -> Result<bool, Failure> {
        Ok(!self.describe(vec![name.to_owned()]).await?.0.is_empty())
    }

    /// The best request that the cluster would grant.
    async fn negotiate<'a>(
        &self,
        admin: &'a AdminClient<ErrorContext>,
        topic: &NewTopic<'a>,
    ) -> Result<Request<'a>, Failure> {
        let mut request = self.most_replicated(admin, topic).await?;
        for (name, values) in topic.preferences {
            for value in *values {
                request.properties.push((name, value));
                if self.send(&request, true).await?.is_ok() {
                    break;
                }
                request.properties.pop();
            }
        }
        Ok(request)
    }

    /// The cluster knows better than its metadata, which leaves out a broker that is being restarted. A factor of -1
    /// stands for the brokers' default, which is 1 unless it was set.
    async fn most_replicated<'a>(
        &self,
        admin: &'a AdminClient<ErrorContext>,
        topic: &NewTopic<'a>,
    ) -> Result<Request<'a>, Failure> {
        let (brokers, _) = self.brokers_and_replicas(topic.name).await?;
        let choices = [(3, Some(TWO_IN_SYNC)), (3, None), (2, None), (-1, None)];
        let mut refusal = Code::InvalidReplicationFactor;
        for (factor, in_sync) in choices.into_iter().filter(|(_, in_sync)| brokers > 1 || in_sync.is_none()) {
            let properties = topic.properties.iter().copied().chain(in_sync).collect();
            let request = Request { admin, name: topic.name, factor, properties };
            match self.send(&request, true).await? {
                Ok(()) => return Ok(request),
                Err(code) => refusal = code,
            }
        }
        Err(refused(topic.name, refusal))
    }

    /// The inner error is a refusal of the request's settings.
    async fn send(&self, request: &Request<'_>, dry_run: bool) -> Result<Result<(), Code>, Failure> {
        let mut new = admin::NewTopic::new(request.name, 1, TopicReplication::Fixed(request.factor));
        new.config.clone_from(&request.properties);
        let options =
            AdminOptions::new().request_timeout(Some(TIMEOUT)).operation_timeout(Some(TIMEOUT)).validate_only(dry_run);
        let results = request.admin.create_topics([&new], &options).await;
        match results.map_err(|error| self.settings.failure(&error, &creating(request.name)))?.pop() {
            Some(Ok(_) | Err((_, Code::TopicAlreadyExists))) | None => Ok(Ok(())),
            Some(Err((
                _,
                code @ (Code::InvalidReplicationFactor
                | Code::PolicyViolation
                | Code::InvalidConfig
                | Code::InvalidRequest),
            ))) => Ok(Err(code)),
            Some(Err((_, code))) => Err(refused(request.name, code)),
        }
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

fn creating(topic: &str) -> String {
    format!("create the topic {topic}")
}

fn refused(topic: &str, code: Code) -> Failure {
    classify(code, &creating(topic), None).with_fix("create it yourself, or grant the ACLs that `deltafan check` lists")
}
