//! The flow, the sinks' states, and the buttons that act on a sink.

use super::{expect_clean, give_token, open};
use crate::support::admin::AdminProcess;
use crate::support::browser::{ENTER, ESCAPE};
use crate::support::pipeline::Pipeline;
use crate::support::receiver::Receiver;
use crate::support::records::Table;
use crate::support::{eventually, kafka};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and Chromium"]
async fn a_webhook_that_is_down_shows_why_and_is_paused_and_resumed() {
    let (mut erp, audit) = (Receiver::down(), Receiver::up());
    // So long a wait that only the button can end it.
    let waits = "retry.initial_delay = '30m'\nretry.max_delay = '30m'";
    let pipeline = Pipeline::new()
        .with_sink("audit", "webhook", &audit.url)
        .with(format!("[sinks.erp]\ntype = 'webhook'\nurl = '{}'\n{waits}", erp.url));
    let mut payments = Table::new(&pipeline, "payments", 2).await;
    kafka::produce(&payments.history(0..3, 0)).await;
    let admin = AdminProcess::start(&pipeline).await;
    let browser = open(&admin).await;

    browser.wait_for("#topics li", &format!("{} 2 partitions · erp 3 behind", payments.topic)).await;
    browser.wait_for("#sink-audit .state", "Flowing").await;
    browser.wait_for("#sink-erp .state", "Waiting").await;
    browser.wait_for("#headline", "erp is waiting out an outage").await;
    browser.wait_for("#sink-erp .error-panel .code", "unreachable").await;
    browser.wait_for("#sink-erp .error-panel .fix", "check that it runs").await;
    browser.wait_for("#sink-erp .countdown", " min").await;
    browser.wait_for("#sink-erp .lag", "3 records").await;
    let charts = browser.evaluate("[...document.querySelectorAll('.chart svg')].map((it) => it.ariaLabel)").await;
    assert!(charts[1].as_str().unwrap().contains("erp: 3 now"), "{charts}");

    browser.evaluate("getSelection().selectAllChildren(document.querySelector('#sink-erp .fix'))").await;
    kafka::produce(&[payments.insert(3, 0)]).await;
    browser.wait_for("#sink-erp .lag", "4 records").await;
    let selected = browser.evaluate("getSelection().toString()").await;
    assert!(selected.as_str().unwrap().contains("check that it runs"), "polling left {selected} selected");

    erp.listen();
    browser.activate("Retry now: erp").await;
    give_token(&browser).await;
    erp.wait_for(4).await;
    browser.wait_for("#headline", "Every sink is flowing").await;
    browser.wait_for_none(".error-panel").await;

    browser.activate("Pause erp").await;
    browser.wait_for("#sink-erp .toggle", "Resume").await;
    kafka::produce(&[payments.insert(4, 0)]).await;
    audit.wait_for(5).await;
    browser.wait_for("#sink-erp .lag", "1 record").await;
    assert_eq!(browser.texts("#sink-erp .state").await, ["Paused"]);
    assert_eq!(erp.accepted().len(), 4);
    assert_eq!(browser.focused_button().await.unwrap(), "Resume erp", "polling moved the focus");
    browser.press(ENTER).await;
    erp.wait_for(5).await;
    browser.wait_for("#sink-erp .toggle", "Pause").await;
    expect_clean(&browser, &admin.url).await;

    browser.activate("Forget token").await;
    browser.activate("Pause audit").await;
    browser.wait_for("dialog", "Enter the admin token").await;
    browser.press(&format!("wrong{ENTER}")).await;
    browser.wait_for("dialog", "refused that token").await;
    browser.press(ESCAPE).await;
    eventually("the focus is back", async || browser.focused_button().await.as_deref() == Some("Pause audit")).await;
    assert_eq!(browser.texts("#sink-audit .state").await, ["Flowing"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and Chromium"]
async fn the_page_follows_the_colour_scheme_and_says_when_actions_are_off_or_figures_stale() {
    let erp = Receiver::up();
    let pipeline = Pipeline::new().with_sink("erp", "webhook", &erp.url);
    Table::new(&pipeline, "payments", 1).await;
    let admin = AdminProcess::start_with_token(&pipeline, "").await;
    let browser = open(&admin).await;
    browser.wait_for("#sink-erp .state", "Flowing").await;

    let brightness = async |property: &str| {
        let channels = format!(r"getComputedStyle(document.body).{property}.match(/\d+/g)");
        browser.evaluate(&format!("{channels}.reduce((sum, it) => sum + Number(it), 0)")).await.as_u64().unwrap()
    };
    browser.prefer("light").await;
    assert!(brightness("backgroundColor").await > brightness("color").await);
    browser.prefer("dark").await;
    assert!(brightness("backgroundColor").await < brightness("color").await);

    browser.activate("Pause erp").await;
    browser.wait_for("dialog", "Actions are off").await;
    browser.wait_for("dialog", "[admin] token =").await;
    browser.press(ESCAPE).await;
    expect_clean(&browser, &admin.url).await;

    admin.process.stop().await;
    browser.wait_for("#headline", "No answer from deltafan").await;
    browser.wait_for("#stale", "The figures below are stale").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and Chromium"]
async fn a_blocked_sink_is_moved_past_its_record_with_a_reason() {
    let erp = Receiver::up();
    let pipeline = Pipeline::new().with_sink("erp", "webhook", &erp.url).with("on_bad_record = 'block'");
    let mut payments = Table::new(&pipeline, "payments", 1).await;
    kafka::produce(&[payments.raw(0, Some(b"?")), payments.insert(1, 0)]).await;
    let admin = AdminProcess::start(&pipeline).await;
    let browser = open(&admin).await;
    browser.wait_for("#sink-erp .state", "Blocked").await;

    browser.activate("Skip the record that stops erp").await;
    browser.wait_for("dialog", &format!("Skip {}[0]@0?", payments.topic)).await;
    browser.press(&format!("not a change{ENTER}")).await;
    give_token(&browser).await;
    erp.wait_for(1).await;
    browser.wait_for("#sink-erp .state", "Flowing").await;
    browser.wait_for("#sink-erp .open-letters", "1").await;
    assert!(pipeline.dead_letters()[0].header("deltafan.summary").unwrap().contains("not a change"));
    expect_clean(&browser, &admin.url).await;
}
