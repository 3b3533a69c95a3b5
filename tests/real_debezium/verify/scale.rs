//! Large tables.

use std::time::Duration;

use super::Fixture;
use crate::support::database::Database;

const ACCOUNTS: &str = "
    create table accounts (id bigint not null, balance numeric(12,2) not null, note text);
    insert into accounts select id, id % 1000 / 4.0, 'account ' || id from generate_series(2, 2000000, 2) id;
    alter table accounts add primary key (id);
    analyze accounts";

/// Updates, inserts and deletes rows all over the table, but none whose id ends in 00, until it is dropped.
async fn write_on(source: &Database) {
    for _ in 0..5_000 {
        let id = fastrand::u32(..20_000) * 100;
        source
            .sql(&format!(
                "update accounts set balance = balance + 1 where id in ({id} + 2, {id} + 4, 2);
                 insert into accounts values ({id} + 7, 0, null) on conflict do nothing;
                 delete from accounts where id = {id} + 6"
            ))
            .await;
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Debezium, Kafka and PostgreSQL"]
async fn three_planted_differences_are_found_among_a_million_live_rows_and_repaired() {
    let fixture = Fixture::new("").await;
    tokio::join!(fixture.source.sql(ACCOUNTS), fixture.replica.sql(ACCOUNTS));
    let settings = [("snapshot.mode", "no_data"), ("topic.creation.default.partitions", "3")];
    let _connector = fixture.connector(&settings).await;
    let plant = "update accounts set balance = balance + 0.01 where id = 123400;
                 delete from accounts where id = 1000000;
                 insert into accounts values (1777701, 1, 'stray')";
    fixture.replica.sql(plant).await;
    let planted = ["changed 123400 [balance]", "extra 1777701 []", "missing 1000000 []"];

    let trial = async {
        let sink = fixture.pipeline.spawn(&["run"]);
        fixture.replica.wait_for("select balance > 1 from accounts where id = 2", "t").await;
        let found = fixture.verify(&[], 1).await;
        assert_eq!(found.differences("accounts"), planted);
        assert_eq!(found.table("accounts")["unsettled"], 0, "{found:?}");
        assert!(found.table("accounts")["rows"].as_u64().unwrap().abs_diff(1_000_000) < 1_000, "{found:?}");
        sink.stop().await;

        let repaired = fixture.verify(&["--repair"], 0).await;
        assert_eq!(repaired.differences("accounts"), planted);
        assert_eq!(repaired.table("accounts")["repaired"], 3);

        let sink = fixture.pipeline.spawn(&["run"]);
        fixture.pipeline.catch_up().await;
        assert_eq!(fixture.verify(&[], 0).await.table("accounts")["verdict"], "equal");
        sink.stop().await;
    };
    tokio::select! {
        () = trial => {}
        () = write_on(&fixture.source) => panic!("the writes ended before the trial"),
    }
    assert_eq!(fixture.pipeline.dead_letters(), []);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Debezium, Kafka and PostgreSQL"]
async fn where_every_row_differs_all_are_counted_and_few_are_listed() {
    let fixture = Fixture::new("").await;
    let fill = |value: u8| {
        format!("create table t (id int primary key, v int); insert into t select generate_series(1, 105000), {value}")
    };
    let (ones, twos) = (fill(1), fill(2));
    tokio::join!(fixture.source.sql(&ones), fixture.replica.sql(&twos));
    let _connector = fixture.connector(&[("snapshot.mode", "no_data")]).await;

    let output = fixture.command(&["--limit", "2"]).await.expect_code(1);
    let output = output.expect_texts(&["public.t: different (105000 read, 105000 changed)", "and 104998 more"]);
    assert_eq!(output.stdout.matches("  changed (id)=").count(), 2);
}
