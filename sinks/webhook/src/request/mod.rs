//! The request that a message makes.

mod keys;
mod path;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use deltafan_core::shaping::{Content, ContentShape, HIDDEN, check_for_transactions};
use deltafan_core::{Failure, Message, Op, TraceContext};
use reqwest::{Method, StatusCode};
use url::Url;

use self::keys::OperationKeys;
pub use self::keys::RequestKeys;
use self::path::PathTemplate;
use crate::config::{invalid, status_classes};
use crate::endpoint::Endpoint;
use crate::{Config, StatusClass};

/// A request, but for its signature and what all requests to the endpoint carry.
pub(crate) struct Request {
    pub head: Head,
    pub id: String,
    pub body: Option<Bytes>,
    pub trace: Option<Box<TraceContext>>,
}

/// What the messages of a batch must have in common.
#[derive(PartialEq)]
pub(crate) struct Head {
    pub method: Method,
    pub url: Url,
    pub headers: Vec<(Arc<str>, String)>,
    pub content_type: String,
    pub statuses: Arc<BTreeMap<StatusCode, StatusClass>>,
    pub is_replay: bool,
}

/// How messages become requests.
pub(crate) struct RequestShapes {
    common: Shape,
    overrides: Vec<(Op, Shape)>,
}

#[derive(Clone)]
struct Shape {
    method: Method,
    /// With its setting's name.
    path: Option<(String, PathTemplate)>,
    content: ContentShape,
    statuses: Arc<BTreeMap<StatusCode, StatusClass>>,
}

impl Shape {
    /// Puts the keys of the table that is named `table` over these.
    fn with(&self, table: &str, keys: &OperationKeys) -> Result<Self, Failure> {
        let mut statuses = BTreeMap::clone(&self.statuses);
        statuses.append(&mut status_classes(&format!("{table}.statuses"), &keys.statuses)?);
        Ok(Self {
            method: keys.method.as_ref().map_or(&self.method, |method| &method.0).clone(),
            path: keys.path.clone().map(|path| (format!("{table}.path"), path)).or_else(|| self.path.clone()),
            content: self.content.clone().with(table, &keys.headers.0, keys.body.as_ref()),
            statuses: Arc::new(statuses),
        })
    }
}

impl RequestShapes {
    pub fn new(config: &Config) -> Result<Self, Failure> {
        let statuses = Arc::new(status_classes("statuses", &config.statuses)?);
        let plain = Shape { method: Method::POST, path: None, content: ContentShape::default(), statuses };
        let keys = config.request.clone().unwrap_or_default();
        let common = plain.with("request", &keys.common())?;
        let of_op = |op| Some(common.with(&format!("request.{op}"), keys.of(op)?).map(|shape| (op, shape)));
        Ok(Self { overrides: Op::ALL.into_iter().filter_map(of_op).collect::<Result<_, _>>()?, common })
    }

    pub fn check_for_transactions(&self) -> Result<(), Failure> {
        if let Some((op, _)) = self.overrides.iter().find(|(op, _)| *op != Op::Snapshot) {
            let problem = format!("request.{op} is about one change, and a transaction's message has many");
            return Err(invalid(problem, "remove it, or remove consistency"));
        }
        if let Some((setting, path)) = &self.common.path {
            path.templates().try_for_each(|template| check_for_transactions(setting, template))?;
        }
        self.common.content.check_for_transactions()
    }

    /// Whether requests go to other addresses than the endpoint's own.
    pub fn has_paths(&self) -> bool {
        self.all().any(|shape| shape.path.is_some())
    }

    pub fn has_header(&self, name: &str) -> bool {
        self.all().flat_map(|shape| shape.content.header_names()).any(|(other, _)| other.eq_ignore_ascii_case(name))
    }

    /// The text that the user wrote in paths and headers, which an error page may quote back.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        let of_paths = self.all().flat_map(|shape| &shape.path).flat_map(|(_, path)| path.constant_parameters());
        of_paths.chain(self.all().flat_map(|shape| shape.content.header_texts()))
    }

    pub fn request(&self, base: &Url, message: &Message) -> Result<Request, Failure> {
        let shape = self.of(message);
        let url = match &shape.path {
            Some((setting, path)) => path.append_to(base, setting, message)?,
            None => base.clone(),
        };
        let Content { headers, content_type, body } = shape.content.apply(message)?;
        let (method, statuses) = (shape.method.clone(), shape.statuses.clone());
        let head = Head { method, url, headers, content_type, statuses, is_replay: message.replay };
        Ok(Request { head, id: message.id.clone(), body, trace: message.change.trace.clone() })
    }

    /// The request line, the user's headers and the body.
    pub fn preview(&self, endpoint: &Endpoint, message: &Message) -> Result<Vec<String>, Failure> {
        let shape = self.of(message);
        let path = shape.path.as_ref().map(|(setting, path)| path.preview(setting, message)).transpose()?;
        // The URL's own path may be what grants access.
        let base = if endpoint.url.path() == "/" { String::new() } else { format!("/{HIDDEN}") };
        let line = format!("{} {}{base}{}", shape.method, endpoint.origin, path.unwrap_or_default());
        let fixed = endpoint.headers.keys().map(|name| format!("{name}: {HIDDEN}"));
        let content = shape.content.preview(&shape.content.apply(message)?);
        Ok([line].into_iter().chain(fixed).chain(content).collect())
    }

    fn of(&self, message: &Message) -> &Shape {
        let found = self.overrides.iter().find(|(op, _)| *op == message.change.op && !message.is_transaction);
        found.map_or(&self.common, |(_, shape)| shape)
    }

    fn all(&self) -> impl Iterator<Item = &Shape> {
        self.overrides.iter().map(|(_, shape)| shape).chain([&self.common])
    }
}
