//! Which class of failure a transport error is.

use std::error::Error;
use std::{io, iter};

use deltafan_core::{Failure, code};

/// What to do when a proxy refuses the login.
pub const PROXY_LOGIN_FIX: &str = "check the user name and password in proxy";

/// Why a request to `peer` got no response. The message never shows the request's URL.
pub fn request_failure(peer: &str, error: reqwest::Error) -> Failure {
    let error = error.without_url();
    let cause = root_cause(&error);
    let is_broken = |cause: &(dyn Error + 'static)| match cause.downcast_ref::<hyper::Error>() {
        Some(error) => !error.is_parse() && !error.is_user(),
        None => cause.is::<io::Error>(),
    };

    if causes(&error).any(|cause| cause.is::<rustls::Error>()) {
        Failure::blocked(code::TLS, format!("TLS with {peer} failed: {cause}"))
            .with_fix("check the URL's host and port, tls.ca_file, and tls.cert_file if the server asks for one")
    } else if cause.ends_with("proxy authorization required") {
        // hyper-util does not export the type of this error.
        Failure::blocked(code::CREDENTIALS, format!("the proxy refused to connect to {peer}")).with_fix(PROXY_LOGIN_FIX)
    } else if error.is_connect() {
        Failure::outage("unreachable", format!("cannot connect to {peer}: {cause}"))
            .with_fix("check that it runs, and that the URL and any proxy are right")
    } else if error.is_timeout() {
        Failure::outage("timeout", format!("{peer} did not answer in time"))
            .with_fix("if it is only slow, raise timeout")
            .ambiguous()
    } else if causes(&error).any(is_broken) {
        Failure::outage("disconnected", format!("the connection to {peer} broke: {cause}")).ambiguous()
    } else {
        Failure::blocked("protocol", format!("the request to {peer} failed: {cause}"))
            .with_fix("check that the URL's scheme and port are those of an HTTP server")
            .ambiguous()
    }
}

/// The innermost error's text. The outer ones only say that a request failed.
pub(crate) fn root_cause(error: &reqwest::Error) -> String {
    causes(error).last().map(ToString::to_string).unwrap_or_default()
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    // The `source` of an `io::Error` skips the error that it wraps.
    iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        Some(error) => error.get_ref().map(|inner| inner as _),
        None => error.source(),
    })
}
