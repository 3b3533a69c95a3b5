//! `[admin]`.

use deltafan_core::Secret;
use figment::value::{Dict, Value};
use schemars::JsonSchema;
use serde::Deserialize;

use super::error::{ConfigError, Key, Problem, extract};
use super::expand::Expander;
use super::{Document, FileDigests};

/// The listener for health checks, metrics, the API and the console.
pub struct AdminConfig {
    /// As `host:port`.
    pub listen: Option<String>,
    /// A variable or a file that is missing matters only to a command that listens.
    token: Result<Option<Secret>, ConfigError>,
    pub files: FileDigests,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct AdminKeys {
    /// Where `run` listens, as `host:port`. Without it, it does not.
    listen: Option<String>,
    /// What a request has to show to change anything or to see a row. Without one, nothing can.
    token: Option<Secret>,
}

impl AdminConfig {
    pub(super) fn read(section: Value, document: &Document) -> Result<Self, Problem> {
        let mut expander = Expander::new(&document.environment);
        let key = Key::default().child("admin");
        let table = section.into_dict().ok_or_else(|| key.problem("expected a table"))?;
        let (token, rest): (Dict, Dict) = table.into_iter().partition(|(name, _)| name == "token");

        let AdminKeys { listen, .. } = extract(expander.expand(rest.into(), &key)?, &key)?;
        let listen = listen.filter(|address| !address.is_empty());
        if listen.as_deref().is_some_and(|address| !is_address(address)) {
            return Err(key.child("listen").problem("give a host and a port, such as \"127.0.0.1:9464\""));
        }
        let token = match expander.expand(token.into(), &key) {
            Ok(token) => Ok(check_token(extract::<AdminKeys>(token, &key)?.token, &key.child("token"))?),
            Err(missing) => Err(document.error(&missing)),
        };
        Ok(Self { listen, token, files: expander.into_files() })
    }

    /// What a request has to show to change anything or to see a row. Without one, nothing can.
    pub fn token(&self) -> Result<Option<Secret>, ConfigError> {
        if self.listen.is_some() { self.token.clone() } else { Ok(None) }
    }
}

fn is_address(text: &str) -> bool {
    let is_name = |host: &str| {
        !host.is_empty() && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
    };
    text.parse::<std::net::SocketAddr>().is_ok()
        || text.split_once(':').is_some_and(|(host, port)| is_name(host) && port.parse::<u16>().is_ok())
}

/// An empty token is none, so that `${ADMIN_TOKEN:-}` turns the routes off and never opens them.
fn check_token(token: Option<Secret>, key: &Key) -> Result<Option<Secret>, Problem> {
    match token.filter(|token| !token.expose().is_empty()) {
        Some(token) if !token.expose().bytes().all(|byte| byte.is_ascii_graphic()) => Err(key.problem(
            "it is sent in a header, so use ASCII without spaces, such as the output of `openssl rand -hex 32`",
        )),
        token => Ok(token),
    }
}
