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
    let queue = TestQueue::new("login").await;
    let [mut password, mut vhost] = [(); 2].map(|()| queue.url.parse::<AMQPUri>().unwrap());
    password.authority.userinfo.password = "hunter2".into();
    vhost.vhost = queue.name.clone();
    for (uri, code) in [(password, code::CREDENTIALS), (vhost, "virtual_host")] {
        let failure = queue.sink(json!({"url": uri.to_string()})).prepare().await.unwrap_err();
        assert_eq!((failure.class, failure.code), (Class::Blocked, code), "{failure}");
        assert!(!failure.to_string().contains("hunter2"));
    }
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn after_a_cut_the_sink_reconnects_and_declares_again() {
    let queue = TestQueue::new("cut").await;
    let proxy = TcpProxy::start(&queue.url).await;
    let sink = queue.sink(json!({"url": proxy.url.as_str()}));
    sink.prepare().await.unwrap();

    proxy.fail(NetworkFault::Cut);
    queue.delete().await;
    for _ in 0..2 {
        assert_eq!(send(&sink, &payments(0..2)).await, [Err((Class::Outage, "unreachable")); 2]);
    }
    proxy.restore();
    assert_eq!(send(&sink, &payments(0..2)).await, [Ok(()); 2]);
    assert_eq!(queue.numbers().await, [0, 1]);
    queue.delete().await;
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_hanging_connection_is_an_outage_and_is_closed() {
    let queue = TestQueue::new("hang").await;
    let proxy = TcpProxy::start(&queue.url).await;
    let sink = queue.sink(json!({"url": proxy.url.as_str(), "timeout": "3s"}));
    eventually("the sink is prepared", async || sink.prepare().await.is_ok()).await;

    proxy.fail(NetworkFault::Hang);
    // First the open connection hangs, and then a new one's handshake.
    for _ in 0..2 {
        assert_eq!(send(&sink, &payments(0..2)).await, [Err((Class::Outage, "timeout")); 2]);
        proxy.await_no_connections().await;
    }
    proxy.restore();
    eventually("the sink delivers", async || send(&sink, &payments(0..2)).await == [Ok(()); 2]).await;
    queue.delete().await;
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_cancelled_call_does_not_disturb_the_next() {
    let queue = TestQueue::new("cancel").await;
    let proxy = TcpProxy::start(&queue.url).await;
    let sink = queue.sink(json!({"url": proxy.url.as_str()}));
    sink.prepare().await.unwrap();

    proxy.fail(NetworkFault::Hang);
    assert!(tokio::time::timeout(Duration::from_millis(50), send(&sink, &payments(0..2))).await.is_err());
    proxy.await_no_connections().await;
    proxy.restore();
    assert_eq!(send(&sink, &payments(2..4)).await, [Ok(()); 2]);
    assert_eq!(queue.numbers().await, [2, 3]);
    queue.delete().await;
}
