//! `/metrics`, and the alert rules and the dashboard that rest on it.

use std::collections::BTreeSet;
use std::fs;
use std::process::{Command, Stdio};

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::admin::AdminProcess;
use crate::support::pipeline::Pipeline;
use crate::support::receiver::{Receiver, id_of};
use crate::support::records::Table;
use crate::support::{eventually, kafka};

const ALERTS: &str = "config/alerts.yml";

fn value(metrics: &str, series: &str) -> Option<f64> {
    metrics.lines().find_map(|line| line.strip_prefix("deltafan_")?.strip_prefix(series)?.trim().parse().ok())
}

fn names(text: &str) -> BTreeSet<&str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| word.starts_with("deltafan_")).collect()
}

fn promtool(arguments: &[&str], input: impl Into<Stdio>) {
    let output = Command::new("promtool").args(arguments).stdin(input).output();
    let output = output.expect("promtool should be on the PATH; run the tests with scripts/test");
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "promtool {arguments:?}:\n{stdout}{stderr}");
}

fn dashboard_queries() -> Vec<String> {
    let dashboard: Value = serde_json::from_slice(&fs::read("config/dashboard.json").unwrap()).unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().flat_map(|it| it["targets"].as_array().unwrap());
    targets.map(|target| target["expr"].as_str().unwrap().replace("$__rate_interval", "1m")).collect()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and promtool"]
async fn the_metrics_are_right_and_are_the_ones_that_the_rules_the_dashboard_and_the_docs_name() {
    let receiver = Receiver::up();
    receiver.answer(|message| [200, 200, 422, 503][id_of(message) as usize]);
    let pipeline = Pipeline::new().with_sink("erp", "webhook", &receiver.url);
    let mut payments = Table::new(&pipeline, "payments", 1).await;
    kafka::set_property(&payments.topic, "retention.ms", "1000000").await;
    kafka::produce(&payments.history(0..3, 0)).await;
    let admin = AdminProcess::start(&pipeline).await;
    admin.wait_for("erp", |sink| sink["dead_letters"] == 1 && sink["lag"]["records"] == 0).await;
    kafka::produce(&[payments.insert(3, 0)]).await;

    let mut metrics = String::new();
    eventually("the lag is two seconds old", async || {
        metrics = admin.text("metrics").await;
        value(&metrics, r#"lag_seconds{sink="erp"}"#) >= Some(2.0) && metrics.contains(r#"state="waiting"} 1"#)
    })
    .await;
    let seconds = value(&metrics, r#"lag_seconds{sink="erp"}"#).unwrap();
    for (series, expected) in [
        ("kafka_up", 1.0),
        ("config_reload_failed", 0.0),
        (r#"sink_state{sink="erp",state="flowing"}"#, 0.0),
        (r#"changes_total{sink="erp",outcome="delivered"}"#, 2.0),
        (r#"changes_total{sink="erp",outcome="dead_lettered"}"#, 1.0),
        (r#"dead_letters_total{sink="erp",code="http_422"}"#, 1.0),
        (r#"dead_letters_open{sink="erp"}"#, 1.0),
        (r#"lag_records{sink="erp"}"#, 1.0),
        (r#"retention_used_ratio{sink="erp"}"#, seconds / 1000.0),
        // These changes were committed years ago.
        (r#"delivery_seconds_bucket{sink="erp",le="3600"}"#, 0.0),
        (r#"delivery_seconds_count{sink="erp"}"#, 2.0),
        (r#"buffer_limit_bytes{sink="erp"}"#, f64::from(24 << 20)),
    ] {
        assert_eq!(value(&metrics, series), Some(expected), "{series} in:\n{metrics}");
    }
    let response = admin.request(Method::GET, "metrics").send().await.unwrap();
    assert_eq!(response.headers()["content-type"], "text/plain; version=0.0.4; charset=utf-8");
    for family in ["info gauge", "changes_total counter", "retries_total counter", "delivery_seconds histogram"] {
        assert!(metrics.contains(&format!("# TYPE deltafan_{family}\n")), "{family} in:\n{metrics}");
    }
    fs::write(pipeline.file("metrics"), &metrics).unwrap();
    promtool(&["check", "metrics"], fs::File::open(pipeline.file("metrics")).unwrap());

    let samples: Vec<_> = metrics.lines().filter(|line| !line.starts_with('#')).collect();
    let (samples, read) = (samples.join("\n"), |path| fs::read_to_string(path).unwrap());
    for path in [ALERTS, "config/dashboard.json"] {
        assert_eq!(Vec::from_iter(names(&read(path)).difference(&names(&samples))), [&""; 0], "{path}");
    }
    let families: Vec<_> = metrics.lines().filter(|line| line.starts_with("# TYPE")).collect();
    assert_eq!(names(&read("docs/operations.md")), names(&families.join("\n")));
}

#[test]
#[ignore = "needs promtool"]
fn the_alerts_fire_when_they_should_and_the_dashboards_queries_parse() {
    promtool(&["check", "rules", "--lint-fatal", ALERTS], Stdio::null());
    promtool(&["test", "rules", "tests/real_kafka/admin/alerts.test.yml"], Stdio::null());

    let rule = |(number, query)| json!({"record": format!("panel:query{number}"), "expr": query});
    let rules: Vec<_> = dashboard_queries().into_iter().enumerate().map(rule).collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, json!({"groups": [{"name": "dashboard", "rules": rules}]}).to_string()).unwrap();
    promtool(&["check", "rules", file.path().to_str().unwrap()], Stdio::null());
}
