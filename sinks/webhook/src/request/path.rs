//! `request.path`: what follows the URL, and how a row's values stay text in it.

use std::fmt::Write;

use deltafan_core::shaping::{HIDDEN, Piece, Template, URL_COMPONENT, unshapeable};
use deltafan_core::{Failure, Message};
use percent_encoding::utf8_percent_encode;
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

/// Most HTTP servers take no longer request line.
const MAX_BYTES: usize = 8 << 10;

/// A template for a path, and perhaps a query.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct PathTemplate {
    /// What the slashes separate.
    segments: Vec<Template>,
    /// What the ampersands separate.
    parameters: Vec<Template>,
}

impl TryFrom<String> for PathTemplate {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (path, query) = text.split_once('?').unwrap_or((&text, ""));
        if path.contains("://") {
            return Err("write only what follows url, such as \"/invoices/{key.id}\"".into());
        }
        if text.contains(|letter: char| matches!(letter, '#' | '\\') || letter.is_control()) {
            return Err("it has a \"#\", a \"\\\" or a control character; percent-encode that".into());
        }
        if path.split('/').any(is_dot_segment) {
            return Err("it has a segment \".\" or \"..\"; shorten url instead".into());
        }
        let segments = path.strip_prefix('/').unwrap_or(path).split('/').filter(|_| !path.is_empty());
        let parameters = query.split('&').filter(|parameter| !parameter.is_empty());
        let parse = |text: &str| Template::try_from(text.to_owned());
        Ok(Self {
            segments: segments.map(parse).collect::<Result<_, _>>()?,
            parameters: parameters.map(parse).collect::<Result<_, _>>()?,
        })
    }
}

/// Clients, proxies and servers all resolve these, whether or not the dots are percent-encoded.
fn is_dot_segment(segment: &str) -> bool {
    segment.len() <= 6 && matches!(segment.to_ascii_lowercase().replace("%2e", ".").as_str(), "." | "..")
}

impl PathTemplate {
    pub(crate) fn templates(&self) -> impl Iterator<Item = &Template> {
        self.segments.iter().chain(&self.parameters)
    }

    pub(crate) fn constant_parameters(&self) -> impl Iterator<Item = &str> {
        self.parameters.iter().filter(|template| template.is_constant()).flat_map(Template::texts)
    }

    /// `base` with this path after its own, and this query after its own.
    pub(crate) fn append_to(&self, base: &Url, setting: &str, message: &Message) -> Result<Url, Failure> {
        let (path, parameters) = self.render(setting, message)?;
        let mut url = base.clone();
        if !path.is_empty() {
            url.set_path(&format!("{}{path}", base.path().trim_end_matches('/')));
        }
        if !parameters.is_empty() {
            url.set_query(Some(
                &Vec::from_iter(base.query().map(String::from).into_iter().chain(parameters)).join("&"),
            ));
        }
        if url.as_str().len() > MAX_BYTES {
            let (why, fix) = ("its values make the URL longer than 8 KiB", "send long values in the body");
            return Err(unshapeable(setting, &message.change, why, fix));
        }
        Ok(url)
    }

    /// The path and the query. A parameter that is the same for all messages may be a key, and is hidden.
    pub(crate) fn preview(&self, setting: &str, message: &Message) -> Result<String, Failure> {
        let (path, parameters) = self.render(setting, message)?;
        let shown = parameters.iter().zip(&self.parameters).map(|(text, template)| match text.split_once('=') {
            Some((name, _)) if template.is_constant() => format!("{name}={HIDDEN}"),
            _ => text.clone(),
        });
        Ok(if parameters.is_empty() { path } else { format!("{path}?{}", Vec::from_iter(shown).join("&")) })
    }

    fn render(&self, setting: &str, message: &Message) -> Result<(String, Vec<String>), Failure> {
        let mut path = String::new();
        for template in &self.segments {
            let segment = encode(template, setting, message)?;
            // Either would address the row's collection, or what is above that.
            if !template.is_constant() && (segment.is_empty() || is_dot_segment(&segment)) {
                let why = format!("{} is empty, \".\" or \"..\", which no path can hold", template.placeholders());
                return Err(unshapeable(
                    setting,
                    &message.change,
                    why,
                    "put that value in the query, or add text beside it",
                ));
            }
            path.extend(["/", &segment]);
        }
        let parameters = self.parameters.iter().map(|template| encode(template, setting, message));
        Ok((path, parameters.collect::<Result<_, _>>()?))
    }
}

fn encode(template: &Template, setting: &str, message: &Message) -> Result<String, Failure> {
    let mut encoded = String::new();
    for piece in template.pieces(setting, message) {
        match piece? {
            Piece::Text(text) => encoded.push_str(text),
            // Writing to a string cannot fail.
            value => write!(encoded, "{}", utf8_percent_encode(value.as_str(), URL_COMPONENT)).unwrap_or_default(),
        }
    }
    Ok(encoded)
}
