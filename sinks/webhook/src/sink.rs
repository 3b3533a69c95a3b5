//! The sink: one request for each message.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use async_trait::async_trait;
use deltafan_core::{Failure, Finding, Message, Sink, StreamLimits, StreamSink, Table};
use deltafan_http::{BoundedResponse, Token, TokenCache, http_client, request_failure};
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE};
use reqwest::{Client, Method, RequestBuilder, StatusCode};

use crate::endpoint::Endpoint;
use crate::signature::Signer;
use crate::{Config, StatusClass, classify};

/// POSTs each change to one URL.
pub struct WebhookSink {
    client: Client,
    endpoint: Endpoint,
    signer: Signer,
    tokens: Option<TokenCache>,
    status_classes: BTreeMap<StatusCode, StatusClass>,
    limits: StreamLimits,
}

impl WebhookSink {
    /// Validates the settings and reads the certificate files, without touching the network.
    pub fn new(config: Config) -> Result<Self, Failure> {
        Ok(Self {
            endpoint: Endpoint::new(&config)?,
            signer: Signer::new(&config.secret)?,
            status_classes: config.status_classes()?,
            client: http_client(&config.tls, config.proxy.as_ref(), config.timeouts()?)?,
            tokens: config.oauth2.map(TokenCache::new).transpose()?,
            limits: StreamLimits {
                batch: NonZeroUsize::MIN,
                in_flight: config.max_in_flight,
                per_second: config.rate_limit,
            },
        })
    }

    async fn deliver(&self, message: &Message) -> Result<(), Failure> {
        let origin = &self.endpoint.origin;
        let token = self.token().await?;
        let response = self.execute(self.post(message, token.as_deref())).await?;

        if let Some(token) = &token {
            if response.status == StatusCode::UNAUTHORIZED {
                token.mark_refused();
                // A token that worked before has only run out. It takes a refused new one to show a wrong setting.
                if token.was_accepted() {
                    return Err(Failure::outage("token_expired", format!("{origin} no longer takes the access token")));
                }
            } else {
                token.mark_accepted();
            }
        }

        classify::status(origin, response.status, self.status_classes.get(&response.status).copied()).map_err(
            |failure| {
                let bearer = token.as_ref().and_then(|token| token.header.to_str().ok());
                let detail = response.detail(self.endpoint.secrets().chain(bearer));
                Failure { detail, retry_after: response.retry_after, ..failure }
            },
        )
    }

    async fn token(&self) -> Result<Option<Arc<Token>>, Failure> {
        match &self.tokens {
            Some(tokens) => tokens.current(&self.client).await.map(Some),
            None => Ok(None),
        }
    }

    fn request(&self, method: Method, token: Option<&Token>) -> RequestBuilder {
        let request = self.client.request(method, self.endpoint.url.clone()).headers(self.endpoint.headers.clone());
        match token {
            Some(token) => request.header(AUTHORIZATION, token.header.clone()),
            None => request,
        }
    }

    fn post(&self, message: &Message, token: Option<&Token>) -> RequestBuilder {
        let id = message.id.to_string();
        // The time of this attempt, not of the change: receivers refuse old timestamps.
        let timestamp = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let mut request = self.request(Method::POST, token);
        if let Some(signature) = self.signer.sign(&id, timestamp, &message.body) {
            request = request.header("webhook-signature", signature);
        }
        if message.replay {
            request = request.header("deltafan-replay", "true");
        }
        request
            .header("webhook-id", id)
            .header("webhook-timestamp", timestamp)
            .header(CONTENT_TYPE, "application/json")
            .body(message.body.clone())
    }

    async fn execute(&self, request: RequestBuilder) -> Result<BoundedResponse, Failure> {
        let response = request.send().await.map_err(|error| request_failure(&self.endpoint.origin, error))?;
        Ok(BoundedResponse::read(response).await)
    }

    /// Asks with HEAD, which changes nothing. Few receivers route it as they do a POST, so most answers prove only
    /// that the server is there.
    async fn probe(&self) -> Result<Finding, Failure> {
        let token = self.token().await?;
        let status = self.execute(self.request(Method::HEAD, token.as_deref())).await?.status;
        let origin = &self.endpoint.origin;
        Ok(match (status.as_u16(), classify::status(origin, status, None)) {
            (407 | 502..=504, Err(failure)) => failure.into(),
            (300..=399 | 401 | 403 | 404 | 410, Err(Failure { message, fix, .. })) => Finding::warning(
                format!("{message} to a HEAD request, though a POST may fare better"),
                fix.unwrap_or_default(),
            ),
            _ => Finding::ok(format!("{origin} is reachable")),
        })
    }
}

#[async_trait]
impl Sink for WebhookSink {
    async fn check(&self, _tables: &[Arc<Table>]) -> Vec<Finding> {
        let mut findings = vec![self.probe().await.unwrap_or_else(Finding::from)];
        if !self.signer.has_keys() {
            findings.push(Finding::warning("requests are not signed", "set secret, and verify it in the receiver"));
        }
        if self.signer.has_short_key() {
            findings.push(Finding::warning("a secret has fewer than 24 bytes", "rotate to a longer one"));
        }
        if self.endpoint.is_unencrypted_and_remote() {
            findings.push(Finding::warning("rows cross the network unencrypted", "use an https url"));
        }
        findings
    }
}

#[async_trait]
impl StreamSink for WebhookSink {
    fn limits(&self) -> StreamLimits {
        self.limits
    }

    async fn send(&self, messages: &[Message]) -> Vec<Result<(), Failure>> {
        let mut results = Vec::with_capacity(messages.len());
        for message in messages {
            results.push(self.deliver(message).await);
        }
        results
    }
}
