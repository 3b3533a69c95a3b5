//! A connection under TLS settings of our own.
//!
//! The driver always adds the system's authorities to those that it is given, and takes neither a TLS configuration
//! nor an open socket. So the TLS session is made here, and the driver reaches it through a Unix socket that serves
//! one connection, of this process only.

use std::io;
use std::net::IpAddr;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;

use sqlx::postgres::{PgConnectOptions, PgSslMode};
use sqlx::{ConnectOptions, Error, PgConnection};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UnixListener, UnixStream};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::ClientConfig;
use tokio_rustls::rustls::pki_types::ServerName;

/// The driver's own words for it.
pub const NO_TLS: &str = "server does not support TLS";
/// The protocol's `SSLRequest`: its length, and its code.
const SSL_REQUEST: [u32; 2] = [8, 80_877_103];

/// `address` is dialled instead of the host, if given.
pub async fn connect(
    options: PgConnectOptions,
    address: Option<IpAddr>,
    config: ClientConfig,
) -> Result<PgConnection, Error> {
    let server = handshake(&options, address, config).await?;
    let (directory, _guard) = socket_directory()?;
    let listener = UnixListener::bind(directory.join(format!(".s.PGSQL.{}", options.get_port())))?;

    let options = options.socket(directory).ssl_mode(PgSslMode::Disable);
    let mut login = pin!(options.connect());
    let driver = tokio::select! {
        failed = &mut login => return failed,
        driver = accept_own(listener) => driver?,
    };
    let relay = tokio::spawn(relay(driver, server));
    match login.await {
        // Under TLS 1.3 the server refuses a client's certificate only after the handshake.
        Err(Error::Io(closed)) => Err(relay.await.ok().and_then(Result::err).unwrap_or(closed).into()),
        connected => connected,
    }
}

async fn handshake(
    options: &PgConnectOptions,
    address: Option<IpAddr>,
    config: ClientConfig,
) -> Result<TlsStream<TcpStream>, Error> {
    let (host, port) = (options.get_host().trim_matches(['[', ']']), options.get_port());
    let mut socket = match address {
        Some(address) => TcpStream::connect((address, port)).await?,
        None => TcpStream::connect((host, port)).await?,
    };
    socket.set_nodelay(true)?;
    socket.write_all(SSL_REQUEST.map(u32::to_be_bytes).as_flattened()).await?;
    match socket.read_u8().await? {
        b'S' => {}
        b'N' => return Err(Error::Tls(NO_TLS.into())),
        other => return Err(Error::Protocol(format!("unexpected answer to SSLRequest: {other:#04x}"))),
    }
    let name = ServerName::try_from(host.to_owned()).map_err(|error| Error::Tls(error.into()))?;
    Ok(TlsConnector::from(Arc::new(config)).connect(name, socket).await?)
}

/// Linux has an abstract namespace for sockets, which works on a read-only file system too.
fn socket_directory() -> io::Result<(PathBuf, Option<TempDir>)> {
    if cfg!(target_os = "linux") {
        return Ok((format!("\0deltafan-{:032x}", fastrand::u128(..)).into(), None));
    }
    TempDir::new().map(|directory| (directory.path().into(), Some(directory)))
}

/// Another process must not get a session that our certificate has opened.
async fn accept_own(listener: UnixListener) -> io::Result<UnixStream> {
    loop {
        let (peer, _) = listener.accept().await?;
        if peer.peer_cred()?.pid() == Some(std::process::id().cast_signed()) {
            return Ok(peer);
        }
    }
}

/// Ends as soon as either side has closed, since the other may be gone without a word.
async fn relay(mut driver: UnixStream, server: TlsStream<TcpStream>) -> io::Result<u64> {
    let ((mut from_driver, mut to_driver), (mut from_server, mut to_server)) =
        (driver.split(), tokio::io::split(server));
    tokio::select! {
        biased;
        ended = tokio::io::copy(&mut from_server, &mut to_driver) => ended,
        ended = tokio::io::copy(&mut from_driver, &mut to_server) => to_server.shutdown().await.and(ended),
    }
}
