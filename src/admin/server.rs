//! Serves HTTP within limits, since the workers need the same process's file descriptors.

use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

const MOST_CONNECTIONS: usize = 128;
/// For a request's head, and so also for a connection to stand idle.
const TIMEOUT: Duration = Duration::from_secs(20);

/// Dropping the call closes every connection.
pub async fn serve(mut socket: TcpListener, routes: Router) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(TIMEOUT);
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            // axum's own way of accepting, which outwaits errors.
            (stream, _) = axum::serve::Listener::accept(&mut socket), if connections.len() < MOST_CONNECTIONS => {
                connections.spawn(http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes.clone())));
            }
            Some(_) = connections.join_next() => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;
    use tokio::net::TcpStream;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_silent_connection_is_closed() {
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut client = TcpStream::connect(socket.local_addr().unwrap()).await.unwrap();
        tokio::spawn(serve(socket, Router::new()));
        assert_eq!(client.read(&mut [0]).await.unwrap(), 0);
    }
}
