//! Brokers that are away, hang, or turn us down.

use std::time::Duration;

use deltafan_core::{Class, Sink, code};
use lapin::uri::AMQPUri;
use serde_json::json;
use tokio::net::TcpSocket;

use crate::support::*;

#[tokio::test]
async fn a_refused_connection_is_an_outage() {
    let closed = TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let sink = sink(json!({"url": format!("amqp://{}", closed.local_addr().unwrap()), "exchange": "payments"}));
    assert_eq!(send(&sink, &payments(0..2)).await, [Err((Class::Outage, "unreachable")); 2]);
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_wrong_password_or_virtual_host_blocks() {
    let scene = Scene::new("login").await;
    let [mut password, mut vhost] = [(); 2].map(|()| scene.url.parse::<AMQPUri>().unwrap());
    password.authority.userinfo.password = "hunter2".into();
    vhost.vhost = scene.name.clone();
    for (uri, code) in [(password, code::CREDENTIALS), (vhost, "virtual_host")] {
        let failure = scene.sink(json!({"url": uri.to_string()})).prepare().await.unwrap_err();
        assert_eq!((failure.class, failure.code), (Class::Blocked, code), "{failure}");
        assert!(!failure.to_string().contains("hunter2"));
    }
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn after_a_cut_the_sink_reconnects_and_declares_again() {
    let scene = Scene::new("cut").await;
    let relay = Relay::start(&scene.url).await;
    let sink = scene.sink(json!({"url": relay.url.as_str()}));
    sink.prepare().await.unwrap();

    relay.fail(Fault::Cut);
    scene.clear().await;
    for _ in 0..2 {
        assert_eq!(send(&sink, &payments(0..2)).await, [Err((Class::Outage, "unreachable")); 2]);
    }
    relay.mend();
    assert_eq!(send(&sink, &payments(0..2)).await, [Ok(()); 2]);
    assert_eq!(scene.numbers().await, [0, 1]);
    scene.clear().await;
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_hanging_connection_is_an_outage_and_is_closed() {
    let scene = Scene::new("hang").await;
    let relay = Relay::start(&scene.url).await;
    let sink = scene.sink(json!({"url": relay.url.as_str(), "timeout": "3s"}));
    eventually("the sink is prepared", async || sink.prepare().await.is_ok()).await;

    relay.fail(Fault::Hang);
    // First the open connection hangs, and then a new one's handshake.
    for _ in 0..2 {
        assert_eq!(send(&sink, &payments(0..2)).await, [Err((Class::Outage, "timeout")); 2]);
        relay.await_no_connections().await;
    }
    relay.mend();
    eventually("the sink delivers", async || send(&sink, &payments(0..2)).await == [Ok(()); 2]).await;
    scene.clear().await;
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_cancelled_call_does_not_disturb_the_next() {
    let scene = Scene::new("cancel").await;
    let relay = Relay::start(&scene.url).await;
    let sink = scene.sink(json!({"url": relay.url.as_str()}));
    sink.prepare().await.unwrap();

    relay.fail(Fault::Hang);
    assert!(tokio::time::timeout(Duration::from_millis(50), send(&sink, &payments(0..2))).await.is_err());
    relay.await_no_connections().await;
    relay.mend();
    assert_eq!(send(&sink, &payments(2..4)).await, [Ok(()); 2]);
    assert_eq!(scene.numbers().await, [2, 3]);
    scene.clear().await;
}
