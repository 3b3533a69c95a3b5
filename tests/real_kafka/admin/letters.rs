use serde_json::{Value, json};

use super::webhook;
use crate::support::admin::AdminProcess;
use crate::support::database::Database;
use crate::support::kafka;
use crate::support::pipeline::Pipeline;
use crate::support::receiver::{Receiver, id_of};
use crate::support::records::Table;

const CARD: &str = "4111111111111234";

fn column(page: &Value, list: &str, field: &str) -> Vec<Value> {
    page[list].as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn letters_are_grouped_paged_shown_replayed_and_discarded() {
    let receiver = Receiver::up();
    receiver.answer(|message| if id_of(message) == 0 { 400 } else { 422 });
    let (pipeline, mut payments) = webhook(&receiver, "", 3).await;
    let admin = AdminProcess::start(&pipeline).await;
    admin.wait_for("erp", |sink| sink["dead_letters"] == 3).await;
    let through = admin.get("api/dead-letters/causes").await.1["causes"][0]["through"].clone();
    kafka::produce(&[payments.insert(3, 9_007_199_254_740_993)]).await;
    admin.wait_for("erp", |sink| sink["dead_letters"] == 4).await;

    let (_, causes) = admin.get("api/dead-letters/causes").await;
    assert_eq!(column(&causes, "causes", "code"), ["http_422", "http_400"]);
    assert_eq!(column(&causes, "causes", "count"), [3, 1]);
    let (_, page) = admin.get("api/dead-letters?sink=erp&code=http_422&limit=2").await;
    assert_eq!((&page["total"], column(&page, "letters", "id").len()), (&json!(3), 2));
    assert_eq!(column(&admin.get("api/dead-letters?skip=3").await.1, "letters", "id").len(), 1);
    let newest = page["letters"][0]["id"].as_str().unwrap();
    let (_, letter) = admin.get(&format!("api/dead-letters/{newest}")).await;
    assert_eq!(letter["message"]["data"]["after"]["amount"], 9_007_199_254_740_993_i64);
    assert_eq!([&letter["table"], &letter["masked"]], [&json!("public.payments"), &json!(false)]);

    let (_, again) = admin.post("api/dead-letters/replay", json!({"ids": [newest]})).await;
    assert_eq!([&again["failed"], &again["errors"][0]["code"]], [&json!(1), &json!("http_422")]);
    receiver.answer(|_| 200);
    let before_the_newest = json!({"sink": "erp", "code": "http_422", "through": through});
    assert_eq!(admin.post("api/dead-letters/replay", before_the_newest).await.1["delivered"], 2);
    let mut delivered: Vec<_> = receiver.accepted().iter().map(id_of).collect();
    delivered.sort_unstable();
    assert_eq!(delivered, [1, 2]);

    let discard = json!({"ids": [newest], "reason": "test data"});
    assert_eq!(admin.post("api/dead-letters/discard", discard.clone()).await, (200, json!({"discarded": 1})));
    let (_, again) = admin.post("api/dead-letters/discard", discard).await;
    assert_eq!((&again["discarded"], &again["already_resolved"][0]["reason"]), (&json!(0), &json!("test data")));
    admin.wait_for("erp", |sink| sink["dead_letters"] == 1).await;
    assert_eq!(admin.get(&format!("api/dead-letters/{newest}")).await.1["resolution"]["reason"], "test data");

    // What another program resolves shows too.
    pipeline.command(&["dead-letters", "replay", "--all"]).await.expect_code(0);
    admin.wait_for("erp", |sink| sink["dead_letters"] == 0).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn a_sinks_masks_cover_its_rows_its_raw_records_and_what_its_destination_quotes() {
    let (plain, masked) = (Database::new().await, Database::new().await);
    for replica in [&plain, &masked] {
        replica.sql("create table payments (id int primary key, amount bigint check (amount > 0), note text)").await;
    }
    let pipeline = Pipeline::new()
        .with_sink("plain", "postgres", &plain.url)
        .with_sink("masked", "postgres", &masked.url)
        .with("columns.'public.payments'.mask.note = 'last_four'");
    let mut payments = Table::new(&pipeline, "payments", 1).await;
    let refused = payments.change("c", 1, json!({"id": 1, "amount": -7, "note": CARD}));
    kafka::produce(&[refused, payments.raw(2, Some(format!("{{{CARD}").as_bytes()))]).await;
    let admin = AdminProcess::start(&pipeline).await;

    for (sink, is_masked) in [("plain", false), ("masked", true)] {
        admin.wait_for(sink, |sink| sink["dead_letters"] == 2).await;
        let (_, page) = admin.get(&format!("api/dead-letters?sink={sink}")).await;
        let mut shown = String::new();
        for id in column(&page, "letters", "id") {
            let id = id.as_str().unwrap();
            let (_, letter) = admin.get(&format!("api/dead-letters/{id}")).await;
            assert_eq!(letter["masked"], is_masked);
            let printed = pipeline.command(&["dead-letters", "show", id]).await.expect_code(0).stdout;
            for text in [letter.to_string(), printed] {
                assert_eq!(text.contains(CARD), !is_masked, "{text}");
                shown += &text;
            }
            pipeline.command(&["dead-letters", "show", id, "--unmasked"]).await.expect_texts(&[CARD]);
        }
        shown += &pipeline.command(&["dead-letters", "replay", "--sink", sink, "--json"]).await.expect_code(1).stdout;
        assert_eq!([shown.contains("****1234"), !shown.contains("Failing row")], [is_masked; 2], "{shown}");
    }
    for path in ["api/status", "api/dead-letters", "api/dead-letters/causes", "metrics"] {
        assert!(!admin.text(path).await.contains(CARD), "{path}");
    }

    // The replay shares no connection with the running sink.
    plain.sql("alter table payments drop constraint payments_amount_check").await;
    assert_eq!(admin.post("api/dead-letters/replay", json!({"sink": "plain"})).await.1["delivered"], 1);
    assert_eq!(plain.text("select amount from payments").await, "-7");
}
