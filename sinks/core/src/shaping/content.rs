//! The headers and the body of a message, which every stream sink shapes alike.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{HIDDEN, Template, check_for_transactions, unshapeable};
use crate::expression::Body;
use crate::{Failure, Message};

/// Most HTTP servers take no longer header.
const MAX_HEADER_BYTES: usize = 8 << 10;
const CONTENT_TYPE: &str = "content-type";

/// A template for a header's value.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "Template")]
#[schemars(with = "String")]
pub struct HeaderTemplate(Template);

impl TryFrom<Template> for HeaderTemplate {
    type Error = &'static str;

    fn try_from(template: Template) -> Result<Self, Self::Error> {
        if template.texts().any(breaks_a_header) {
            return Err("it holds a control character; remove line breaks from it");
        }
        Ok(Self(template))
    }
}

fn breaks_a_header(text: &str) -> bool {
    text.contains(|letter: char| letter.is_ascii_control() && letter != '\t')
}

/// How one operation's messages get their headers and bodies. The default leaves them as they are.
#[derive(Clone, Debug, Default)]
pub struct ContentShape {
    /// Each with its name and its setting's.
    headers: Vec<(Arc<str>, String, Template)>,
    body: Option<(String, Body)>,
}

/// A message's shaped headers and body.
#[derive(Clone)]
pub struct Content {
    /// The user's own. Their values have no control characters.
    pub headers: Vec<(Arc<str>, String)>,
    /// The media type of the body.
    pub content_type: String,
    /// `None` if there is to be no body.
    pub body: Option<Bytes>,
}

impl ContentShape {
    /// Puts the keys of the table that is named `table` over these.
    #[must_use]
    pub fn with(mut self, table: &str, headers: &BTreeMap<String, HeaderTemplate>, body: Option<&Body>) -> Self {
        for (name, HeaderTemplate(template)) in headers {
            self.headers.retain(|(other, ..)| !other.eq_ignore_ascii_case(name));
            self.headers.push((name.as_str().into(), format!("{table}.headers.{name}"), template.clone()));
        }
        Self { body: body.map(|body| (format!("{table}.body"), body.clone())).or(self.body), ..self }
    }

    /// Each header's name, and its setting's.
    pub fn header_names(&self) -> impl Iterator<Item = (&str, &str)> {
        self.headers.iter().map(|(name, setting, _)| (&**name, setting.as_str()))
    }

    /// The text that the user wrote in the headers, which may be confidential.
    pub fn header_texts(&self) -> impl Iterator<Item = &str> {
        self.headers.iter().flat_map(|(.., template)| template.texts())
    }

    /// Refuses what needs a single change, for a sink that sends transactions.
    pub fn check_for_transactions(&self) -> Result<(), Failure> {
        if let Some((setting, _)) = &self.body {
            let message = format!("{setting} is about one change, and a transaction's message has many");
            return Err(Failure::blocked("config", message).with_fix("remove it, or remove consistency"));
        }
        self.headers.iter().try_for_each(|(_, setting, template)| check_for_transactions(setting, template))
    }

    /// Shapes a message.
    pub fn apply(&self, message: &Message) -> Result<Content, Failure> {
        let (content_type, body) = match &self.body {
            Some((setting, body)) => {
                let json = body.render(message).map_err(|it| unshapeable(setting, &message.change, it.why, it.fix))?;
                ("application/json", json.map(Bytes::from))
            }
            None => (message.content_type(), Some(message.body.clone())),
        };
        let mut content = Content { headers: Vec::new(), content_type: content_type.into(), body };
        for (name, setting, template) in &self.headers {
            let value = header_value(setting, template, message)?;
            if name.eq_ignore_ascii_case(CONTENT_TYPE) {
                content.content_type = value;
            } else {
                content.headers.push((name.clone(), value));
            }
        }
        Ok(content)
    }

    /// The lines that show a message's content. A header that is the same for all messages may be a key, and is hidden.
    pub fn preview(&self, Content { headers, content_type, body }: &Content) -> Vec<String> {
        let is_hidden = |name: &str| {
            name.eq_ignore_ascii_case("authorization")
                || self.headers.iter().any(|(other, _, template)| **other == *name && template.is_constant())
        };
        let headers =
            headers.iter().map(|(name, value)| format!("{name}: {}", if is_hidden(name) { HIDDEN } else { value }));
        let body = body
            .iter()
            .flat_map(|body| [format!("{CONTENT_TYPE}: {content_type}"), String::from_utf8_lossy(body).into()]);
        headers.chain(body).collect()
    }
}

fn header_value(setting: &str, template: &Template, message: &Message) -> Result<String, Failure> {
    let value = template
        .pieces(setting, message)
        .try_fold(String::new(), |value, piece| Ok::<_, Failure>(value + piece?.as_str()))?;
    let why = match &value {
        value if breaks_a_header(value) => "has a control character, such as a line break",
        value if value.len() > MAX_HEADER_BYTES => "makes the header longer than 8 KiB",
        _ => return Ok(value),
    };
    let why = format_args!("the value of {} {why}", template.placeholders());
    Err(unshapeable(setting, &message.change, why, "send that column in the body instead"))
}
