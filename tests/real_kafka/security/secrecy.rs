//! No configured secret is ever shown.

use std::fs;

use futures_util::future::join_all;
use reqwest::Url;

use super::broker::{Broker, PASSWORD};
use crate::support::admin::{self, AdminProcess};
use crate::support::database::Database;
use crate::support::pipeline::{Output, Pipeline};
use crate::support::queue::Queue;
use crate::support::receiver::Receiver;
use crate::support::service;

const WRONG_PASSWORD: &str = "wrong-password-9d2e";
const SIGNING_KEY: &str = "c2lnbmluZy1rZXktb2YtdGhpcnR5LXR3by1ieXRlcyEh";
const URL_PASSWORD: &str = "url-password-77b0";
const URL_TOKEN: &str = "url-token-31aa";
const HEADER_TOKEN: &str = "header-token-c605";
const KEY_PASSWORD: &str = "key-password-e813";

fn with_password(url: &str, password: &str) -> String {
    let mut url = Url::parse(url).unwrap();
    url.set_password(Some(password)).unwrap();
    url.into()
}

/// Adds a webhook that has every kind of secret, and turns the log up.
fn with_webhook(pipeline: Pipeline, receiver: &Receiver) -> Pipeline {
    let url =
        format!("{}/{URL_TOKEN}?token={URL_TOKEN}", receiver.url).replace("//", &format!("//erp:{URL_PASSWORD}@"));
    let secrets = format!("secret = 'whsec_{SIGNING_KEY}'\nheaders.x-api-key = '{HEADER_TOKEN}'");
    pipeline.with_sink("erp", "webhook", &url).with(secrets).with("[log]\nlevel = 'debug'")
}

/// What the commands that connect have to say, each of which must end with `code`.
async fn outputs(pipeline: &Pipeline, code: i32) -> Vec<Output> {
    let commands: [&[&str]; 3] = [&["check"], &["check", "--json"], &["run", "--until-caught-up"]];
    let outputs = join_all(commands.map(|arguments| pipeline.command(arguments))).await;
    outputs.into_iter().map(|output| output.expect_code(code)).collect()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and its jars, PostgreSQL and RabbitMQ"]
async fn no_secret_is_in_logs_errors_reports_or_dead_letters() {
    let (broker, replica, queue) = (Broker::shared().await, Database::new().await, Queue::new());
    let (refusing, down) = (Receiver::up(), Receiver::down());
    refusing.answer(|_| 422);
    let key = fs::read_to_string(broker.authority.issue_bundle("trusted")).unwrap();
    let key = key.split_inclusive("-----END PRIVATE KEY-----").next().unwrap();
    // librdkafka's own debugging prints its whole configuration.
    let kafka = |password| {
        let talkative = format!("debug = 'all'\nssl.key.password = '{KEY_PASSWORD}'");
        broker.pipeline("PLAIN", "trusted", password).with(talkative)
    };

    let working = queue.attach(kafka(PASSWORD), "fraud").with_sink("replica", "postgres", &replica.url);
    let working = with_webhook(working, &refusing);
    let sinks_refuse = kafka(PASSWORD)
        .with_sink("replica", "postgres", &with_password(&replica.url, WRONG_PASSWORD))
        .with_sink("fraud", "rabbitmq", &with_password(&service("AMQP_URL"), WRONG_PASSWORD))
        .with("exchange = 'never-declared'");
    let sinks_refuse = with_webhook(sinks_refuse, &down);
    let kafka_refuses = with_webhook(kafka(WRONG_PASSWORD), &down);
    let damaged_key = with_webhook(kafka(PASSWORD).with(format!("ssl.key.pem = {:?}", &key[5..])), &down);
    let mut mistyped = with_webhook(kafka(PASSWORD), &down);
    mistyped.config = mistyped.config.replace(&format!("{PASSWORD}'"), PASSWORD);
    for pipeline in [&working, &sinks_refuse] {
        broker.produce(broker.table(pipeline).await.insert(1, 0)).await;
    }

    let mut said = Vec::new();
    for (pipeline, code) in [(&working, 0), (&sinks_refuse, 1), (&kafka_refuses, 1), (&mistyped, 2)] {
        said.extend(outputs(pipeline, code).await);
    }
    said.push(damaged_key.command(&["run"]).await.expect_code(2));
    said.push(working.command(&["dead-letters", "list", "--json"]).await.expect_code(0));
    for (pipeline, code) in [(&working, 0), (&sinks_refuse, 0), (&kafka_refuses, 1)] {
        said.push(pipeline.command(&["status"]).await.expect_code(code));
    }
    let listening = AdminProcess::start(&sinks_refuse).await;
    listening.wait_for_state("replica", "blocked").await;
    listening.wait_for_state("fraud", "blocked").await;
    listening.wait_for_state("erp", "waiting").await;
    let served = [listening.text("api/status").await, listening.text("metrics").await];
    said.push(listening.process.stop().await);
    let mut texts: Vec<_> = said.into_iter().flat_map(|output| [output.stdout, output.stderr]).collect();
    texts.extend(served);
    texts.push(broker.letter_headers(&working).await);

    let lines = || texts.iter().flat_map(|text| text.lines());
    assert!(lines().any(|line| line.contains("sasl.password = ")), "librdkafka's debugging should be in the log");
    let replica_url = Url::parse(&replica.url).unwrap();
    let of_the_services =
        [PASSWORD, WRONG_PASSWORD, KEY_PASSWORD, key.lines().nth(1).unwrap(), replica_url.password().unwrap()];
    for secret in of_the_services.into_iter().chain([SIGNING_KEY, URL_PASSWORD, URL_TOKEN, HEADER_TOKEN, admin::TOKEN])
    {
        assert_eq!(lines().find(|line| line.contains(secret)), None);
    }
}
