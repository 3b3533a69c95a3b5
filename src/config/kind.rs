//! The types of sink.

use std::sync::Arc;

use deltafan_core::Destination::{self, Replica, Stream};
use deltafan_core::Failure;
use deltafan_debezium as debezium;
use deltafan_postgres::PostgresSink;
use deltafan_rabbitmq::RabbitSink;
use deltafan_webhook::WebhookSink;
use figment::value::Value;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;

use super::error::{Key, Problem, extract, field_names, one_of};
use super::rules::RuleKeys;
use super::sink::Common;
use crate::handler::{HandlerSink, Handlers};

/// A new type of sink needs only a line here, from which both the loader and the schema learn its keys.
pub fn kinds() -> Vec<Kind> {
    vec![
        Kind::new("postgres", |keys, at| {
            let via_root =
                at.connector.publishes_via_root.as_ref().is_some_and(|it| it.trim().eq_ignore_ascii_case("true"));
            let sink = PostgresSink::new(at.pipeline, at.name, keys)?;
            Ok(Replica(Arc::new(sink.with_publishing_via_root(via_root).with_selected_changes(at.is_selective))))
        }),
        Kind::new("rabbitmq", |keys, _| Ok(Stream(Arc::new(RabbitSink::new(keys)?)))),
        Kind::new("webhook", |keys, _| Ok(Stream(Arc::new(WebhookSink::new(keys)?)))),
        Kind::new("handler", |keys, at| Ok(Stream(Arc::new(HandlerSink::new(at.name, at.handlers, keys)?)))),
    ]
}

/// Where a sink stands in its pipeline.
pub struct Site<'a> {
    pub pipeline: &'a str,
    pub name: &'a str,
    pub key: &'a Key,
    pub handlers: &'a Handlers,
    pub connector: &'a debezium::Settings,
    /// Whether its rules pick among a table's changes.
    pub is_selective: bool,
}

/// The outer error is about one key, and the inner about what the sink makes of them all.
type Built = Result<Result<Destination, Failure>, Problem>;
type Build = dyn Fn(Value, &Site<'_>) -> Built;

pub struct Kind {
    pub name: &'static str,
    /// Describes the keys that only this type has.
    pub keys: fn(&mut SchemaGenerator) -> Schema,
    build: Box<Build>,
}

impl Kind {
    fn new<Keys: DeserializeOwned + JsonSchema + 'static>(
        name: &'static str,
        make: fn(Keys, &Site<'_>) -> Result<Destination, Failure>,
    ) -> Self {
        let build = move |keys, site: &Site<'_>| {
            let shared = [field_names::<Common>(), field_names::<RuleKeys>()].concat();
            Ok(make(extract(keys, site.key, &shared)?, site))
        };
        Self { name, keys: Keys::json_schema, build: Box::new(build) }
    }

    pub fn named(name: &str, key: &Key) -> Result<Self, Problem> {
        let names: Vec<_> = kinds().iter().map(|kind| kind.name).collect();
        kinds().into_iter().find(|kind| kind.name == name).ok_or_else(|| key.misnamed(one_of(name, &names)))
    }

    pub fn build(&self, keys: Value, site: &Site<'_>) -> Built {
        (self.build)(keys, site)
    }
}
