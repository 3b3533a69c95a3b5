//! The index that spares `status` and `show` a read of all letters.

use std::time::Instant;

use serde_json::Value;

use super::{id, letters, list, refused};
use crate::support::kafka::{self, Record};
use crate::support::pipeline::Pipeline;

async fn open_letters(pipeline: &Pipeline) -> Value {
    let status = pipeline.command(&["status", "--json"]).await.expect_code(0);
    serde_json::from_str::<Value>(&status.stdout).unwrap()["sinks"][0]["dead_letters"].take()
}

async fn timed<T>(name: &str, work: impl Future<Output = T>) -> T {
    let began = Instant::now();
    let done = work.await;
    println!("{name}: {:?}", began.elapsed());
    done
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn status_and_show_read_on_from_the_saved_index_and_do_without_a_broken_one() {
    let count = std::env::var("LETTERS").map_or(1_200, |count| count.parse().unwrap());
    let inserts = |payments: &mut super::Table| (0..count).map(|id| payments.insert(id, 0)).collect();
    let (receiver, pipeline, mut payments) =
        refused(&format!("dead_letter.max_in_a_row = {}", 2 * count), inserts).await;
    let topic = format!("{}.dead-letter", pipeline.name);
    // Whoever reads the letters from their start warns of this record.
    kafka::produce(&[Record { topic: topic.clone(), ..payments.raw(0, Some(b"no letter")) }]).await;
    const READ_ALL: &str = "cannot be read as letters";
    let first = letters(&pipeline, "list", 0).await.expect_texts(&[READ_ALL]).stdout[..16].to_owned();
    letters(&pipeline, "discard --all --by ada", 0).await;

    receiver.answer(|_| 422);
    kafka::produce(&[payments.insert(-1, 0), payments.insert(-2, 0)]).await;
    pipeline.catch_up().await;
    let new = timed("list", list(&pipeline, "")).await;
    receiver.answer(|_| 400);
    letters(&pipeline, &format!("replay {}", id(&new[0])), 1).await;
    letters(&pipeline, &format!("discard {}", id(&new[1])), 0).await;

    let (show_first, show_new) = (format!("show {}", &first[..12]), format!("show {}", id(&new[0])));
    let outputs = [
        timed("status", pipeline.command(&["status"])).await.expect_code(0),
        timed("show, resolved", letters(&pipeline, &show_first, 0)).await.expect_texts(&["discarded by ada"]),
        timed("show, open", letters(&pipeline, &show_new, 0)).await.expect_texts(&["open", "http_400"]),
    ];
    assert!(outputs.iter().all(|output| !output.stderr.contains(READ_ALL)));
    assert_eq!(open_letters(&pipeline).await, 1);
    letters(&pipeline, "show 0", 1).await.expect_texts(&["give more of the id"]);

    kafka::produce(&[Record { topic: format!("{topic}.index"), ..payments.raw(0, Some(b"no index")) }]).await;
    letters(&pipeline, &show_first, 0).await.expect_texts(&["discarded by ada", READ_ALL]);
    assert!(!letters(&pipeline, &show_first, 0).await.stderr.contains(READ_ALL));

    // An index does not outlive the letters that retention takes.
    kafka::delete_records(&topic, i64::from(count) + 3).await;
    assert_eq!(open_letters(&pipeline).await, 0);
}
