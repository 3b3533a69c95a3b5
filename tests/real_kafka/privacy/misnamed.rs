//! Column rules whose table comes under another name.

use serde_json::{Value, json};

use crate::real_kafka::dead_letters::list;
use crate::support::kafka::{self, Record};
use crate::support::pipeline::Pipeline;
use crate::support::receiver::Receiver;

const CARD: &str = "4111111111111234";
const MASK: &str = "columns.'public.cards'.mask.number = 'last_four'";

struct Fixture {
    receiver: Receiver,
    pipeline: Pipeline,
}

impl Fixture {
    /// It has a topic for each of the tables.
    async fn new(keys: &str, tables: &[&str]) -> Self {
        let receiver = Receiver::up();
        let fixture =
            Self { pipeline: Pipeline::new().with_sink("data", "webhook", &receiver.url).with(keys), receiver };
        for table in tables {
            kafka::create_topic(&fixture.topic(table), 1, &[]).await;
        }
        fixture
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
    let mut fixture = Fixture::new(MASK, &["cards"]).await;
    kafka::produce(&[fixture.card("cards")]).await;
    for rule in [
        "columns.'public.card'.mask.number = 'last_four'",
        "columns.'PUBLIC.CARDS'.exclude = ['NUMBER']",
        "columns.'vault.*'.include = ['id', 'holder']",
    ] {
        fixture.edit(MASK, rule);
        fixture.expect_block(&["check"], "cards").await;
        fixture.expect_block(&["run", "--until-caught-up"], "cards").await;
        fixture.edit(rule, MASK);
    }
    fixture.pipeline.catch_up().await;
    assert_eq!(fixture.receiver.accepted()[0]["data"]["after"]["number"], "****1234");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_table_that_is_renamed_under_a_running_sink_blocks_it_until_the_operator_decides() {
    let mut fixture = Fixture::new(MASK, &["cards", "wallet"]).await;
    kafka::produce(&[fixture.card("cards")]).await;
    let run = fixture.pipeline.spawn(&["run"]);
    fixture.receiver.wait_for(1).await;
    kafka::produce(&[fixture.insert("wallet", json!({"id": 1, "number": CARD, "holder": "Ann", "brand": "V"}))]).await;
    run.wait_for_log("it looks like public.cards under another name").await;
    run.stop().await;
    fixture.expect_block(&["run", "--until-caught-up"], "wallet").await;

    fixture.edit(MASK, &format!("{MASK}\ncolumns.'public.cards'.unrelated_tables = ['public.wallet']"));
    fixture.pipeline.catch_up().await;
    assert_eq!(fixture.receiver.accepted()[1]["data"]["after"]["number"], CARD);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn an_unrelated_column_of_the_same_name_passes_though_the_sink_never_meets_the_rules_table() {
    let fixture = Fixture::new(&format!("exclude_tables = 'public.cards'\n{MASK}"), &["cards", "orders"]).await;
    kafka::produce(&[fixture.order(1)]).await;
    fixture.pipeline.catch_up().await.expect_texts(&["1 delivered"]);
    kafka::produce(&[fixture.card("cards")]).await;
    fixture.pipeline.catch_up().await;
    kafka::produce(&[fixture.order(2)]).await;
    fixture.pipeline.command(&["check"]).await.expect_code(0);
    fixture.pipeline.catch_up().await.expect_texts(&["1 delivered"]);
    assert!(fixture.receiver.accepted().iter().all(|message| message["data"]["after"]["number"] == "A-1"));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_block_ends_by_itself_when_the_rules_table_turns_up_deep_in_a_shared_topic() {
    let fixture = Fixture::new(MASK, &["all"]).await;
    let shared = |record| Record { topic: fixture.topic("all"), ..record };
    kafka::produce(&[shared(fixture.order(0))]).await;
    let run = fixture.pipeline.spawn(&["run"]);
    run.wait_for_log("no table in the topics matches that rule").await;
    let later = [fixture.card("cards")].into_iter().chain((1..=30).map(|id| fixture.order(id)));
    kafka::produce(&later.map(shared).collect::<Vec<_>>()).await;
    fixture.receiver.wait_for(32).await;
    run.stop().await;
    fixture.pipeline.command(&["check"]).await.expect_code(0);
    assert!(!fixture.has_leaked());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_letter_is_neither_shown_nor_replayed_past_a_misnamed_rule() {
    let mut fixture = Fixture::new(MASK, &["cards", "orders"]).await;
    kafka::produce(&[fixture.card("cards"), fixture.order(1)]).await;
    fixture.receiver.answer(|_| 422);
    fixture.pipeline.catch_up().await.expect_texts(&["2 dead-lettered"]);
    fixture.receiver.answer(|_| 200);
    let letters = list(&fixture.pipeline, "").await;
    let shown = async |fixture: &Fixture| {
        let mut text = String::new();
        for letter in &letters {
            let id = letter["id"].as_str().unwrap();
            text += &fixture.pipeline.command(&["dead-letters", "show", id]).await.expect_code(0).stdout;
        }
        assert!(!text.contains(CARD), "{text}");
        text
    };

    fixture.edit("public.cards", "public.crads");
    shown(&fixture).await;
    fixture.pipeline.command(&["dead-letters", "replay", "--all"]).await.expect_code(1).expect_texts(&["public.crads"]);
    fixture.edit("public.crads", "public.cards");
    let text = shown(&fixture).await;
    assert!(text.contains("****1234") && text.contains("A-1"), "{text}");
    fixture.pipeline.command(&["dead-letters", "replay", "--all"]).await.expect_code(0);
    assert!(fixture.receiver.accepted().len() == 2 && !fixture.has_leaked());
}
