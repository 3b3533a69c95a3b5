//! A filter on `row`, with what PostgreSQL really logs.

use std::collections::HashSet;

use serde_json::json;

use crate::support::connector::Connector;
use crate::support::database::Database;
use crate::support::pipeline::Pipeline;
use crate::support::receiver::Receiver;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Debezium, Kafka and PostgreSQL"]
async fn a_merchant_learns_of_its_own_rows_only() {
    let (source, replica, receiver) = (Database::new().await, Database::new().await, Receiver::up());
    let filter = "filter = 'row.merchant == \"m1\"'";
    let pipeline = Pipeline::new().with_sink("shop", "webhook", &receiver.url).with(filter);
    let pipeline = pipeline.with_sink("replica", "postgres", &replica.url).with(filter);
    source
        .sql(
            "create table sales (id int primary key, merchant text not null, amount int not null);
             alter table sales replica identity full;
             insert into sales values (1, 'm1', 10), (2, 'm2', 20), (3, 'm2', 30), (4, 'm1', 40)",
        )
        .await;
    let _connector = Connector::start(&pipeline, &source, &[("status.update.interval.ms", "200")]).await;
    source
        .sql(
            "update sales set merchant = 'm2', amount = 11 where id = 1;
             update sales set merchant = 'm1', amount = 21 where id = 2;
             update sales set id = 5 where id = 3;
             delete from sales where id = 5;
             update sales set id = 6 where id = 4;
             update sales set amount = 22 where id = 2",
        )
        .await;
    let run = pipeline.spawn(&["run"]);
    let mut messages = receiver.wait_for(7).await;
    replica.wait_for("select id, amount from sales order by id", "2|22\n6|40").await;
    pipeline.command(&["verify", "--sink", "replica", "--source", &source.url]).await.expect_code(0);

    messages.sort_by_key(|message| message["data"]["key"]["id"].as_i64());
    let seen = messages.iter().map(|message| &message["data"]);
    let seen: Vec<_> =
        seen.map(|it| json!([it["key"]["id"], it["op"], it["before"]["amount"], it["after"]["amount"]])).collect();
    let expected = json!([
        [1, "snapshot", null, 10],
        [1, "delete", 10, null],
        [2, "insert", null, 21],
        [2, "update", 21, 22],
        [4, "snapshot", null, 40],
        [4, "delete", 40, null],
        [6, "insert", null, 40],
    ]);
    assert_eq!(json!(seen), expected);

    // Debezium fills the old row with zeros, which must not be judged.
    source.sql("alter table sales replica identity default; delete from sales where id = 2").await;
    run.wait_for_log("this delete of public.sales comes without its old value").await;
    replica.wait_for("select id from sales", "6").await;
    run.stop().await;
    let ids: HashSet<_> = receiver.requests().iter().map(|request| request.message["id"].to_string()).collect();
    assert_eq!(ids.len(), 7);
}
