//! A running pipeline takes on a changed configuration.

use std::fs;

use serde_json::json;

use crate::support::admin::AdminProcess;
use crate::support::kafka;
use crate::support::pipeline::Pipeline;
use crate::support::receiver::Receiver;
use crate::support::records::Table;

fn webhook(name: &str, receiver: &Receiver) -> String {
    format!("[sinks.{name}]\ntype = 'webhook'\nurl = '{}'\n", receiver.url)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn sinks_are_added_removed_and_replaced_and_the_others_do_not_notice() {
    let [kept, removed, before, after, added] = [(); 5].map(|()| Receiver::up());
    let pipeline = Pipeline::new().with(webhook("kept", &kept));
    let next = [pipeline.config.clone(), webhook("changed", &after), webhook("added", &added)].concat();
    let pipeline = pipeline.with(webhook("removed", &removed)).with(webhook("changed", &before));
    let mut payments = Table::new(&pipeline, "payments", 1).await;
    kafka::produce(&[payments.insert(1, 0)]).await;
    let admin = AdminProcess::start(&pipeline).await;
    tokio::join!(kept.wait_for(1), removed.wait_for(1), before.wait_for(1));

    fs::write(&admin.process.config, &next).unwrap();
    let touched = json!({"added": ["added"], "removed": ["removed"], "replaced": ["changed"]});
    assert_eq!(admin.post("api/reload", json!({})).await, (200, touched));
    kafka::produce(&[payments.insert(2, 0)]).await;
    tokio::join!(kept.wait_for(2), after.wait_for(1), added.wait_for(2));
    admin.wait_for("added", |sink| sink["lag"]["records"] == 0).await;
    assert_eq!(admin.process.assignments("kept"), 1);
    assert!(!admin.text("metrics").await.contains("sink=\"removed\""));

    // Every sink depends on this one.
    fs::write(&admin.process.config, format!("shutdown_timeout = '20s'\n{next}")).unwrap();
    assert_eq!(admin.post("api/reload", json!({})).await.1["replaced"], json!(["added", "changed", "kept"]));
    kafka::produce(&[payments.insert(3, 0)]).await;
    tokio::join!(kept.wait_for(3), after.wait_for(2), added.wait_for(3));
    admin.process.stop().await;
    assert_eq!([kept, removed, before, after, added].map(|receiver| receiver.requests().len()), [3, 1, 1, 2, 3]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_wrong_file_changes_nothing_and_shows_until_it_is_mended() {
    let receiver = Receiver::up();
    let pipeline = Pipeline::new().with(webhook("erp", &receiver));
    let mut payments = Table::new(&pipeline, "payments", 1).await;
    let admin = AdminProcess::start(&pipeline).await;
    let good = &pipeline.config;
    for (text, cause) in [
        (format!("{good}tabels = []"), "did you mean \"tables\""),
        (format!("{good}[sinks.crm]\ntype = 'webhook'\nurl = '${{NOT_SET}}'"), "NOT_SET is not set"),
        (good.replacen("name = '", "name = 'other", 1), "name needs a restart"),
        (format!("{good}[log]\nlevel = 'debug'"), "[log] needs a restart"),
    ] {
        fs::write(&admin.process.config, text).unwrap();
        admin.process.signal("HUP").await;
        admin.process.wait_for_log(cause).await;
        pipeline.command(&["status", "--admin", &admin.url]).await.expect_texts(&["a reload failed", cause]);
        assert!(admin.text("metrics").await.contains("\ndeltafan_config_reload_failed 1\n"));
    }
    assert_eq!(admin.post("api/reload", json!({})).await.0, 422);

    fs::write(&admin.process.config, good).unwrap();
    assert_eq!(admin.post("api/reload", json!({})).await, (200, json!({"added": [], "removed": [], "replaced": []})));
    assert!(admin.text("metrics").await.contains("\ndeltafan_config_reload_failed 0\n"));
    kafka::produce(&[payments.insert(1, 0)]).await;
    receiver.wait_for(1).await;
    assert_eq!(admin.process.assignments("erp"), 1);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_watched_file_is_loaded_unasked_even_while_kafka_cannot_be_reached() {
    let (receiver, nobody) = (Receiver::up(), Receiver::down());
    let mut pipeline = Pipeline::new().with(webhook("erp", &receiver));
    kafka::produce(&[Table::new(&pipeline, "payments", 1).await.insert(1, 0)]).await;
    let address = nobody.url.split('/').nth(2).unwrap();
    let wrong = pipeline.config.replace(&crate::support::service("KAFKA_BROKERS"), address);
    let good = std::mem::replace(&mut pipeline.config, wrong);
    let process = pipeline.spawn(&["run", "--watch"]);
    process.wait_for_log("starting").await;
    fs::write(&process.config, good).unwrap();
    receiver.wait_for(1).await;
    process.stop().await;
}
