//! Text that must stay out of logs.

use std::fmt;

use schemars::JsonSchema;
use serde::Deserialize;

/// A password, a token or a URL that may hold one. It has no `Display`, and its `Debug` shows nothing.
#[derive(Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(description = "A secret, best given as `${VAR}` or `${file:PATH}`.")]
pub struct Secret(String);

impl Secret {
    /// The text itself, for the client that needs it.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl<T: Into<String>> From<T> for Secret {
    fn from(text: T) -> Self {
        Self(text.into())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}
