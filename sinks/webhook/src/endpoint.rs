//! The receiver's address, and the headers that every request to it carries.

use deltafan_core::{Failure, Secret};
use deltafan_http::{origin, parse_url};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use url::{Host, Url};

use crate::Config;
use crate::config::invalid;

/// Headers that say how a request is framed, which only the sink can know.
const RESERVED: [&str; 10] = [
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "host",
    "keep-alive",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];
/// Headers that the sink sets for each change.
const OWN: [&str; 4] = ["deltafan-replay", "webhook-id", "webhook-signature", "webhook-timestamp"];

pub(crate) struct Endpoint {
    pub url: Url,
    /// What messages call the receiver.
    pub origin: String,
    pub headers: HeaderMap,
}

impl Endpoint {
    /// `is_authorized` says that `request` sets the Authorization header.
    pub fn new(config: &Config, is_authorized: bool) -> Result<Self, Failure> {
        let url = parse_url("url", &config.url)?;
        let headers = config.headers.iter().map(|(name, value)| header(name, value));
        let headers = headers.collect::<Result<HeaderMap, _>>()?;

        let url_has_login = !url.username().is_empty() || url.password().is_some();
        let logins = [url_has_login, is_authorized || headers.contains_key(AUTHORIZATION), config.oauth2.is_some()];
        if logins.into_iter().filter(|&given| given).count() > 1 {
            return Err(invalid(
                "the Authorization header has more than one source",
                "keep one of oauth2, headers.authorization and the user name in url",
            ));
        }
        Ok(Self { origin: origin(&url), url, headers })
    }

    /// Whether requests cross a network unencrypted.
    pub fn is_unencrypted_and_remote(&self) -> bool {
        let is_local = match self.url.host() {
            Some(Host::Domain(name)) => name == "localhost",
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            None => false,
        };
        self.url.scheme() == "http" && !is_local
    }

    /// The confidential parts of a request, which an error page may quote back.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        let url = &self.url;
        let of_url = [Some(url.path()), url.query(), url.password()];
        of_url.into_iter().flatten().chain(self.headers.values().filter_map(|value| value.to_str().ok()))
    }
}

/// The name of a header that a user may set.
pub(crate) fn header_name(name: &str) -> Result<HeaderName, Failure> {
    // A malformed name may be a whole pasted line, with its secret.
    let name = HeaderName::try_from(name)
        .map_err(|_| invalid("headers has a key that is no header name", "write each as x-api-key = \"value\""))?;
    if RESERVED.contains(&name.as_str()) || OWN.contains(&name.as_str()) {
        return Err(invalid(format!("headers.{name} is reserved for the sink itself"), "remove it"));
    }
    Ok(name)
}

fn header(name: &str, value: &Secret) -> Result<(HeaderName, HeaderValue), Failure> {
    let name = header_name(name)?;
    let mut value = HeaderValue::from_str(value.expose()).map_err(|_| {
        invalid(format!("headers.{name} holds a control character"), "remove line breaks from its value")
    })?;
    value.set_sensitive(true);
    Ok((name, value))
}
