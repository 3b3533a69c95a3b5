//! Masks on flattened rows whose topic a router has renamed.

use crate::support::connector::Connector;
use crate::support::database::Database;
use crate::support::eventually;
use crate::support::pipeline::Pipeline;
use crate::support::receiver::Receiver;

const CARD: &str = "4111111111111234";
const REGEX: (&str, &str, &str) = ("org.apache.kafka.connect.transforms.RegexRouter", "regex", "replacement");
const LOGICAL: (&str, &str, &str) = ("io.debezium.transforms.ByLogicalTableRouter", "topic.regex", "topic.replacement");

/// The mask applies where the records tell their table. Elsewhere the sink blocks, until the rule has both names.
async fn no_card_gets_through((class, regex, replacement): (&str, &str, &str), has_schemas: bool) {
    let (source, receiver) = (Database::new().await, Receiver::up());
    let mut pipeline = Pipeline::new()
        .with_sink("data", "webhook", &receiver.url)
        .with("columns.'public.transaction'.mask.card = 'last_four'");
    source
        .sql(&format!(
            "create table transaction (card text primary key, amount int); insert into transaction values ('{CARD}', 1)"
        ))
        .await;
    let schemas = has_schemas.to_string();
    let settings = [
        ("transforms", "route,flatten"),
        ("transforms.route.type", class),
        (&format!("transforms.route.{regex}"), r"(.*)\.public\.transaction"),
        (&format!("transforms.route.{replacement}"), "$1.public.payments"),
        ("transforms.route.key.enforce.uniqueness", &schemas),
        ("transforms.flatten.type", "io.debezium.transforms.ExtractNewRecordState"),
        ("key.converter.schemas.enable", &schemas),
        ("value.converter.schemas.enable", &schemas),
    ];
    let _connector = Connector::start(&pipeline, &source, &settings).await;
    source.sql("delete from transaction").await;

    let run = pipeline.spawn(&["run"]);
    let is_blocked = || run.log().contains("would show its column \"card\"");
    eventually("the sink has both changes, or blocks", async || receiver.accepted().len() >= 2 || is_blocked()).await;
    assert_eq!(is_blocked(), !has_schemas);
    run.stop().await;
    pipeline.config = pipeline.config.replace("'public.transaction'", "'public.transaction, public.payments'");
    let run = pipeline.spawn(&["run"]);
    run.wait_for_log("assigned").await;
    let messages = receiver.wait_for(2).await;
    run.stop().await;
    assert!(messages.iter().all(|message| message["data"]["key"]["card"] == "****1234"), "{messages:?}");
    assert!(receiver.requests().iter().all(|request| !request.message.to_string().contains(CARD)));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Debezium, Kafka and PostgreSQL"]
async fn a_mask_holds_behind_regex_router() {
    tokio::join!(no_card_gets_through(REGEX, true), no_card_gets_through(REGEX, false));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Debezium, Kafka and PostgreSQL"]
async fn a_mask_holds_behind_by_logical_table_router() {
    tokio::join!(no_card_gets_through(LOGICAL, true), no_card_gets_through(LOGICAL, false));
}
