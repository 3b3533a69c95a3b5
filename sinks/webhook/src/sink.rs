//! The sink: it signs and sends a request for each message, or for each batch.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{SystemTime, UNIX_EPOCH};

use async_trait::async_trait;
use deltafan_core::{BatchLimits, Failure, Finding, Message, MessageBatch, Sink, StreamLimits, StreamSink, Table};
use deltafan_http::{BoundedResponse, Token, TokenCache, http_client, request_failure};
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Method, RequestBuilder, StatusCode};
use url::Url;

use crate::batch::Batch;
use crate::endpoint::Endpoint;
use crate::request::{Request, RequestShapes};
use crate::signature::Signer;
use crate::{Config, classify};

/// Sends changes to one HTTP server.
pub struct WebhookSink {
    client: Client,
    endpoint: Endpoint,
    shapes: RequestShapes,
    is_shaped: bool,
    signer: Signer,
    tokens: Option<TokenCache>,
    limits: StreamLimits,
    /// Half of the smallest batch that the receiver has found too large.
    learnt_batch_bytes: AtomicUsize,
}

impl WebhookSink {
    /// Validates the settings and reads the certificate files, without touching the network.
    pub fn new(config: Config) -> Result<Self, Failure> {
        let shapes = RequestShapes::new(&config)?;
        Ok(Self {
            endpoint: Endpoint::new(&config, shapes.has_header(AUTHORIZATION.as_str()))?,
            shapes,
            is_shaped: config.request.is_some() || config.batch.is_some(),
            signer: Signer::new(&config.secret)?,
            client: http_client(&config.tls, config.proxy.as_ref(), config.timeouts()?)?,
            tokens: config.oauth2.map(TokenCache::new).transpose()?,
            limits: StreamLimits {
                batch: config.batch.map_or(NonZeroUsize::MIN, |batch| batch.size),
                in_flight: config.max_in_flight,
                per_second: config.rate_limit,
                as_one: config.batch.map(|batch| batch.limits()).transpose()?,
            },
            learnt_batch_bytes: AtomicUsize::new(usize::MAX),
        })
    }

    pub(crate) fn request_for(&self, message: &Message) -> Result<Request, Failure> {
        self.shapes.request(&self.endpoint.url, message)
    }

    pub(crate) fn limit_batches_to(&self, bytes: usize) {
        self.learnt_batch_bytes.fetch_min(bytes, Relaxed);
    }

    pub(crate) async fn deliver(&self, request: Request) -> Result<(), Failure> {
        let (origin, statuses) = (&self.endpoint.origin, request.head.statuses.clone());
        let token = self.token().await?;
        let response = self.execute(self.signed(request, token.as_deref())).await?;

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

        classify::status(origin, response.status, statuses.get(&response.status).copied()).map_err(|failure| {
            let bearer = token.as_ref().and_then(|token| token.header.to_str().ok());
            let detail = response.detail(self.endpoint.secrets().chain(self.shapes.secrets()).chain(bearer));
            Failure { detail, retry_after: response.retry_after, ..failure }
        })
    }

    async fn token(&self) -> Result<Option<Arc<Token>>, Failure> {
        match &self.tokens {
            Some(tokens) => tokens.current(&self.client).await.map(Some),
            None => Ok(None),
        }
    }

    fn authorized(&self, method: Method, url: Url, token: Option<&Token>) -> RequestBuilder {
        let request = self.client.request(method, url).headers(self.endpoint.headers.clone());
        match token {
            Some(token) => request.header(AUTHORIZATION, token.header.clone()),
            None => request,
        }
    }

    fn signed(&self, Request { head, id, body, trace }: Request, token: Option<&Token>) -> RequestBuilder {
        // The time of this attempt, not of the change: receivers refuse old timestamps.
        let timestamp = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let mut request = self.authorized(head.method, head.url, token);
        if trace.is_some() || !head.headers.is_empty() {
            let of_trace = trace.iter().flat_map(|trace| trace.headers());
            let of_trace = of_trace.filter(|(name, _)| !self.endpoint.headers.contains_key(*name));
            request = request
                .headers(header_map(of_trace.chain(head.headers.iter().map(|(name, value)| (&**name, &**value)))));
        }
        if let Some(signature) = self.signer.sign(&id, timestamp, body.as_deref().unwrap_or_default()) {
            request = request.header("webhook-signature", signature);
        }
        if head.is_replay {
            request = request.header("deltafan-replay", "true");
        }
        let request = request.header("webhook-id", id).header("webhook-timestamp", timestamp);
        match body {
            Some(body) => request.header(CONTENT_TYPE, head.content_type).body(body),
            None => request,
        }
    }

    async fn execute(&self, request: RequestBuilder) -> Result<BoundedResponse, Failure> {
        let response = request.send().await.map_err(|error| request_failure(&self.endpoint.origin, error))?;
        Ok(BoundedResponse::read(response).await)
    }

    /// Asks with HEAD, which changes nothing. Few receivers route it as they do a POST, so most answers prove only
    /// that the server is there.
    async fn probe(&self) -> Result<Finding, Failure> {
        let token = self.token().await?;
        let status =
            self.execute(self.authorized(Method::HEAD, self.endpoint.url.clone(), token.as_deref())).await?.status;
        let origin = &self.endpoint.origin;
        Ok(match (status.as_u16(), classify::status(origin, status, None)) {
            (407 | 502..=504, Err(failure)) => failure.into(),
            (300..=399 | 401 | 403 | 404 | 410, Err(Failure { message, fix, .. })) if !self.shapes.has_paths() => {
                Finding::warning(
                    format!("{message} to a HEAD request, though a POST may fare better"),
                    fix.unwrap_or_default(),
                )
            }
            _ => Finding::ok(format!("{origin} is reachable")),
        })
    }
}

/// A later header replaces an earlier one of its name. All names and values have been checked.
fn header_map<'a>(headers: impl Iterator<Item = (&'a str, &'a str)>) -> HeaderMap {
    let mut map = HeaderMap::new();
    for (name, value) in headers {
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::from_bytes(value.as_bytes())) {
            map.insert(name, value);
        }
    }
    map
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
        let learnt = |limits: BatchLimits| BatchLimits {
            bytes: limits.bytes.min(self.learnt_batch_bytes.load(Relaxed)),
            ..limits
        };
        StreamLimits { as_one: self.limits.as_one.map(learnt), ..self.limits }
    }

    async fn send(&self, messages: &[Message]) -> Vec<Result<(), Failure>> {
        let mut results = Vec::with_capacity(messages.len());
        for message in messages {
            results.push(async { self.deliver(self.request_for(message)?).await }.await);
        }
        results
    }

    fn begin_batch(self: Arc<Self>) -> Option<Box<dyn MessageBatch>> {
        self.limits.as_one.map(|_| Box::new(Batch::new(self)) as _)
    }

    fn check_for_transactions(&self) -> Result<(), Failure> {
        self.shapes.check_for_transactions()
    }

    fn preview(&self, message: &Message) -> Option<Result<Vec<String>, Failure>> {
        let lines = || {
            let (request, mut lines) = (self.request_for(message)?, self.shapes.preview(&self.endpoint, message)?);
            if let Some(body) = lines.last_mut().filter(|_| request.body.is_some() && self.limits.as_one.is_some()) {
                *body = format!("[{body}]");
            }
            Ok(lines)
        };
        self.is_shaped.then(lines)
    }
}
