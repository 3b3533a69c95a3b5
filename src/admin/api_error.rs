//! The answer to a request that cannot be met.

use axum::Json;
use axum::extract::rejection::{JsonRejection, PathRejection, QueryRejection};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use deltafan_core::{Class, Failure};
use serde_json::json;

use crate::config::ConfigError;

pub struct ApiError {
    status: StatusCode,
    failure: Box<Failure>,
}

impl ApiError {
    pub fn new(status: StatusCode, failure: Failure) -> Self {
        Self { status, failure: Box::new(failure) }
    }

    /// The request itself is at fault.
    pub fn request(status: StatusCode, message: impl Into<String>) -> Self {
        Self::new(status, Failure::rejected("bad_request", message))
    }

    pub fn no_such_sink<'a>(name: &str, known: impl Iterator<Item = &'a String>) -> Self {
        let fix = format!("name one of {}", known.map(String::as_str).collect::<Vec<_>>().join(", "));
        let failure = Failure::rejected("no_such_sink", format!("there is no sink {name:?} here")).with_fix(fix);
        Self::new(StatusCode::NOT_FOUND, failure)
    }

    #[cfg(test)]
    pub fn code(&self) -> &'static str {
        self.failure.code
    }
}

impl From<Failure> for ApiError {
    fn from(failure: Failure) -> Self {
        let status = match failure.class {
            Class::Rejected if failure.code == "no_such_letter" => StatusCode::NOT_FOUND,
            Class::Rejected => StatusCode::BAD_REQUEST,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, failure)
    }
}

impl From<ConfigError> for ApiError {
    fn from(error: ConfigError) -> Self {
        Failure::from(error).into()
    }
}

impl From<JsonRejection> for ApiError {
    fn from(rejection: JsonRejection) -> Self {
        Self::request(rejection.status(), rejection.body_text())
    }
}

impl From<PathRejection> for ApiError {
    fn from(rejection: PathRejection) -> Self {
        Self::request(rejection.status(), rejection.body_text())
    }
}

impl From<QueryRejection> for ApiError {
    fn from(rejection: QueryRejection) -> Self {
        Self::request(rejection.status(), rejection.body_text())
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let Failure { code, message, fix, .. } = *self.failure;
        let body = Json(json!({"error": {"code": code, "message": message, "fix": fix}}));
        let mut response = (self.status, body).into_response();
        if self.status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}
