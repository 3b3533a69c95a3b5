//! `deltafan trace`.

use std::time::{Instant, SystemTime};

use serde_json::{Value, json};

use crate::support::database::Database;
use crate::support::kafka::{self, Record};
use crate::support::pipeline::{Output, Pipeline};
use crate::support::receiver::Receiver;
use crate::support::records::Table;

/// Puts each record where Debezium would.
async fn produce_by_key(mut records: Vec<Record>) {
    records.iter_mut().for_each(|record| record.partition = -1);
    let mut config = kafka::client();
    config.set("partitioner", "murmur2_random");
    kafka::produce_with(config, &records, SystemTime::now()).await;
}

async fn trace(pipeline: &Pipeline, line: &str) -> (Vec<Value>, Output) {
    let output =
        pipeline.command(&Vec::from_iter(["trace", "--json"].into_iter().chain(line.split(' ')))).await.expect_code(0);
    (output.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect(), output)
}

fn fates(changes: &[Value], sink: &str) -> String {
    Vec::from_iter(changes.iter().map(|change| change["sinks"][sink]["fate"].as_str().unwrap())).join(" ")
}

/// `TRACE_RECORDS` sets the topic's size.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_row_whose_changes_met_each_fate_is_found_in_its_partition_alone() {
    let records: i32 = std::env::var("TRACE_RECORDS").map_or(10_000, |count| count.parse().unwrap());
    let (erp, late) = (Receiver::up(), Receiver::up());
    erp.answer(|message| if message["data"]["after"]["amount"] == 3 { 422 } else { 200 });
    let pipeline = Pipeline::new().with_sink("erp", "webhook", &erp.url).with("operations = ['insert', 'update']");
    let pipeline = pipeline.with_sink("late", "webhook", &late.url).with("start = 'latest'");
    let mut payments = Table::new(&pipeline, "payments", 6).await;
    for first in (100..100 + records).step_by(5_000) {
        let row = |id| payments.change("r", id, json!({"id": id, "amount": 0, "note": null}));
        produce_by_key((first..first + 5_000).map(row).collect()).await;
        // No command may take longer than `MAX_WAIT`.
        if first % 100_000 > 95_000 {
            pipeline.command(&["run", "--until-caught-up", "--sink", "erp"]).await.expect_code(0);
        }
    }
    let insert = payments.insert(85, 1);
    let again = Record { headers: vec![("__debezium.context.runId".into(), b"second-run".into())], ..insert.clone() };
    produce_by_key(vec![insert, payments.update(85, 3), again, payments.delete(85), payments.raw(85, Some(b"{"))])
        .await;
    pipeline.catch_up().await;
    produce_by_key(vec![payments.insert(85, 4)]).await;

    let began = Instant::now();
    let (changes, output) = trace(&pipeline, "public.payments id=85").await;
    println!("traced in {:.1?}: {}", began.elapsed(), output.stderr);
    output.expect_texts(&["from 1 of 6 partitions"]);
    assert_eq!(fates(&changes, "erp"), "delivered dead_letter resent filtered dead_letter waiting");
    assert_eq!(fates(&changes, "late"), "unknown unknown unknown unknown unknown waiting");
    let of_erp = |index: usize, field: &str| changes[index]["sinks"]["erp"][field].as_str().unwrap();
    assert_eq!(of_erp(0, "id"), erp.accepted()[0]["id"]);
    assert_eq!((of_erp(3, "rule"), of_erp(5, "behind")), ("operations", changes[5]["origin"].as_str().unwrap()));

    let discard = ["dead-letters", "discard", of_erp(1, "letter"), "--reason", "a test payment", "--by", "ops"];
    pipeline.command(&discard).await.expect_code(0);
    let texts =
        ["discarded by ops", "a test payment", "filtered by `operations`, by today's rules", "the sink is stopped"];
    let moved = format!("[dead_letter]\ntopic = 'moved-{}'", pipeline.name);
    let pipeline = pipeline.with(moved);
    pipeline.command(&["trace", "public.payments", "id=85"]).await.expect_texts(&texts);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_message_is_found_by_its_id_and_nothing_is_claimed_across_a_rewind() {
    let (erp, replica) = (Receiver::up(), Database::new().await);
    let pipeline = Pipeline::new().with_sink("replica", "postgres", &replica.url);
    let pipeline = pipeline
        .with_sink("erp", "webhook", &erp.url)
        .with("hash_key = 'sixteen-bytes-or-more'\ncolumns.'public.payments'.mask.id = 'hash'");
    // These are not where their keys' hashes would put them.
    let mut payments = Table::new(&pipeline, "payments", 3).await;
    kafka::produce(&payments.history(0..20, 1)).await;
    pipeline.catch_up().await;
    let (changes, output) = trace(&pipeline, "public.payments id=7").await;
    output.expect_texts(&["from 3 of 3 partitions"]);
    assert_eq!([fates(&changes, "erp"), fates(&changes, "replica")], ["delivered delivered"; 2]);
    let id = changes[1]["sinks"]["erp"]["id"].as_str().unwrap();
    assert!(erp.accepted().iter().any(|message| message["id"] == id) && changes[1]["id"] != id);
    assert_eq!(trace(&pipeline, id).await.0, changes[1..]);
    assert_eq!(trace(&pipeline, "public.payments amount=1").await.0.len(), 20);

    kafka::produce(&[payments.update(7, 2)]).await;
    pipeline.command(&["rewind", "--sink", "replica", "--to", "latest", "--yes"]).await.expect_code(0);
    pipeline.command(&["rewind", "--sink", "erp", "--to", "earliest", "--yes"]).await.expect_code(0);
    let (changes, _) = trace(&pipeline, "public.payments id=7").await;
    assert_eq!(fates(&changes, "replica"), "delivered delivered unknown");
    assert_eq!(fates(&changes, "erp"), "unknown unknown waiting");

    for (row, cause) in [("di=7", "has no column \"di\""), ("id=700", "no such change")] {
        pipeline.command(&["trace", "public.payments", row]).await.expect_code(1).expect_texts(&[cause]);
    }
}
