//! Amazon MSK's IAM login, whose token is a presigned URL for the action `kafka-cluster:Connect`.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use deltafan_core::{Failure, code};
use deltafan_kafka::{AccessToken, TokenProvider};
use hmac::{Hmac, KeyInit, Mac};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqsign::aws::{Credential, DefaultCredentialProvider};
use reqsign::{Context, ProvideCredential};
use sha2::{Digest, Sha256};

use super::{MECHANISM, Mistake};

const LIFETIME: Duration = Duration::from_secs(900);
const TIMEOUT: Duration = Duration::from_secs(30);
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub struct MskIam {
    region: String,
    context: Context,
    /// The environment, a profile, a web identity, a container's endpoint, and the instance's metadata.
    chain: DefaultCredentialProvider,
    has_had_credentials: AtomicBool,
}

impl MskIam {
    pub fn new(brokers: &[String]) -> Result<Self, Mistake> {
        let in_name = brokers.iter().find_map(|broker| region_of(broker)).map(String::from);
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let region = in_name.or_else(|| variable("AWS_REGION")).or_else(|| variable("AWS_DEFAULT_REGION"));
        Ok(Self {
            region: region
                .ok_or((MECHANISM[0], "the brokers' names do not tell their region; set AWS_REGION".into()))?,
            context: reqsign::default_context(),
            chain: DefaultCredentialProvider::new(),
            has_had_credentials: AtomicBool::new(false),
        })
    }
}

/// From a name such as `b-1.shop.abc123.c2.kafka.eu-west-1.amazonaws.com:9098`.
fn region_of(broker: &str) -> Option<&str> {
    broker.split_once(".amazonaws.com")?.0.rsplit('.').next()
}

#[async_trait]
impl TokenProvider for MskIam {
    async fn token(&self) -> Result<AccessToken, Failure> {
        // The chain's errors may quote what its endpoints answered, and it passes over those that fail.
        let found = tokio::time::timeout(TIMEOUT, self.chain.provide_credential(&self.context)).await;
        let Ok(Ok(Some(credential))) = found else {
            return Err(match self.has_had_credentials.load(Relaxed) {
                true => Failure::outage("aws_credentials", "the source of the AWS credentials no longer gives any")
                    .with_fix("check that it is up, and that the role still exists"),
                false => Failure::blocked(code::CREDENTIALS, "no AWS credentials were found").with_fix(
                    "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or give the pod, the task or the \
                     instance a role",
                ),
            });
        };
        self.has_had_credentials.store(true, Relaxed);
        let now = SystemTime::now();
        let expires_at = credential.expires_in.iter().map(|at| at.as_system_time()).fold(now + LIFETIME, Ord::min);
        let url = presigned_url(&credential, &self.region, now)?;
        Ok(AccessToken { value: URL_SAFE_NO_PAD.encode(url).into(), expires_at, extensions: Vec::new() })
    }
}

/// AWS's Signature Version 4. `reqsign` presigns only with an unsigned payload, and MSK wants the empty one signed.
fn presigned_url(credential: &Credential, region: &str, at: SystemTime) -> Result<String, Failure> {
    let time = humantime::format_rfc3339_seconds(at).to_string().replace(['-', ':'], "");
    let (host, day) = (format!("kafka.{region}.amazonaws.com"), time.split('T').next().unwrap_or_default());
    let scope = [day, region, "kafka-cluster", "aws4_request"];
    let (key_id, seconds) =
        (format!("{}/{}", credential.access_key_id, scope.join("/")), LIFETIME.as_secs().to_string());
    // In the order of their names, as they are signed.
    let parameters = [
        ("Action", Some("kafka-cluster:Connect")),
        ("X-Amz-Algorithm", Some("AWS4-HMAC-SHA256")),
        ("X-Amz-Credential", Some(&key_id)),
        ("X-Amz-Date", Some(&time)),
        ("X-Amz-Expires", Some(&seconds)),
        ("X-Amz-Security-Token", credential.session_token.as_deref()),
        ("X-Amz-SignedHeaders", Some("host")),
    ];
    let pairs = parameters
        .iter()
        .filter_map(|(name, value)| Some(format!("{name}={}", utf8_percent_encode((*value)?, RESERVED))));
    let (query, digest) = (Vec::from_iter(pairs).join("&"), |text: &str| hex::encode(Sha256::digest(text)));
    let request = format!("GET\n/\n{query}\nhost:{host}\n\nhost\n{}", digest(""));
    let to_sign = format!("AWS4-HMAC-SHA256\n{time}\n{}\n{}", scope.join("/"), digest(&request));

    let secret = format!("AWS4{}", credential.secret_access_key).into_bytes();
    let signature = scope.into_iter().chain([&*to_sign]).try_fold(secret, |key, text| {
        Hmac::<Sha256>::new_from_slice(&key).map(|mac| mac.chain_update(text).finalize().into_bytes().to_vec())
    });
    let signature = hex::encode(signature.map_err(|_| Failure::blocked("internal", "HMAC refused a key"))?);
    Ok(format!(
        "https://{host}/?{query}&X-Amz-Signature={signature}&User-Agent=deltafan%2F{}",
        env!("CARGO_PKG_VERSION")
    ))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use reqwest::Url;
    use serde::Deserialize;

    use super::*;

    #[derive(Deserialize)]
    struct Signed {
        access_key_id: String,
        secret_access_key: String,
        session_token: Option<String>,
        region: String,
        time: String,
        token: String,
    }

    fn without_agent(url: &str) -> (String, BTreeMap<String, String>) {
        let url = Url::parse(url).unwrap();
        let mut query: BTreeMap<_, _> = url.query_pairs().into_owned().collect();
        query.remove("User-Agent").unwrap();
        (url.join("/").unwrap().into(), query)
    }

    #[test]
    fn a_token_is_the_one_that_awss_own_signer_makes() {
        let file = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/msk-tokens.json");
        let all: Vec<Signed> = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
        assert!(all.iter().any(|signed| signed.session_token.is_some()));
        for Signed { access_key_id, secret_access_key, session_token, region, time, token } in all {
            let credential = Credential { access_key_id, secret_access_key, session_token, expires_in: None };
            let ours = presigned_url(&credential, &region, humantime::parse_rfc3339(&time).unwrap()).unwrap();
            let theirs = String::from_utf8(URL_SAFE_NO_PAD.decode(token).unwrap()).unwrap();
            assert_eq!(without_agent(&ours), without_agent(&theirs));
        }
    }

    #[test]
    fn the_region_is_in_a_brokers_name() {
        assert_eq!(region_of("b-1.shop.abc123.c2.kafka.eu-west-1.amazonaws.com:9098"), Some("eu-west-1"));
        assert_eq!(region_of("boot-x1.c3.kafka-serverless.cn-north-1.amazonaws.com.cn:9098"), Some("cn-north-1"));
        assert_eq!(region_of("kafka.internal:9098"), None);
    }
}
