//! Removing resolved letters.

use serde_json::Value;

use super::{id, letters, list, refused};
use crate::support::kafka::{self, Record};
use crate::support::pipeline::Pipeline;
use crate::support::receiver::{amounts_by_id, id_of};

fn stored(pipeline: &Pipeline) -> Vec<[Option<Vec<u8>>; 2]> {
    pipeline.dead_letters().into_iter().map(|record| [record.key, record.value]).collect()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_purge_removes_only_resolved_letters_and_keeps_their_fates() {
    let (receiver, pipeline, payments) =
        refused("", |payments| (1..=4).map(|id| payments.insert(id, 0)).collect()).await;
    let topic = format!("{}.dead-letter", pipeline.name);
    let foreign = Record { topic, value: Some(b"someone else's".to_vec()), ..payments.raw(9, None) };
    kafka::produce(&[foreign]).await;
    let all = list(&pipeline, "").await;
    letters(&pipeline, &format!("discard {} --by ada --reason erased", id(&all[1])), 0).await;
    letters(&pipeline, &format!("replay {}", id(&all[3])), 0).await;

    let before = stored(&pipeline);
    letters(&pipeline, "purge", 2).await;
    letters(&pipeline, "purge --all --dry-run", 0).await.expect_texts(&["2 would be purged"]);
    letters(&pipeline, "purge --until 1h", 0).await.expect_texts(&["0 purged"]);
    letters(&pipeline, &format!("purge {}", id(&all[0])), 1).await.expect_texts(&["it is open"]);
    assert_eq!(stored(&pipeline), before);

    letters(&pipeline, "purge --all", 0).await.expect_texts(&["2 purged"]);
    assert_eq!(list(&pipeline, "--resolved").await, [all[0].clone(), all[2].clone()]);
    assert_eq!(stored(&pipeline).len(), 3);
    letters(&pipeline, &format!("show {}", id(&all[1])), 1).await.expect_texts(&["no dead letter has the id"]);
    let trace = pipeline.command(&["trace", "public.payments", "id=2", "--json"]).await.expect_code(0);
    let fate = &serde_json::from_str::<Value>(&trace.stdout).unwrap()["sinks"]["erp"];
    assert_eq!((&fate["fate"], &fate["resolution"]["reason"]), (&"dead_letter".into(), &"erased".into()));

    // The second purge passes the record that is no letter.
    letters(&pipeline, "replay --all", 0).await.expect_texts(&["2 delivered"]);
    assert_eq!(Vec::from_iter(amounts_by_id(&receiver.accepted()).into_keys()), [1, 3, 4]);
    letters(&pipeline, "purge --all", 0).await.expect_texts(&["2 purged"]);
    assert_eq!(stored(&pipeline), before[4..]);

    receiver.answer(|_| 422);
    pipeline.command(&["rewind", "--sink", "erp", "--to", "earliest"]).await.expect_code(0);
    pipeline.catch_up().await;
    assert_eq!(list(&pipeline, "").await.len(), 4);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_purged_discard_supersedes_nothing() {
    let (receiver, pipeline, _) = refused("", |payments| vec![payments.insert(1, 1), payments.update(1, 2)]).await;
    letters(&pipeline, &format!("discard {}", id(&list(&pipeline, "").await[1])), 0).await;
    letters(&pipeline, "purge --all", 0).await.expect_texts(&["1 purged"]);
    letters(&pipeline, "replay --all --skip-superseded", 0).await.expect_texts(&["1 delivered"]);
    assert_eq!(amounts_by_id(&receiver.accepted())[&1], [1]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_running_sink_holds_a_row_through_a_purge_that_moves_its_letters() {
    let (receiver, pipeline, mut payments) = refused("on_bad_record = 'hold_row'", |payments| {
        vec![payments.insert(1, 0), payments.update(1, 1), payments.insert(2, 0)]
    })
    .await;
    let (all, sink) = (list(&pipeline, "").await, pipeline.spawn(&["run"]));
    sink.wait_for_log("assigned").await;
    letters(&pipeline, &format!("discard {}", id(&all[2])), 0).await;
    letters(&pipeline, "purge --all", 0).await.expect_texts(&["1 purged"]);
    kafka::produce(&[payments.update(1, 2), payments.insert(3, 0)]).await;
    assert_eq!(id_of(&receiver.wait_for(1).await[0]), 3);

    letters(&pipeline, &format!("replay {}", id(&all[0])), 0).await;
    assert_eq!(amounts_by_id(&receiver.wait_for(4).await)[&1], [0, 1, 2]);
    sink.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_purge_removes_an_older_copy_that_lies_behind_the_latest() {
    let (receiver, pipeline, _) = refused("", |payments| vec![payments.insert(1, 0)]).await;
    let older = pipeline.dead_letters();
    receiver.answer(|_| 422);
    pipeline.command(&["rewind", "--sink", "erp", "--to", "earliest"]).await.expect_code(0);
    pipeline.catch_up().await;
    kafka::produce(&older).await;
    assert_eq!(stored(&pipeline).len(), 3);

    letters(&pipeline, "discard --all", 0).await;
    letters(&pipeline, "purge --all", 0).await.expect_texts(&["1 purged"]);
    assert_eq!(pipeline.dead_letters(), []);
}
