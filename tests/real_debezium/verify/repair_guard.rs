//! Where the source's rows may not be what belongs in the replica.

use serde_json::Value;

use super::{Fixture, PROMPT, VerifyOutput};
use crate::support::connector::Connector;
use crate::support::kafka::{self, Record};

#[track_caller]
fn expect(report: &VerifyOutput, table: &str, status: &str, reason: &str) {
    let table = report.table(table);
    assert!(table["verdict"] == status && table.to_string().contains(reason), "{table}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Debezium, Kafka and PostgreSQL"]
async fn an_unsafe_repair_is_made_only_by_force() {
    let fixture = Fixture::new("").await;
    let Fixture { pipeline, source, replica } = &fixture;
    source
        .sql(
            "create table audit (id int primary key, v text); insert into audit values (1, 'theirs');
             create table cards (id int primary key, pan text); insert into cards values (1, '4111');
             create table grids (id int primary key, v int[]); insert into grids values (1, '{1,2,3,4}');
             create table old (id int primary key); insert into old values (1);
             create table orders (id int primary key); insert into orders select generate_series(1, 5)",
        )
        .await;
    replica
        .sql(
            "create table audit (id int primary key, v text); insert into audit values (1, 'ours');
             create table cards (id int primary key, pan text)",
        )
        .await;
    let _connector = fixture
        .connector(&[
            ("table.include.list", "public.(cards|grids|old|orders)"),
            ("column.exclude.list", "public.cards.pan"),
        ])
        .await;
    fixture.deliver_until("select count(*) from cards, grids, old, orders", "5").await;

    // Empty topics are what is left once their records have expired.
    let (cards, older) = (format!("{}.public.cards", pipeline.name), format!("{}.public.older", pipeline.name));
    expect(
        &fixture.verify(&["--table", "public.cards"], 1).await,
        "cards",
        "partly_compared",
        "newest record lacks it",
    );
    kafka::delete_topics(|topic| topic == cards).await;
    kafka::create_topic(&cards, 1, &[]).await;
    kafka::create_topic(&older, 1, &[]).await;
    source.sql("drop table old").await;
    replica.sql("update grids set v = '{{1,2},{3,4}}'; insert into orders select generate_series(6, 50)").await;

    let all = "select audit.v, pan, grids.v, (select count(*) from orders) from audit, cards, grids";
    let report = fixture.verify(&["--repair"], 1).await;
    expect(&report, "audit", "different", "the sink has never written it");
    expect(&report, "cards", "different", "the topics hold no record of it");
    expect(&report, "orders", "different", "would delete 45 of the 50 rows of public.orders");
    expect(&report, "grids", "different", "would delete 45 of the 50 rows of public.orders");
    expect(&report, "old", "not_compared", "dropped or renamed");
    expect(&report, "older", "not_compared", "dropped or renamed");
    assert_eq!(replica.text(all).await, "ours||{{1,2},{3,4}}|50");

    fixture.verify(&["--repair", "--force", "--table", "public.*s"], 0).await;
    assert_eq!(replica.text(all).await, "ours|4111|{1,2,3,4}|5");

    // A record from a server whose log is longer.
    let record = kafka::read_topic(&format!("{}.public.orders", pipeline.name)).pop().unwrap();
    let mut value: Value = serde_json::from_slice(record.value.as_ref().unwrap()).unwrap();
    value["payload"]["source"]["lsn"] = (1_i64 << 60).into();
    value["payload"]["source"]["ts_us"] = 4_000_000_000_000_000_i64.into();
    kafka::produce(&[Record { value: Some(value.to_string().into()), ..record }]).await;
    fixture.command(&["--repair", "--force"]).await.expect_code(1).expect_texts(&["came from another server"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Debezium, Kafka and PostgreSQL"]
async fn what_is_left_out_before_kafka_is_not_undone() {
    let mut fixture = Fixture::new("[source.connector]\n'skipped.operations' = 't, d'").await;
    fixture
        .source
        .sql(
            "create table few (id int primary key); create table kept (id int primary key);
             insert into few values (1); insert into kept values (1), (2), (3);
             create publication narrow for table few where (id < 100), kept",
        )
        .await;
    let settings = [("publication.name", "narrow"), ("skipped.operations", "t,d"), PROMPT];
    let _connector = Connector::start(&fixture.pipeline, &fixture.source, &settings).await;
    fixture.source.sql("insert into few values (100); delete from kept where id = 1").await;
    let counts = "select (select count(*) from few), (select count(*) from kept)";
    fixture.deliver_until(counts, "1|3").await;

    let report = fixture.verify(&["--repair", "--force"], 1).await;
    expect(&report, "few", "not_compared", "has a row filter");
    assert_eq!(report.table("kept")["verdict"], "equal");
    assert_eq!(fixture.replica.text(counts).await, "1|3");

    fixture.source.sql("create publication other for table kept with (publish = 'insert, update')").await;
    expect(&fixture.verify(&[], 1).await, "kept", "not_compared", "leaves out deletes");
    fixture.pipeline.config += "'publication.name' = 'narrow'";
    fixture.verify(&["--table", "public.kept"], 0).await;
    fixture.pipeline.config = fixture.pipeline.config.replace("'t, d'", "'u'");
    expect(&fixture.verify(&[], 1).await, "kept", "not_compared", "skipped.operations leaves out");
}
