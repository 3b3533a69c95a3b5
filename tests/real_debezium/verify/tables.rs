//! Tables that are missing, gone or partitioned, and rows that cannot be repaired.

use super::{Fixture, VerifyOutput};
use crate::support::kafka;

#[track_caller]
fn expect(report: &VerifyOutput, table: &str, status: &str, words: &str) {
    let table = report.table(table);
    assert!(table["verdict"] == status && table.to_string().contains(words), "{table}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Debezium, Kafka and PostgreSQL"]
async fn a_table_that_is_missing_renamed_or_made_again_is_named_with_its_fix() {
    let fixture = Fixture::new("").await;
    let Fixture { pipeline, source, replica } = &fixture;
    for (table, column) in [("renamed", "a"), ("remade", "b"), ("unlisted", "c")] {
        source
            .sql(&format!("create table {table} (id int primary key, {column} int); insert into {table} values (1)"))
            .await;
    }
    source.sql("create table empty (id int primary key); create publication own for table renamed, remade, unlisted, empty").await;
    let _connector =
        fixture.connector(&[("publication.name", "own"), ("publication.autocreate.mode", "disabled")]).await;
    fixture.deliver_until("select count(*) from renamed, remade, unlisted", "1").await;
    source
        .sql(
            "alter table renamed rename to successor;
             drop table remade, unlisted;
             create table remade (id int primary key, b int); alter publication own add table remade;
             create table unlisted (id int primary key, c int); insert into unlisted values (1);
             insert into remade values (2)",
        )
        .await;
    fixture.deliver_until("select count(*) from remade", "2").await;
    let old_topic = format!("{}.public.renamed", pipeline.name);
    kafka::delete_topics(|topic| topic == old_topic).await;

    let report = fixture.verify(&[], 1).await;
    expect(&report, "empty", "not_compared", "the replica has no table public.empty");
    expect(&report, "renamed", "not_compared", "its old rows stay in the replica's public.renamed");
    expect(&report, "successor", "not_compared", "`deltafan backfill` it");
    expect(&report, "remade", "different", "dropped and made again");
    expect(&report, "unlisted", "not_compared", "ALTER PUBLICATION");

    replica.sql("create table empty (id int primary key); alter table renamed rename to successor").await;
    replica.sql("delete from remade where id = 1").await;
    source.sql("alter publication own add table unlisted").await;
    fixture.verify(&[], 0).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Debezium, Kafka and PostgreSQL"]
async fn a_row_that_cannot_be_repaired_holds_back_no_other() {
    let fixture = Fixture::new("").await;
    let Fixture { source, replica, .. } = &fixture;
    source
        .sql(
            "create table ranged (id bigint primary key); insert into ranged values (1), (2), (50), (5000000000);
             create table seats (id int primary key, seat int); insert into seats values (1, 1), (2, 2)",
        )
        .await;
    replica
        .sql(
            "create table ranged (id int primary key) partition by range (id);
             create table low partition of ranged for values from (0) to (10);
             create table seats (id int primary key, seat int unique); insert into seats values (1, 7), (2, 1)",
        )
        .await;
    let _connector = fixture.connector(&[("snapshot.mode", "no_data")]).await;

    let report = fixture.verify(&["--repair", "--force"], 1).await;
    expect(&report, "ranged", "different", "no partition of the table takes the row");
    assert_eq!(replica.text("select id from ranged order by id").await, "1\n2");
    expect(&report, "seats", "repaired", "");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Debezium, Kafka and PostgreSQL"]
async fn a_partitioned_table_is_compared_and_repaired_as_one() {
    let fixture = Fixture::new("").await;
    let Fixture { source, replica, .. } = &fixture;
    source
        .sql(
            "create table events (id int primary key, v int) partition by range (id);
             create table events_a partition of events for values from (0) to (10);
             create table events_b partition of events for values from (10) to (20);
             create table events_c partition of events for values from (20) to (30);
             create table events_d partition of events for values from (30) to (40);
             insert into events values (1, 0), (11, 0), (21, 0)",
        )
        .await;
    let _connector = fixture.connector(&[]).await;
    source.sql("update events set v = 1 where id < 20; delete from events where id = 21").await;
    fixture.deliver_until("select id, v from events order by id", "1|1\n11|1").await;
    source.sql("drop table events_c").await;
    let report = fixture.verify(&[], 0).await;
    assert_eq!(report.0["tables"].as_array().unwrap().len(), 1, "{report:?}");

    replica.sql("delete from events where id = 1; update events set v = 9").await;
    assert_eq!(fixture.verify(&["--repair"], 0).await.differences("events"), ["changed 11 [v]", "missing 1 []"]);
}
