//! Connections to the broker that end for certain when they are dropped.

use std::net::Shutdown;
use std::sync::Mutex;
use std::time::Duration;
use std::{fmt, io};

use async_compat::Compat;
use deltafan_core::{Failure, Tls, code};
use lapin::protocol::constants::REPLY_SUCCESS;
use lapin::tcp::RustlsConnector;
use lapin::uri::{AMQPScheme, AMQPUri};
use lapin::{AsyncTcpStream, Channel, Connection, ConnectionProperties};
use socket2::{SockRef, Socket};
use tokio::net::TcpStream;

use crate::config::invalid;
use crate::{Config, classify, server_version, tls};

type Stream = AsyncTcpStream<Compat<TcpStream>>;

/// Where the broker is, and how long to wait for it. It prints without the credentials.
pub(crate) struct Broker {
    uri: AMQPUri,
    tls: Option<RustlsConnector>,
    timeout: Duration,
}

impl Broker {
    pub fn new(config: &Config) -> Result<Self, Failure> {
        let uri = parse_url(config.url.expose()).map_err(|problem| {
            invalid(
                format!("url is not an AMQP URL: {problem}"),
                "write it as amqp://user:password@host:5672/%2f, with special characters percent-encoded",
            )
        })?;
        let tls = match uri.scheme {
            AMQPScheme::AMQPS => Some(tls::connector(&config.tls)?),
            AMQPScheme::AMQP if config.tls == Tls::default() => None,
            AMQPScheme::AMQP => return Err(invalid("tls is set, but url is not encrypted", "begin url with amqps://")),
        };
        if config.timeout.is_zero() {
            return Err(invalid("timeout is zero", "set it to a duration such as \"30s\""));
        }
        Ok(Self { uri, tls, timeout: config.timeout })
    }

    pub async fn connect(&self) -> Result<Session, Failure> {
        let (stream, guard) = self.within("connect", self.open_socket()).await?;
        let connection = self.within("log in", self.log_in(stream)).await.map_err(|failure| match failure.code {
            // TLS 1.3 refuses a client's certificate only after the handshake, and the reset that follows can
            // overtake the alert. A load balancer without a broker behind it looks the same, so this stays an outage.
            classify::UNREACHABLE if self.tls.is_some() => Failure {
                code: code::TLS,
                ..failure.with_fix("check that the broker runs, and that it accepts tls.cert_file if it asks for one")
            },
            _ => failure,
        })?;
        let channel = self.within("open a channel", connection.create_channel()).await?;
        Ok(Session { channel, connection, _guard: guard })
    }

    /// The first number of the broker's version, if it tells. It takes a connection of its own.
    pub async fn major_version(&self) -> Result<Option<u32>, Failure> {
        let ask = async {
            let (stream, _guard) = self.open_socket().await?;
            Ok(server_version::major_version(Compat::new(stream)).await?)
        };
        self.within("read the version", ask).await
    }

    pub fn vhost(&self) -> &str {
        &self.uri.vhost
    }

    /// The session's channel, from a new connection if a refusal has closed it.
    pub async fn channel(&self, session: &mut Session) -> Result<Channel, Failure> {
        if !session.channel.status().connected() {
            self.close(session).await;
            *session = self.connect().await?;
        }
        Ok(session.channel.clone())
    }

    /// Gives `work` the timeout, and classifies its error. `action` completes the words "cannot …".
    pub async fn within<T>(&self, action: &str, work: impl Future<Output = lapin::Result<T>>) -> Result<T, Failure> {
        match tokio::time::timeout(self.timeout, work).await {
            Ok(outcome) => outcome.map_err(|error| self.failure(action, &error)),
            Err(_) => {
                Err(Failure::outage("timeout", format!("cannot {action} at {self}: no answer in {:?}", self.timeout))
                    .with_fix("check the broker and the network, or raise timeout"))
            }
        }
    }

    pub fn failure(&self, action: &str, error: &lapin::Error) -> Failure {
        classify::failure(&format!("cannot {action} at {self}"), error)
    }

    async fn open_socket(&self) -> lapin::Result<(Stream, SocketGuard)> {
        let host = self.uri.authority.host.as_str();
        let tcp = TcpStream::connect((host, self.uri.authority.port)).await?;
        tcp.set_nodelay(true)?;
        let guard = SocketGuard(SockRef::from(&tcp).try_clone()?);

        let mut stream = AsyncTcpStream::Plain(Compat::new(tcp));
        if let Some(connector) = &self.tls {
            stream = stream.into_rustls(connector, host).await?;
        }
        Ok((stream, guard))
    }

    async fn log_in(&self, stream: Stream) -> lapin::Result<Connection> {
        // lapin asks again only in order to recover, which is off.
        let stream = Mutex::new(Some(stream));
        let hand_over = async move |_, _| {
            let stream = stream.lock().ok().and_then(|mut stream| stream.take());
            stream.ok_or_else(|| io::Error::from(io::ErrorKind::NotConnected).into())
        };
        let properties = ConnectionProperties::default().with_connection_name("deltafan".into());
        let runtime = lapin::runtime::default_runtime()?;
        Connection::connector(self.uri.clone(), runtime, hand_over, properties).await
    }

    /// Closes the connection cleanly, which spares the broker's log a warning.
    pub async fn close(&self, session: &Session) {
        // If that fails, dropping the session ends the connection all the same.
        let _ = self.within("close", session.connection.close(REPLY_SUCCESS, "OK".into())).await;
    }
}

impl fmt::Display for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let AMQPUri { scheme, authority, .. } = &self.uri;
        write!(f, "{scheme}://{}:{}", authority.host, authority.port)
    }
}

fn parse_url(url: &str) -> Result<AMQPUri, String> {
    // A bare `/` or `?` in a password turns its parts into a port and a virtual host, which messages would show.
    let after_scheme = url.split_once("://").map_or(url, |(_, rest)| rest);
    if after_scheme.split_once(['/', '?']).is_some_and(|(_, after_host)| after_host.contains('@')) {
        return Err("it has an \"@\" after its host".to_owned());
    }
    url.parse()
}

/// An open connection, and the only channel that it ever has.
///
/// lapin remembers a refusal under its channel's number, and gives it again when that number comes round. Under a low
/// `channel_max` that is soon.
pub(crate) struct Session {
    pub channel: Channel,
    pub connection: Connection,
    _guard: SocketGuard,
}

/// A second handle on a connection's socket, which cuts it when dropped.
///
/// A dropped lapin connection waits for the broker to agree to the close. With a blocked or hanging broker, it would
/// keep its thread, its socket and its unsent messages, and might publish those much later.
struct SocketGuard(Socket);

impl Drop for SocketGuard {
    fn drop(&mut self) {
        // Without lingering the kernel discards unsent bytes and resets the connection, which even a broker that
        // has stopped reading notices. Either call fails only if the connection is gone already.
        let _ = self.0.set_linger(Some(Duration::ZERO));
        let _ = self.0.shutdown(Shutdown::Both);
    }
}
