//! Column rules whose table comes under another name.

use serde_json::{Value, json};

use crate::real_kafka::dead_letters::list;
use crate::support::kafka::{self, Record};
use crate::support::pipeline::Pipeline;
use crate::support::receiver::Receiver;

const CARD: &str = "4111111111111234";
const MASK: &str = "columns.'public.cards'.mask.number = 'last_four'";

struct Scene {
    receiver: Receiver,
    pipeline: Pipeline,
}

impl Scene {
    /// It has a topic for each of the tables.
    async fn new(keys: &str, tables: &[&str]) -> Self {
        let receiver = Receiver::up();
        let scene = Self { pipeline: Pipeline::new().with_sink("data", "webhook", &receiver.url).with(keys), receiver };
        for table in tables {
            kafka::create_topic(&scene.topic(table), 1, &[]).await;
        }
        scene
    }

    fn topic(&self, table: &str) -> String {
        format!("{}.public.{table}", self.pipeline.name)
    }

    /// An envelope without a schema.
    fn insert(&self, table: &str, row: Value) -> Record {
        let source = json!({
            "connector": "postgresql", "name": "db", "db": "shop", "schema": "public", "table": table, "ts_ms": 1,
        });
        Record {
            topic: self.topic(table),
            partition: 0,
            key: Some(json!({"id": row["id"]}).to_string().into()),
            value: Some(json!({"before": null, "after": row, "source": source, "op": "c"}).to_string().into()),
            headers: Vec::new(),
        }
    }

    fn card(&self, table: &str) -> Record {
        self.insert(table, json!({"id": 1, "number": CARD, "holder": "Ann"}))
    }

    fn order(&self, id: i32) -> Record {
        self.insert("orders", json!({"id": id, "number": "A-1", "total": 5}))
    }

    fn edit(&mut self, old: &str, new: &str) {
        self.pipeline.config = self.pipeline.config.replace(old, new);
    }

    fn has_leaked(&self) -> bool {
        self.receiver.requests().iter().any(|request| request.message.to_string().contains(CARD))
    }

    async fn expect_block(&self, command: &[&str], table: &str) {
        let cause = format!("public.{table} would show its column");
        self.pipeline.command(command).await.expect_code(1).expect_texts(&[&cause, "unrelated_tables"]);
        assert!(!self.has_leaked());
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_rule_that_matches_no_table_blocks_those_with_its_columns() {
    let mut scene = Scene::new(MASK, &["cards"]).await;
    kafka::produce(&[scene.card("cards")]).await;
    for rule in [
        "columns.'public.card'.mask.number = 'last_four'",
        "columns.'PUBLIC.CARDS'.exclude = ['NUMBER']",
        "columns.'vault.*'.include = ['id', 'holder']",
    ] {
        scene.edit(MASK, rule);
        scene.expect_block(&["check"], "cards").await;
        scene.expect_block(&["run", "--until-caught-up"], "cards").await;
        scene.edit(rule, MASK);
    }
    scene.pipeline.catch_up().await;
    assert_eq!(scene.receiver.accepted()[0]["data"]["after"]["number"], "****1234");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_table_that_is_renamed_under_a_running_sink_blocks_it_until_the_operator_decides() {
    let mut scene = Scene::new(MASK, &["cards", "wallet"]).await;
    kafka::produce(&[scene.card("cards")]).await;
    let run = scene.pipeline.spawn(&["run"]);
    scene.receiver.wait_for(1).await;
    kafka::produce(&[scene.insert("wallet", json!({"id": 1, "number": CARD, "holder": "Ann", "brand": "V"}))]).await;
    run.wait_for_log("it looks like public.cards under another name").await;
    run.stop().await;
    scene.expect_block(&["run", "--until-caught-up"], "wallet").await;

    scene.edit(MASK, &format!("{MASK}\ncolumns.'public.cards'.unrelated_tables = ['public.wallet']"));
    scene.pipeline.catch_up().await;
    assert_eq!(scene.receiver.accepted()[1]["data"]["after"]["number"], CARD);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn an_unrelated_column_of_the_same_name_passes_though_the_sink_never_meets_the_rules_table() {
    let scene = Scene::new(&format!("exclude_tables = 'public.cards'\n{MASK}"), &["cards", "orders"]).await;
    kafka::produce(&[scene.order(1)]).await;
    scene.pipeline.catch_up().await.expect_texts(&["1 delivered"]);
    kafka::produce(&[scene.card("cards")]).await;
    scene.pipeline.catch_up().await;
    kafka::produce(&[scene.order(2)]).await;
    scene.pipeline.command(&["check"]).await.expect_code(0);
    scene.pipeline.catch_up().await.expect_texts(&["1 delivered"]);
    assert!(scene.receiver.accepted().iter().all(|message| message["data"]["after"]["number"] == "A-1"));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_block_ends_by_itself_when_the_rules_table_turns_up_deep_in_a_shared_topic() {
    let scene = Scene::new(MASK, &["all"]).await;
    let shared = |record| Record { topic: scene.topic("all"), ..record };
    kafka::produce(&[shared(scene.order(0))]).await;
    let run = scene.pipeline.spawn(&["run"]);
    run.wait_for_log("no table in the topics matches that rule").await;
    let later = [scene.card("cards")].into_iter().chain((1..=30).map(|id| scene.order(id)));
    kafka::produce(&later.map(shared).collect::<Vec<_>>()).await;
    scene.receiver.wait_for(32).await;
    run.stop().await;
    scene.pipeline.command(&["check"]).await.expect_code(0);
    assert!(!scene.has_leaked());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_letter_is_neither_shown_nor_replayed_past_a_misnamed_rule() {
    let mut scene = Scene::new(MASK, &["cards", "orders"]).await;
    kafka::produce(&[scene.card("cards"), scene.order(1)]).await;
    scene.receiver.answer(|_| 422);
    scene.pipeline.catch_up().await.expect_texts(&["2 dead-lettered"]);
    scene.receiver.answer(|_| 200);
    let letters = list(&scene.pipeline, "").await;
    let shown = async |scene: &Scene| {
        let mut text = String::new();
        for letter in &letters {
            let id = letter["id"].as_str().unwrap();
            text += &scene.pipeline.command(&["dead-letters", "show", id]).await.expect_code(0).stdout;
        }
        assert!(!text.contains(CARD), "{text}");
        text
    };

    scene.edit("public.cards", "public.crads");
    shown(&scene).await;
    scene.pipeline.command(&["dead-letters", "replay", "--all"]).await.expect_code(1).expect_texts(&["public.crads"]);
    scene.edit("public.crads", "public.cards");
    let text = shown(&scene).await;
    assert!(text.contains("****1234") && text.contains("A-1"), "{text}");
    scene.pipeline.command(&["dead-letters", "replay", "--all"]).await.expect_code(0);
    assert!(scene.receiver.accepted().len() == 2 && !scene.has_leaked());
}
