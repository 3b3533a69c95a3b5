//! Brokers that refuse the connection or the login.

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
