//! The text that stands in for a value. Receivers store it, so it must never change.

use std::borrow::Cow;
use std::fmt;

use deltafan_core::{Failure, Secret, Value};
use hmac::{Hmac, KeyInit, Mac};
use schemars::JsonSchema;
use serde::Deserialize;
use sha2::Sha256;

use super::columns::rule_mismatch;
use super::identity;

pub(super) const REDACTED: &str = "[redacted]";
/// Always as many, so that a value's length stays hidden too.
const STARS: &str = "****";
/// Of anything shorter, four characters would be the greater part.
const SHORTEST_WITH_A_TAIL: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mask {
    Redact,
    LastFour,
    /// The only one under which different values stay different.
    Hash,
}

/// The key of [`Mask::Hash`].
#[derive(Clone)]
pub struct HashKey(Hmac<Sha256>);

impl HashKey {
    /// With a key that can be guessed, so can every card number.
    pub const MIN_BYTES: usize = 16;

    /// It is `None` if the secret is too short.
    pub fn new(secret: &Secret) -> Option<Self> {
        let bytes = Some(secret.expose().as_bytes()).filter(|bytes| bytes.len() >= Self::MIN_BYTES)?;
        Hmac::new_from_slice(bytes).ok().map(Self)
    }
}

impl fmt::Debug for HashKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

impl Mask {
    /// Gives text for a value of any type. Where there is no value, there is nothing to hide.
    pub(super) fn apply(self, value: Value, key: Option<&HashKey>) -> Result<Value, Failure> {
        Ok(match (self, value) {
            (_, absent @ (Value::Null | Value::Unchanged)) => absent,
            (Self::Redact, _) => Value::text(REDACTED),
            (Self::LastFour, value) => Value::text(format!("{STARS}{}", tail(&characters(&value).unwrap_or_default()))),
            (Self::Hash, value) => {
                let key = key.ok_or_else(|| rule_mismatch("a hash has no key").with_fix("set the sink's hash_key"))?;
                Value::text(hex::encode(key.0.clone().chain_update(hashed_form(&value)).finalize().into_bytes()))
            }
        })
    }
}

/// The text of the types that card, account and phone numbers are kept in.
fn characters(value: &Value) -> Option<Cow<'_, str>> {
    match value {
        Value::Text(text) => Some(text.as_str().into()),
        Value::Int(number) => Some(number.to_string().into()),
        Value::Decimal(decimal) => Some(decimal.normalized().into()),
        _ => None,
    }
}

fn tail(text: &str) -> &str {
    // The padding of a `char(n)` must not make a short value pass for a long one.
    let text = text.trim();
    let from_end = |count: usize| text.char_indices().nth_back(count - 1);
    from_end(SHORTEST_WITH_A_TAIL).and(from_end(4)).map_or("", |(start, _)| &text[start..])
}

/// A number hashes as its digits, so that tables which keep it in different types can still be joined.
fn hashed_form(value: &Value) -> Vec<u8> {
    characters(value).map_or_else(|| identity(value), |text| text.into_owned().into_bytes())
}
