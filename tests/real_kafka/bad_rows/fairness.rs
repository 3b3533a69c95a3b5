//! No row or partition takes the whole buffer.

use std::time::Duration;

use crate::support::admin::AdminProcess;
use crate::support::pipeline::Pipeline;
use crate::support::receiver::{Answer, Receiver, amounts_by_id, id_of};
use crate::support::records::Table;
use crate::support::{eventually, kafka};

const HOT_CHANGES: i64 = 6_000;

fn slow_webhook(keys: &str) -> (Receiver, Pipeline) {
    let receiver = Receiver::up();
    receiver.answer(|_| Answer(200, Duration::from_millis(50)));
    let pipeline = Pipeline::new().with_sink("erp", "webhook", &receiver.url).with(keys);
    (receiver, pipeline)
}

async fn wait_for_rows(receiver: &Receiver, from_id: i64, count: usize) {
    let arrived = || receiver.accepted().iter().filter(|message| id_of(message) >= from_id).count();
    eventually("the other rows have arrived", async || arrived() == count).await;
}

/// The hot row alone would take five minutes, which is longer than a test waits.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_hot_row_delays_no_other_and_is_named() {
    // With the small buffer, even the offsets of its changes do not fit.
    for (buffer, ids) in [("2MiB", 1..601), ("64KiB", 1..901)] {
        let (receiver, pipeline) = slow_webhook(&format!("buffer = '{buffer}'"));
        let mut payments = Table::new(&pipeline, "payments", 3).await;
        kafka::produce(&payments.history(0..1, HOT_CHANGES - 1)).await;
        let admin = AdminProcess::start(&pipeline).await;
        let status = admin.wait_for("erp", |sink| sink["hot_row"]["table"] == "public.payments").await;
        assert_eq!(status["hot_row"]["partition"], format!("{}[0]", payments.topic));
        let named = format!("has a hot row in public.payments, partition {}[0]", payments.topic);
        pipeline.command(&["status", "--admin", &admin.url]).await.expect_texts(&[&named]);

        let others = ids.filter(|id| buffer == "2MiB" || id % 3 != 0).map(|id| payments.insert(id, 0));
        kafka::produce(&others.collect::<Vec<_>>()).await;
        wait_for_rows(&receiver, 1, 600).await;

        if buffer == "2MiB" {
            receiver.answer(|_| 200);
            eventually("all has arrived", async || kafka::lag(&format!("{}.erp", pipeline.name), &payments.topic) == 0)
                .await;
            let every_request: Vec<_> = receiver.requests().into_iter().map(|request| request.message).collect();
            assert_eq!(amounts_by_id(&every_request)[&0], Vec::from_iter(0..HOT_CHANGES));
            admin.wait_for("erp", |sink| sink["hot_row"].is_null()).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_partition_with_a_backlog_delays_no_other() {
    let (receiver, pipeline) = slow_webhook("buffer = '4MiB'\nmax_in_flight = 1");
    let (mut payments, mut refunds) =
        (Table::new(&pipeline, "payments", 1).await, Table::new(&pipeline, "refunds", 1).await);
    kafka::produce(&payments.history(0..8_000, 0)).await;
    let _process = pipeline.spawn(&["run"]);
    receiver.wait_for(10).await;
    kafka::produce(&refunds.history(10_000..10_020, 0)).await;
    wait_for_rows(&receiver, 10_000, 20).await;
    assert!(receiver.accepted().len() < 1_000);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_row_that_is_retried_for_ever_holds_the_offset_but_not_the_buffer() {
    let receiver = Receiver::up();
    receiver.answer(|message| if id_of(message) == 0 { 500 } else { 200 });
    let keys = "buffer = '256KiB'\nretry.max_attempts = 1000000";
    let pipeline = Pipeline::new().with_sink("erp", "webhook", &receiver.url).with(keys);
    let mut payments = Table::new(&pipeline, "payments", 1).await;
    let changes = (0..4_000).map(|n| payments.update(if n % 4 == 0 { 0 } else { n }, n.into()));
    kafka::produce(&changes.collect::<Vec<_>>()).await;
    let process = pipeline.spawn(&["run"]);
    receiver.wait_for(3_000).await;
    process.stop().await;
    assert_eq!(kafka::lag(&format!("{}.erp", pipeline.name), &payments.topic), 4_000);

    receiver.answer(|_| 200);
    pipeline.catch_up().await;
    assert_eq!(amounts_by_id(&receiver.accepted())[&0], Vec::from_iter((0..4_000).step_by(4)));
}
