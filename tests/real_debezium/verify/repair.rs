//! What a repair leaves for the sink and for dead letters.

use super::Fixture;
use crate::support::{eventually, kafka};

const ROWS: &str = "select id, status, md5(body) from docs order by id";

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Debezium, Kafka and PostgreSQL"]
async fn a_repair_restores_large_values_and_agrees_with_the_letters_and_the_backlog() {
    let fixture = Fixture::new("").await;
    let Fixture { pipeline, source, replica } = &fixture;
    let table = "create table docs (id int primary key, status text, body text);";
    source
        .sql(&format!(
            "{table} alter table docs alter body set storage external;
             insert into docs select id, 'new', repeat(md5(id::text), 300) from generate_series(1, 5) id"
        ))
        .await;
    replica.sql(&format!("{table} alter table docs add constraint picky check (status <> 'odd')")).await;
    let _connector = fixture.connector(&[]).await;
    let sink = pipeline.spawn(&["run"]);
    replica.wait_for("select count(*) from docs", "5").await;

    // Row 1 is lost, so that its next change is a letter. Row 2 gets a letter, and then a change behind that.
    replica.sql("delete from docs where id = 1").await;
    source.sql("update docs set status = 'sent' where id = 1; update docs set status = 'odd' where id = 2").await;
    // In one batch, the later change would replace the refused one.
    replica.wait_for("select count(*) from deltafan.letter_notes", "2").await;
    source.sql("update docs set status = 'even' where id = 2").await;
    replica.wait_for("select count(*) from deltafan.letter_notes", "3").await;
    fixture.command(&["--repair"]).await.expect_code(1).expect_texts(&["stop sink \"replica\""]);
    sink.stop().await;

    replica
        .sql(
            "alter table docs drop constraint picky;
             update docs set body = '__debezium_unavailable_value' where id = 3;
             create function refuse() returns trigger language plpgsql as $$ begin raise 'fired'; end $$;
             create trigger refuse before insert or update or delete on docs for each row execute function refuse()",
        )
        .await;
    // Both need the large value that the replica has now, so neither row may be touched.
    source.sql("update docs set status = 'last' where id = 4; delete from docs where id = 4").await;
    source.sql("update docs set id = 6 where id = 5").await;
    let topic = format!("{}.public.docs", pipeline.name);
    eventually("the changes are in Kafka", async || kafka::lag(&format!("{}.replica", pipeline.name), &topic) == 6)
        .await;

    let report = fixture.verify(&["--repair"], 0).await;
    assert_eq!(report.differences("docs"), ["changed 2 [status]", "changed 3 [body]", "missing 1 []"]);
    assert_eq!((&report.table("docs")["repaired"], &report.table("docs")["waiting"]), (&3.into(), &3.into()));

    pipeline.catch_up().await;
    pipeline.command(&["dead-letters", "replay", "--all"]).await.expect_code(0).expect_texts(&["3 superseded"]);
    assert_eq!(replica.text(ROWS).await, source.text(ROWS).await);
    assert_eq!(pipeline.dead_letters().len(), 3);
    fixture.verify(&[], 0).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Debezium, Kafka and PostgreSQL"]
async fn a_sink_that_starts_during_a_repair_ends_it() {
    let fixture = Fixture::new("").await;
    fixture.source.sql("create table t (id int primary key); insert into t values (1), (2)").await;
    let _connector = fixture.connector(&[]).await;
    fixture.deliver_until("select count(*) from t", "2").await;
    fixture.replica.sql("delete from t where id = 2").await;

    // A slot that nobody reads keeps the repair waiting behind its fence.
    let slot = format!("{}_unread", fixture.pipeline.name);
    fixture.source.sql(&format!("select pg_create_logical_replication_slot('{slot}', 'pgoutput')")).await;
    fixture.source.sql("create table later ()").await;
    let epoch: i64 = fixture.replica.text("select epoch from deltafan.checkpoints").await.parse().unwrap();
    let start_meanwhile = async {
        fixture.replica.wait_for(&format!("select epoch > {epoch} from deltafan.checkpoints"), "t").await;
        fixture.pipeline.catch_up().await;
        fixture.source.sql(&format!("select pg_drop_replication_slot('{slot}')")).await;
    };
    let (output, ()) = tokio::join!(fixture.command(&["--repair"]), start_meanwhile);
    output.expect_code(1).expect_texts(&["the sink was started or moved"]);
    assert_eq!(fixture.replica.text("select id from t").await, "1");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka, Debezium and PostgreSQL"]
async fn what_the_connector_masks_or_cuts_is_not_overwritten() {
    let fixture = Fixture::new("").await;
    for table in ["cards", "notes"] {
        fixture
            .source
            .sql(&format!(
                "create table {table} (id int primary key, v text); insert into {table} values (1, 'secret')"
            ))
            .await;
    }
    let settings = [("column.mask.with.3.chars", "public.cards.v"), ("column.truncate.to.2.chars", "public.notes.v")];
    let _connector = fixture.connector(&settings).await;
    let both = "select cards.v, notes.v from cards, notes";
    fixture.deliver_until(both, "***|se").await;
    fixture.command(&["--repair"]).await.expect_code(1).expect_texts(&["the connector masks or cuts the column \"v\""]);
    assert_eq!(fixture.replica.text(both).await, "***|se");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Debezium, Kafka and PostgreSQL"]
async fn tables_and_columns_with_the_names_that_sql_uses_are_compared_and_repaired() {
    let fixture = Fixture::new("").await;
    let names = ["excluded", "t", "s", "k", "place", "select", "user"];
    let each = |sql: &str| names.map(|name| sql.replace("NAME", &format!("\"{name}\""))).join(";");
    fixture.source.sql(&each("create table NAME (id int primary key, NAME text)")).await;
    fixture.source.sql(&each("insert into NAME values (1, 'a'), (2, 'b')")).await;
    let _connector = fixture.connector(&[]).await;
    let written = "select count(distinct topic) from deltafan.checkpoints where next_offset > 0";
    fixture.deliver_until(written, &names.len().to_string()).await;

    fixture.replica.sql(&each("update NAME set NAME = 'x' where id = 1; update NAME set id = 3 where id = 2")).await;
    assert_eq!(fixture.verify(&[], 1).await.differences("excluded").len(), 3);
    fixture.command(&["--repair"]).await.expect_code(0);
    for query in each("select id, NAME from NAME order by id").split(';') {
        assert_eq!(fixture.replica.text(query).await, "1|a\n2|b", "{query}");
    }
}
