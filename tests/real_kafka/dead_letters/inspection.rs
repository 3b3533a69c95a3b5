//! `list`, `show` and `discard`.

use super::{id, letters, list, refused};
use crate::support::kafka::{self, Record};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn letters_are_filtered_and_shown_with_their_rows() {
    let records =
        |table: &mut super::Table| vec![table.insert(1, 9_007_199_254_740_993), table.raw(2, Some(b"\xff\x1b"))];
    let (_, pipeline, _) = refused("", records).await;
    let all = list(&pipeline, "--sink erp --since 1h").await;
    assert_eq!(all[0]["message"]["data"]["after"]["amount"], 9_007_199_254_740_993_i64);
    assert_eq!(all[1]["record"]["value"]["base64"], "/xs=");
    assert_eq!(list(&pipeline, "--table public.pay*").await, all[..1]);
    assert_eq!(list(&pipeline, "--code undecodable").await, all[1..]);
    assert!(list(&pipeline, "--until 1h").await.is_empty());

    let shown = letters(&pipeline, &format!("show {}", &id(&all[0])[..10]), 0).await;
    let shown = shown.expect_texts(&["open", "attempts   1", "422", "\"amount\":9007199254740993"]);
    assert!(!shown.stderr.contains("9007199254740993"));
    letters(&pipeline, "show nothing", 1).await.expect_texts(&["no dead letter has the id"]);
    letters(&pipeline, "list --sink epr", 2).await.expect_texts(&["there is no sink"]);
    letters(&pipeline, "discard", 2).await.expect_texts(&["--all"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_letter_written_twice_is_listed_once_and_those_of_others_not_at_all() {
    let (_, pipeline, _) = refused("", |table| vec![table.insert(1, 0)]).await;
    let letter = pipeline.dead_letters().remove(0);
    let mut foreign = letter.clone();
    foreign.headers.push(("__connect.errors.connector.name".into(), b"another".into()));
    kafka::produce(&[Record { headers: Vec::new(), ..letter.clone() }, foreign, letter]).await;
    let listed = letters(&pipeline, "list", 0).await.expect_texts(&["deltafan did not write it"]);
    assert_eq!(listed.stdout.lines().count(), 1);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_discarded_letter_stays_resolved_until_its_record_fails_again() {
    let (receiver, pipeline, _) = refused("", |table| vec![table.insert(1, 0)]).await;
    letters(&pipeline, "discard --all --dry-run", 0).await.expect_texts(&["1 would be discarded"]);
    letters(&pipeline, "discard --all --by ada --reason test-data", 0).await.expect_texts(&["1 discarded"]);
    assert!(list(&pipeline, "").await.is_empty());
    let letter = list(&pipeline, "--resolved").await.remove(0);
    letters(&pipeline, &format!("show {}", id(&letter)), 0)
        .await
        .expect_texts(&["discarded by ada at 20", "test-data"]);
    letters(&pipeline, &format!("replay {}", id(&letter)), 0).await.expect_texts(&["already resolved", "0 delivered"]);
    assert_eq!(receiver.requests().len(), 1);

    receiver.answer(|_| 422);
    pipeline.command(&["rewind", "--sink", "erp", "--to", "earliest"]).await.expect_code(0);
    pipeline.catch_up().await;
    assert_eq!(list(&pipeline, "").await.iter().map(id).collect::<Vec<_>>(), [id(&letter)]);
}
