//! Bearer tokens by OAuth 2.0's client-credentials grant (RFC 6749, section 4.4).

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use deltafan_core::{Class, Failure, code};
use reqwest::header::{ACCEPT, HeaderValue};
use reqwest::{Client, RequestBuilder};
use serde_json::Value;
use tokio::sync::Mutex;
use url::{Url, form_urlencoded};

use crate::answer::Answer;
use crate::client::{origin, parse_url};
use crate::{ClientAuth, OAuth2, request_failure};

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

/// An access token, and what the receiver has made of it.
pub(crate) struct Token {
    /// The value of the `Authorization` header.
    pub header: HeaderValue,
    replace_at: Option<Instant>,
    accepted: AtomicBool,
    refused: AtomicBool,
}

impl Token {
    pub fn mark_accepted(&self) {
        self.accepted.store(true, Relaxed);
    }

    pub fn mark_refused(&self) {
        self.refused.store(true, Relaxed);
    }

    pub fn was_accepted(&self) -> bool {
        self.accepted.load(Relaxed)
    }

    fn is_usable(&self) -> bool {
        !self.refused.load(Relaxed) && self.replace_at.is_none_or(|moment| Instant::now() < moment)
    }
}

/// Fetches tokens, one at a time, and keeps each for as long as it is good.
pub(crate) struct Tokens {
    grant: OAuth2,
    url: Url,
    /// What messages call the endpoint.
    peer: String,
    last: Mutex<Option<Fetch>>,
}

struct Fetch {
    ended: Instant,
    outcome: Result<Arc<Token>, Failure>,
}

impl Tokens {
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
            Some(Fetch { ended, outcome }) if *ended > asked => outcome.clone(),
            Some(Fetch { outcome: Ok(token), .. }) if token.is_usable() => Ok(Arc::clone(token)),
            _ => {
                let outcome = self.fetch(client).await.map(Arc::new);
                last.insert(Fetch { ended: Instant::now(), outcome }).outcome.clone()
            }
        }
    }

    async fn fetch(&self, client: &Client) -> Result<Token, Failure> {
        let asked = Instant::now();
        let response = self.request(client).send().await.map_err(|error| match request_failure(&self.peer, error) {
            failure @ Failure { class: Class::Timeout, .. } => Failure { class: Class::Outage, ..failure },
            failure => failure,
        })?;
        parse(&self.peer, &Answer::read(response).await, asked)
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

fn parse(peer: &str, answer: &Answer, asked: Instant) -> Result<Token, Failure> {
    let document: Value = serde_json::from_slice(&answer.body).unwrap_or_default();
    let reason = ERROR_CODES.into_iter().find(|&name| document["error"] == name);
    let answered = format!("{peer} answered {}", answer.status);
    let answered = reason.map_or(answered.clone(), |reason| format!("{answered} ({reason})"));
    let misplaced = |message| Failure::blocked("oauth2", message).with_fix("check oauth2.token_url");

    match answer.status.as_u16() {
        200..=299 => token(&document, asked).ok_or_else(|| match answer.interrupted {
            true => Failure::outage("oauth2", format!("{answered}, but its body broke off")),
            false => misplaced(format!("{answered} without a bearer token")),
        }),
        400 | 401 | 403 => Err(Failure::blocked(code::CREDENTIALS, answered)
            .with_fix("check client_id, client_secret, scopes and client_auth in oauth2")),
        408 | 429 | 500..=599 => {
            Err(Failure { retry_after: answer.retry_after, ..Failure::outage("oauth2", answered) })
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
    Some(Token { header, replace_at, accepted: false.into(), refused: false.into() })
}
