//! Which class of failure one of lapin's errors is.

use deltafan_core::{Class, Failure, code};
use lapin::protocol::{AMQPError, AMQPErrorKind, AMQPHardError as Hard, AMQPSoftError as Soft};
use lapin::{Error, ErrorKind};

/// The connection was refused, or broke.
pub(crate) const UNREACHABLE: &str = "unreachable";
/// The broker's limit on a message's size was exceeded.
pub(crate) const TOO_LARGE: &str = "too_large";
/// The exchange does not exist.
pub(crate) const NO_EXCHANGE: &str = "no_exchange";
/// The user lacks a right.
pub(crate) const PERMISSION: &str = "permission";

type Classification = (Class, &'static str, Option<&'static str>);

const UNKNOWN: Classification =
    (Class::Blocked, "protocol", Some("look at the broker's log, and check the scheme and port in url"));

/// Classifies an error, and puts `context` before its text. The broker's texts quote names, never a message's body.
pub(crate) fn failure(context: &str, error: &Error) -> Failure {
    let (class, code, fix) = match error.kind() {
        ErrorKind::ProtocolError(reply) => classify_reply(reply),
        ErrorKind::IOError(io) if io.get_ref().is_some_and(|inner| inner.is::<rustls::Error>()) => (
            Class::Blocked,
            code::TLS,
            Some("check the host and port in url, tls.ca_file, and tls.cert_file if the broker asks for one"),
        ),
        ErrorKind::IOError(_)
        | ErrorKind::RuntimeShutdownError(_)
        | ErrorKind::MissingHeartbeatError
        | ErrorKind::InvalidChannel(_)
        | ErrorKind::InvalidChannelState(..)
        | ErrorKind::InvalidConnectionState(_) => {
            (Class::Outage, UNREACHABLE, Some("check that the broker runs, and that url is right"))
        }
        _ => UNKNOWN,
    };
    let message = match error.kind() {
        ErrorKind::ProtocolError(reply) => format!("{context}: {}", reply.get_message()),
        ErrorKind::IOError(io) => format!("{context}: {io}"),
        _ => format!("{context}: {error}"),
    };
    Failure { fix: fix.map(str::to_owned), ..Failure::new(class, code, message) }
}

/// RabbitMQ uses one reply code for unlike things, which only the text tells apart.
fn classify_reply(reply: &AMQPError) -> Classification {
    use AMQPErrorKind::{Hard as Connection, Soft as Channel};
    use Class::{Blocked, Outage, Rejected};

    let says = |words| reply.get_message().as_str().contains(words);
    match reply.kind() {
        Channel(Soft::ACCESSREFUSED) if says("Login was refused") => {
            (Blocked, code::CREDENTIALS, Some("check the user name and password in url"))
        }
        Channel(Soft::ACCESSREFUSED) => (
            Blocked,
            PERMISSION,
            Some("grant the right with rabbitmqctl set_permissions; with declare = false, write is enough"),
        ),
        Channel(Soft::NOTFOUND) if says("no exchange") => {
            (Blocked, NO_EXCHANGE, Some("create the exchange, or set declare = true"))
        }
        // The queue's node is down, or the queue was deleted while it was being bound.
        Channel(Soft::NOTFOUND) => (Outage, "unavailable", None),
        Channel(Soft::PRECONDITIONFAILED) if says("message size") => {
            (Rejected, TOO_LARGE, Some("raise max_message_size in rabbitmq.conf"))
        }
        Channel(Soft::PRECONDITIONFAILED | Soft::RESOURCELOCKED) => {
            (Blocked, "topology", Some("check the name, type and arguments in queues"))
        }
        Connection(Hard::NOTALLOWED) if says("limit") => (Outage, "unavailable", None),
        Connection(Hard::NOTALLOWED) if says("vhost") => (
            Blocked,
            "virtual_host",
            Some("check the virtual host in url (the default one is %2f), and the user's rights in it"),
        ),
        Connection(Hard::CONNECTIONFORCED | Hard::INTERNALERROR | Hard::RESOURCEERROR) => (Outage, "unavailable", None),
        _ => UNKNOWN,
    }
}

#[cfg(test)]
mod tests {
    use std::io;

    use lapin::ChannelState;

    use super::*;

    #[test]
    fn each_error_has_its_class_and_an_unknown_one_blocks() {
        use Class::{Blocked, Outage, Rejected};
        let reply = |id, text: &str| ErrorKind::ProtocolError(AMQPError::from_id(id, text.into()).unwrap()).into();
        let bad_certificate = rustls::Error::InvalidCertificate(rustls::CertificateError::UnknownIssuer);

        let table: [(Error, _, _); 16] = [
            (io::Error::from(io::ErrorKind::ConnectionRefused).into(), Outage, "unreachable"),
            (ErrorKind::MissingHeartbeatError.into(), Outage, "unreachable"),
            (ErrorKind::InvalidChannelState(ChannelState::Closed, "basic.publish").into(), Outage, "unreachable"),
            (reply(320, "CONNECTION_FORCED - broker forced connection closure"), Outage, "unavailable"),
            (reply(404, "NOT_FOUND - home node 'a@b' of durable queue 'q' is down"), Outage, "unavailable"),
            (reply(530, "NOT_ALLOWED - access to vhost '/' refused: connection limit (1)"), Outage, "unavailable"),
            (reply(541, "INTERNAL_ERROR - vhost '/' is down"), Outage, "unavailable"),
            (reply(406, "PRECONDITION_FAILED - message size 9 is larger than max size 8"), Rejected, "too_large"),
            (io::Error::new(io::ErrorKind::InvalidData, bad_certificate).into(), Blocked, code::TLS),
            (reply(403, "ACCESS_REFUSED - Login was refused using PLAIN"), Blocked, code::CREDENTIALS),
            (reply(403, "ACCESS_REFUSED - access to exchange 'x' refused"), Blocked, "permission"),
            (reply(404, "NOT_FOUND - no exchange 'x' in vhost '/'"), Blocked, "no_exchange"),
            (reply(406, "PRECONDITION_FAILED - invalid arg 'x-max-length'"), Blocked, "topology"),
            (reply(530, "NOT_ALLOWED - vhost shop not found"), Blocked, "virtual_host"),
            (reply(540, "NOT_IMPLEMENTED"), Blocked, "protocol"),
            (ErrorKind::ChannelsLimitReached.into(), Blocked, "protocol"),
        ];
        for (error, class, code) in table {
            let failure = failure("cannot publish", &error);
            assert_eq!((failure.class, failure.code), (class, code), "{error}");
        }
    }
}
