//! Writing, inspecting, replaying, discarding and purging dead letters.

mod failover;
mod index;
mod inspection;
mod purge;
mod replica;
mod rewound;
mod stream;
mod superseded;
mod writing;

use serde_json::Value;

use crate::support::kafka::{self, Record};
use crate::support::pipeline::{Output, Pipeline};
use crate::support::receiver::Receiver;
use crate::support::records::Table;

/// Runs `deltafan dead-letters` with arguments that have no spaces, and expects an exit status.
pub async fn letters(pipeline: &Pipeline, args: &str, code: i32) -> Output {
    let args: Vec<_> = ["dead-letters"].into_iter().chain(args.split_whitespace()).collect();
    pipeline.command(&args).await.expect_code(code)
}

/// The listed letters, in the order of their records.
pub async fn list(pipeline: &Pipeline, flags: &str) -> Vec<Value> {
    let output = letters(pipeline, &format!("list --json {flags}"), 0).await;
    let mut listed: Vec<Value> = output.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    listed.sort_by_key(|letter| letter["origin"].to_string());
    listed
}

fn id(letter: &Value) -> &str {
    letter["id"].as_str().unwrap()
}

/// A webhook that has refused the records, and from now on accepts everything.
async fn refused(keys: &str, records: impl FnOnce(&mut Table) -> Vec<Record>) -> (Receiver, Pipeline, Table) {
    let receiver = Receiver::up();
    let pipeline = Pipeline::new().with_sink("erp", "webhook", &receiver.url).with(keys);
    let mut payments = Table::new(&pipeline, "payments", 1).await;
    kafka::produce(&records(&mut payments)).await;
    receiver.answer(|_| 422);
    pipeline.catch_up().await;
    receiver.answer(|_| 200);
    (receiver, pipeline, payments)
}
