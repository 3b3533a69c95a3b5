//! The types of sink. The configuration's loader, its JSON Schema and `deltafan init` learn of them only here.

use std::sync::{Arc, LazyLock};

use deltafan_core::{Destination, Failure, ReplicaSink, StreamSink};
use deltafan_debezium as debezium;
use deltafan_engine::selection::Rules;
use deltafan_postgres::PostgresSink;
use deltafan_rabbitmq::RabbitSink;
use deltafan_webhook::WebhookSink;
use figment::Figment;
use figment::providers::Serialized;
use figment::value::Value;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;

use crate::handler::{HandlerSink, Handlers};

const POSTGRES: &str = "postgres";

/// One entry for each type. The first is the one that `deltafan init` writes by default.
pub static SINK_TYPES: LazyLock<Vec<SinkType>> = LazyLock::new(|| {
    vec![
        SinkType::replica(POSTGRES, postgres).with_template(Template {
            aliases: &["postgresql"],
            schemes: &["postgres", "postgresql"],
            sink_name: "replica",
            example_url: "postgres://user:password@host:5432/database",
            purpose: "A replica. Tables that it lacks are created, and columns added as the source gains them.",
            ..Template::default()
        }),
        SinkType::stream("rabbitmq", |keys, _| RabbitSink::new(keys)).with_template(Template {
            schemes: &["amqp", "amqps"],
            sink_name: "rabbitmq",
            example_url: "amqp://user:password@host:5672",
            purpose: "Publishes each change under the routing key schema.table.op. One that no queue takes is a dead \
                      letter.",
            lines: &["exchange = <pipeline>", r##"queues = [{ name = <pipeline.sink>, bindings = ["#"] }]"##],
            ..Template::default()
        }),
        SinkType::stream("webhook", |keys, _| WebhookSink::new(keys)).with_template(Template {
            schemes: &["https", "http"],
            sink_name: "webhook",
            example_url: "https://example.com/hooks",
            purpose: "POSTs each change as JSON.",
            url_may_grant_access: true,
            lines: &[
                "# To sign the requests, with a key from `echo whsec_$(openssl rand -base64 32)`:",
                r#"# secret = "${<SINK>_SECRET}""#,
            ],
            ..Template::default()
        }),
        SinkType {
            has_format: false,
            calls_handler: true,
            ..SinkType::stream("handler", |keys, context| HandlerSink::new(context.sink, context.handlers, keys))
        },
    ]
});

fn postgres(keys: deltafan_postgres::Config, context: &Context<'_>) -> Result<PostgresSink, Failure> {
    let Context { pipeline, sink, connector, rules, .. } = context;
    let via_root = connector.publishes_via_root.as_ref().is_some_and(|it| it.trim().eq_ignore_ascii_case("true"));
    let is_selective = rules.filter.is_some() || rules.operations.is_some() || rules.changed.is_some();
    Ok(PostgresSink::new(pipeline, sink, keys)?.with_publishing_via_root(via_root).with_selected_changes(is_selective))
}

/// Makes the sink, whatever its type. It does not connect yet.
pub fn make_destination(context: &Context<'_>) -> Result<Destination, Failure> {
    let sink_type = find(context.r#type).ok_or_else(|| Failure::blocked("config", "there is no such type of sink"))?;
    (sink_type.make)(context)
}

/// For the commands that are PostgreSQL's own. `None` if the sink is of another type.
pub fn make_postgres(context: &Context<'_>) -> Result<Option<PostgresSink>, Failure> {
    (context.r#type == POSTGRES).then(|| postgres(context.typed_keys()?, context)).transpose()
}

pub fn find(name: &str) -> Option<&'static SinkType> {
    SINK_TYPES.iter().find(|sink_type| sink_type.name == name)
}

/// What a sink is made from.
pub struct Context<'a> {
    pub pipeline: &'a str,
    pub sink: &'a str,
    pub r#type: &'a str,
    /// The keys that only its type has, which have passed [`SinkType::check_keys`].
    pub keys: &'a Value,
    pub rules: &'a Rules,
    pub connector: &'a debezium::Settings,
    pub handlers: &'a Handlers,
}

impl Context<'_> {
    fn typed_keys<Keys: DeserializeOwned>(&self) -> Result<Keys, Failure> {
        // figment's message would quote the value.
        deserialize(self.keys).map_err(|_| Failure::blocked("config", "the keys do not suit the sink's type"))
    }
}

/// Strings pass for numbers and booleans, as a variable can give nothing else.
pub fn deserialize<Keys: DeserializeOwned>(table: &Value) -> Result<Keys, Box<figment::Error>> {
    Ok(Figment::from(Serialized::defaults(table)).extract_lossy()?)
}

type Constructor<Keys, S> = fn(Keys, &Context<'_>) -> Result<S, Failure>;
type Make = dyn Fn(&Context<'_>) -> Result<Destination, Failure> + Send + Sync;

pub struct SinkType {
    /// The value of `type`.
    pub name: &'static str,
    /// Whether it holds rows. Any other sink is a stream of messages.
    pub is_replica: bool,
    /// Whether `format` chooses what its messages look like.
    pub has_format: bool,
    /// Whether it calls the handler that the program has registered under the sink's name.
    pub calls_handler: bool,
    /// Describes the keys that only this type has.
    pub keys_schema: fn(&mut SchemaGenerator) -> Schema,
    pub check_keys: fn(&Value) -> Result<(), Box<figment::Error>>,
    /// Without one, `deltafan init` does not offer the type.
    pub template: Option<Template>,
    make: Box<Make>,
}

/// What `deltafan init` writes for a type of sink.
#[derive(Default)]
pub struct Template {
    /// Other names that `--sink` takes for the type.
    pub aliases: &'static [&'static str],
    /// The schemes of its URLs, the usual one first.
    pub schemes: &'static [&'static str],
    /// The sink's name, unless one is given.
    pub sink_name: &'static str,
    pub example_url: &'static str,
    pub purpose: &'static str,
    /// Whether a URL without a password can be a secret all the same.
    pub url_may_grant_access: bool,
    /// What follows `url`. `<pipeline>` and `<pipeline.sink>` become those names as TOML strings, and `<SINK>` the
    /// prefix of the sink's variables.
    pub lines: &'static [&'static str],
}

impl SinkType {
    fn stream<Keys, S>(name: &'static str, new: Constructor<Keys, S>) -> Self
    where
        Keys: DeserializeOwned + JsonSchema + 'static,
        S: StreamSink + 'static,
    {
        Self { has_format: true, ..Self::new(name, new, |sink| Destination::Stream(sink)) }
    }

    fn replica<Keys, S>(name: &'static str, new: Constructor<Keys, S>) -> Self
    where
        Keys: DeserializeOwned + JsonSchema + 'static,
        S: ReplicaSink + 'static,
    {
        Self { is_replica: true, ..Self::new(name, new, |sink| Destination::Replica(sink)) }
    }

    fn new<Keys, S: 'static>(name: &'static str, new: Constructor<Keys, S>, wrap: fn(Arc<S>) -> Destination) -> Self
    where
        Keys: DeserializeOwned + JsonSchema + 'static,
    {
        Self {
            name,
            is_replica: false,
            has_format: false,
            calls_handler: false,
            keys_schema: Keys::json_schema,
            check_keys: |keys| deserialize::<Keys>(keys).map(drop),
            template: None,
            make: Box::new(move |context| Ok(wrap(Arc::new(new(context.typed_keys()?, context)?)))),
        }
    }

    fn with_template(self, template: Template) -> Self {
        Self { template: Some(template), ..self }
    }
}
