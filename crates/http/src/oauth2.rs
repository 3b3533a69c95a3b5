//! Bearer tokens by OAuth 2.0's client-credentials grant (RFC 6749, section 4.4).

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use deltafan_core::{Failure, Secret, code};
use reqwest::header::{ACCEPT, HeaderValue};
use reqwest::{Client, RequestBuilder};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::Mutex;
use url::{Url, form_urlencoded};

use crate::{BoundedResponse, origin, parse_url, request_failure};

/// A token is replaced this long before it expires, so that it does not expire on its way.
const EXPIRY_MARGIN: Duration = Duration::from_secs(30);
/// The RFC's error codes. Nothing else from a token endpoint's body is shown, as it may quote the request.
const ERROR_CODES: [&str; 6] = [
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "unauthorized_client",
    "unsupported_grant_type",
    "invalid_scope",
];

/// An OAuth 2.0 client-credentials grant.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OAuth2 {
    /// The authorization server's token endpoint.
    pub token_url: Secret,
    /// The client's name there.
    pub client_id: String,
    /// The client's password there.
    pub client_secret: Secret,
    /// The scopes to ask for.
    #[serde(default)]
    pub scopes: Vec<String>,
    /// The `audience` parameter, which some servers need.
    pub audience: Option<String>,
    /// Where the id and the secret go.
    #[serde(default)]
    pub client_auth: ClientAuth,
}

/// How a client proves itself to a token endpoint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ClientAuth {
    /// In an `Authorization: Basic` header.
    #[default]
    Basic,
    /// In the form that is POSTed.
    Body,
}

/// An access token, and what the server has made of it.
pub struct Token {
    /// The value of the `Authorization` header.
    pub header: HeaderValue,
    /// How long it lasts from when it was asked for, if the server has said.
    pub lifetime: Option<Duration>,
    replace_at: Option<Instant>,
    accepted: AtomicBool,
    refused: AtomicBool,
}

impl Token {
    /// Records that the server took the token.
    pub fn mark_accepted(&self) {
        self.accepted.store(true, Relaxed);
    }

    /// Records that the server refused the token, so that the next request gets a new one.
    pub fn mark_refused(&self) {
        self.refused.store(true, Relaxed);
    }

    /// Whether the server has ever taken the token.
    pub fn was_accepted(&self) -> bool {
        self.accepted.load(Relaxed)
    }

    fn is_usable(&self) -> bool {
        !self.refused.load(Relaxed) && self.replace_at.is_none_or(|moment| Instant::now() < moment)
    }
}

/// Fetches tokens, one at a time, and keeps each for as long as it is good.
pub struct TokenCache {
    grant: OAuth2,
    url: Url,
    /// What messages call the endpoint.
    peer: String,
    last: Mutex<Option<TokenFetch>>,
}

struct TokenFetch {
    ended: Instant,
    outcome: Result<Arc<Token>, Failure>,
}

impl TokenCache {
    /// Validates the settings, without touching the network.
    pub fn new(grant: OAuth2) -> Result<Self, Failure> {
        let url = parse_url("oauth2.token_url", &grant.token_url)?;
        Ok(Self { grant, peer: format!("the token endpoint at {}", origin(&url)), url, last: Mutex::default() })
    }

    /// A token to send now. A failure is never the fault of a change, so it is an outage or it blocks.
    pub async fn current(&self, client: &Client) -> Result<Arc<Token>, Failure> {
        let asked = Instant::now();
        let mut last = self.last.lock().await;
        match &*last {
            // Those who waited for a fetch share even its failure, or each would wait out a timeout in turn.
            Some(TokenFetch { ended, outcome }) if *ended > asked => outcome.clone(),
            Some(TokenFetch { outcome: Ok(token), .. }) if token.is_usable() => Ok(Arc::clone(token)),
            _ => {
                let outcome = self.fetch(client).await.map(Arc::new);
                last.insert(TokenFetch { ended: Instant::now(), outcome }).outcome.clone()
            }
        }
    }

    /// A new token, which is not kept.
    pub async fn fetch(&self, client: &Client) -> Result<Token, Failure> {
        let asked = Instant::now();
        let response = self.request(client).send().await.map_err(|error| {
            // No row has a part in this request.
            Failure { is_ambiguous: false, ..request_failure(&self.peer, error) }
        })?;
        parse(&self.peer, &BoundedResponse::read(response).await, asked)
    }

    fn request(&self, client: &Client) -> RequestBuilder {
        let OAuth2 { client_id, client_secret, scopes, audience, client_auth, .. } = &self.grant;
        let scope = scopes.join(" ");
        let mut form = vec![("grant_type", "client_credentials")];
        form.extend((!scope.is_empty()).then_some(("scope", scope.as_str())));
        form.extend(audience.as_deref().map(|audience| ("audience", audience)));

        let mut request = client.post(self.url.clone()).header(ACCEPT, "application/json");
        match client_auth {
            ClientAuth::Basic => {
                // Section 2.3.1 has both form-encoded before they are joined.
                let encode = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
                request = request.basic_auth(encode(client_id), Some(encode(client_secret.expose())));
            }
            ClientAuth::Body => {
                form.extend([("client_id", client_id.as_str()), ("client_secret", client_secret.expose())]);
            }
        }
        request.form(&form)
    }
}

fn parse(peer: &str, response: &BoundedResponse, asked: Instant) -> Result<Token, Failure> {
    let document: Value = serde_json::from_slice(&response.body).unwrap_or_default();
    let reason = ERROR_CODES.into_iter().find(|&name| document["error"] == name);
    let answered = format!("{peer} answered {}", response.status);
    let answered = reason.map_or(answered.clone(), |reason| format!("{answered} ({reason})"));
    let misplaced = |message| Failure::blocked("oauth2", message).with_fix("check oauth2.token_url");

    match response.status.as_u16() {
        200..=299 => token(&document, asked).ok_or_else(|| match response.interrupted {
            true => Failure::outage("oauth2", format!("{answered}, but its body broke off")),
            false => misplaced(format!("{answered} without a bearer token")),
        }),
        400 | 401 | 403 => Err(Failure::blocked(code::CREDENTIALS, answered)
            .with_fix("check client_id, client_secret, scopes and client_auth in oauth2")),
        408 | 429 | 500..=599 => {
            Err(Failure { retry_after: response.retry_after, ..Failure::outage("oauth2", answered) })
        }
        _ => Err(misplaced(answered)),
    }
}

fn token(document: &Value, asked: Instant) -> Option<Token> {
    let is_bearer = document["token_type"].as_str().is_none_or(|kind| kind.eq_ignore_ascii_case("bearer"));
    let text = document["access_token"].as_str().filter(|text| is_bearer && !text.is_empty())?;
    let mut header = HeaderValue::try_from(format!("Bearer {text}")).ok()?;
    header.set_sensitive(true);

    // Some servers send the number as a string.
    let seconds = &document["expires_in"];
    let lifetime = seconds.as_u64().or_else(|| seconds.as_str()?.parse().ok()).map(Duration::from_secs);
    let replace_at = lifetime.and_then(|lifetime| asked.checked_add(lifetime - EXPIRY_MARGIN.min(lifetime / 2)));
    Some(Token { header, lifetime, replace_at, accepted: false.into(), refused: false.into() })
}
