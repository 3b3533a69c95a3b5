//! A TCP relay on loopback whose connections can hang without closing.

use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::{MAX_WAIT, Result};

/// What becomes of the connections that hung.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AfterHang {
    /// What they held arrives late, when its sender has given up on it.
    Resume,
    /// As when a firewall has forgotten them.
    StaySilent,
}

pub struct Relay {
    pub address: SocketAddr,
    hang: watch::Sender<Option<AfterHang>>,
}

impl Relay {
    pub async fn start(listen: &str, target: SocketAddr) -> Result<Self> {
        let listener = TcpListener::bind(listen).await?;
        let (address, (hang, watcher)) = (listener.local_addr()?, watch::channel(None));
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(carry(client, target, watcher.clone()));
            }
        });
        Ok(Self { address, hang })
    }

    /// Connections that are made meanwhile hang too.
    pub async fn hang(&self, length: Duration, after_hang: AfterHang) {
        self.hang.send_replace(Some(after_hang));
        sleep(length).await;
        self.hang.send_replace(None);
    }
}

async fn carry(mut client: TcpStream, target: SocketAddr, mut hang: watch::Receiver<Option<AfterHang>>) -> Result {
    let mut copy = pin!(async {
        let mut server = TcpStream::connect(target).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        copy_bidirectional(&mut client, &mut server).await
    });
    // A hang is the copy not being polled, so neither side hears anything, not even of the other's closing.
    loop {
        let after_hang = tokio::select! {
            biased;
            after_hang = hang.wait_for(Option::is_some) => *after_hang?,
            copied = &mut copy => return Ok(copied.map(drop)?),
        };
        if after_hang == Some(AfterHang::StaySilent) {
            // Longer than the run waits for a recovery, so that none can be owed to this closing.
            sleep(2 * MAX_WAIT).await;
            return Ok(());
        }
        hang.wait_for(Option::is_none).await?;
    }
}
