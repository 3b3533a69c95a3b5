//! Avro.

mod binary;
mod json_encoding;
mod translate;

use self::binary::Encoding;
pub use self::json_encoding::unwrap_unions;
use crate::Registered;
use crate::error::DecodeError;

pub struct AvroSchema {
    /// As the JSON converter would write it.
    pub connect: String,
    encoding: Encoding,
}

impl AvroSchema {
    pub fn new(registered: &Registered) -> Result<Self, DecodeError> {
        translate::translate(registered)
    }

    pub fn to_json(&self, bytes: &[u8]) -> Result<String, DecodeError> {
        self.encoding.to_json(bytes).ok_or_else(|| DecodeError::new("not valid Avro for its schema"))
    }
}
