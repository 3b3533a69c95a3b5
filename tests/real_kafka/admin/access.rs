use reqwest::Method;
use serde_json::json;

use super::webhook;
use crate::support::admin::{AdminProcess, TOKEN, answer};
use crate::support::receiver::Receiver;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn acting_and_seeing_rows_take_the_token_and_are_off_without_one() {
    let receiver = Receiver::up();
    receiver.answer(|_| 422);
    let (pipeline, _) = webhook(&receiver, "format = 'debezium'", 1).await;
    pipeline.catch_up().await;
    let (guarded, open) = tokio::join!(AdminProcess::start(&pipeline), AdminProcess::start_with_token(&pipeline, ""));
    open.wait_for("erp", |sink| sink["dead_letters"] == 1).await;
    let (_, page) = answer(open.request(Method::GET, "api/dead-letters")).await;
    let letter = format!("api/dead-letters/{}", page["letters"][0]["id"].as_str().unwrap());

    let actions = [
        "api/reload",
        "api/trace",
        "api/sinks/erp/retry",
        "api/dead-letters/replay/stop",
        "api/sinks/erp/pause",
        "api/sinks/erp/resume",
        "api/dead-letters/replay",
        "api/dead-letters/discard",
    ];
    for (method, path) in actions.map(|path| (Method::POST, path)).into_iter().chain([(Method::GET, &*letter)]) {
        let to = |admin: &AdminProcess| admin.request(method.clone(), path).json(&json!({"all": true}));
        for (request, status, code) in [
            (to(&guarded), 401, "token"),
            (to(&guarded).bearer_auth(&TOKEN[1..]), 401, "token"),
            (to(&guarded).header("cookie", format!("token={TOKEN}")), 401, "token"),
            (to(&guarded).bearer_auth(TOKEN).header("origin", "http://elsewhere.test"), 403, "other_site"),
            (to(&open).bearer_auth(""), 403, "no_token"),
            (to(&open).bearer_auth(TOKEN), 403, "no_token"),
        ] {
            let (got, body) = answer(request).await;
            assert_eq!((got, &body["error"]["code"]), (status, &json!(code)), "{path}");
        }
    }
    for path in actions {
        assert_eq!(guarded.get(path).await.0, 405, "a link must not act: {path}");
        let preflight = guarded.request(Method::OPTIONS, path).header("origin", "http://elsewhere.test");
        assert!(!preflight.send().await.unwrap().headers().contains_key("access-control-allow-origin"));
    }
    let page = guarded.request(Method::GET, "").send().await.unwrap();
    assert!(page.headers()["content-security-policy"].to_str().unwrap().contains("frame-ancestors 'none'"));

    let sink = guarded.wait_for_state("erp", "flowing").await;
    assert_eq!((&sink["dead_letters"], receiver.requests().len()), (&json!(1), 1));
    assert_eq!(guarded.get(&letter).await.1["message"]["data"]["op"], "insert", "whatever the sink's format");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_mistaken_request_is_told_why_and_resolves_nothing() {
    let receiver = Receiver::up();
    receiver.answer(|_| 422);
    let (pipeline, _) = webhook(&receiver, "", 1).await;
    let admin = AdminProcess::start(&pipeline).await;
    admin.wait_for("erp", |sink| sink["dead_letters"] == 1).await;
    for (body, status, text) in [
        (json!({}), 400, "name the letters"),
        (json!({"ids": []}), 400, "name the letters"),
        (json!({"ids": [], "sink": "erp"}), 400, "name the letters"),
        (json!({"all": false}), 400, "name the letters"),
        (json!({"sink": "erp", "cod": "http_400"}), 422, "unknown field"),
        (json!({"sink": "erp", "through": "yesterday"}), 422, "through"),
        (json!({"all": true, "skip_superseded": true}), 400, "for a replay"),
        (json!({"sink": "epr"}), 404, "there is no sink"),
        (json!({"ids": [""]}), 404, "no dead letter has the id"),
    ] {
        let (got, answer) = admin.post("api/dead-letters/discard", body.clone()).await;
        assert!(got == status && answer["error"]["message"].as_str().unwrap().contains(text), "{body}: {got} {answer}");
    }
    assert_eq!(admin.post("api/sinks/epr/pause", json!({})).await.1["error"]["fix"], "name one of erp");
    for (path, status) in [
        ("api/dead-letters?limit=x", 400),
        ("api/dead-letters/%ff", 400),
        ("api/dead-letters?sink=epr", 404),
        ("api/nothing", 404),
    ] {
        assert_eq!(admin.get(path).await.0, status, "{path}");
    }
    pipeline.command(&["dead-letters", "list"]).await.expect_code(0).expect_texts(&["http_422"]);
}
