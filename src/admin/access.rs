//! Who may act, and what a browser may do with our answers.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::header::{self, HeaderMap, HeaderValue};
use axum::http::request::Parts;
use axum::response::Response;
use deltafan_core::{Failure, Secret};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::{Admin, ApiError};

/// Proof that a request has the token.
///
/// The token travels in a header that a browser never adds by itself, and that another site's page may not set, since
/// no preflight is answered.
pub struct Operator;

impl FromRequestParts<Arc<Admin>> for Operator {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, admin: &Arc<Admin>) -> Result<Self, ApiError> {
        authorize(&request.headers, admin.supervisor.loaded().token.as_ref())
    }
}

fn authorize(headers: &HeaderMap, token: Option<&Secret>) -> Result<Operator, ApiError> {
    let Some(token) = token else {
        let failure = Failure::blocked("no_token", "actions and row data are off, as this process has no token");
        return Err(ApiError::new(StatusCode::FORBIDDEN, failure.with_fix("set admin.token, and reload")));
    };
    if is_from_another_site(headers) {
        let failure = Failure::blocked("other_site", "the request comes from another site's page");
        let fix = "use the console at this address; a proxy in front must pass the Host header on";
        return Err(ApiError::new(StatusCode::FORBIDDEN, failure.with_fix(fix)));
    }
    // Digests, so that not even the token's length shows in the time taken.
    let is_token = |given: &str| Sha256::digest(given)[..].ct_eq(&Sha256::digest(token.expose())[..]).into();
    match text(headers, "authorization").and_then(|value| value.split_once(' ')) {
        Some((scheme, given)) if scheme.eq_ignore_ascii_case("bearer") && is_token(given.trim_start()) => Ok(Operator),
        _ => {
            let failure = Failure::blocked("token", "the token is missing or wrong");
            Err(ApiError::new(StatusCode::UNAUTHORIZED, failure.with_fix("send admin.token as Authorization: Bearer")))
        }
    }
}

/// It matters where a proxy in front adds the token for whoever has logged in to it.
fn is_from_another_site(headers: &HeaderMap) -> bool {
    // Browsers say so outright only to HTTPS and to loopback.
    match (text(headers, "sec-fetch-site"), text(headers, "origin")) {
        (Some(site), _) => !matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => origin.split_once("://").is_none_or(|(_, host)| Some(host) != text(headers, "host")),
        (None, None) => false,
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// Keeps every answer out of caches and other sites' frames, and lets the console run only its own files.
pub async fn add_security_headers(mut response: Response) -> Response {
    const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; \
                          connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(token: Option<&str>, headers: &[(&'static str, &str)]) -> &'static str {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        authorize(&headers, token.map(Secret::from).as_ref())
            .map_or_else(|api_error| api_error.code(), |Operator| "admitted")
    }

    #[test]
    fn only_the_whole_token_admits() {
        for (given, expected) in [
            ("Bearer s3cret", "admitted"),
            ("bearer  s3cret", "admitted"),
            ("Bearer s3cre", "token"),
            ("Bearer s3crets", "token"),
            ("Bearer S3CRET", "token"),
            ("Bearer ", "token"),
            ("Basic s3cret", "token"),
            ("s3cret", "token"),
        ] {
            assert_eq!(outcome(Some("s3cret"), &[("authorization", given)]), expected, "{given}");
            assert_eq!(outcome(None, &[("authorization", given)]), "no_token");
        }
        assert_eq!(outcome(Some("s3cret"), &[]), "token");
    }

    #[test]
    fn another_sites_page_is_refused_even_with_the_token() {
        for (header, expected) in [
            (("origin", "http://ops.test:9464"), "admitted"),
            (("origin", "http://ops.test:8080"), "other_site"),
            (("origin", "null"), "other_site"),
            (("sec-fetch-site", "same-origin"), "admitted"),
            (("sec-fetch-site", "same-site"), "other_site"),
            (("sec-fetch-site", "cross-site"), "other_site"),
        ] {
            let headers = [("authorization", "Bearer t"), ("host", "ops.test:9464"), header];
            assert_eq!(outcome(Some("t"), &headers), expected, "{header:?}");
        }
    }
}
