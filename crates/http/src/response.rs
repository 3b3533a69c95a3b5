//! Reading a response without trusting it to be small, or to end.

use std::time::{Duration, SystemTime};

use reqwest::header::{DATE, HeaderMap, RETRY_AFTER};
use reqwest::{Response, StatusCode};

/// A body is read to its end so that the connection can be used again. Past this, a new one is cheaper.
const MAX_BODY_BYTES: usize = 64 * 1024;
const MAX_BODY_TIME: Duration = Duration::from_secs(1);
const MAX_DETAIL_BYTES: usize = 2 * 1024;
/// A mistaken header must not park a sink for days.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60 * 60);
/// Shorter texts, such as the path `/` or the header value `2`, occur everywhere and protect nothing.
const MIN_SECRET_BYTES: usize = 6;

/// A response, with as much of its body as came within the bounds.
pub struct BoundedResponse {
    /// The status code.
    pub status: StatusCode,
    /// The wait that a `Retry-After` header asks for, up to an hour.
    pub retry_after: Option<Duration>,
    /// The body, up to 64 KiB.
    pub body: Vec<u8>,
    /// Whether the body broke off or stalled.
    pub interrupted: bool,
}

impl BoundedResponse {
    /// Never fails: the status stands, whatever becomes of the body.
    pub async fn read(mut response: Response) -> Self {
        let retry_after = retry_after(response.headers(), SystemTime::now());
        let mut body = Vec::new();
        let reading = read_body(&mut response, &mut body, MAX_BODY_BYTES);
        let interrupted = !matches!(tokio::time::timeout(MAX_BODY_TIME, reading).await, Ok(Ok(())));
        Self { status: response.status(), retry_after, body, interrupted }
    }

    /// The start of the body for a dead letter, without any of `secrets` that it quotes.
    pub fn detail<'a>(&self, secrets: impl Iterator<Item = &'a str>) -> Option<String> {
        let mut text = String::from_utf8_lossy(&self.body).trim().to_owned();
        // Word by word, to catch a token that is quoted without its `Bearer`.
        for word in secrets.flat_map(|secret| secret.split([' ', '&'])).filter(|word| word.len() >= MIN_SECRET_BYTES) {
            text = text.replace(word, "***");
        }
        text.truncate(text.floor_char_boundary(MAX_DETAIL_BYTES));
        (!text.is_empty()).then_some(text)
    }
}

/// Adds the response's body to `body`, until that has `limit` bytes.
pub async fn read_body(response: &mut Response, body: &mut Vec<u8>, limit: usize) -> reqwest::Result<()> {
    while body.len() < limit
        && let Some(chunk) = response.chunk().await?
    {
        body.extend_from_slice(&chunk[..chunk.len().min(limit - body.len())]);
    }
    Ok(())
}

fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let text = |name| headers.get(name)?.to_str().ok();
    let date = |name| httpdate::parse_http_date(text(name)?).ok();
    let wait = match text(RETRY_AFTER)?.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        // The server's clock may differ from ours, so a date counts from its own `Date` where it gives one.
        Err(_) => date(RETRY_AFTER)?.duration_since(date(DATE).unwrap_or(now)).unwrap_or_default(),
    };
    Some(wait.min(MAX_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_read_as_seconds_or_as_a_date() {
        let now = httpdate::parse_http_date("Sun, 06 Nov 1994 08:49:00 GMT").unwrap();
        for (value, date, seconds) in [
            ("120", None, Some(120)),
            ("18446744073709551615", None, Some(3600)),
            ("Sun, 06 Nov 1994 08:49:37 GMT", None, Some(37)),
            ("Sun, 06 Nov 1994 08:49:37 GMT", Some("Sun, 06 Nov 1994 08:49:30 GMT"), Some(7)),
            ("Sun, 06 Nov 1994 08:00:00 GMT", None, Some(0)),
            ("-1", None, None),
            ("soon", None, None),
        ] {
            let mut headers = HeaderMap::from_iter([(RETRY_AFTER, value.parse().unwrap())]);
            headers.extend(date.map(|date| (DATE, date.parse().unwrap())));
            assert_eq!(retry_after(&headers, now), seconds.map(Duration::from_secs), "{value}");
        }
    }
}
