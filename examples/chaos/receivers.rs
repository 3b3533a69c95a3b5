//! The webhook and the queue's consumer. Both run until the driver ends.

use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode};
use futures_util::TryStreamExt;
use lapin::Connection;
use tokio::net::TcpListener;

use crate::arrivals::{self, Arrivals};
use crate::{Result, refusals};

pub async fn webhook() -> Result<(SocketAddr, Arrivals)> {
    let (listener, arrivals) = (TcpListener::bind("127.0.0.1:0").await?, Arrivals::default());
    let (address, seen) = (listener.local_addr()?, arrivals.clone());
    let receive = async move |headers: HeaderMap, body: Bytes| {
        let live = arrivals::read(&body).filter(|_| !headers.contains_key("deltafan-replay"));
        let refusal = live.and_then(|(_, row, version)| refusals::webhook_status(row, version?));
        refusal.and_then(|status| StatusCode::from_u16(status).ok()).unwrap_or_else(|| {
            seen.received().note(&body);
            StatusCode::OK
        })
    };
    tokio::spawn(axum::serve(listener, Router::new().fallback(axum::routing::post(receive))).into_future());
    Ok((address, arrivals))
}

pub fn queue(url: String) -> Arrivals {
    let arrivals = Arrivals::default();
    let seen = arrivals.clone();
    tokio::spawn(async move {
        // The queue is missing until deltafan declares it, and the broker comes and goes.
        loop {
            consume(&url, &seen).await.ok();
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    });
    arrivals
}

async fn consume(url: &str, arrivals: &Arrivals) -> lapin::Result<()> {
    let connection = Connection::connect(url, Default::default()).await?;
    let channel = connection.create_channel().await?;
    channel.basic_qos(200, Default::default()).await?;
    let mut consumer = channel.basic_consume("chaos".into(), "".into(), Default::default(), Default::default()).await?;
    while let Some(delivery) = consumer.try_next().await? {
        arrivals.received().note(&delivery.data);
        delivery.ack(Default::default()).await?;
    }
    Ok(())
}
