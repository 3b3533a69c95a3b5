//! Looking at dead letters, replaying and discarding them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Router;
use axum::http::StatusCode;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::{expect_clean, give_token, open};
use crate::real_kafka::dead_letters::list;
use crate::support::admin::AdminProcess;
use crate::support::browser::{Browser, ENTER, ESCAPE};
use crate::support::kafka::{self, Record};
use crate::support::pipeline::Pipeline;
use crate::support::receiver::Receiver;
use crate::support::records::Table;

const MARKUP: &str = r#"<img src="http://127.0.0.1:1/" onerror="alert(1)"><b>bold</b>"#;

/// A webhook that refuses everything in words of its own, until the flag says that it is mended.
async fn refusing_with_markup() -> (String, Arc<AtomicBool>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, mended) = (format!("http://{}/", listener.local_addr().unwrap()), Arc::new(AtomicBool::new(false)));
    let is_mended = mended.clone();
    let answer = async move || match is_mended.load(Ordering::SeqCst) {
        true => (StatusCode::OK, ""),
        false => (StatusCode::UNPROCESSABLE_ENTITY, MARKUP),
    };
    tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
    (url, mended)
}

/// An update as `REPLICA IDENTITY FULL` logs it.
fn full_update(table: &mut Table, id: i32, before: Value, after: Value) -> Record {
    let mut record = table.change("u", id, after);
    let mut value: Value = serde_json::from_slice(record.value.as_ref().unwrap()).unwrap();
    value["payload"]["before"] = before;
    record.value = Some(format!(r#"{{"schema":{},"payload":{}}}"#, value["schema"], value["payload"]).into());
    record
}

async fn open_letter(browser: &Browser, letter: &Value) {
    let id = letter["id"].as_str().unwrap();
    browser.wait_for(".pages", id).await;
    browser.activate(&format!("Open letter {id}")).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and Chromium"]
async fn letters_are_grouped_shown_as_text_discarded_and_replayed() {
    let (url, mended) = refusing_with_markup().await;
    let pipeline = Pipeline::new().with_sink("erp", "webhook", &url);
    let mut payments = Table::new(&pipeline, "payments", 1).await;
    let before = json!({"id": 1, "amount": 9_007_199_254_740_992_i64, "note": null});
    let after = json!({"id": 1, "amount": 9_007_199_254_740_993_i64, "note": format!("{MARKUP}\u{202e}")});
    kafka::produce(&[
        full_update(&mut payments, 1, before, after),
        payments.change("u", 2, json!({"id": 2, "amount": null, "note": "null"})),
        payments.raw(3, Some(MARKUP.as_bytes())),
    ])
    .await;
    let admin = AdminProcess::start(&pipeline).await;
    let browser = open(&admin).await;
    browser.wait_for("#letter-count", "3 open").await;
    browser.wait_for(".cause-head", "2 letters erp http_422").await;
    browser.wait_for(".cause-head", "1 letter erp undecodable").await;
    let letters = list(&pipeline, "").await;

    browser.activate("2 letters of erp with http_422").await;
    open_letter(&browser, &letters[0]).await;
    give_token(&browser).await;
    browser.wait_for("dialog blockquote", MARKUP).await;
    assert_eq!(browser.texts("dialog .before").await, ["1", "9007199254740992", "NULL"]);
    assert_eq!(browser.texts("dialog .after").await, ["1", "9007199254740993", &format!("{MARKUP}U+202E")]);
    assert_eq!(browser.texts("dialog .changed code").await, ["amount", "note"]);
    assert_eq!(browser.evaluate("document.querySelectorAll('dialog :is(img, b)').length").await, 0);
    browser.press(ESCAPE).await;

    open_letter(&browser, &letters[1]).await;
    browser.wait_for("dialog", "There is no old row").await;
    assert_eq!(browser.texts("dialog .null").await, ["NULL"]);
    assert_eq!(browser.texts("dialog .after .quoted").await, ["null"]);
    browser.activate("Replay").await;
    browser.wait_for("#replay", "0 delivered, 1 failed again").await;

    browser.activate("1 letter of erp with undecodable").await;
    open_letter(&browser, &letters[2]).await;
    browser.wait_for("dialog .change", MARKUP).await;
    browser.activate("Discard").await;
    browser.wait_for("dialog", "cannot be undone").await;
    // The first Enter must be refused, for want of a reason.
    browser.press(&format!("{ENTER}not a payment{ENTER}")).await;
    browser.wait_for("#outcome", "Discarded 1 letter").await;
    browser.wait_for("#letter-count", "2 open").await;

    mended.store(true, Ordering::SeqCst);
    kafka::produce(&[payments.update(2, 5)]).await;
    browser.evaluate("document.getElementById('skip-superseded').focus()").await;
    browser.press(" ").await;
    browser.activate("Replay 2 letters of erp with http_422").await;
    browser.wait_for("#replay", "1 delivered, 1 superseded").await;
    browser.wait_for("#no-letters", "No open dead letters").await;

    let resolved = list(&pipeline, "--resolved").await;
    let actions: Vec<_> = resolved.iter().map(|letter| &letter["resolution"]["action"]).collect();
    assert_eq!(actions, ["delivered", "superseded", "discarded"]);
    assert_eq!(resolved[2]["resolution"]["reason"], "not a payment");
    expect_clean(&browser, &admin.url).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and Chromium"]
async fn letters_are_paged_and_masked_and_a_discard_spares_those_that_came_after_the_question() {
    let erp = Receiver::up();
    erp.answer(|_| 422);
    let pipeline = Pipeline::new()
        .with_sink("erp", "webhook", &erp.url)
        .with("format = 'debezium'\n[sinks.erp.columns.'public.payments']\nexclude = ['note']");
    let mut payments = Table::new(&pipeline, "payments", 1).await;
    kafka::produce(&payments.history(0..21, 0)).await;
    let admin = AdminProcess::start(&pipeline).await;
    let browser = open(&admin).await;
    browser.wait_for(".cause-head", "21 letters").await;

    browser.activate("21 letters").await;
    browser.wait_for(".pager", "1–20 of 21").await;
    browser.activate("Older").await;
    browser.wait_for(".pager", "21–21 of 21").await;
    browser.activate("Open letter").await;
    give_token(&browser).await;
    browser.wait_for("dialog", "This sink has masks").await;
    assert_eq!(browser.texts("dialog tbody code").await, ["id", "amount"]);
    browser.press(ESCAPE).await;

    browser.activate("Discard 21 letters").await;
    browser.wait_for("dialog", "Discard 21 letters of erp with http_422?").await;
    kafka::produce(&[payments.insert(21, 0)]).await;
    browser.wait_for(".cause-head", "22 letters").await;
    browser.press(&format!("test data{ENTER}")).await;
    browser.wait_for("#outcome", "Discarded 21 letters").await;
    browser.wait_for(".pager", "1–1 of 1").await;
    browser.wait_for(".pages td", &format!("{}[0]@21", payments.topic)).await;
    expect_clean(&browser, &admin.url).await;
}
