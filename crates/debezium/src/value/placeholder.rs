//! What Debezium writes in place of an unchanged TOAST value (a large value that an update did not touch).

use deltafan_core::Kind;
use md5::{Digest, Md5};

use super::codec::Codec;
use crate::json::datum::Datum;
use crate::settings::Settings;

const DEFAULT: &str = "__debezium_unavailable_value";

/// The placeholder in each of its forms. The column's type decides which one is used, and some have none.
pub struct Placeholder {
    text: String,
    bytes: Vec<u8>,
    /// For a binary column that is sent as text.
    encoded: Option<String>,
    /// For an array of UUIDs.
    uuid: String,
}

impl Placeholder {
    pub fn new(settings: &Settings) -> Self {
        let setting = settings.placeholder.as_deref().unwrap_or(DEFAULT);
        let bytes = setting.strip_prefix("hex:").and_then(|digits| hex::decode(digits).ok());
        let bytes = bytes.unwrap_or_else(|| setting.into());
        Self {
            text: String::from_utf8_lossy(&bytes).into_owned(),
            encoded: settings.binary_mode.encode(&bytes),
            uuid: name_based_uuid(&bytes),
            bytes,
        }
    }

    pub fn matches(&self, codec: &Codec, datum: &Datum<'_>) -> bool {
        match codec {
            Codec::Text(_) => {
                self.is_text(datum) || matches!(datum, Datum::Text(text) if Some(&**text) == self.encoded.as_deref())
            }
            Codec::Json => self.is_text(datum) || self.is_hstore_as_json(datum),
            Codec::Bytes => self.is_bytes(datum),
            Codec::Map => self.is_hstore(datum),
            Codec::Array(item) if matches!(**item, Codec::Hinted(_)) => self.is_any_form(datum),
            Codec::Array(item) if self.is_short(datum) => match datum.items().as_deref() {
                Ok([only]) if **item == Codec::Text(Kind::Uuid) => only.text().is_ok_and(|text| text == self.uuid),
                Ok([only]) if self.matches(item, only) => true,
                Ok(items) => matches!(**item, Codec::Int32 | Codec::Int64 | Codec::Date) && self.is_byte_list(items),
                Err(_) => false,
            },
            Codec::Untyped | Codec::Hinted(_) => self.is_any_form(datum),
            _ => false,
        }
    }

    /// Without a schema, only the value says which form it could be.
    fn is_any_form(&self, datum: &Datum<'_>) -> bool {
        let is_scalar = |datum| {
            [Codec::Text(Kind::Text), Codec::Json, Codec::Bytes, Codec::Map]
                .iter()
                .any(|codec| self.matches(codec, datum))
        };
        match datum {
            _ if !self.is_short(datum) => false,
            Datum::List(_) => datum.items().is_ok_and(|items| match items.as_slice() {
                [only] if !matches!(only, Datum::List(_)) && self.is_any_form(only) => true,
                [Datum::Text(only)] => *only == self.uuid,
                items => self.is_byte_list(items),
            }),
            _ => is_scalar(datum),
        }
    }

    fn is_text(&self, datum: &Datum<'_>) -> bool {
        matches!(datum, Datum::Text(text) if *text == self.text)
    }

    fn is_bytes(&self, datum: &Datum<'_>) -> bool {
        self.is_short(datum) && datum.bytes().is_ok_and(|bytes| bytes == self.bytes)
    }

    /// Java's bytes are signed.
    fn is_byte_list(&self, items: &[Datum<'_>]) -> bool {
        items.iter().map(|item| item.int::<i8>().ok()).eq(self.bytes.iter().map(|byte| Some(byte.cast_signed())))
    }

    fn is_hstore(&self, datum: &Datum<'_>) -> bool {
        self.is_short(datum)
            && matches!(datum.entries().as_deref(), Ok([(key, value)]) if self.is_text(key) && self.is_text(value))
    }

    fn is_hstore_as_json(&self, datum: &Datum<'_>) -> bool {
        matches!(datum, Datum::Text(json) if json.starts_with('{') && self.is_hstore(&Datum::Object(json)))
    }

    /// Spares a large value from being read twice.
    fn is_short(&self, datum: &Datum<'_>) -> bool {
        let length = match datum {
            Datum::Text(text) => text.len(),
            Datum::Object(json) | Datum::List(json) => json.len(),
            _ => return false,
        };
        length <= 64 + 16 * self.bytes.len()
    }
}

/// Java's `UUID.nameUUIDFromBytes`: version 3, without a namespace.
fn name_based_uuid(name: &[u8]) -> String {
    let mut bytes: [u8; 16] = Md5::digest(name).into();
    bytes[6] = bytes[6] & 0x0f | 0x30;
    bytes[8] = bytes[8] & 0x3f | 0x80;
    [0..4, 4..6, 6..8, 8..10, 10..16].map(|group| hex::encode(&bytes[group])).join("-")
}
