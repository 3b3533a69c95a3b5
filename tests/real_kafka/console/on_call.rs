//! What someone on call does, in a pipeline of a real size and beside other operators.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;

use super::{expect_clean, give_token, open};
use crate::real_kafka::dead_letters::list;
use crate::support::admin::AdminProcess;
use crate::support::browser::{Browser, ENTER, ESCAPE};
use crate::support::pipeline::Pipeline;
use crate::support::receiver::{Answer, Receiver};
use crate::support::records::Table;
use crate::support::{eventually, kafka};

async fn search(browser: &Browser, text: &str) {
    browser.evaluate("document.getElementById('query').select(), document.getElementById('query').focus()").await;
    browser.press(&format!("{text}{ENTER}")).await;
}

/// A webhook `erp` with more keys, which has refused so many payments.
async fn refused(erp: &Receiver, keys: &str, payments: i32) -> (Pipeline, AdminProcess, Browser) {
    erp.answer(|_| 422);
    let pipeline = Pipeline::new().with_sink("erp", "webhook", &erp.url).with(keys);
    kafka::produce(&Table::new(&pipeline, "payments", 1).await.history(0..payments, 0)).await;
    let admin = AdminProcess::start(&pipeline).await;
    let browser = open(&admin).await;
    (pipeline, admin, browser)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and Chromium"]
async fn among_12_sinks_40_topics_and_2000_letters_trouble_comes_first_and_a_payment_is_found() {
    let (willing, refusing) = (Receiver::up(), Receiver::up());
    refusing.answer(|_| 422);
    let mut pipeline = Pipeline::new();
    for team in 0..10 {
        pipeline = pipeline
            .with_sink(&format!("team_{team}"), "webhook", &willing.url)
            .with(format!("tables = '*.table_{team}'"));
    }
    let pipeline = pipeline.with_sink("erp", "webhook", &refusing.url).with("dead_letter.max_in_a_row = 5000");
    let pipeline = pipeline.with_sink("warehouse", "webhook", &refusing.url).with("on_bad_record = 'block'");
    let pipeline = pipeline.with("tables = '*.payments'\ncolumns.'public.payments'.exclude = ['amount']");
    join_all((0..39).map(async |number| Table::new(&pipeline, &format!("table_{number}"), 1).await)).await;
    kafka::produce(&Table::new(&pipeline, "payments", 1).await.history(0..2000, 0)).await;
    let admin = AdminProcess::start(&pipeline).await;
    admin.wait_for("erp", |sink| sink["dead_letters"] == 2000).await;
    let browser = open(&admin).await;

    browser.wait_for("#headline", "warehouse is blocked").await;
    browser.wait_for("#sinks > :first-child", "warehouse").await;
    browser.screenshot("sinks").await;
    browser.evaluate("document.querySelector('#headline a').focus()").await;
    browser.press(ENTER).await;
    assert_eq!(browser.evaluate("document.activeElement.id").await, "sink-warehouse");

    search(&browser, "public.payments id=85").await;
    give_token(&browser).await;
    browser.wait_for(".fates tr", "warehouse Waiting 85 behind").await;
    browser.wait_for(".fates tr", "the sink is blocked").await;
    browser.wait_for(".fates tr", "team_0 Filtered by tables").await;
    browser.screenshot("trace").await;
    browser.activate("Open letter").await;
    browser.wait_for("dialog .after", "85").await;
    let title = browser.texts("dialog h2").await.remove(0);
    browser.press(ESCAPE).await;
    search(&browser, title.strip_prefix("Dead letter ").unwrap()).await;
    browser.wait_for(".trace h3", "payments[0]@85").await;
    expect_clean(&browser, &admin.url).await;

    let (_, by_hidden) = admin.post("api/trace", json!({"query": ["public.payments", "id=85", "amount=0"]})).await;
    let sinks = by_hidden["changes"][0]["sinks"].as_object().unwrap();
    assert!(sinks.contains_key("erp") && !sinks.contains_key("warehouse"), "{by_hidden}");
    // The teams hide nothing, but do not get the table either.
    let text = pipeline.config.replace("= 5000", "= 5000\ncolumns.'public.payments'.exclude = ['amount']");
    std::fs::write(&admin.process.config, text).unwrap();
    admin.post("api/reload", json!({})).await;
    let (_, hidden_by_all) = admin.post("api/trace", json!({"query": ["public.payments", "id=85", "amount=0"]})).await;
    assert_eq!(hidden_by_all["changes"], json!([]));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and Chromium"]
async fn a_long_replay_survives_a_pause_and_the_pages_reload_is_counted_and_can_be_stopped() {
    let erp = Receiver::up();
    let (pipeline, admin, browser) = refused(&erp, "max_in_flight = 1", 100).await;
    browser.wait_for("#letter-count", "100 open").await;
    erp.answer(|_| Answer(200, Duration::from_secs(1)));
    browser.activate("Replay 100 letters").await;
    give_token(&browser).await;
    browser.wait_for("#replay", "Replaying 100 letters to erp").await;

    browser.double_click("#sink-erp .toggle").await;
    browser.wait_for("#sink-erp .state", "Paused").await;
    browser.open(&admin.url).await;
    browser.wait_for("#replay", " to go").await;
    assert_eq!(browser.texts("#sink-erp .state").await, ["Paused"]);
    assert!(!admin.process.log().contains("resuming"));
    browser.activate("Stop the replay").await;
    browser.screenshot("replay").await;
    give_token(&browser).await;
    browser.wait_for("#replay", "Stopped the replay of 100 letters").await;

    let replayed = admin.wait_for("erp", |_| true).await["replayed"].as_u64().unwrap() as usize;
    browser.wait_for("#replay", &format!(": {replayed} delivered, {} unfinished", 100 - replayed)).await;
    let open = list(&pipeline, "").await.len();
    assert!(replayed > 0 && (99..=100).contains(&(open + replayed)), "{open} open, {replayed} replayed");
    assert!(erp.accepted().len() <= replayed + 1);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and Chromium"]
async fn a_retry_is_one_try_and_letters_show_their_latest_cause_and_who_resolved_them() {
    let erp = Receiver::up();
    erp.answer(|_| 422);
    // So long a wait that only the button can end it.
    let keys = "retry.initial_delay = '30m'\nretry.max_delay = '30m'\ndead_letter.max_in_a_row = 2\nmax_in_flight = 1";
    let pipeline = Pipeline::new().with(format!("[sinks.erp]\ntype = 'webhook'\nurl = '{}'\n{keys}", erp.url));
    kafka::produce(&Table::new(&pipeline, "payments", 1).await.history(0..9, 0)).await;
    let admin = AdminProcess::start(&pipeline).await;
    let browser = open(&admin).await;
    browser.wait_for("#sink-erp .code", "too_many_dead_letters").await;
    let tries = erp.requests().len();
    browser.activate("Retry now: erp").await;
    give_token(&browser).await;
    eventually("it is tried again", async || erp.requests().len() > tries).await;
    admin.wait_for_state("erp", "blocked").await;

    erp.answer(|_| 400);
    browser.activate("Replay 2 letters").await;
    browser.wait_for(".cause-head", "2 letters erp http_400").await;
    let letters = list(&pipeline, "--code http_400").await;
    assert_eq!((letters.len(), pipeline.dead_letters().len(), erp.requests().len()), (2, 2, tries + 3));
    let id = letters[0]["id"].as_str().unwrap();
    browser.activate("2 letters of erp with http_400").await;
    browser.wait_for(".pages", id).await;
    browser.activate(&format!("Open letter {id}")).await;
    browser.wait_for("dialog", "Cause before a replay").await;

    pipeline
        .command(&["dead-letters", "discard", id, "--by", "finance", "--reason", "booked by hand"])
        .await
        .expect_code(0);
    browser.activate("Replay").await;
    browser.wait_for("#outcome [data-tone=warn]", &format!("{id} was discarded by finance")).await;
    browser.activate("Resolved letters").await;
    browser.wait_for("#resolved td", "Discarded by finance: booked by hand").await;
    browser.screenshot("resolved").await;
    expect_clean(&browser, &admin.url).await;
}
