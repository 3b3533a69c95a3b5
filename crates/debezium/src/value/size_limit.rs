//! Bounds the memory that a record takes once decoded.

use crate::error::DecodeError;

/// The bytes that values may still take. A few bytes of a record can stand for a decimal of 100,000 digits.
pub struct SizeLimit(usize);

impl SizeLimit {
    pub fn for_record() -> Self {
        Self(128 << 20)
    }

    /// A default stays in the schema cache, which counts only the schema's text.
    pub fn for_default(json: &str) -> Self {
        Self(256 + 32 * json.len())
    }

    pub fn consume(&mut self, bytes: usize) -> Result<(), DecodeError> {
        let exhausted = || DecodeError::new("the decoded row is larger than the limit of 128 MiB");
        self.0 = self.0.checked_sub(bytes).ok_or_else(exhausted)?;
        Ok(())
    }
}
