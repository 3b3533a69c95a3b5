//! Source tables that are partitioned, renamed, or have generated columns.

use crate::support::connector::Connector;
use crate::support::database::Database;
use crate::support::pipeline::Pipeline;
use crate::support::service;

const PAYMENTS: &str = "
    create table payments (id int, region text, cents int, primary key (id, region)) partition by list (region);
    create table north partition of payments for values in ('n');
    create table payments_s partition of payments for values in ('s') partition by range (id);
    create table payments_s_1 partition of payments_s for values from (0) to (100);
    create table payments_e partition of payments for values in ('e');
    insert into payments values (1, 'n', 1), (2, 's', 2), (3, 'n', 3);
    create table payments_backup (like payments including all);
    insert into payments_backup select * from payments;";

const ROWS: &str = "select * from payments order by id";
const TABLES: &str = "select string_agg(tablename, ' ' order by tablename) from pg_tables where schemaname = 'public'";

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Debezium, Kafka and PostgreSQL"]
async fn a_partitioned_table_ends_equal_and_only_once_with_what_init_writes() {
    let (mut pipeline, (source, replica)) = (Pipeline::new(), tokio::join!(Database::new(), Database::new()));
    source.sql(PAYMENTS).await;
    let _connector = Connector::start(&pipeline, &source, &[]).await;
    let (connect, brokers, name) = (service("CONNECT_URL"), service("KAFKA_BROKERS"), pipeline.name.clone());
    let args = ["init", "--stdout", "--connect", &connect, "--connector", &name, "--brokers", &brokers];
    let output = pipeline.command(&[&args[..], &["--sink", &replica.url]].concat()).await.expect_code(0);
    let variable = output.stdout.split("url = \"${").nth(1).and_then(|rest| rest.split('}').next()).unwrap();
    // Tests run side by side, so none can have the usual port.
    pipeline.config = output.stdout.replace(":9464\"", ":0\"");

    let process = pipeline.spawn_with(&["run"], &[(variable, &replica.url)]);
    source
        .sql(
            "update payments set cents = 10 where id = 1; update payments set region = 'e' where id = 3;
             delete from payments where id = 2; insert into payments_s_1 values (4, 's', 4);
             create table west (cents int, region text not null, id int not null);
             alter table payments attach partition west for values in ('w'); insert into west values (5, 'w', 5)",
        )
        .await;
    replica.wait_for(ROWS, &source.text(ROWS).await).await;
    replica.wait_for(TABLES, "payments payments_backup").await;
    replica.wait_for("select count(*) from payments_backup", "3").await;
    process.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Debezium, Kafka and PostgreSQL"]
async fn a_generated_column_a_rename_and_a_frozen_root_each_block_with_their_fix() {
    let (source, replica) = tokio::join!(Database::new(), Database::new());
    let pipeline = Pipeline::new().with_sink("replica", "postgres", &replica.url);
    let twice = "twice int generated always as (cents * 2) stored";
    source.sql(PAYMENTS).await;
    source.sql(&format!("create table fees (id int primary key, cents int, {twice})")).await;
    source.sql("insert into fees values (1, 1); create table cards (id int primary key, holder text)").await;
    source.sql("insert into cards values (1, 'a'), (2, 'b')").await;
    let _connector = Connector::start(&pipeline, &source, &[("publish.via.partition.root", "false")]).await;
    let process = pipeline.spawn(&["run"]);
    replica.wait_for("select count(*) from cards", "2").await;

    source.sql("update fees set cents = 5").await;
    process.wait_for_log("GENERATED ALWAYS AS").await;
    assert_eq!(replica.text("select * from fees").await, "1|1|2");
    replica.sql(&format!("alter table fees drop twice, add {twice}")).await;
    replica.wait_for("select * from fees", "1|5|10").await;

    source.sql("alter table cards rename to wallets; update wallets set holder = 'c' where id = 1").await;
    process.wait_for_log("seems to have been renamed").await;
    replica.sql("insert into wallets select * from cards; drop table cards").await;
    replica.wait_for("select * from wallets order by id", "1|c\n2|b").await;

    source.sql("update payments set cents = 10 where id = 1").await;
    process.wait_for_log("public.payments would never change again").await;
    process.stop().await;
    let again =
        pipeline.command(&["run", "--until-caught-up"]).await.expect_texts(&["publish.via.partition.root=true"]);
    assert_ne!(again.code, Some(0));
}
