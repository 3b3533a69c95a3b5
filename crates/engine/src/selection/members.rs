//! Masks members of a JSON document, and leaves all else in it as it was written.

use std::fmt;

use deltafan_core::{Failure, Value};
use serde::Deserializer;
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::columns::rule_mismatch;
use super::{HashKey, Mask};

const MAX_DEPTH: usize = 64;

/// The mask of one member of a column.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberMask {
    pub column: String,
    /// Names with dots between them. It goes on in each item of an array.
    pub path: String,
    pub mask: Mask,
}

impl MemberMask {
    /// A text column may hold JSON too, and without a schema a JSON column looks like one.
    pub fn apply(&self, value: Value, key: Option<&HashKey>) -> Result<Value, Failure> {
        let masked = |json: &str| self.within(json, &self.path, key, 0).map(Into::into);
        match value {
            Value::Null | Value::Unchanged => Ok(value),
            Value::Json(json) => masked(&json).map(Value::Json),
            Value::Text(json) if is_json(&json) => masked(&json).map(Value::Text),
            _ => Err(self.mismatch()),
        }
    }

    fn within(&self, json: &str, path: &str, key: Option<&HashKey>, depth: usize) -> Result<String, Failure> {
        if let Ok(text) = serde_json::from_str::<String>(json) {
            // Applications do put one document into another as a string.
            let inner = is_json(&text).then(|| self.within(&text, path, key, depth + 1)).transpose()?;
            return Ok(inner.filter(|inner| *inner != text).map_or_else(|| json.into(), quoted));
        }
        if !json.trim_start().starts_with(['{', '[']) {
            return Ok(json.into());
        }
        let children = serde_json::Deserializer::from_str(json).deserialize_any(Children);
        let (mut masked, mut copied) = (String::with_capacity(json.len()), 0);
        for (name, child) in children.ok().filter(|_| depth < MAX_DEPTH).ok_or_else(|| self.mismatch())? {
            let replacement = match name.map(|name| path.strip_prefix(&name)) {
                None => self.within(child, path, key, depth + 1)?,
                Some(Some("")) => self.replace(child, key)?,
                Some(Some(rest)) if rest.starts_with('.') => self.within(child, &rest[1..], key, depth + 1)?,
                Some(_) => continue,
            };
            let start = child.as_ptr().addr() - json.as_ptr().addr();
            masked.extend([&json[copied..start], &replacement]);
            copied = start + child.len();
        }
        Ok(masked + &json[copied..])
    }

    /// A string or a number gives the same text as it would in a column of its own.
    fn replace(&self, json: &str, key: Option<&HashKey>) -> Result<String, Failure> {
        let value = match serde_json::from_str::<Option<String>>(json) {
            Ok(text) => text.map_or(Value::Null, Value::text),
            Err(_) => deltafan_core::Decimal::parse(json).map_or_else(|| Value::Json(json.into()), Value::Decimal),
        };
        Ok(if let Value::Text(text) = self.mask.apply(value, key)? { quoted(text.into()) } else { json.into() })
    }

    pub fn mismatch(&self) -> Failure {
        let Self { column, path, .. } = self;
        rule_mismatch(format!("a mask names the member {path:?} of {column:?}, which holds no JSON, or too deep a one"))
            .with_fix("mask the whole column")
    }
}

fn is_json(text: &str) -> bool {
    serde_json::from_str::<&RawValue>(text).is_ok()
}

fn quoted(text: String) -> String {
    serde_json::Value::from(text).to_string()
}

/// Reads an object's members with their names, repeats included, or an array's items.
struct Children;

impl<'a> Visitor<'a> for Children {
    type Value = Vec<(Option<String>, &'a str)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or an array")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        let members = std::iter::from_fn(|| object.next_entry::<String, &RawValue>().transpose());
        members.map(|member| member.map(|(name, value)| (Some(name), value.get()))).collect()
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut array: A) -> Result<Self::Value, A::Error> {
        let items = std::iter::from_fn(|| array.next_element::<&RawValue>().transpose());
        items.map(|item| item.map(|value| (None, value.get()))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masked(path: &str, json: &str) -> Result<Value, &'static str> {
        let mask = MemberMask { column: "details".into(), path: path.into(), mask: Mask::LastFour };
        mask.apply(Value::Json(json.into()), None).map_err(|failure| failure.code)
    }

    #[test]
    fn a_member_is_masked_however_it_is_written() {
        for (json, expected) in [
            (r#"{"a": 1.10, "card": {"pan": "4111111111111111"}}"#, r#"{"a": 1.10, "card": {"pan": "****1111"}}"#),
            (r#" {"card":{"p\u0061n":4111111111111111}} "#, r#" {"card":{"p\u0061n":"****1111"}} "#),
            (r#"{"card":{"pan":"11112222","pan":{"x":1}}}"#, r#"{"card":{"pan":"****2222","pan":"****"}}"#),
            (r#"[{"card":[{"pan":"11112222"},7,{"pan":null}]}]"#, r#"[{"card":[{"pan":"****2222"},7,{"pan":null}]}]"#),
            (
                r#"{"card.pan":"11112222","cardpan":"x","pan":"y"}"#,
                r#"{"card.pan":"****2222","cardpan":"x","pan":"y"}"#,
            ),
            (r#"{"card":"{\"pan\":\"11112222\"}"}"#, r#"{"card":"{\"pan\":\"****2222\"}"}"#),
            (r#"{"card":"none"}"#, r#"{"card":"none"}"#),
            ("7", "7"),
        ] {
            assert_eq!(masked("card.pan", json), Ok(Value::Json(expected.into())), "{json}");
        }
    }

    #[test]
    fn what_cannot_be_looked_into_is_not_let_through() {
        assert_eq!(masked("pan", &format!("{}{{\"pan\":1}}{}", "[".repeat(99), "]".repeat(99))), Err("column_rule"));
        let mask = MemberMask { column: "details".into(), path: "pan".into(), mask: Mask::Redact };
        for value in [Value::text(r#"{"pan": "4111"#), Value::Int(4111)] {
            assert_eq!(mask.apply(value, None).unwrap_err().code, "column_rule");
        }
    }
}
