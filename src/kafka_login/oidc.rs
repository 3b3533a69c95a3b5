//! Tokens from an identity provider, for a client's id and secret (KIP-768).

use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use deltafan_core::{Class, Failure, Secret, Tls, code};
use deltafan_http::{ClientAuth, OAuth2, Timeouts, TokenCache, http_client};
use deltafan_kafka::{AccessToken, TokenProvider};
use reqwest::Client;

use super::{Mistake, Properties};

const URL: &str = "sasl.oauthbearer.token.endpoint.url";
const CA: &str = "https.ca.location";
const EXTENSIONS: &str = "sasl.oauthbearer.extensions";
const TIMEOUTS: Timeouts = Timeouts { connect: Duration::from_secs(3), request: Duration::from_secs(10) };
/// Of a token whose provider does not say. It is the shortest default among the common providers.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(300);
const MAX_LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);

pub struct Oidc {
    client: Client,
    tokens: TokenCache,
    extensions: Vec<(String, String)>,
}

impl Oidc {
    pub fn take(properties: &mut Properties) -> Result<Self, Mistake> {
        properties.remove("sasl.oauthbearer.method");
        let mut required = |name| {
            let missing = || (name, "give it: OAUTHBEARER logs in with OIDC's client credentials".to_owned());
            properties.remove(name).ok_or_else(missing)
        };
        let (token_url, client_id) = (required(URL)?, required("sasl.oauthbearer.client.id")?.expose().to_owned());
        let client_secret = required("sasl.oauthbearer.client.secret")?;
        let mut optional = |name| properties.remove(name).map(|value| value.expose().to_owned());
        let scopes = Vec::from_iter(optional("sasl.oauthbearer.scope"));
        let grant =
            OAuth2 { token_url, client_id, client_secret, scopes, audience: None, client_auth: ClientAuth::Basic };
        let tls = Tls { ca_file: optional(CA).map(Into::into), ..Tls::default() };
        let unusable = |_| (CA, "give a file of certificates in PEM".to_owned());
        Ok(Self {
            client: http_client(&tls, None, TIMEOUTS).map_err(unusable)?,
            tokens: TokenCache::new(grant).map_err(|_| (URL, "write it as https://host/path".to_owned()))?,
            extensions: extensions(&optional(EXTENSIONS).unwrap_or_default())?,
        })
    }
}

fn extensions(list: &str) -> Result<Vec<(String, String)>, Mistake> {
    let pair = |item: &str| item.split_once('=').map(|(name, value)| (name.trim().into(), value.trim().into()));
    let pairs: Option<_> = list.split(',').filter(|item| !item.trim().is_empty()).map(pair).collect();
    pairs.ok_or_else(|| (EXTENSIONS, "write it as name=value,name=value".into()))
}

#[async_trait]
impl TokenProvider for Oidc {
    async fn token(&self) -> Result<AccessToken, Failure> {
        let asked = SystemTime::now();
        let token = self.tokens.fetch(&self.client).await.map_err(with_own_fix)?;
        let header = String::from_utf8_lossy(token.header.as_bytes());
        Ok(AccessToken {
            value: Secret::from(header.strip_prefix("Bearer ").unwrap_or(&header)),
            expires_at: asked + token.lifetime.unwrap_or(ASSUMED_LIFETIME).min(MAX_LIFETIME),
            extensions: self.extensions.clone(),
        })
    }
}

/// The HTTP client's fixes name a webhook's keys.
fn with_own_fix(failure: Failure) -> Failure {
    let fix = match (failure.code, failure.class) {
        (code::CREDENTIALS, _) => {
            "check sasl.oauthbearer.client.id, .client.secret and .scope in kafka.properties".into()
        }
        (code::TLS, _) => format!("check {URL} and {CA} in kafka.properties"),
        (_, Class::Outage) => "check that the identity provider is up".into(),
        _ => format!("check {URL} in kafka.properties"),
    };
    failure.with_fix(fix)
}
