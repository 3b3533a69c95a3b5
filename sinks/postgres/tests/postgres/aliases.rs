//! Tables with a second name, because a router has renamed their topic.

use deltafan_core::{Change, TableId};
use serde_json::json;

use crate::support::{Database, Pipeline, TestTable, int, text};

fn row(name: &str, alias: &str, id: i64) -> Change {
    let source = TestTable::simple(name).with(|it| it.alias = Some(TableId { name: alias.into(), ..it.id.clone() }));
    source.insert([int(id), text(alias)])
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn rename_matches_either_name_and_the_id_first() {
    let db = Database::new("").await;
    let rename = json!({"public.eu": "by_eu", "public.us": "by_us", "public.cards": "by_id"});
    let changes = [row("topic", "eu", 1), row("topic", "us", 1), row("cards", "eu", 1)];
    Pipeline::with(&db.url, json!({"rename": rename})).await.apply(changes).await;
    assert_eq!(db.tables().await, ["by_eu", "by_id", "by_us"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn two_tables_of_one_topic_merge_only_when_asked_to() {
    let db = Database::new("").await;
    let changes = [TestTable::simple("topic").insert([int(1), text("unaliased")]), row("topic", "eu", 2)];
    Pipeline::start(&db).await.apply(changes).await;
    let failure = Pipeline::start(&db).await.blocked(row("topic", "us", 3)).await;
    assert!(failure.code == "table_merge" && failure.message.contains("public/eu"), "{failure}");
    Pipeline::with(&db.url, json!({"merge_tables": true})).await.apply([row("topic", "us", 3)]).await;
    assert_eq!(db.table("topic").await, ["1|unaliased", "2|eu", "3|us"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn rows_that_were_written_under_the_topics_name_are_not_left_behind() {
    let db = Database::new("").await;
    Pipeline::start(&db).await.apply([TestTable::simple("topic").insert([int(1), text("a")])]).await;
    db.run("DELETE FROM deltafan.source_states").await;
    let failure = Pipeline::start(&db).await.blocked(row("orders", "topic", 2)).await;
    assert!(failure.to_string().contains(r#"rename = { "public.topic" = "public.topic" }"#), "{failure}");
    for (id, name) in [(2, "public.topic"), (3, "public.orders")] {
        let mut pipeline = Pipeline::with(&db.url, json!({"rename": {name: "public.topic"}})).await;
        pipeline.apply([row("orders", "topic", id)]).await;
    }
    assert_eq!((db.tables().await, db.table("topic").await.len()), (vec!["topic".to_owned()], 3));
}
