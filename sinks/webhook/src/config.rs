//! The keys of a sink with `type = "webhook"`.

use std::collections::BTreeMap;
use std::fmt;
use std::num::{NonZeroU32, NonZeroUsize};
use std::time::Duration;

use bytesize::ByteSize;
use deltafan_core::{BatchLimits, Failure, Secret, Tls};
use deltafan_http::{OAuth2, Timeouts};
use reqwest::StatusCode;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::value::SeqAccessDeserializer;
use serde::de::{self, Deserializer, SeqAccess, Visitor};

use crate::request::RequestKeys;

const LONGEST_BATCH_WAIT: Duration = Duration::from_secs(3600);
const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// A webhook sink's settings.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// Where changes are sent.
    pub url: Secret,
    /// The `whsec_` keys that sign each request: one, or several during a rotation. With none, nothing is signed.
    #[serde(default, deserialize_with = "one_or_more")]
    #[schemars(length(min = 1), extend("type" = ["array", "string"]))]
    pub secret: Vec<Secret>,
    /// Headers to add to each request.
    #[serde(default)]
    pub headers: BTreeMap<String, Secret>,
    /// The method, path, headers and body of a change's request.
    pub request: Option<RequestKeys>,
    /// Sends several messages in one request, as a JSON array.
    pub batch: Option<BatchKeys>,
    /// How long a request may take, connecting included.
    #[serde(default = "default_timeout", with = "humantime_serde")]
    #[schemars(with = "String")]
    pub timeout: Duration,
    /// How long connecting may take. By default 5 seconds, or half of `timeout` if that is less.
    #[serde(default, with = "humantime_serde")]
    #[schemars(with = "String")]
    pub connect_timeout: Option<Duration>,
    /// The most requests at one time.
    #[serde(default = "default_max_in_flight")]
    pub max_in_flight: NonZeroUsize,
    /// The most requests in one second.
    pub rate_limit: Option<NonZeroU32>,
    /// Statuses that this receiver means in a way of its own.
    #[serde(default)]
    pub statuses: BTreeMap<String, StatusClass>,
    /// Where to get a bearer token.
    pub oauth2: Option<OAuth2>,
    /// The URL of an HTTP proxy.
    pub proxy: Option<Secret>,
    /// A private certificate authority and a client certificate.
    #[serde(default)]
    pub tls: Tls,
}

/// The bounds of a batch.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct BatchKeys {
    /// The most messages. By default 500.
    pub size: NonZeroUsize,
    /// The largest body. A message that is larger goes alone. By default `"1MiB"`.
    #[schemars(with = "String", extend("type" = ["string", "integer"]))]
    pub bytes: ByteSize,
    /// How long a batch that is not full waits for more. By default it does not.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String")]
    pub wait: Duration,
}

impl Default for BatchKeys {
    fn default() -> Self {
        Self { size: const { NonZeroUsize::new(500).unwrap() }, bytes: ByteSize::mib(1), wait: Duration::ZERO }
    }
}

impl BatchKeys {
    pub(crate) fn limits(&self) -> Result<BatchLimits, Failure> {
        if self.bytes < ByteSize::b(100) {
            return Err(invalid("batch.bytes is too small for any message", "give it with its unit, such as \"1MiB\""));
        }
        if self.wait > LONGEST_BATCH_WAIT {
            return Err(invalid("batch.wait is longer than an hour", "give a duration such as \"200ms\""));
        }
        Ok(BatchLimits { bytes: usize::try_from(self.bytes.as_u64()).unwrap_or(usize::MAX), wait: self.wait })
    }
}

/// What a status means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum StatusClass {
    /// The receiver has the change.
    Delivered,
    /// The receiver is away.
    Outage,
    /// The change may succeed later.
    Transient,
    /// The change can never succeed.
    Rejected,
    /// An operator has to act.
    Blocked,
}

impl Config {
    pub(crate) fn timeouts(&self) -> Result<Timeouts, Failure> {
        if self.timeout.is_zero() {
            return Err(invalid("timeout is zero", "set it to a duration such as \"30s\""));
        }
        let connect = self.connect_timeout.unwrap_or(DEFAULT_CONNECT_TIMEOUT.min(self.timeout / 2));
        // Were the whole request to run out of time first, an unreachable host would look like a slow change.
        if connect.is_zero() || connect >= self.timeout {
            return Err(invalid("connect_timeout is not between zero and timeout", "change it, or leave it out"));
        }
        Ok(Timeouts { connect, request: self.timeout })
    }
}

/// Reads the table of statuses that is named `setting`.
pub(crate) fn status_classes(
    setting: &str,
    statuses: &BTreeMap<String, StatusClass>,
) -> Result<BTreeMap<StatusCode, StatusClass>, Failure> {
    let parse = |(key, &status_class): (&String, &StatusClass)| match key.parse::<StatusCode>() {
        Ok(status) if (200..600).contains(&status.as_u16()) => Ok((status, status_class)),
        _ => Err(invalid(
            format!("{setting}.{key} is not an HTTP status"),
            "use a number from 200 to 599, as in 409 = \"delivered\"",
        )),
    };
    statuses.iter().map(parse).collect()
}

/// A setting that cannot work.
pub(crate) fn invalid(problem: impl Into<String>, fix: impl Into<String>) -> Failure {
    Failure::blocked("config", problem).with_fix(fix)
}

fn default_timeout() -> Duration {
    Duration::from_secs(30)
}

fn default_max_in_flight() -> NonZeroUsize {
    const { NonZeroUsize::new(16).unwrap() }
}

fn one_or_more<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Secret>, D::Error> {
    struct Secrets;

    impl<'de> Visitor<'de> for Secrets {
        type Value = Vec<Secret>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a secret, or a list of at least one")
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
            Ok(vec![text.into()])
        }

        fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self::Value, A::Error> {
            let secrets = Vec::deserialize(SeqAccessDeserializer::new(list))?;
            if secrets.is_empty() { Err(de::Error::invalid_length(0, &self)) } else { Ok(secrets) }
        }
    }

    deserializer.deserialize_any(Secrets)
}
