//! A TCP proxy on loopback, which can fail as a network does.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};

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
    /// The address of each client so far.
    clients: Arc<Mutex<Vec<SocketAddr>>>,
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
        let clients = Arc::<Mutex<Vec<SocketAddr>>>::default();
        let accepted = Arc::clone(&clients);
        tokio::spawn(async move {
            while let Ok((client, address)) = listener.accept().await {
                accepted.lock().unwrap().push(address);
                tokio::spawn(forward(client, server.clone(), faults.clone()));
            }
        });
        Self { url, fault, clients }
    }

    /// Lasts until [`restore`](Self::restore).
    pub fn fail(&self, fault: NetworkFault) {
        self.fault.send_replace(Some(fault));
    }

    /// Lets new connections work.
    pub fn restore(&self) {
        self.fault.send_replace(None);
    }

    /// Whether anything has connected so far.
    pub async fn has_had_clients(&self) -> bool {
        // Connections are accepted in order, so once this one is listed, all earlier ones are too.
        let own = TcpStream::connect(&*self.url.socket_addrs(|| None).unwrap()).await.unwrap();
        let own = own.local_addr().unwrap();
        eventually("the proxy accepts a connection", async || self.clients.lock().unwrap().contains(&own)).await;
        let mut clients = self.clients.lock().unwrap();
        clients.retain(|client| *client != own);
        !clients.is_empty()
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
