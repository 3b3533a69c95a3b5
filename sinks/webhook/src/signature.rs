//! Signatures by the Standard Webhooks specification.

use base64::prelude::{BASE64_STANDARD, Engine};
use deltafan_core::{Failure, Secret};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::config::invalid;

/// The shortest key that the specification allows.
const MIN_KEY_BYTES: usize = 24;

/// Signs with every configured key, so that a receiver may know any one of them.
pub(crate) struct Signer {
    keys: Vec<Key>,
}

struct Key {
    mac: Hmac<Sha256>,
    bytes: usize,
}

impl Signer {
    pub fn new(secrets: &[Secret]) -> Result<Self, Failure> {
        let keys = secrets.iter().enumerate().map(|(index, secret)| {
            Key::parse(secret).ok_or_else(|| {
                let key = if secrets.len() == 1 { "secret".to_owned() } else { format!("secret[{index}]") };
                invalid(
                    format!("{key} is not \"whsec_\" followed by base64"),
                    "make one with: echo \"whsec_$(openssl rand -base64 32)\"",
                )
            })
        });
        Ok(Self { keys: keys.collect::<Result<_, _>>()? })
    }

    pub fn has_keys(&self) -> bool {
        !self.keys.is_empty()
    }

    pub fn has_short_key(&self) -> bool {
        self.keys.iter().any(|key| key.bytes < MIN_KEY_BYTES)
    }

    /// The value of `webhook-signature`, unless there is no key.
    pub fn sign(&self, id: &str, timestamp: u64, body: &[u8]) -> Option<String> {
        let prefix = format!("{id}.{timestamp}.");
        let signatures = self.keys.iter().map(|key| {
            let tag = key.mac.clone().chain_update(&prefix).chain_update(body).finalize();
            format!("v1,{}", BASE64_STANDARD.encode(tag.into_bytes()))
        });
        signatures.reduce(|list, signature| list + " " + &signature)
    }
}

impl Key {
    fn parse(secret: &Secret) -> Option<Self> {
        let encoded = secret.expose().strip_prefix("whsec_")?;
        let key = BASE64_STANDARD.decode(encoded).ok().filter(|key| !key.is_empty())?;
        Some(Self { mac: Hmac::new_from_slice(&key).ok()?, bytes: key.len() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_published_vector_is_reproduced() {
        let signer = Signer::new(&["whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw".into()]).unwrap();
        let signature = signer.sign("msg_p5jXN8AQM9LWM0D4loKWxJek", 1_614_265_330, br#"{"test": 2432232314}"#);
        assert_eq!(signature.unwrap(), "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=");
    }
}
