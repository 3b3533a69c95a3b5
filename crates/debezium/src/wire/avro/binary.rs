//! Reads Avro's binary encoding straight into JSON, without a tree of values in between.

use std::fmt::Write;
use std::num::NonZero;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::json::writer::{push_json_float, push_json_string};

/// The most JSON for one value. An array of records repeats their names, so a few bytes can stand for a great deal.
const MAX_JSON_BYTES: usize = 128 << 20;

/// How a value is encoded: its Avro schema, without names, references or logical types.
#[derive(Clone, Debug)]
pub enum Encoding {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    String,
    Bytes,
    Fixed(usize),
    Enum(Vec<String>),
    Union(Vec<Self>),
    Array(Box<Self>),
    Map(Box<Self>),
    Record(Vec<(String, Self)>),
}

impl Encoding {
    /// The JSON form of the bytes, if they are exactly one value.
    pub fn to_json(&self, bytes: &[u8]) -> Option<String> {
        let mut transcoder = Transcoder { rest: bytes, json: String::with_capacity(bytes.len() + 1024) };
        transcoder.value(self)?;
        transcoder.rest.is_empty().then_some(transcoder.json)
    }
}

struct Transcoder<'a> {
    rest: &'a [u8],
    json: String,
}

impl Transcoder<'_> {
    fn value(&mut self, encoding: &Encoding) -> Option<()> {
        match encoding {
            Encoding::Null => self.json.push_str("null"),
            Encoding::Boolean => {
                let flag = *["false", "true"].get(usize::from(*self.rest.split_off_first()?))?;
                self.json.push_str(flag);
            }
            Encoding::Int => {
                let number = i32::try_from(self.long()?).ok()?;
                write!(self.json, "{number}").ok()?;
            }
            Encoding::Long => {
                let number = self.long()?;
                write!(self.json, "{number}").ok()?;
            }
            Encoding::Float => {
                self.array().map(f32::from_le_bytes).map(|number| push_json_float(&mut self.json, number))?
            }
            Encoding::Double => {
                self.array().map(f64::from_le_bytes).map(|number| push_json_float(&mut self.json, number))?
            }
            Encoding::String => self.string()?,
            Encoding::Bytes => self.count().and_then(|length| self.base64(length))?,
            Encoding::Fixed(length) => self.base64(*length)?,
            Encoding::Enum(symbols) => {
                let symbol = symbols.get(self.count()?)?;
                push_json_string(&mut self.json, symbol);
            }
            Encoding::Union(branches) => self.count().and_then(|index| self.value(branches.get(index)?))?,
            Encoding::Array(item) => self.blocks(['[', ']'], |this| this.value(item))?,
            Encoding::Map(value) => self.blocks(['{', '}'], |this| {
                this.string()?;
                this.json.push(':');
                this.value(value)
            })?,
            Encoding::Record(fields) => {
                self.json.push('{');
                for (index, (name, field)) in fields.iter().enumerate() {
                    self.json.extend((index > 0).then_some(','));
                    push_json_string(&mut self.json, name);
                    self.json.push(':');
                    self.value(field)?;
                }
                self.json.push('}');
            }
        }
        (self.json.len() <= MAX_JSON_BYTES).then_some(())
    }

    /// Each block begins with its count of items. A negative count is followed by the block's size in bytes.
    fn blocks(&mut self, [open, close]: [char; 2], item: impl Fn(&mut Self) -> Option<()>) -> Option<()> {
        self.json.push(open);
        let start = self.json.len();
        while let Some(count) = NonZero::new(self.long()?) {
            if count.is_negative() {
                self.count()?;
            }
            for _ in 0..count.get().unsigned_abs() {
                self.json.extend((self.json.len() > start).then_some(','));
                item(self)?;
            }
        }
        self.json.push(close);
        Some(())
    }

    fn string(&mut self) -> Option<()> {
        let length = self.count()?;
        let text = str::from_utf8(self.rest.split_off(..length)?).ok()?;
        push_json_string(&mut self.json, text);
        Some(())
    }

    fn base64(&mut self, length: usize) -> Option<()> {
        let bytes = self.rest.split_off(..length)?;
        self.json.push('"');
        STANDARD.encode_string(bytes, &mut self.json);
        self.json.push('"');
        Some(())
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.rest.split_off(..N)?.try_into().ok()
    }

    fn count(&mut self) -> Option<usize> {
        self.long()?.try_into().ok()
    }

    /// Seven bits to a byte, the lowest first, with the sign in the lowest of all.
    fn long(&mut self) -> Option<i64> {
        let mut bits = 0u128;
        for shift in (0..70).step_by(7) {
            let byte = *self.rest.split_off_first()?;
            bits |= u128::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                let bits = u64::try_from(bits).ok()?;
                return Some((bits >> 1).cast_signed() ^ -(bits & 1).cast_signed());
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The bytes are the examples of Avro's specification, and the edges of its rules.
    #[test]
    fn values_become_json() {
        let longs = || Encoding::Array(Box::new(Encoding::Long));
        let record = Encoding::Record(vec![("a".into(), Encoding::Long), ("b".into(), Encoding::String)]);
        let cases: [(Encoding, &[u8], &str); 12] = [
            (Encoding::Int, b"\x7f", "-64"),
            (Encoding::Long, b"\x80\x01", "64"),
            (Encoding::Long, b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01", "-9223372036854775808"),
            (record, b"\x36\x06f\"o", r#"{"a":27,"b":"f\"o"}"#),
            (longs(), b"\x04\x06\x36\x00", "[3,27]"),
            (longs(), b"\x01\x02\x06\x02\x36\x00", "[3,27]"),
            (Encoding::Map(Box::new(Encoding::Boolean)), b"\x04\x02a\x01\x02b\x00\x00", r#"{"a":true,"b":false}"#),
            (Encoding::Union(vec![Encoding::Null, Encoding::Bytes]), b"\x02\x02a", r#""YQ==""#),
            (Encoding::Enum(vec!["A".into(), "B".into()]), b"\x02", r#""B""#),
            (Encoding::Fixed(2), b"ab", r#""YWI=""#),
            (Encoding::Float, &0.1f32.to_le_bytes(), "0.1"),
            (Encoding::Double, &f64::NEG_INFINITY.to_le_bytes(), r#""-Infinity""#),
        ];
        for (encoding, bytes, json) in cases {
            assert_eq!(encoding.to_json(bytes).as_deref(), Some(json));
            assert_eq!(encoding.to_json(&bytes[..bytes.len() - 1]), None, "{json}, cut short");
            assert_eq!(encoding.to_json(&[bytes, b"\0"].concat()), None, "{json}, with a byte more");
        }
    }

    #[test]
    fn impossible_and_boundless_values_are_refused() {
        let named_null = Encoding::Record(vec![("n".repeat(1 << 20), Encoding::Null)]);
        let cases: [(Encoding, &[u8]); 7] = [
            (Encoding::Boolean, b"\x02"),
            (Encoding::Int, b"\x80\x80\x80\x80\x10"),
            (Encoding::Long, b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x03"),
            (Encoding::String, b"\x02\xff"),
            (Encoding::Bytes, b"\x01"),
            (Encoding::Union(vec![Encoding::Null]), b"\x02"),
            (Encoding::Array(Box::new(named_null)), b"\xfe\xff\xff\xff\xff\xff\xff\xff\xff\x01\x00"),
        ];
        for (index, (encoding, bytes)) in cases.into_iter().enumerate() {
            assert!(encoding.to_json(bytes).is_none(), "case {index}");
        }
    }
}
