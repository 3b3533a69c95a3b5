//! The rights that a pipeline needs.

use serde_json::Value;

use super::broker::{Broker, PASSWORD};
use crate::support::eventually;
use crate::support::receiver::{Receiver, id_of};

/// Grants one line of `check`'s list, without its right to create.
async fn grant(broker: &Broker, acl: &Value) {
    let [resource, name, operations] = ["resource", "name", "operations"].map(|key| acl[key].as_str().unwrap());
    let (name, kind) = name.strip_suffix('*').map_or((name, "literal"), |prefix| (prefix, "prefixed"));
    // The source's wildcard also covers the pipeline's own topics, whose rights are to be tested by themselves.
    let name = if kind == "prefixed" { format!("{name}public.") } else { name.into() };
    let resource = format!("--{resource}");
    let mut arguments =
        vec!["--add", "--allow-principal", "User:restricted", &resource, &name, "--resource-pattern-type", kind];
    let always_needed = operations.split(';').next().unwrap();
    arguments.extend(always_needed.split(", ").flat_map(|operation| ["--operation", operation]));
    broker.administer("org.apache.kafka.tools.AclCommand", &arguments).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and its jars"]
async fn the_acls_that_check_lists_suffice_and_existing_topics_need_no_right_to_create() {
    let (broker, receiver) = (Broker::shared().await, Receiver::up());
    receiver.answer(|message| if id_of(message) == 2 { 422 } else { 200 });
    let pipeline = broker.pipeline("PLAIN", "restricted", PASSWORD).with_sink("erp", "webhook", &receiver.url);
    let mut payments = broker.table(&pipeline).await;
    for id in 1..=3 {
        broker.produce(payments.insert(id, 0)).await;
    }
    for suffix in ["dead-letter", "dead-letter.resolved"] {
        broker.create_topic(&format!("{}.{suffix}", pipeline.name)).await;
    }

    let refused = pipeline.command(&["check", "--json"]).await.expect_code(1).expect_texts(&["grant the ACLs"]);
    let report: Value = serde_json::from_str(&refused.stdout).unwrap();
    for acl in report["acls"].as_array().unwrap() {
        grant(&broker, acl).await;
    }
    eventually("check passes", async || pipeline.command(&["check"]).await.code == Some(0)).await;

    let run = pipeline.catch_up().await.expect_texts(&["2 delivered, 1 dead-lettered"]);
    assert!(!run.stderr.contains("ACL"), "{}", run.stderr);
    pipeline.command(&["dead-letters", "list"]).await.expect_code(0).expect_texts(&["answered 422"]);
    // The offsets were committed too.
    pipeline.catch_up().await.expect_texts(&["erp: 0 delivered"]);
}
