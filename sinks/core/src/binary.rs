//! Binary data sent as text.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The connector's `binary.handling.mode`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum BinaryMode {
    /// As bytes, so that no text is binary data.
    #[default]
    Bytes,
    /// As base64 text.
    Base64,
    /// As base64 text in the URL-safe alphabet.
    Base64UrlSafe,
    /// As hexadecimal text.
    Hex,
}

impl BinaryMode {
    /// The bytes that a binary column's text stands for, or `None` if this mode does not write such text.
    pub fn decode(self, text: &str) -> Option<Vec<u8>> {
        match self {
            Self::Bytes => None,
            Self::Base64 => STANDARD.decode(text).ok(),
            Self::Base64UrlSafe => URL_SAFE.decode(text).ok(),
            Self::Hex => hex::decode(text).ok(),
        }
    }

    /// The text that the connector writes for these bytes, if it writes text.
    pub fn encode(self, bytes: &[u8]) -> Option<String> {
        match self {
            Self::Bytes => None,
            Self::Base64 => Some(STANDARD.encode(bytes)),
            Self::Base64UrlSafe => Some(URL_SAFE.encode(bytes)),
            Self::Hex => Some(hex::encode(bytes)),
        }
    }
}
