//! A webhook's `request`, and RabbitMQ's `message` and `routing_key`.

use lapin::types::AMQPValue;
use serde_json::{Value, json};
use standardwebhooks::Webhook;

use super::{SECRET, noted, webhook};
use crate::support::kafka;
use crate::support::pipeline::Pipeline;
use crate::support::queue::Queue;
use crate::support::records::Table;

const REQUEST: &str = r#"
[sinks.erp.request]
method = "PUT"
path = "/invoices/{key.id}?note={row.note}"
headers = { x-note = "{row.note}" }
body = '{"number": key.id, "cents": after.amount * 100}'
[sinks.erp.request.delete]
method = "DELETE"
path = "/invoices/{key.id}"
headers = { x-note = "none" }
body = "null""#;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn requests_are_shaped_after_the_masks_and_signed_as_they_are_sent() {
    let keys = format!("secret = '{SECRET}'\ncolumns.'public.invoices'.mask.note = 'last_four'\n{REQUEST}");
    let (pipeline, receiver, mut table) = webhook(&keys).await;
    kafka::produce(&[noted(&mut table, 85, "4111 1111 11/é"), table.delete(85)]).await;
    pipeline.catch_up().await;

    let requests = receiver.requests();
    let lines = Vec::from_iter(requests.iter().map(|it| format!("{} {}", it.line, String::from_utf8_lossy(&it.body))));
    let put = r#"PUT /hook/invoices/85?note=%2A%2A%2A%2A11%2F%C3%A9 {"number":85,"cents":700}"#;
    assert_eq!(lines, [put, "DELETE /hook/invoices/85 "]);
    assert_eq!(requests[0].headers["x-note"].as_bytes(), "****11/é".as_bytes());
    assert!(!requests[1].headers.contains_key("content-type"));
    requests.iter().for_each(|it| Webhook::new(SECRET).unwrap().verify(&it.body, &it.headers).unwrap());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_row_that_cannot_be_shaped_is_a_letter_and_replays_once_the_file_is_mended() {
    let (mut pipeline, receiver, mut table) = webhook(REQUEST).await;
    kafka::produce(&[
        noted(&mut table, 1, Value::Null),
        noted(&mut table, 2, "secret\r\nx: y"),
        noted(&mut table, 3, "a"),
    ])
    .await;
    let log = pipeline.catch_up().await.stderr;
    assert!(!log.contains("secret\\r") && !log.contains("x: y"), "{log}");
    let letters = pipeline.dead_letters();
    let mut summaries = Vec::from_iter(letters.iter().map(|letter| letter.header("deltafan.summary").unwrap()));
    summaries.sort_unstable();
    assert!(
        matches!(summaries[..], [header, path] if header.starts_with("request.headers.x-note") && path.ends_with("{row.note} is NULL")),
        "{summaries:?}"
    );
    assert_eq!(receiver.requests().len(), 1);

    pipeline.config = pipeline.config.replace("{row.note}", "x");
    pipeline.command(&["dead-letters", "replay", "--all"]).await.expect_code(0);
    let replayed = receiver.requests().into_iter().filter(|request| request.headers.contains_key("deltafan-replay"));
    assert_eq!(replayed.filter(|request| request.line.starts_with("PUT /hook/invoices/")).count(), 2);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_mistake_is_refused_with_its_line() {
    let (mut pipeline, ..) = webhook(REQUEST).await;
    let sound = pipeline.config.clone();
    for (right, wrong) in [
        ("after.amount", "afer.amount"),
        ("{row.note}\" }", "{note}\" }"),
        ("\"DELETE\"", "\"REMOVE\""),
        ("?note", "#note"),
    ] {
        pipeline.config = sound.replace(right, wrong);
        let line = 1 + pipeline.config.lines().position(|line| line.contains(wrong)).unwrap();
        pipeline.command(&["run"]).await.expect_code(2).expect_texts(&[&format!(".toml:{line}: sinks.erp.request")]);
    }
    pipeline.config = sound.replace("type = 'webhook'", "type = 'webhook'\nconsistency = 'transaction'");
    pipeline.command(&["run"]).await.expect_code(2).expect_texts(&["a transaction's message has many"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn check_shows_the_newest_records_request_without_secrets_and_sends_nothing() {
    let keys = r#"headers.x-api-key = "first-secret"
        request.method = "PUT"
        request.path = "/invoices/{key.id}?token=second-secret"
        request.headers = { x-token = "third-secret", x-note = "${TOKEN}/{row.note}" }
        request.body = '{"token": "${TOKEN}", "note": after.note}'"#;
    let (pipeline, receiver, mut table) = webhook(keys).await;
    let mut other = Table::new(&pipeline, "refunds", 1).await;
    kafka::produce(&[noted(&mut table, 1, "old"), noted(&mut table, 85, "new"), other.insert(2, 1)]).await;

    let output =
        pipeline.spawn_with(&["check"], &[("TOKEN", "fourth-secret")]).wait().await.expect_code(0).expect_texts(&[
            "/<hidden>/invoices/85?token=<hidden>\n",
            "x-note: <hidden>/new\n",
            r#"{"token":"<hidden>","note":"new"}"#,
            "would be a dead letter: request.headers.x-note fails on this insert of public.refunds",
        ]);
    assert!(!output.stdout.contains("-secret") && !output.stdout.contains("/hook"), "{}", output.stdout);
    assert!(receiver.requests().is_empty());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and RabbitMQ"]
async fn a_column_is_one_word_of_a_routing_key_and_stays_out_of_the_log() {
    let mut queue = Queue::new();
    let mut pipeline = queue.attach(Pipeline::new(), "fraud").with(
        r#"routing_key = "{row.note}.{table}.{op}"
        message = { headers = { amount = "{row.amount}" }, body = '{"invoice": key.id}' }"#,
    );
    pipeline.config = pipeline.config.replace("' }]", "', bindings = ['de.#', '*.invoices.insert'] }]");
    let (mut table, mut other) =
        (Table::new(&pipeline, "invoices", 1).await, Table::new(&pipeline, "refunds", 1).await);
    kafka::produce(&[noted(&mut table, 1, "fr.x%"), noted(&mut other, 2, "de.private")]).await;
    let log = pipeline.catch_up().await.stderr;

    let [delivery] = &queue.wait_for(1).await[..] else { panic!("a value has reached another word's binding") };
    assert_eq!(
        (delivery.routing_key.as_str(), &delivery.message),
        ("fr%2Ex%25.invoices.insert", &json!({"invoice": 1}))
    );
    assert_eq!(delivery.properties.headers().as_ref().unwrap().inner()["amount"], AMQPValue::LongString("7".into()));
    assert!(log.contains("unroutable") && !log.contains("private"), "{log}");
    assert!(pipeline.dead_letters()[0].header("__connect.errors.exception.message").unwrap().contains("de%2Eprivate"));
}
