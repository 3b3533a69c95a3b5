//! What the sink sends.

use std::time::{Duration, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, Engine};
use deltafan_core::{Class, code};
use hmac::{Hmac, KeyInit, Mac};
use serde_json::json;
use sha2::Sha256;

use crate::support::*;

#[tokio::test]
async fn a_change_is_posted_with_the_configured_headers() {
    let receiver = Receiver::answering(200).await;
    let url = format!("{}/hooks?team=erp", receiver.url);
    send(&sink(json!({"url": url, "headers": {"X-Api-Key": "k", "User-Agent": "ours"}}))).await.unwrap();

    let request = &receiver.requests()[0];
    assert_eq!((request.method.as_str(), request.uri.to_string().as_str()), ("POST", "/hooks?team=erp"));
    assert_eq!(request.header("content-type"), Some("application/json"));
    assert_eq!(request.header("x-api-key"), Some("k"));
    assert_eq!(request.header("user-agent"), Some("ours"));
    assert_eq!(request.header("webhook-signature"), None);
}

#[tokio::test]
async fn every_secret_of_a_rotation_signs_with_the_present_time() {
    let receiver = Receiver::answering(200).await;
    let keys = [[1; 32], [2; 32]];
    let secrets = keys.map(|key| format!("whsec_{}", BASE64_STANDARD.encode(key)));
    send(&sink(json!({"url": receiver.url, "secret": secrets}))).await.unwrap();

    let request = &receiver.requests()[0];
    let [id, timestamp] = ["webhook-id", "webhook-timestamp"].map(|name| request.header(name).unwrap());
    let expected = keys.map(|key| {
        let mac = Hmac::<Sha256>::new_from_slice(&key).unwrap().chain_update(format!(r#"{id}.{timestamp}.{{"n":1}}"#));
        format!("v1,{}", BASE64_STANDARD.encode(mac.finalize().into_bytes()))
    });
    assert_eq!(request.header("webhook-signature").unwrap(), expected.join(" "));
    let sent_at = UNIX_EPOCH + Duration::from_secs(timestamp.parse().unwrap());
    assert!(sent_at.elapsed().unwrap() < Duration::from_secs(60));
}

#[tokio::test]
async fn a_login_in_the_url_becomes_basic_authentication() {
    let receiver = Receiver::answering(200).await;
    send(&sink(json!({"url": receiver.url.replace("://", "://a:b@")}))).await.unwrap();
    assert_eq!(receiver.requests()[0].header("authorization"), Some("Basic YTpi"));
}

#[tokio::test]
async fn connections_are_reused_after_successes_and_failures() {
    for status in [200, 500] {
        let receiver = Receiver::answering(status).await;
        let sink = sink(json!({"url": receiver.url}));
        for _ in 0..10 {
            assert_eq!(send(&sink).await.is_ok(), status == 200);
        }
        let requests = receiver.requests();
        assert_eq!(requests.len(), 10);
        assert!(requests.iter().all(|request| request.peer == requests[0].peer));
    }
}

#[tokio::test]
async fn requests_go_through_the_proxy_with_its_login() {
    let (_port, url) = closed_port();
    let proxy = Receiver::answering(200).await;
    send(&sink(json!({"url": url, "proxy": proxy.url.replace("://", "://a:b@")}))).await.unwrap();

    let request = &proxy.requests()[0];
    assert_eq!(request.uri.to_string(), format!("{url}/"));
    assert_eq!(request.header("proxy-authorization"), Some("Basic YTpi"));
}

#[tokio::test]
async fn a_proxy_that_refuses_the_login_blocks() {
    let (_port, url) = closed_port();
    let proxy = Receiver::answering(407).await;
    for url in [url.replace("http:", "https:"), url] {
        assert_eq!(failure(&sink(json!({"url": url, "proxy": proxy.url}))).await, (Class::Blocked, code::CREDENTIALS));
    }
}
