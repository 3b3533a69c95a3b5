//! `deltafan check`.

use deltafan_core::{Severity, Sink};
use serde_json::json;

use crate::support::*;

const SECRET: &str = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw";

async fn severities(config: serde_json::Value) -> Vec<Severity> {
    sink(config).check(&[]).await.iter().map(|finding| finding.severity).collect()
}

#[tokio::test]
async fn check_asks_with_head_and_grades_the_answer() {
    for (status, severity) in
        [(200, Severity::Ok), (405, Severity::Ok), (404, Severity::Warning), (503, Severity::Error)]
    {
        let receiver = Receiver::answering(status).await;
        assert_eq!(severities(json!({"url": receiver.url, "secret": SECRET})).await, [severity], "{status}");
        assert_eq!(receiver.requests().iter().map(|request| request.method.as_str()).collect::<Vec<_>>(), ["HEAD"]);
    }
}

#[tokio::test]
async fn check_reports_a_receiver_that_is_down_and_weak_signing() {
    let (_port, url) = closed_port();
    for config in [json!({"url": url}), json!({"url": url, "secret": "whsec_c2hvcnQ="})] {
        assert_eq!(severities(config).await, [Severity::Error, Severity::Warning]);
    }
}
