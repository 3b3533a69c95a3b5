//! Transactions that are many times the size of the buffer.

use super::Scene;
use crate::support::kafka::{self, Record};

const ROWS: i32 = 3_000;
const TOTALS: &str = "select count(*), count(distinct amount) from (table orders union all table lines) as rows";

async fn scene() -> Scene {
    let mut scene = Scene::new().await;
    scene.pipeline.config += "buffer = '256KiB'\nlock_timeout = '500ms'\n";
    scene
}

fn inserts(scene: &mut Scene) -> Vec<Record> {
    (0..ROWS).flat_map(|id| [scene.orders.insert(id, 1), scene.lines.insert(id, 1)]).collect()
}

#[tokio::test]
#[ignore = "needs Kafka and PostgreSQL"]
async fn nothing_of_one_is_visible_or_counted_until_all_of_it_is() {
    let mut scene = scene().await;
    let changes = inserts(&mut scene);
    let mut records = scene.transaction(changes);
    let last = records.remove(records.len() - 2);
    kafka::produce(&records).await;
    scene.pipeline.catch_up().await.expect_texts(&["incomplete", "replica: 0 delivered"]);
    assert_eq!(scene.replica.text(TOTALS).await, "0|0");
    assert_eq!(kafka::lag(&format!("{}.replica", scene.pipeline.name), &scene.orders.topic), i64::from(ROWS));

    kafka::produce(&[last]).await;
    scene.pipeline.catch_up().await.expect_texts(&["6000 delivered"]);
    assert_eq!(scene.replica.text(TOTALS).await, "6000|1");
}

#[tokio::test]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_row_that_is_refused_late_blocks_all_of_it_or_becomes_a_letter() {
    let mut scene = scene().await;
    let mut changes = inserts(&mut scene);
    changes.push(scene.lines.insert(ROWS, -1));
    kafka::produce(&scene.transaction(changes)).await;
    scene.pipeline.command(&["run", "--until-caught-up"]).await.expect_code(1).expect_texts(&["blocked", "positive"]);
    assert_eq!(scene.replica.text(TOTALS).await, "0|0");

    scene.pipeline.config += "on_bad_record = 'dead_letter'";
    scene.pipeline.catch_up().await.expect_texts(&["6000 delivered, 1 dead-lettered"]);
    assert_eq!(scene.replica.text(TOTALS).await, "6000|1");
}

#[tokio::test]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_table_can_gain_a_column_in_the_middle_of_one() {
    let mut scene = scene().await;
    let mut changes = inserts(&mut scene);
    let mut wider = scene.orders.insert(ROWS, 1);
    wider.value = wider.value.map(|value| String::from_utf8(value).unwrap().replace("note", "remark").into());
    changes.push(wider);
    kafka::produce(&scene.transaction(changes)).await;
    scene.pipeline.catch_up().await.expect_texts(&["6001 delivered"]);
    assert_eq!(scene.replica.text("select count(*), count(remark) from orders").await, "3001|0");
}
