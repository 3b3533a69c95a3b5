//! An HTTP server on loopback, which ends when it is dropped.

use std::net::Ipv4Addr;

use anyhow::Result;
use axum::Router;
use tokio::net::TcpListener;
use tokio::sync::oneshot;

pub struct Server {
    pub url: String,
    _stop: oneshot::Sender<()>,
}

impl Server {
    /// It has a thread of its own, so that a floor in this process finds it as far away as deltafan does.
    pub fn start(router: Router) -> Result<Self> {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let url = format!("http://{}", listener.local_addr()?);
        let (stop, stopped) = oneshot::channel();
        let serve = async move {
            tokio::select! {
                result = axum::serve(TcpListener::from_std(listener)?, router) => result,
                _ = stopped => Ok(()),
            }
        };
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            if let Err(error) = runtime.and_then(|runtime| runtime.block_on(serve)) {
                eprintln!("warning: a server of the benchmark has failed: {error}");
            }
        });
        Ok(Self { url, _stop: stop })
    }
}
