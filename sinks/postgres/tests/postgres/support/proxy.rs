//! A loopback proxy in front of the test server, which can fail as a network does.

use std::sync::{Arc, Mutex};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use url::Url;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    None,
    /// Takes bytes and passes none on.
    Hang,
    /// Lets a commit through, and closes the connection instead of passing on the answer.
    LoseCommit,
}

pub struct Proxy {
    pub url: Url,
    fault: Arc<Mutex<Fault>>,
}

impl Proxy {
    /// It ends with the test's runtime.
    pub async fn start(server: &Url) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut url = server.clone();
        url.set_host(Some("127.0.0.1")).unwrap();
        url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
        url.set_query(Some("sslmode=disable"));
        let upstream = server.socket_addrs(|| Some(5432)).unwrap();
        let fault = Arc::new(Mutex::new(Fault::None));
        let shared = Arc::clone(&fault);
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, TcpStream::connect(&*upstream).await.unwrap(), Arc::clone(&shared)));
            }
        });
        Self { url, fault }
    }

    pub fn set(&self, fault: Fault) {
        *self.fault.lock().unwrap() = fault;
    }
}

async fn relay(mut client: TcpStream, mut server: TcpStream, fault: Arc<Mutex<Fault>>) -> std::io::Result<()> {
    let (mut request, mut answer) = (Vec::new(), Vec::new());
    loop {
        let read = tokio::select! {
            read = client.read_buf(&mut request) => read?,
            read = server.read_buf(&mut answer) => read?,
        };
        let fault = *fault.lock().unwrap();
        if read == 0 || (fault == Fault::LoseCommit && answer.windows(7).any(|bytes| bytes == b"COMMIT\0")) {
            return Ok(());
        }
        if fault != Fault::Hang {
            server.write_all(&request).await?;
            client.write_all(&answer).await?;
        }
        request.clear();
        answer.clear();
    }
}
