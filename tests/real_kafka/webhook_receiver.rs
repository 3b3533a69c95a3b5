//! The receiver of the webhook guide, `examples/webhook_receiver.rs`.

use std::path::Path;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use futures_util::future::join_all;
use standardwebhooks::Webhook;
use tempfile::TempDir;
use tokio::process::Command;

use crate::support::database::Database;
use crate::support::kafka;
use crate::support::pipeline::{Pipeline, Process};
use crate::support::records::Table;

const SECRET: &str = "whsec_dGhlIHJlY2VpdmVyJ3Mgb3duIHNlY3JldCwgMzIgYi4=";
const OTHER_SECRET: &str = "whsec_YSBzZWNyZXQgdGhhdCBpdCBkb2VzIG5vdCBrbm93Li4=";
const HISTORY: &str = "select op, payment, amount from payment_history order by line";

struct Receiver {
    url: String,
    _process: Process,
}

impl Receiver {
    async fn start(database: &Database) -> Self {
        let program = Path::new(env!("CARGO_BIN_EXE_deltafan")).with_file_name("examples").join("webhook_receiver");
        assert!(program.exists(), "`cargo test --test` builds no examples; run `cargo build --examples` first");
        let mut command = Command::new(program);
        command.arg("127.0.0.1:0").env("WEBHOOK_SECRET", SECRET).env("DATABASE_URL", &database.url);
        let process = Process::start(&mut command, Arc::new(TempDir::new().unwrap()));
        process.wait_for_log("\n").await;
        let address = process.log().trim_end().strip_prefix("listening on ").unwrap().to_owned();
        Self { url: format!("http://{address}/payments"), _process: process }
    }

    /// Sends `body` with a signature over `signed`, dated `shift` seconds from now.
    async fn post(&self, secret: &str, shift: i64, signed: &str, body: &str) -> u16 {
        let timestamp = i64::try_from(UNIX_EPOCH.elapsed().unwrap().as_secs()).unwrap() + shift;
        let signature = Webhook::new(secret).unwrap().sign("one", timestamp, signed.as_bytes()).unwrap();
        let request = reqwest::Client::builder().no_proxy().build().unwrap().post(&self.url).body(body.to_owned());
        let request = request.header("webhook-id", "one").header("webhook-timestamp", timestamp);
        request.header("webhook-signature", signature).send().await.unwrap().status().as_u16()
    }
}

async fn pipeline_into(receiver: &Receiver) -> (Pipeline, Table) {
    let secrets = format!("secret = ['{OTHER_SECRET}', '{SECRET}']");
    let pipeline = Pipeline::new().with_sink("erp", "webhook", &receiver.url).with(secrets);
    let payments = Table::new(&pipeline, "payments", 1).await;
    (pipeline, payments)
}

#[tokio::test]
#[ignore = "needs Kafka and PostgreSQL"]
async fn repeats_are_ignored_after_the_receiver_was_killed() {
    let database = Database::new().await;
    let first = Receiver::start(&database).await;
    let (mut pipeline, mut payments) = pipeline_into(&first).await;
    kafka::produce(&[payments.insert(1, 5), payments.update(1, 6)]).await;
    pipeline.catch_up().await;

    let second = Receiver::start(&database).await;
    pipeline.config = pipeline.config.replace(&first.url, &second.url);
    drop(first);
    kafka::produce(&[payments.delete(1)]).await;
    pipeline.command(&["rewind", "--sink", "erp", "--to", "earliest"]).await.expect_code(0);
    pipeline.catch_up().await.expect_texts(&["3 delivered"]);
    assert_eq!(database.text(HISTORY).await, "insert|1|5\nupdate|1|6\ndelete|1|");
}

#[tokio::test]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_change_whose_work_failed_is_not_taken_for_a_repeat() {
    let database = Database::new().await;
    let receiver = Receiver::start(&database).await;
    let (pipeline, mut payments) = pipeline_into(&receiver).await;
    database.sql("alter table payment_history add constraint positive check (amount > 0)").await;
    kafka::produce(&[payments.insert(1, -5)]).await;
    pipeline.catch_up().await;
    assert_eq!(pipeline.dead_letters()[0].header("deltafan.code"), Some("http_422"));

    database.sql("alter table payment_history drop constraint positive").await;
    pipeline.command(&["dead-letters", "replay", "--all"]).await.expect_code(0);
    assert_eq!(database.text(HISTORY).await, "insert|1|-5");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn only_a_genuine_and_recent_request_counts_and_only_once() {
    const BODY: &str = r#"{"data": {"op": "insert", "key": {"id": 1}, "after": {"amount": "0.10"}}}"#;
    let database = Database::new().await;
    let receiver = Receiver::start(&database).await;

    assert_eq!(receiver.post(OTHER_SECRET, 0, BODY, BODY).await, 401);
    assert_eq!(receiver.post(SECRET, 0, BODY, &BODY.replace("0.10", "9.10")).await, 401);
    assert_eq!(receiver.post(SECRET, -600, BODY, BODY).await, 401);
    assert_eq!(receiver.post(SECRET, 600, BODY, BODY).await, 401);
    assert!(database.sql(HISTORY).await.is_empty());

    database.sql("alter table payment_history rename to away").await;
    assert_eq!(receiver.post(SECRET, 0, BODY, BODY).await, 503);
    database.sql("alter table away rename to payment_history").await;

    assert_eq!(join_all((0..4).map(|_| receiver.post(SECRET, 0, BODY, BODY))).await, [204; 4]);
    assert_eq!(database.text(HISTORY).await, "insert|1|0.10");
}
