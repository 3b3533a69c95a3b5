//! Writes JSON text, for values that are passed on without a tree in between.

use std::fmt::{Debug, Write};

use super::scanner;

pub fn push_json_string(out: &mut String, text: &str) {
    if scanner::plain_length(text.as_bytes()) == text.len() {
        out.extend(["\"", text, "\""]);
    } else {
        // A string always serializes.
        out.push_str(&serde_json::to_string(text).unwrap_or_default());
    }
}

/// JSON has no number for NaN and the infinities, so they are strings, spelled as Java does.
pub fn push_json_float(out: &mut String, number: impl Into<f64> + Debug + Copy) {
    match number.into() {
        f64::INFINITY => out.push_str("\"Infinity\""),
        f64::NEG_INFINITY => out.push_str("\"-Infinity\""),
        wide if wide.is_nan() => out.push_str("\"NaN\""),
        // Writing to a string cannot fail.
        _ => _ = write!(out, "{number:?}"),
    }
}

/// A JSON object in the making.
#[derive(Default)]
pub struct Object(String);

impl Object {
    /// Begins a member, and returns the text to which its value is to be appended.
    pub fn member(&mut self, name: &str) -> &mut String {
        self.0.push(if self.0.is_empty() { '{' } else { ',' });
        push_json_string(&mut self.0, name);
        self.0.push(':');
        &mut self.0
    }

    pub fn finish(self) -> String {
        if self.0.is_empty() { "{}".into() } else { self.0 + "}" }
    }
}
