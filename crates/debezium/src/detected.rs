//! The format in which a change was found, for `check` and `init` to name.

use std::fmt;

use crate::wire::Encoding;
use crate::wire::frame::Frame;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Detected {
    /// Of a tombstone, it is the key's.
    pub(crate) value: Encoding,
    key: Option<Encoding>,
    is_key_reduced: bool,
    pub(crate) is_flattened: bool,
}

impl Detected {
    pub(crate) fn of(value: Option<&Frame<'_>>, key: Option<&Frame<'_>>, is_flattened: bool) -> Self {
        Self {
            value: value.or(key).map_or(Encoding::Json, |frame| frame.encoding),
            key: key.map(|key| key.encoding),
            is_key_reduced: key.is_some_and(|key| key.is_reduced),
            is_flattened,
        }
    }
}

impl fmt::Display for Detected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in {}", if self.is_flattened { "flattened rows" } else { "envelopes" }, self.value)?;
        match self.key {
            Some(_) if self.is_key_reduced => f.write_str(", with keys of one value"),
            Some(key) if key != self.value => write!(f, ", with keys in {key}"),
            _ => Ok(()),
        }
    }
}
