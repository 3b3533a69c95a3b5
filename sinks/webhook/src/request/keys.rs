//! The keys under a webhook's `request`.

use std::collections::BTreeMap;

use deltafan_core::Op;
use deltafan_core::expression::Body;
use deltafan_core::shaping::HeaderTemplate;
use reqwest::header::CONTENT_TYPE;
use schemars::JsonSchema;
use serde::Deserialize;

use super::path::PathTemplate;
use crate::StatusClass;
use crate::endpoint::header_name;

/// The request that a change makes, where that is not a POST of its message to `url`.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RequestKeys {
    /// By default `POST`.
    method: Option<Method>,
    /// A template that is appended to `url`, such as `/invoices/{key.id}`. It may have a query.
    path: Option<PathTemplate>,
    /// Templates, by the header's name.
    headers: Headers,
    /// A CEL expression, whose value is sent as JSON. `null` sends no body.
    body: Option<Body>,
    /// What differs for inserts.
    insert: Option<OperationKeys>,
    /// What differs for updates.
    update: Option<OperationKeys>,
    /// What differs for deletes.
    delete: Option<OperationKeys>,
    /// What differs for a snapshot's rows.
    snapshot: Option<OperationKeys>,
    /// What differs for truncates.
    truncate: Option<OperationKeys>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct OperationKeys {
    /// Replaces the request's method.
    pub method: Option<Method>,
    /// Replaces its path.
    pub path: Option<PathTemplate>,
    /// Adds to its headers.
    pub headers: Headers,
    /// Replaces its body.
    pub body: Option<Body>,
    /// Adds to the sink's `statuses`.
    pub statuses: BTreeMap<String, StatusClass>,
}

impl RequestKeys {
    /// Those that hold for every operation.
    pub(crate) fn common(&self) -> OperationKeys {
        let Self { method, path, headers, body, .. } = self.clone();
        OperationKeys { method, path, headers, body, statuses: BTreeMap::new() }
    }

    pub(crate) fn of(&self, op: Op) -> Option<&OperationKeys> {
        match op {
            Op::Insert => self.insert.as_ref(),
            Op::Update => self.update.as_ref(),
            Op::Delete => self.delete.as_ref(),
            Op::Snapshot => self.snapshot.as_ref(),
            Op::Truncate => self.truncate.as_ref(),
        }
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Method(pub reqwest::Method);

impl TryFrom<String> for Method {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        use reqwest::Method as Http;
        let mut methods = [Http::POST, Http::PUT, Http::PATCH, Http::DELETE, Http::GET].into_iter();
        let method = methods.find(|method| method.as_str().eq_ignore_ascii_case(name.trim()));
        method.map(Self).ok_or("expected \"POST\", \"PUT\", \"PATCH\", \"DELETE\" or \"GET\"")
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(try_from = "BTreeMap<String, HeaderTemplate>")]
#[schemars(with = "BTreeMap<String, HeaderTemplate>")]
pub struct Headers(pub BTreeMap<String, HeaderTemplate>);

impl TryFrom<BTreeMap<String, HeaderTemplate>> for Headers {
    type Error = String;

    fn try_from(headers: BTreeMap<String, HeaderTemplate>) -> Result<Self, String> {
        for name in headers.keys().filter(|name| CONTENT_TYPE != name.as_str()) {
            header_name(name).map_err(|failure| failure.to_string())?;
        }
        Ok(Self(headers))
    }
}
