//! The broker's version, which lapin reads in `Connection.Start` but does not keep.

use std::io;

use lapin::protocol::connection::AMQPMethod;
use lapin::protocol::{AMQPClass, parse_class};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

const PROTOCOL_HEADER: &[u8] = b"AMQP\x00\x00\x09\x01";
/// Far more than that frame takes.
const MAX_BYTES: u32 = 1 << 16;

/// Begins a handshake on a new connection. `None` if the answer names no version.
pub(crate) async fn major_version(mut stream: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<Option<u32>> {
    stream.write_all(PROTOCOL_HEADER).await?;
    stream.flush().await?;
    // A frame begins with its type, its channel and its size.
    let (_, _, size) = (stream.read_u8().await?, stream.read_u16().await?, stream.read_u32().await?);
    let mut payload = Vec::new();
    stream.take(size.min(MAX_BYTES).into()).read_to_end(&mut payload).await?;
    let Ok((_, AMQPClass::Connection(AMQPMethod::Start(start)))) = parse_class(payload.as_slice()) else {
        return Ok(None);
    };
    let version = start.server_properties.inner().get("version").and_then(|version| version.as_long_string());
    Ok(version.and_then(|version| version.to_string().split('.').next()?.parse().ok()))
}
