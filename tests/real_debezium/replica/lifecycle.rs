//! Twenty tables go through prepare, a snapshot, live writes, migrations, a backfill and promote.

use tokio::process::Command;

use super::Fixture;
use crate::support::database::Database;

const WRITES: [&str; 6] = [
    "insert into orders (customer) values (<id>)",
    "update orders set total = total + 1, state = 'paid' where id = <id>",
    "delete from orders where id = <id> + 100",
    "update products set net = net + 1 where id = 100 + <id> % 20",
    "insert into events (year, customer) values (2026, <id>)",
    "insert into visits (path) values ('/<id>')",
];

const APPLICATION: &str = r#"
    insert into customers (email) values ('new@example.com');
    insert into addresses (customer) values (currval('customers_id_seq'));
    insert into products (sku) values ('NEW');
    insert into orders (customer, state, total) values (1, 'returned', 500);
    insert into events (year) values (2027);
    insert into settings default values;
    insert into "Reviews" default values;
    insert into billing.refunds (payment) values (1);
    insert into billing.invoices ("order") values (currval('orders_id_seq')) returning number"#;

async fn schema_of(database: &Database) -> Vec<String> {
    let dump = Command::new("pg_dump")
        .args([
            "--schema-only",
            "--exclude-schema=deltafan",
            "--exclude-schema=debezium",
            "--no-publications",
            &database.url,
        ])
        .output();
    let dump = String::from_utf8(dump.await.unwrap().stdout).unwrap();
    dump.lines().filter(|line| !line.starts_with('\\')).map(String::from).collect()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Debezium, Kafka and PostgreSQL"]
async fn a_promoted_replica_has_the_sources_schema_and_takes_an_applications_inserts() {
    let fixture = Fixture::new(include_str!("shop.sql"), "").await;
    let (source, replica, prepare) = (&fixture.source, &fixture.replica, "replica prepare --sink replica");
    let script = fixture
        .run(&format!("{prepare} --dry-run"))
        .await
        .expect_texts(&["constraint sku_once of public.products needs whole"]);
    assert_eq!(replica.text("select count(*) from pg_tables where schemaname = 'public'").await, "0");
    let by_hand = Database::new().await;
    by_hand.sql(&script.stdout).await;
    fixture.run(prepare).await;
    assert_eq!(schema_of(&by_hand).await, schema_of(replica).await);

    let _connector = fixture.connector_with_signal_table(&[]).await;
    let sink = fixture.spawn("run");
    let migrate = async {
        replica.wait_for("select count(*) > 2 from visits", "t").await;
        source
            .sql("alter table orders add column channel text not null default 'web'; create index on orders (channel)")
            .await;
        source.sql("alter type order_state add value 'returned'").await;
        source.sql("create table events_2027 partition of events for values from (2027) to (2028)").await;
        fixture.run(prepare).await;
        fixture.run("backfill --sink replica --table public.orders").await;
        fixture.run(prepare).await;
        let refusal = fixture.spawn("replica promote --sink replica").wait().await.expect_code(1);
        refusal.expect_texts(&["still being written"]);
    };
    fixture.under_writes(&WRITES, 50, migrate).await;

    replica.sql("set session_replication_role = replica; delete from countries").await;
    fixture
        .spawn("replica promote --sink replica")
        .wait()
        .await
        .expect_code(1)
        .expect_texts(&["public.countries: different"]);
    source.sql("create unique index on warehouses (code); alter table orders add check (total > 100) not valid").await;
    replica.sql("insert into countries values ('DE', 'Germany')").await;
    fixture.run("replica promote --sink replica").await.expect_texts(&["20 tables are equal, 16 foreign keys hold"]);

    let (theirs, ours) = (schema_of(source).await, schema_of(replica).await);
    assert!(theirs.len() > 500 && theirs == ours, "{:?}", theirs.iter().zip(&ours).find(|(one, other)| one != other));
    assert_eq!(replica.text(APPLICATION).await, "1030");

    source.sql("delete from \"Reviews\"").await;
    sink.wait_for_log("was promoted at").await;
    sink.stop().await;
    let other = [("DELTAFAN_SINKS__OTHER__TYPE", "postgres"), ("DELTAFAN_SINKS__OTHER__URL", &replica.url)];
    fixture.pipeline.spawn_with(&["run", "--sink", "other"], &other).wait_for_log("was promoted at").await;
    assert_eq!(replica.text("select count(*) from \"Reviews\"").await, "2");
}
