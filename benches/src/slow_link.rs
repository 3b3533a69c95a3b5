//! A proxy on loopback that delays what it passes on without limiting its rate, as distance does.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tokio::try_join;
use url::Url;

/// It takes connections until it is dropped.
pub struct SlowLink {
    pub url: Url,
    _accepting: JoinSet<()>,
}

impl SlowLink {
    pub async fn to(server: &Url, round_trip: Duration) -> Result<Self> {
        let address = *server.socket_addrs(|| None)?.first().context("the server has no address")?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let mut url = server.clone();
        url.set_port(Some(listener.local_addr()?.port())).map_err(|()| anyhow!("the server's URL takes no port"))?;
        let mut accepting = JoinSet::new();
        accepting.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(connect(client, address, round_trip / 2));
            }
        });
        Ok(Self { url, _accepting: accepting })
    }
}

async fn connect(client: TcpStream, server: SocketAddr, delay: Duration) -> io::Result<()> {
    let server = TcpStream::connect(server).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) = (client.into_split(), server.into_split());
    try_join!(pass_on(from_client, to_server, delay), pass_on(from_server, to_client, delay)).map(drop)
}

async fn pass_on(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, delay: Duration) -> io::Result<()> {
    let (send, mut in_transit) = mpsc::unbounded_channel();
    let read = async move {
        let mut buffer = vec![0; 1 << 18];
        while let length @ 1.. = from.read(&mut buffer).await? {
            send.send((Instant::now() + delay, buffer[..length].to_vec())).map_err(io::Error::other)?;
        }
        io::Result::Ok(())
    };
    let write = async move {
        while let Some((due, bytes)) = in_transit.recv().await {
            sleep_until(due).await;
            to.write_all(&bytes).await?;
        }
        io::Result::Ok(())
    };
    try_join!(read, write).map(drop)
}
