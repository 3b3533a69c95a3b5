//! Leader elections in a cluster of three.

use rdkafka::admin::{AdminOptions, ResourceSpecifier};

use super::cluster::Cluster;
use super::{Fixture, SINKS};
use crate::support::eventually;

impl Fixture {
    async fn insert(&mut self, cluster: &Cluster, ids: std::ops::Range<i32>) {
        cluster.produce(&self.payments.history(ids, 0)).await;
    }

    async fn wait_for_rows(&self, count: usize) {
        eventually("both sinks have the rows", async || self.ids().await.iter().all(|ids| ids.len() == count)).await;
    }
}

async fn wait_for_leader(cluster: &Cluster, scenes: [&Fixture; 2], node: i32) {
    let is_led = |fixture: &&Fixture| cluster.placement(&fixture.payments.topic).leader == node;
    eventually("the leader is elected", async || scenes.iter().all(is_led)).await;
}

/// One cluster serves all of it, as its brokers take long to start.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka's jars and PostgreSQL"]
async fn own_topics_are_replicated_and_only_an_unclean_election_is_a_gap() {
    let mut cluster = Cluster::of(3).await;
    let unclean = [("unclean.leader.election.enable", "true")];
    let mut stopped = Fixture::new(&cluster, &[1, 2], &unclean).await;
    let mut running = Fixture::new(&cluster, &[1, 2], &unclean).await;
    let letters = format!("{}.dead-letter", stopped.pipeline.name);
    cluster.create_topic(&letters, &[0], &[]).await;
    stopped.check(0).await.expect_texts(&[&format!("the topic {letters} has one replica")]);

    let process = running.pipeline.spawn(&["run"]);
    for fixture in [&mut stopped, &mut running] {
        fixture.insert(&cluster, 0..3).await;
        eventually("both replicas are in sync", async || cluster.placement(&fixture.payments.topic).in_sync == 2).await;
    }
    stopped.pipeline.catch_up().await;
    running.wait_for_rows(3).await;
    for suffix in ["dead-letter", "dead-letter.resolved"] {
        let topic = format!("{}.{suffix}", running.pipeline.name);
        eventually("the topic has three replicas", async || cluster.placement(&topic).replicas == 3).await;
        let settings =
            cluster.admin().describe_configs([&ResourceSpecifier::Topic(&topic)], &AdminOptions::new()).await;
        assert_eq!(
            settings.unwrap().remove(0).unwrap().get("min.insync.replicas").unwrap().value.as_deref(),
            Some("2")
        );
    }

    // A clean election. Node 1 misses what is written after it.
    cluster.stop(1).await;
    wait_for_leader(&cluster, [&stopped, &running], 2).await;
    stopped.insert(&cluster, 3..6).await;
    running.insert(&cluster, 3..6).await;
    stopped.pipeline.catch_up().await;
    stopped.expect_ids(0..6).await;
    running.wait_for_rows(6).await;
    assert!(!process.log().contains("gap"));

    // An unclean one, after which offsets 3 to 5 are written again.
    cluster.stop(2).await;
    cluster.start(1).await;
    wait_for_leader(&cluster, [&stopped, &running], 1).await;
    stopped.insert(&cluster, 6..11).await;
    running.insert(&cluster, 6..11).await;

    let why = "[0] was truncated at offset 3";
    let has_blocked = |sink: &&str| {
        process.log().lines().any(|line| line.contains(why) && line.contains(&format!("rewind --sink {sink}")))
    };
    eventually("both running sinks are blocked", async || SINKS.iter().all(has_blocked)).await;
    process.stop().await;
    stopped.expect_blocked(why).await;
    stopped.check(1).await.expect_texts(&["sink erp: the log of", "sink replica: the log of", why]);
    let status = stopped.pipeline.command(&["status", "--json"]).await.expect_code(0);
    let status: serde_json::Value = serde_json::from_str(&status.stdout).unwrap();
    for sink in status["sinks"].as_array().unwrap() {
        assert_eq!((&sink["error"]["code"], &sink["lag"]["records"]), (&"gap".into(), &5.into()), "{sink}");
    }
    for fixture in [stopped, running] {
        fixture.expect_ids(0..6).await;
        fixture.rewind("was truncated").await;
        fixture.pipeline.catch_up().await;
        fixture.expect_ids(0..11).await;
    }
}
