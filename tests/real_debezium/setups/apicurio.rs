//! Apicurio's converters and its server.

use tokio::sync::Mutex;

use crate::support::connector::Connector;
use crate::support::database::Database;
use crate::support::pipeline::Pipeline;
use crate::support::service;

const ROWS: &str = "select id, total, at, paid_on, tags, doc, note from orders order by id";

/// `settings` are those of both converters, after `apicurio.registry.`. `api` is the one that deltafan is given.
async fn assert_ends_equal(converter: &str, settings: &[(&str, &str)], api: &str) {
    // The server's database in memory times out when two connectors register schemas at once.
    static REGISTRY: Mutex<()> = Mutex::const_new(());
    let _alone = REGISTRY.lock().await;
    let (source, replica, registry) = (Database::new().await, Database::new().await, service("APICURIO_URL"));
    source
        .sql(
            r#"create table orders (
                   id int primary key, total numeric(12,2), at timestamptz, paid_on date, tags text[], doc jsonb);
               insert into orders values (1, 19.99, now(), '2024-02-29', '{a,b}', '{"n": 1}'), (2, -5, null, null, null, null)"#,
        )
        .await;
    let (class, url) =
        (format!("io.apicurio.registry.utils.converter.{converter}"), format!("{registry}/apis/registry/v2"));
    let needed = [("url", &*url), ("auto-register", "true")];
    let of_side = |side: &'static str| {
        let own =
            needed.iter().chain(settings).map(move |(key, value)| (format!("{side}.apicurio.registry.{key}"), *value));
        own.chain([(side.into(), &*class)])
    };
    let all: Vec<_> = ["key.converter", "value.converter"].into_iter().flat_map(of_side).collect();
    let stated: String = all.iter().map(|(key, value)| format!("'{key}' = '{value}'\n")).collect();
    let pipeline =
        Pipeline::new().with(format!("[source.connector]\n{stated}[schema_registry]\nurl = '{registry}{api}'"));
    let pipeline = pipeline.with_sink("replica", "postgres", &replica.url);
    let all: Vec<_> = all.iter().map(|(key, value)| (key.as_str(), *value)).collect();
    let _connector = Connector::start_on(&service("APICURIO_CONNECT_URL"), &pipeline, &source, &all).await;

    let run = pipeline.spawn(&["run"]);
    source.sql("update orders set total = 7 where id = 1; alter table orders add note text").await;
    source.sql("insert into orders (id, note) values (3, 'é'); delete from orders where id = 2").await;
    source.sql("update orders set id = 4 where id = 3").await;
    replica.wait_for(ROWS, &source.text(ROWS).await).await;
    run.stop().await;
    assert_eq!(pipeline.dead_letters(), []);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka, PostgreSQL and scripts/stack up apicurio"]
async fn live_apicurio_by_its_defaults_ends_equal_through_either_api() {
    assert_ends_equal("AvroConverter", &[], "/apis/registry/v2").await;
    assert_ends_equal("AvroConverter", &[], "/apis/ccompat/v6").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka, PostgreSQL and scripts/stack up apicurio"]
async fn live_apicurio_with_ids_before_the_payload_ends_equal() {
    let (in_payload, short) = (("headers.enabled", "false"), ("as-confluent", "true"));
    assert_ends_equal("AvroConverter", &[in_payload], "").await;
    assert_ends_equal("AvroConverter", &[in_payload, short], "/apis/ccompat/v6").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka, PostgreSQL and scripts/stack up apicurio"]
async fn live_apicurio_with_content_ids_ends_equal() {
    let by_content = ("use-id", "contentId");
    assert_ends_equal("AvroConverter", &[by_content], "/apis/registry/v2").await;
    let as_confluent = [by_content, ("headers.enabled", "false"), ("as-confluent", "true")];
    assert_ends_equal("AvroConverter", &as_confluent, "/apis/ccompat/v6").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka, PostgreSQL and scripts/stack up apicurio"]
async fn live_apicurio_gives_json_its_types() {
    assert_ends_equal("ExtJsonConverter", &[], "/apis/registry/v2").await;
}
