//! The draft's `[sinks.NAME]` tables.

use std::collections::BTreeSet;

use super::draft::{Draft, Variable, quoted};
use crate::config::ConfigError;

#[derive(Clone, Copy)]
enum Kind {
    Postgres,
    RabbitMq,
    Webhook,
}

struct Sink<'a> {
    name: &'a str,
    kind: Kind,
    url: Option<&'a str>,
}

pub fn write_all(draft: &mut Draft, pipeline: &str, flags: &[String]) -> Result<(), ConfigError> {
    if flags.is_empty() {
        Sink::parse("postgres")?.write(draft, pipeline);
        draft.line("");
        draft.comment("More sinks: `deltafan init --stdout --sink rabbitmq --sink webhook` prints their tables.");
    }
    let mut names = BTreeSet::new();
    for flag in flags {
        let sink = Sink::parse(flag)?;
        if !names.insert(sink.name) {
            let name = sink.name;
            return Err(ConfigError::new(format!("two sinks are named {name}; give each its own, as --sink NAME=URL")));
        }
        sink.write(draft, pipeline);
    }
    Ok(())
}

impl<'a> Sink<'a> {
    /// No error repeats the flag, which may hold a password.
    fn parse(flag: &'a str) -> Result<Self, ConfigError> {
        let named = flag.split_once('=').filter(|(name, _)| !name.contains("://"));
        let target = named.map_or(flag, |(_, target)| target).trim();
        let scheme = target.split_once("://").map(|(scheme, _)| scheme);
        let (kind, usual_name) = match (scheme.unwrap_or(target).to_ascii_lowercase().as_str(), scheme) {
            ("postgres" | "postgresql", _) => (Kind::Postgres, "replica"),
            ("rabbitmq", None) | ("amqp" | "amqps", Some(_)) => (Kind::RabbitMq, "rabbitmq"),
            ("webhook", None) | ("http" | "https", Some(_)) => (Kind::Webhook, "webhook"),
            _ => {
                return Err(ConfigError::new(
                    "--sink takes postgres, rabbitmq, webhook, or a URL that begins with postgres://, amqp:// or \
                     https://, with NAME= in front if you like",
                ));
            }
        };
        let name = named.map_or(usual_name, |(name, _)| name);
        // It also becomes part of a table's header and of variables' names.
        crate::config::check_sink_name(name).map_err(|why| ConfigError::new(format!("--sink: {why}")))?;
        Ok(Self { name, kind, url: scheme.map(|_| target) })
    }

    fn write(&self, draft: &mut Draft, pipeline: &str) {
        let (kind, example, purpose) = match self.kind {
            Kind::Postgres => (
                "postgres",
                "postgres://user:password@host:5432/database",
                "A replica. Tables that it lacks are created, and columns added as the source gains them.",
            ),
            Kind::RabbitMq => (
                "rabbitmq",
                "amqp://user:password@host:5672",
                "Publishes each change under the routing key schema.table.op. One that no queue takes is a dead letter.",
            ),
            Kind::Webhook => ("webhook", "https://example.com/hooks", "POSTs each change as JSON."),
        };
        let prefix = self.name.to_ascii_uppercase();
        // A shell has no variables whose names begin with a digit.
        let prefix = if prefix.starts_with(|c: char| c.is_ascii_digit()) { format!("SINK_{prefix}") } else { prefix };
        draft.table(&format!("sinks.{}", self.name));
        draft.comment(purpose);
        draft.set("type", kind);
        let meaning = format!("the URL of the sink {}", self.name);
        if let (Kind::Webhook, Some(_)) = (self.kind, self.url) {
            draft.comment(&format!("Where knowing the URL is enough to call it, keep it in ${{{prefix}_URL}}."));
        }
        draft.set_url(self.url, Variable { name: format!("{prefix}_URL"), meaning, example });
        match self.kind {
            Kind::Postgres => {}
            Kind::RabbitMq => {
                draft.set("exchange", pipeline);
                let queue = quoted(&format!("{pipeline}.{}", self.name));
                draft.line(&format!("queues = [{{ name = {queue}, bindings = [\"#\"] }}]"));
            }
            Kind::Webhook => {
                draft.comment("To sign the requests, with a key from `echo whsec_$(openssl rand -base64 32)`:");
                draft.comment(&format!("secret = \"${{{prefix}_SECRET}}\""));
            }
        }
    }
}
