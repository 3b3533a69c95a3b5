//! A TCP proxy that cuts connections, or makes them hang.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use lapin::uri::AMQPUri;
use tokio::io::{copy, copy_bidirectional, sink};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Pass,
    Hang,
    Cut,
}

pub struct Relay {
    /// The broker's URL, through the relay.
    pub url: String,
    mode: watch::Sender<Mode>,
    open: Arc<AtomicUsize>,
}

impl Relay {
    pub async fn start(broker_url: &str) -> Self {
        let mut uri: AMQPUri = broker_url.parse().unwrap();
        let broker = (uri.authority.host.clone(), uri.authority.port);
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        (uri.authority.host, uri.authority.port) = ("127.0.0.1".into(), listener.local_addr().unwrap().port());

        let (mode, modes) = watch::channel(Mode::Pass);
        let relay = Self { url: uri.to_string(), mode, open: Arc::default() };
        let open = Arc::clone(&relay.open);
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let (broker, modes, open) = (broker.clone(), modes.clone(), Arc::clone(&open));
                open.fetch_add(1, SeqCst);
                tokio::spawn(async move {
                    carry(client, TcpStream::connect(broker).await.unwrap(), modes).await;
                    open.fetch_sub(1, SeqCst);
                });
            }
        });
        relay
    }

    pub fn pass(&self) {
        self.mode.send_replace(Mode::Pass);
    }

    /// Swallows whatever clients send. A connection that hangs does so for good.
    pub fn hang(&self) {
        self.mode.send_replace(Mode::Hang);
    }

    pub fn cut(&self) {
        self.mode.send_replace(Mode::Cut);
    }

    pub async fn await_no_connections(&self) {
        super::eventually("all connections are closed", async || self.open.load(SeqCst) == 0).await;
    }
}

async fn carry(mut client: TcpStream, mut broker: TcpStream, mut modes: watch::Receiver<Mode>) {
    let hangs = tokio::select! {
        biased;
        mode = modes.wait_for(|&mode| mode != Mode::Pass) => mode.is_ok_and(|mode| *mode == Mode::Hang),
        _ = copy_bidirectional(&mut client, &mut broker) => false,
    };
    if hangs {
        let _ = copy(&mut client, &mut sink()).await;
    }
}
