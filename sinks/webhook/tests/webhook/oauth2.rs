//! Bearer tokens.

use std::time::{Duration, Instant};

use axum::Json;
use axum::http::StatusCode;
use deltafan_core::{Class, code};
use deltafan_webhook::WebhookSink;
use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::support::*;

/// Hands out `token-1`, `token-2` and so on.
async fn issuer(expires_in: Value) -> Receiver {
    Receiver::start(move |number, _| {
        Json(json!({"access_token": format!("token-{number}"), "token_type": "bearer", "expires_in": expires_in}))
    })
    .await
}

fn authorized(receiver: &Receiver, token_url: &str) -> WebhookSink {
    let oauth2 = json!({"token_url": token_url, "client_id": "id", "client_secret": "hunter2:", "scopes": ["a", "b"]});
    sink(json!({"url": receiver.url, "oauth2": oauth2, "timeout": "2s"}))
}

fn bearers(receiver: &Receiver) -> Vec<String> {
    receiver.requests().iter().map(|request| request.header("authorization").unwrap().to_owned()).collect()
}

#[tokio::test]
async fn concurrent_and_later_requests_share_one_token() {
    let (issuer, receiver) = (issuer(json!(3600)).await, Receiver::answering(200).await);
    let sink = authorized(&receiver, &issuer.url);
    assert!(join_all((0..8).map(|_| send(&sink))).await.iter().all(Result::is_ok));
    send(&sink).await.unwrap();

    assert_eq!(bearers(&receiver), ["Bearer token-1"; 9]);
    assert_eq!(issuer.requests()[0].body, "grant_type=client_credentials&scope=a+b");
    // That is `id:hunter2%3A`.
    assert_eq!(bearers(&issuer), ["Basic aWQ6aHVudGVyMiUzQQ=="]);
}

#[tokio::test]
async fn the_client_can_prove_itself_in_the_body() {
    let (issuer, receiver) = (issuer(Value::Null).await, Receiver::answering(200).await);
    let oauth2 = json!({
        "token_url": issuer.url, "client_id": "id", "client_secret": "s", "client_auth": "body", "audience": "erp",
    });
    send(&sink(json!({"url": receiver.url, "oauth2": oauth2}))).await.unwrap();
    let request = &issuer.requests()[0];
    assert_eq!(request.body, "grant_type=client_credentials&audience=erp&client_id=id&client_secret=s");
    assert_eq!(request.header("authorization"), None);
}

#[tokio::test]
async fn an_expired_token_is_replaced() {
    for expires_in in [json!(0), json!("0")] {
        let (issuer, receiver) = (issuer(expires_in).await, Receiver::answering(200).await);
        let sink = authorized(&receiver, &issuer.url);
        send(&sink).await.unwrap();
        send(&sink).await.unwrap();
        assert_eq!(bearers(&receiver), ["Bearer token-1", "Bearer token-2"]);
    }
}

#[tokio::test]
async fn a_revoked_token_is_replaced_and_only_a_refused_new_one_blocks() {
    let statuses = [StatusCode::OK, StatusCode::UNAUTHORIZED, StatusCode::UNAUTHORIZED, StatusCode::OK];
    let (issuer, receiver) = (issuer(json!(3600)).await, Receiver::start(move |number, _| statuses[number - 1]).await);
    let sink = authorized(&receiver, &issuer.url);

    send(&sink).await.unwrap();
    assert_eq!(failure(&sink).await, (Class::Outage, "token_expired"));
    assert_eq!(failure(&sink).await, (Class::Blocked, code::CREDENTIALS));
    send(&sink).await.unwrap();
    assert_eq!(bearers(&receiver), [1, 1, 2, 3].map(|number| format!("Bearer token-{number}")));
}

#[tokio::test]
async fn a_failing_token_endpoint_never_costs_a_change() {
    let receiver = Receiver::answering(200).await;
    for (status, class, code) in [
        (400, Class::Blocked, code::CREDENTIALS),
        (401, Class::Blocked, code::CREDENTIALS),
        (200, Class::Blocked, "oauth2"),
        (422, Class::Blocked, "oauth2"),
        (429, Class::Outage, "oauth2"),
        (500, Class::Outage, "oauth2"),
    ] {
        let body = json!({"error": "invalid_client", "error_description": "hunter2: is wrong"});
        let issuer = Receiver::start(move |_, _| (StatusCode::from_u16(status).unwrap(), Json(body.clone()))).await;
        let failure = send(&authorized(&receiver, &issuer.url)).await.unwrap_err();
        assert_eq!((failure.class, failure.code, &failure.detail), (class, code, &None), "{status}");
        assert!(failure.message.contains("invalid_client") && !failure.message.contains("hunter2"), "{failure}");
    }
    assert!(receiver.requests().is_empty());
}

#[tokio::test]
async fn all_who_wait_for_a_hanging_token_endpoint_share_one_outage() {
    let sink = authorized(&Receiver::answering(200).await, &raw_server(stall).await);
    let started = Instant::now();
    assert_eq!(join_all((0..16).map(|_| failure(&sink))).await, [(Class::Outage, "timeout"); 16]);
    assert!(started.elapsed() < Duration::from_secs(16));
}
