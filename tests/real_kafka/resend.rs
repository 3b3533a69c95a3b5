//! `deltafan resend`.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::support::eventually;
use crate::support::kafka::{self, Record};
use crate::support::pipeline::Pipeline;
use crate::support::receiver::{Receiver, Request, amounts_by_id, assert_rate_limited, whole_history};
use crate::support::records::Table;

const DAY: Duration = Duration::from_secs(86_400);

async fn resend(pipeline: &Pipeline, line: &str, code: i32) -> Value {
    let arguments = Vec::from_iter(["resend", "--json", "--sink", "erp"].into_iter().chain(line.split(' ')));
    serde_json::from_str(&pipeline.command(&arguments).await.expect_code(code).stdout).unwrap()
}

fn replays(receiver: &Receiver) -> Vec<Request> {
    receiver.requests().into_iter().filter(|request| request.headers.contains_key("deltafan-replay")).collect()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_day_is_sent_again_under_its_ids_and_the_sinks_rules_while_live_changes_flow() {
    let (erp, other) = (Receiver::up(), Receiver::up());
    let pipeline = Pipeline::new().with_sink("other", "webhook", &other.url).with_sink("erp", "webhook", &erp.url);
    let pipeline = pipeline.with("operations = ['insert', 'update']\nrate_limit = 20");
    let mut payments = Table::new(&pipeline, "payments", 3).await;
    kafka::produce_at(&[payments.insert(100, 0)], SystemTime::now() - 3 * DAY).await;
    kafka::produce_at(
        &[payments.history(0..9, 9), vec![payments.delete(100)]].concat(),
        SystemTime::now() - 3 * DAY / 2,
    )
    .await;
    kafka::produce(&[payments.insert(101, 0)]).await;
    pipeline.catch_up().await;
    let first = erp.accepted();
    let _process = pipeline.spawn(&["run"]);

    let counts = json!({"delivered": 90, "failed": 0, "left_out": {"filtered": 1}});
    assert_eq!(resend(&pipeline, "--since 2d --until 1d --dry-run", 0).await, counts);
    assert_eq!(erp.requests().len(), 92);
    let live = async {
        eventually("the resend is under way", async || !replays(&erp).is_empty()).await;
        kafka::produce(&[payments.insert(102, 0)]).await;
        other.wait_for(94).await;
    };
    assert_eq!(tokio::join!(resend(&pipeline, "--since 2d --until 1d --table public.payments", 0), live).0, counts);
    erp.wait_for(93).await;
    let again = Vec::from_iter(replays(&erp).into_iter().map(|request| request.message));
    assert_eq!(amounts_by_id(&again), whole_history(0..9, 9));
    assert!(again.iter().all(|message| first.contains(message)));
    assert_rate_limited(&replays(&erp), 20);
    assert_eq!((erp.requests().len(), other.requests().len()), (183, 94));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_row_is_sent_again_without_its_open_letter_or_what_the_sink_has_yet_to_send() {
    let erp = Receiver::up();
    let refuse =
        |amount| erp.answer(move |message| if message["data"]["after"]["amount"] == amount { 422 } else { 200 });
    let pipeline =
        Pipeline::new().with_sink("replica", "postgres", "postgres://127.0.0.1/none").with("enabled = false");
    let pipeline = pipeline.with_sink("erp", "webhook", &erp.url);
    let mut payments = Table::new(&pipeline, "payments", 1).await;
    kafka::produce(&payments.history(0..2, 2)).await;
    refuse(1);
    pipeline.catch_up().await;
    kafka::produce(&[payments.update(1, 3)]).await;

    refuse(0);
    let counts = json!({"delivered": 1, "failed": 1, "left_out": {"dead_letter": 1}});
    assert_eq!(resend(&pipeline, "public.payments id=1", 1).await, counts);
    assert_eq!(
        amounts_by_id(&Vec::from_iter(replays(&erp).into_iter().map(|it| it.message))),
        [(1, vec![0, 2])].into()
    );
    assert_eq!(pipeline.dead_letters().len(), 2);
    pipeline
        .command(&["resend", "--sink", "replica", "--since", "1d"])
        .await
        .expect_code(2)
        .expect_texts(&["backfill"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_resend_neither_adds_to_what_the_receiver_had_nor_takes_from_it() {
    let erp = Receiver::up();
    let pipeline =
        Pipeline::new().with_sink("erp", "webhook", &erp.url).with("start = 'latest'\ndead_letter.max_in_a_row = 1");
    let mut payments = Table::new(&pipeline, "payments", 1).await;
    let mut routed = Table::on(format!("{}.everything", pipeline.name), "payments", 1);
    kafka::create_topic(&routed.topic, 1, &[]).await;
    kafka::produce_at(&[payments.insert(1, 0)], SystemTime::now() - 2 * DAY).await;
    pipeline.catch_up().await;
    let insert = payments.insert(2, 7);
    let again = Record { headers: vec![("__debezium.context.runId".into(), b"second-run".into())], ..insert.clone() };
    let truncate = Record { key: None, ..payments.change("t", 0, Value::Null) };
    kafka::produce_at(&[insert, truncate], SystemTime::now() - 2 * DAY).await;
    kafka::produce(&[again, payments.delete(2), routed.insert(3, 0)]).await;
    pipeline.catch_up().await;

    let all = json!({"delivered": 3, "failed": 0, "left_out": {"never_sent": 1, "truncate": 1}});
    assert_eq!(resend(&pipeline, "--since 3d --table public.payments --dry-run", 0).await, all);
    // Not Debezium's second copy of the insert, though the first is out of the range.
    assert_eq!(resend(&pipeline, "--since 1d --dry-run", 0).await["delivered"], 2);
    // With the delete, which has no amount.
    assert_eq!(resend(&pipeline, "public.payments amount=7 --dry-run", 0).await["delivered"], 2);
    erp.answer(|_| 422);
    assert_eq!(resend(&pipeline, "--since 3d", 1).await["failed"], 3);
}
