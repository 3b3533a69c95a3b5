//! Which class of failure a status is.

use deltafan_core::{Class, Failure, code};
use deltafan_http::PROXY_LOGIN_FIX;
use reqwest::StatusCode;

use crate::StatusClass;

pub(crate) const TOO_LARGE: &str = "http_413";

/// What the status from `origin` means for a change. `configured` is the user's own reading of it.
pub(crate) fn status(origin: &str, status: StatusCode, configured: Option<StatusClass>) -> Result<(), Failure> {
    const UNKNOWN_STATUS_FIX: &str = "look at the receiver's log, or say in statuses what this answer means";
    const UNAVAILABLE_FIX: &str = "bring back the receiver, or look at the proxy in front of it";
    const ADDRESS_FIX: &str = "check that url, and any request.path and request.method, are what the receiver takes";

    let (usual, code, fix) = match status.as_u16() {
        200..=299 => (StatusClass::Delivered, "http_2xx", None),
        429 => (StatusClass::Outage, "http_429", Some("if this persists, lower rate_limit or max_in_flight")),
        502 => (StatusClass::Outage, "http_502", Some(UNAVAILABLE_FIX)),
        503 => (StatusClass::Outage, "http_503", Some(UNAVAILABLE_FIX)),
        504 => (StatusClass::Outage, "http_504", Some(UNAVAILABLE_FIX)),
        408 => (StatusClass::Transient, "http_408", None),
        500 => (StatusClass::Transient, "http_500", None),
        400 => (StatusClass::Rejected, "http_400", None),
        409 => (
            StatusClass::Rejected,
            "http_409",
            Some("if it means \"already have it\", set statuses.409 = \"delivered\""),
        ),
        413 => (StatusClass::Rejected, TOO_LARGE, Some("raise the receiver's limit on the size of a request")),
        422 => (StatusClass::Rejected, "http_422", None),
        300..=399 => {
            (StatusClass::Blocked, "http_3xx", Some("redirects are not followed: set url to the final address"))
        }
        401 | 403 => (StatusClass::Blocked, code::CREDENTIALS, Some("check secret, headers and oauth2")),
        407 => (StatusClass::Blocked, code::CREDENTIALS, Some(PROXY_LOGIN_FIX)),
        404 => (StatusClass::Blocked, "http_404", Some(ADDRESS_FIX)),
        405 => (StatusClass::Blocked, "http_405", Some(ADDRESS_FIX)),
        410 => (StatusClass::Blocked, "http_410", Some(ADDRESS_FIX)),
        _ => (
            StatusClass::Blocked,
            if status.is_client_error() { "http_4xx" } else { "http_5xx" },
            Some(UNKNOWN_STATUS_FIX),
        ),
    };
    let class = match configured.unwrap_or(usual) {
        StatusClass::Delivered => return Ok(()),
        StatusClass::Outage => Class::Outage,
        StatusClass::Transient => Class::Transient,
        StatusClass::Rejected => Class::Rejected,
        StatusClass::Blocked => Class::Blocked,
    };
    let fix = fix.filter(|_| configured.is_none()).map(str::to_owned);
    let is_ambiguous = configured.is_none() && matches!(class, Class::Outage | Class::Blocked);
    Err(Failure { fix, is_ambiguous, ..Failure::new(class, code, format!("{origin} answered {status}")) })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn class(number: u16, configured: Option<StatusClass>) -> Option<Class> {
        let outcome = status("https://erp", StatusCode::from_u16(number).unwrap(), configured);
        outcome.err().map(|failure| failure.class)
    }

    #[test]
    fn each_status_has_its_class_and_an_unknown_one_blocks() {
        let table: [(&[u16], _); 6] = [
            (&[200, 201, 202, 204, 299], None),
            (&[429, 502, 503, 504], Some(Class::Outage)),
            (&[408, 500], Some(Class::Transient)),
            (&[400, 409, 413, 422], Some(Class::Rejected)),
            (&[301, 302, 304, 307, 308, 401, 403, 404, 405, 407, 410], Some(Class::Blocked)),
            (&[101, 402, 415, 418, 501, 520, 999], Some(Class::Blocked)),
        ];
        for (numbers, expected) in table {
            numbers.iter().for_each(|&number| assert_eq!(class(number, None), expected, "{number}"));
        }
    }

    #[test]
    fn only_a_status_that_the_user_has_not_explained_may_be_one_rows_fault() {
        let is_ambiguous = |number, configured| {
            status("https://erp", StatusCode::from_u16(number).unwrap(), configured).unwrap_err().is_ambiguous
        };
        assert!([302, 403, 404, 429, 503, 520].into_iter().all(|number| is_ambiguous(number, None)));
        assert!(!is_ambiguous(503, Some(StatusClass::Outage)) && !is_ambiguous(404, Some(StatusClass::Blocked)));
    }

    #[test]
    fn the_users_reading_of_a_status_wins() {
        for (number, status_class, expected) in [
            (409, StatusClass::Delivered, None),
            (520, StatusClass::Outage, Some(Class::Outage)),
            (202, StatusClass::Transient, Some(Class::Transient)),
            (404, StatusClass::Rejected, Some(Class::Rejected)),
            (400, StatusClass::Blocked, Some(Class::Blocked)),
        ] {
            assert_eq!(class(number, Some(status_class)), expected, "{number}");
        }
    }
}
