//! An HTTP client without reqwest's unsafe defaults.

use std::time::Duration;

use deltafan_core::{Failure, Secret, Tls, code};
use reqwest::{Certificate, Client, Identity, Proxy, redirect, retry};
use url::Url;

use crate::classify::root_cause;

/// How long an HTTP client waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timeouts {
    /// For a connection, with its TLS handshake. Keep it below `request`.
    pub connect: Duration,
    /// For a whole request, from connecting to the end of the response.
    pub request: Duration,
}

/// A client that verifies certificates, follows no redirect, retries nothing and uses no proxy but the given one.
///
/// It trusts `tls.ca_file` beside the system's authorities. Building it does not touch the network.
pub fn http_client(tls: &Tls, proxy: Option<&Secret>, timeouts: Timeouts) -> Result<Client, Failure> {
    let mut builder = Client::builder()
        .user_agent(concat!("deltafan/", env!("CARGO_PKG_VERSION")))
        // A redirected POST becomes a GET, whose 200 would pass for a delivery.
        .redirect(redirect::Policy::none())
        .retry(retry::never())
        .connect_timeout(timeouts.connect)
        .timeout(timeouts.request)
        // A request that times out leaves its HTTP/2 connection in the pool. Only a ping finds a dead one.
        .http2_keep_alive_interval(timeouts.request)
        .http2_keep_alive_timeout(timeouts.request)
        .http2_keep_alive_while_idle(true)
        .no_proxy();
    if let Some(proxy) = proxy {
        let proxy = Proxy::all(parse_url("proxy", proxy)?);
        builder = builder.proxy(proxy.map_err(|_| invalid("proxy is not usable", "write it as http://host:port"))?);
    }

    let pem = tls.load()?;
    if let Some(ca) = pem.ca {
        let authorities = Certificate::from_pem_bundle(ca.as_bytes()).ok().filter(|list| !list.is_empty());
        builder = builder.tls_certs_merge(authorities.ok_or_else(|| {
            Failure::blocked(code::TLS, "tls.ca_file holds no readable certificate")
                .with_fix("point it at the certificate of the authority that signed the server's")
        })?);
    }
    if let Some((chain, key)) = pem.identity {
        builder = builder.identity(Identity::from_pem(format!("{chain}\n{key}").as_bytes()).map_err(unusable_tls)?);
    }
    builder.build().map_err(unusable_tls)
}

fn invalid(problem: impl Into<String>, fix: &str) -> Failure {
    Failure::blocked("config", problem).with_fix(fix)
}

fn unusable_tls(error: reqwest::Error) -> Failure {
    Failure::blocked(code::TLS, format!("cannot set up TLS: {}", root_cause(&error))).with_fix(
        "check that tls.key_file is the unencrypted key of tls.cert_file, \
         and that the system or tls.ca_file has certificate authorities",
    )
}

/// Reads the HTTP URL at a configuration key.
pub fn parse_url(key: &str, url: &Secret) -> Result<Url, Failure> {
    let problem = match Url::parse(url.expose()) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => return Ok(url),
        Ok(_) => "its scheme is neither http nor https".to_owned(),
        Err(error) => error.to_string(),
    };
    Err(invalid(format!("{key} is not an HTTP URL: {problem}"), "write it as https://host/path"))
}

/// The scheme, host and port: all of a URL that a message may show. Paths and queries often hold tokens.
pub fn origin(url: &Url) -> String {
    url.origin().ascii_serialization()
}
