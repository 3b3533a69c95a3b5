//! `log.topic`.

use std::collections::BTreeSet;

use rdkafka::admin::{AdminOptions, AlterConfig, ResourceSpecifier};
use serde_json::Value;

use crate::support::pipeline::Pipeline;
use crate::support::receiver::Receiver;
use crate::support::records::Table;
use crate::support::{eventually, kafka};

const FAILURE: &str = "the log does not reach log.topic";

/// The topic's name is one that the pipeline's wildcard would match.
fn logging(receiver: &Receiver, more: &str) -> (Pipeline, String) {
    let pipeline = Pipeline::new().with_sink("erp", "webhook", &receiver.url);
    let topic = format!("{}.log", pipeline.name);
    (pipeline.with(format!("[log]\ntopic = '{topic}'\n{more}")), topic)
}

fn lines(topic: &str) -> Vec<Value> {
    kafka::read_topic(topic).into_iter().map(|record| serde_json::from_slice(&record.value.unwrap()).unwrap()).collect()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn the_topic_gets_the_lines_of_standard_error_and_causes_none() {
    let receiver = Receiver::up();
    let (pipeline, topic) = logging(&receiver, "format = 'json'\nlevel = 'debug'");
    let mut payments = Table::new(&pipeline, "payments", 1).await;
    let run = pipeline.spawn(&["run"]);
    // With each round, the lines of the last have had time to come back as records or as further lines.
    for id in 1..=3 {
        kafka::produce(&[payments.insert(id, 0)]).await;
        receiver.wait_for(id.try_into().unwrap()).await;
        let group = format!("{}.erp", pipeline.name);
        eventually("the offset is committed", async || kafka::lag(&group, &payments.topic) == 0).await;
    }
    let log = run.stop().await.stderr;

    let message = |line: &Value| line["message"].as_str().unwrap().to_owned();
    let mut shown: Vec<_> = log.lines().map(|line| message(&serde_json::from_str(line).unwrap())).collect();
    let sent = lines(&topic);
    for line in &sent {
        let index = shown.iter().position(|text| *text == message(line));
        shown.remove(index.unwrap_or_else(|| panic!("{line} is not on standard error as often")));
        assert!(line["pipeline"] == pipeline.name && !line.to_string().contains(&topic), "{line}");
    }
    // Clients go on logging while they close, and the log's own are not to be heard in the topic.
    assert!(shown.iter().all(|text| text.starts_with("librdkafka: ")), "{shown:?} did not reach the topic");
    assert!(sent.len() > 1 && pipeline.dead_letters().is_empty());

    let described = kafka::admin().describe_configs([&ResourceSpecifier::Topic(&topic)], &AdminOptions::new()).await;
    let described = described.unwrap().remove(0).unwrap();
    let retention = described.get("retention.ms").unwrap();
    assert_eq!((retention.value.as_deref(), retention.is_default), (Some("604800000"), false));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn processes_are_told_apart_and_a_fatal_error_is_the_last_line() {
    let receiver = Receiver::up();
    let (pipeline, topic) = logging(&receiver, "");
    let mut payments = Table::new(&pipeline, "payments", 1).await;
    kafka::produce(&[payments.insert(1, 0)]).await;
    let acl = format!("topic {topic}: Describe, Write");
    pipeline.command(&["check"]).await.expect_code(0).expect_texts(&[&format!("{topic} will be created"), &acl]);
    let first = pipeline.spawn(&["run"]);
    eventually("the topic has a line", async || !lines(&topic).is_empty()).await;
    first.stop().await;
    receiver.answer(|_| 404);
    kafka::produce(&[payments.insert(2, 0)]).await;
    let failed = pipeline.command(&["run", "--until-caught-up"]).await.expect_code(1);

    let sent = lines(&topic);
    assert_eq!(sent.iter().map(|line| line["instance"].as_str().unwrap()).collect::<BTreeSet<_>>().len(), 2);
    let fatal = failed.stderr.lines().find_map(|line| line.strip_prefix("error: ")).unwrap();
    let last = sent.iter().rfind(|line| line["level"] == "ERROR").unwrap();
    assert_eq!(last["message"], fatal);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn delivery_goes_on_while_the_topic_refuses_lines_and_their_number_is_told_later() {
    let receiver = Receiver::up();
    let (pipeline, topic) = logging(&receiver, "");
    kafka::create_topic(&topic, 1, &[("max.message.bytes", "1")]).await;
    let mut payments = Table::new(&pipeline, "payments", 1).await;
    let run = pipeline.spawn(&["run"]);
    run.wait_for_log(FAILURE).await;
    kafka::produce(&payments.history(0..10, 0)).await;
    receiver.wait_for(10).await;
    assert!(lines(&topic).is_empty());

    let mended = AlterConfig::new(ResourceSpecifier::Topic(&topic)).set("max.message.bytes", "1000000");
    kafka::admin().alter_configs([&mended], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
    run.wait_for_log("were dropped").await;
    let log = run.stop().await.stderr;
    assert_eq!(log.matches(FAILURE).count(), 1, "{log}");

    let (notices, sent): (Vec<_>, Vec<_>) = lines(&topic).into_iter().partition(|line| line["dropped"].is_u64());
    let dropped: u64 = notices.iter().map(|line| line["dropped"].as_u64().unwrap()).sum();
    let logged = log.lines().filter(|line| !line.contains("log.topic")).count();
    assert!(dropped > 0 && dropped + sent.len() as u64 == logged as u64, "{dropped} dropped, {sent:?} of\n{log}");
}
