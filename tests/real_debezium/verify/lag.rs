//! Changes that are on their way are no differences.

use serde_json::json;

use super::Fixture;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Debezium, Kafka and PostgreSQL"]
async fn a_row_is_not_judged_before_debezium_and_the_sink_have_passed_it() {
    let fixture = Fixture::new("schema_changes = 'block'").await;
    let table = "create table t (id int primary key, v int);";
    fixture.source.sql(&format!("{table} insert into t values (1, 1), (2, 2), (3, 3)")).await;
    fixture.replica.sql(&table.replace("v int", "v smallint")).await;
    let connector = fixture.connector(&[]).await;
    fixture.deliver_until("select count(*) from t", "3").await;

    connector.set_paused(true).await;
    fixture.source.sql("update t set v = 100000 where id = 1; delete from t where id = 2").await;
    let paused = fixture.verify(&["--wait", "5s"], 1).await;
    assert_eq!(paused.table("t")["verdict"], "unsettled", "{paused:?}");
    assert_eq!(paused.table("t")["unsettled_keys"], json!([{"id": "1"}, {"id": "2"}]));
    assert!(paused.table("t")["unsettled_because"][0].as_str().unwrap().contains("Debezium"), "{paused:?}");

    connector.set_paused(false).await;
    fixture.replica.sql("update t set v = 0 where id = 3").await;
    let stopped = fixture.verify(&[], 1).await;
    assert_eq!(stopped.differences("t"), ["changed 3 [v]"]);
    assert_eq!(stopped.table("t")["waiting"], 2, "{stopped:?}");

    let sink = fixture.pipeline.spawn(&["run"]);
    sink.wait_for_log("narrower than the source's").await;
    let blocked = fixture.verify(&["--wait", "12s"], 1).await;
    assert_eq!(blocked.differences("t"), ["changed 3 [v]"]);
    assert_eq!(blocked.table("t")["unsettled"], 2, "{blocked:?}");
    assert!(blocked.table("t")["unsettled_because"][0].as_str().unwrap().contains("the sink runs"), "{blocked:?}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Debezium, Kafka and PostgreSQL"]
async fn a_savepoint_in_the_last_transaction_leaves_only_its_own_rows_unsettled() {
    let fixture = Fixture::new("").await;
    fixture.source.sql("create table t (id int primary key, v int); insert into t values (1, 1)").await;
    let _connector = fixture.connector(&[]).await;
    fixture.source.sql("begin; savepoint s; insert into t values (2, 2); commit").await;
    fixture.deliver_until("select count(*) from t", "2").await;
    fixture.replica.sql("update t set v = 0").await;

    let report = fixture.verify(&["--wait", "10s"], 1).await;
    let (differences, table) = (report.differences("t"), report.table("t"));
    // Other databases' transactions may move the slot past the savepoint.
    if table["unsettled"] == 0 {
        assert_eq!(differences, ["changed 1 [v]", "changed 2 [v]"]);
    } else {
        assert_eq!(differences, ["changed 1 [v]"]);
        assert!(table["unsettled_because"][0].as_str().unwrap().contains("savepoint"), "{table}");
    }
}
