//! A TCP proxy on loopback, which can fail as a network does.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use tokio::io::{AsyncReadExt, AsyncWriteExt, copy, copy_bidirectional, sink};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use url::Url;

use crate::eventually;

/// What becomes of connections, old and new. One that has met a fault never recovers.
#[derive(Clone, Copy)]
pub enum NetworkFault {
    /// They are closed.
    Cut,
    /// They swallow whatever the client sends.
    Hang,
    /// They are closed in place of passing on an answer that holds these bytes.
    LoseAnswer(&'static [u8]),
}

/// Stands between clients and one server. Once it is dropped, it forwards nothing.
pub struct TcpProxy {
    /// The server's URL, through the proxy.
    pub url: Url,
    /// Each connection has a receiver.
    fault: watch::Sender<Option<NetworkFault>>,
}

impl TcpProxy {
    /// The server's URL has to name its port.
    pub async fn start(server: &str) -> Self {
        let mut url = Url::parse(server).unwrap();
        let server = url.socket_addrs(|| None).unwrap();
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        url.set_host(Some("127.0.0.1")).unwrap();
        url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();

        let (fault, faults) = watch::channel(None);
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(forward(client, server.clone(), faults.clone()));
            }
        });
        Self { url, fault }
    }

    /// Lasts until [`restore`](Self::mend).
    pub fn fail(&self, fault: NetworkFault) {
        self.fault.send_replace(Some(fault));
    }

    /// Lets new connections work.
    pub fn restore(&self) {
        self.fault.send_replace(None);
    }

    /// Waits until every connection has ended.
    pub async fn await_no_connections(&self) {
        // The one receiver that stays is the listener's.
        eventually("all connections are closed", async || self.fault.receiver_count() == 1).await;
    }
}

async fn forward(
    mut client: TcpStream,
    server: Vec<SocketAddr>,
    mut faults: watch::Receiver<Option<NetworkFault>>,
) -> io::Result<()> {
    let mut server = TcpStream::connect(&*server).await?;
    let fault = tokio::select! {
        biased;
        fault = faults.wait_for(Option::is_some) => fault.ok().and_then(|fault| *fault),
        _ = copy_bidirectional(&mut client, &mut server) => None,
    };
    match fault {
        None | Some(NetworkFault::Cut) => Ok(()),
        Some(NetworkFault::Hang) => copy(&mut client, &mut sink()).await.map(drop),
        Some(NetworkFault::LoseAnswer(marker)) => forward_until(marker, client, server).await,
    }
}

async fn forward_until(marker: &[u8], mut client: TcpStream, mut server: TcpStream) -> io::Result<()> {
    let (mut request, mut answer) = (Vec::new(), Vec::new());
    loop {
        let read = tokio::select! {
            read = client.read_buf(&mut request) => read?,
            read = server.read_buf(&mut answer) => read?,
        };
        if read == 0 || answer.windows(marker.len()).any(|bytes| bytes == marker) {
            return Ok(());
        }
        server.write_all(&request).await?;
        client.write_all(&answer).await?;
        request.clear();
        answer.clear();
    }
}
