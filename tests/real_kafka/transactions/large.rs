//! Transactions that are many times the size of the buffer.

use super::Fixture;
use crate::support::kafka::{self, Record};

const ROWS: i32 = 3_000;
const TOTALS: &str = "select count(*), count(distinct amount) from (table orders union all table lines) as rows";

async fn fixture() -> Fixture {
    let mut fixture = Fixture::new().await;
    fixture.pipeline.config += "buffer = '256KiB'\nlock_timeout = '500ms'\n";
    fixture
}

fn inserts(fixture: &mut Fixture) -> Vec<Record> {
    (0..ROWS).flat_map(|id| [fixture.orders.insert(id, 1), fixture.lines.insert(id, 1)]).collect()
}

#[tokio::test]
#[ignore = "needs Kafka and PostgreSQL"]
async fn nothing_of_one_is_visible_or_counted_until_all_of_it_is() {
    let mut fixture = fixture().await;
    let changes = inserts(&mut fixture);
    let mut records = fixture.transaction(changes);
    let last = records.remove(records.len() - 2);
    kafka::produce(&records).await;
    fixture.pipeline.catch_up().await.expect_texts(&["incomplete", "replica: 0 delivered"]);
    assert_eq!(fixture.replica.text(TOTALS).await, "0|0");
    assert_eq!(kafka::lag(&format!("{}.replica", fixture.pipeline.name), &fixture.orders.topic), i64::from(ROWS));

    kafka::produce(&[last]).await;
    fixture.pipeline.catch_up().await.expect_texts(&["6000 delivered"]);
    assert_eq!(fixture.replica.text(TOTALS).await, "6000|1");
}

#[tokio::test]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_row_that_is_refused_late_blocks_all_of_it_or_becomes_a_letter() {
    let mut fixture = fixture().await;
    let mut changes = inserts(&mut fixture);
    changes.push(fixture.lines.insert(ROWS, -1));
    kafka::produce(&fixture.transaction(changes)).await;
    fixture.pipeline.command(&["run", "--until-caught-up"]).await.expect_code(1).expect_texts(&["blocked", "positive"]);
    assert_eq!(fixture.replica.text(TOTALS).await, "0|0");

    fixture.pipeline.config += "on_bad_record = 'dead_letter'";
    fixture.pipeline.catch_up().await.expect_texts(&["6000 delivered, 1 dead-lettered"]);
    assert_eq!(fixture.replica.text(TOTALS).await, "6000|1");
}

#[tokio::test]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_table_can_gain_a_column_in_the_middle_of_one() {
    let mut fixture = fixture().await;
    let mut changes = inserts(&mut fixture);
    let mut wider = fixture.orders.insert(ROWS, 1);
    wider.value = wider.value.map(|value| String::from_utf8(value).unwrap().replace("note", "remark").into());
    changes.push(wider);
    kafka::produce(&fixture.transaction(changes)).await;
    fixture.pipeline.catch_up().await.expect_texts(&["6001 delivered"]);
    assert_eq!(fixture.replica.text("select count(*), count(remark) from orders").await, "3001|0");
}
