//! What the sink makes of an answer, or of the lack of one.

use std::time::{Duration, Instant};

use axum::http::StatusCode;
use deltafan_core::Class;
use serde_json::json;
use tokio::io::AsyncWriteExt;

use crate::support::*;

#[tokio::test]
async fn a_receivers_words_go_into_the_detail_alone_and_secrets_go_nowhere() {
    let receiver = Receiver::start(|_, request| {
        let key = request.header("x-api-key").unwrap();
        (StatusCode::UNPROCESSABLE_ENTITY, format!("no card 4242 at {} for {key} {}", request.uri, "é".repeat(9999)))
    })
    .await;
    let url = format!("{}/hunter2-path?key=hunter2-query", receiver.url);
    let failure = send(&sink(json!({"url": url, "headers": {"x-api-key": "hunter2-key"}}))).await.unwrap_err();

    assert_eq!((failure.class, failure.code), (Class::Rejected, "http_422"));
    assert_eq!(failure.to_string(), format!("{} answered 422 Unprocessable Entity", receiver.url));
    let detail = failure.detail.unwrap();
    assert!(detail.starts_with("no card 4242 at ***?*** for *** é"), "{detail}");
    assert!(detail.len() <= 2048);
}

#[tokio::test]
async fn a_status_can_be_given_another_class() {
    let receiver = Receiver::answering(409).await;
    assert_eq!(failure(&sink(json!({"url": receiver.url}))).await, (Class::Rejected, "http_409"));
    send(&sink(json!({"url": receiver.url, "statuses": {"409": "delivered"}}))).await.unwrap();
}

#[tokio::test]
async fn retry_after_is_passed_on() {
    let receiver = Receiver::start(|_, _| (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "7")])).await;
    let failure = send(&sink(json!({"url": receiver.url}))).await.unwrap_err();
    assert_eq!((failure.class, failure.retry_after), (Class::Outage, Some(Duration::from_secs(7))));
}

#[tokio::test]
async fn a_redirect_blocks_and_is_not_followed() {
    let receiver = Receiver::start(|_, _| (StatusCode::FOUND, [("location", "/login")])).await;
    assert_eq!(failure(&sink(json!({"url": receiver.url}))).await, (Class::Blocked, "http_3xx"));
    assert_eq!(receiver.requests().len(), 1);
}

#[tokio::test]
async fn a_success_with_an_endless_or_stalled_body_is_delivered() {
    const HEAD: &str = "HTTP/1.1 200 OK\r\n\r\n";
    let endless = raw_server(|mut stream| async move {
        reply(&mut stream, HEAD).await;
        while stream.write_all(&[b'x'; 4096]).await.is_ok() {}
    });
    let stalled = raw_server(|mut stream| async move {
        reply(&mut stream, HEAD).await;
        stall(stream).await;
    });
    for url in [endless.await, stalled.await] {
        let started = Instant::now();
        send(&sink(json!({"url": url, "timeout": "60s"}))).await.unwrap();
        assert!(started.elapsed() < Duration::from_secs(30));
    }
}

#[tokio::test]
async fn a_refused_connection_is_an_outage_that_shows_only_the_origin() {
    let (_port, origin) = closed_port();
    let url = format!("{}/hunter2?hunter2", origin.replace("://", "://hunter2:hunter2@"));
    let failure = send(&sink(json!({"url": url}))).await.unwrap_err();
    assert_eq!((failure.class, failure.code), (Class::Outage, "unreachable"));
    assert!(failure.message.contains(&origin) && !format!("{failure:?}").contains("hunter2"), "{failure}");
}

#[tokio::test]
async fn silence_during_the_handshake_is_an_outage() {
    let url = raw_server(stall).await;
    let never_shakes_hands = sink(json!({"url": url.replace("http:", "https:"), "timeout": "1s"}));
    assert_eq!(failure(&never_shakes_hands).await, (Class::Outage, "unreachable"));
}

#[tokio::test]
async fn a_connection_closed_without_an_answer_is_an_outage() {
    let url = raw_server(|mut stream| async move { reply(&mut stream, "").await }).await;
    assert_eq!(failure(&sink(json!({"url": url}))).await, (Class::Outage, "disconnected"));
}

#[tokio::test]
async fn an_answer_that_is_not_http_blocks() {
    let url = raw_server(|mut stream| async move {
        reply(&mut stream, "220 mail ready\r\n").await;
        stall(stream).await;
    });
    assert_eq!(failure(&sink(json!({"url": url.await}))).await, (Class::Blocked, "protocol"));
}
