//! Writes JSON text, for values that are passed on without a tree in between.

use super::scanner;

pub fn push_json_string(out: &mut String, text: &str) {
    if scanner::plain_length(text.as_bytes()) == text.len() {
        out.extend(["\"", text, "\""]);
    } else {
        // A string always serializes.
        out.push_str(&serde_json::to_string(text).unwrap_or_default());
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
