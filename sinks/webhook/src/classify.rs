//! Which class of failure a status is.

use deltafan_core::{Class, Failure, code};
use deltafan_http::PROXY_LOGIN_FIX;
use reqwest::StatusCode;

use crate::Verdict;

/// What the status from `origin` means for a change. `reclassed` is the user's own reading of it.
pub(crate) fn status(origin: &str, status: StatusCode, reclassed: Option<Verdict>) -> Result<(), Failure> {
    const RECLASS: &str = "look at the receiver's log, or say in statuses what this answer means";
    const AWAY: &str = "bring back the receiver, or look at the proxy in front of it";
    const ADDRESS: &str = "check that url is the address that takes POSTs";

    let (usual, code, fix) = match status.as_u16() {
        200..=299 => (Verdict::Delivered, "http_2xx", None),
        429 => (Verdict::Outage, "http_429", Some("if this persists, lower rate_limit or max_in_flight")),
        502 => (Verdict::Outage, "http_502", Some(AWAY)),
        503 => (Verdict::Outage, "http_503", Some(AWAY)),
        504 => (Verdict::Outage, "http_504", Some(AWAY)),
        408 => (Verdict::Transient, "http_408", None),
        500 => (Verdict::Transient, "http_500", None),
        400 => (Verdict::Rejected, "http_400", None),
        409 => {
            (Verdict::Rejected, "http_409", Some("if it means \"already have it\", set statuses.409 = \"delivered\""))
        }
        413 => (Verdict::Rejected, "http_413", Some("raise the receiver's limit on the size of a request")),
        422 => (Verdict::Rejected, "http_422", None),
        300..=399 => (Verdict::Blocked, "http_3xx", Some("redirects are not followed: set url to the final address")),
        401 | 403 => (Verdict::Blocked, code::CREDENTIALS, Some("check secret, headers and oauth2")),
        407 => (Verdict::Blocked, code::CREDENTIALS, Some(PROXY_LOGIN_FIX)),
        404 => (Verdict::Blocked, "http_404", Some(ADDRESS)),
        405 => (Verdict::Blocked, "http_405", Some(ADDRESS)),
        410 => (Verdict::Blocked, "http_410", Some(ADDRESS)),
        _ => (Verdict::Blocked, if status.is_client_error() { "http_4xx" } else { "http_5xx" }, Some(RECLASS)),
    };
    let class = match reclassed.unwrap_or(usual) {
        Verdict::Delivered => return Ok(()),
        Verdict::Outage => Class::Outage,
        Verdict::Transient => Class::Transient,
        Verdict::Rejected => Class::Rejected,
        Verdict::Blocked => Class::Blocked,
    };
    let fix = fix.filter(|_| reclassed.is_none()).map(str::to_owned);
    Err(Failure { fix, ..Failure::new(class, code, format!("{origin} answered {status}")) })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn class(number: u16, reclassed: Option<Verdict>) -> Option<Class> {
        let outcome = status("https://erp", StatusCode::from_u16(number).unwrap(), reclassed);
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
    fn the_users_reading_of_a_status_wins() {
        for (number, verdict, expected) in [
            (409, Verdict::Delivered, None),
            (520, Verdict::Outage, Some(Class::Outage)),
            (202, Verdict::Transient, Some(Class::Transient)),
            (404, Verdict::Rejected, Some(Class::Rejected)),
            (400, Verdict::Blocked, Some(Class::Blocked)),
        ] {
            assert_eq!(class(number, Some(verdict)), expected, "{number}");
        }
    }
}
