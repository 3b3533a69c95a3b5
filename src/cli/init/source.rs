//! The new configuration's `[kafka]`, `[source]` and `[schema_registry]`.

use deltafan_core::{Finding, List, Severity};

use super::Overrides;
use super::config_writer::{ConfigWriter, Variable};
use crate::config::{ConfigError, decoding_settings};
use crate::connector::{self, Connector, Coverage, Definition, signal_settings};

pub fn write(writer: &mut ConfigWriter, overrides: &Overrides, live: Option<&Connector>) -> Result<(), ConfigError> {
    let definition = live.map(|live| &live.definition);
    brokers(writer, &overrides.brokers, definition)?;
    writer.table("source");
    topics(writer, &overrides.topics, live);
    let Some(Connector { name, definition, .. }) = live else {
        if overrides.topics.is_empty() {
            writer.table("source.connector");
            writer.comment(
                "For `deltafan backfill`. These are the names in config/connector.json; put in your connector's.",
            );
            signal_settings("dbserver1").iter().take(2).for_each(|(key, value)| writer.set(key, value));
        }
        return Ok(());
    };
    format(writer, definition);
    writer.table("source.connector");
    writer
        .comment(&format!("Copied from the connector {name}. When you change one of them there, change it here too."));
    settings(writer, definition);
    let prefix = definition.get("topic.prefix").unwrap_or("dbserver1");
    if definition.signal_topics(prefix).is_err() {
        writer.comment("For `deltafan backfill`, give the connector these settings, and copy the first two here:");
        signal_settings(prefix).iter().for_each(|(key, value)| writer.comment(&format!("{key:?} = {value:?}")));
    }
    registry(writer, definition);
    writer.warnings.extend(connector::losses(definition));
    Ok(())
}

fn brokers(writer: &mut ConfigWriter, given: &[String], definition: Option<&Definition>) -> Result<(), ConfigError> {
    if given.iter().any(|broker| broker.trim().is_empty() || broker.trim().contains(['@', ' '])) {
        return Err(ConfigError::new("give --brokers as host:port; a login belongs in the file's [kafka.properties]"));
    }
    let connectors = definition.and_then(|definition| definition.get("producer.override.bootstrap.servers"));
    writer.table("kafka");
    writer.comment("TLS and SASL are set under [kafka.properties], by librdkafka's names.");
    match (given, connectors) {
        ([], None) => writer.line(r#"brokers = "${KAFKA_BROKERS:-localhost:9092}""#),
        ([], Some(brokers)) => writer.set("brokers", brokers),
        _ => writer.set("brokers", &given.join(",")),
    }
    writer.names_brokers = !given.is_empty() || connectors.is_some();
    if !writer.names_brokers && definition.is_some() {
        writer.warnings.push(Finding::warning(
            "Connect does not tell where Kafka is, so the file has localhost:9092",
            "if it is elsewhere, set KAFKA_BROKERS or edit kafka.brokers",
        ));
    }
    Ok(())
}

fn topics(writer: &mut ConfigWriter, given: &[String], live: Option<&Connector>) {
    writer.comment("Debezium names its topics prefix.schema.table, and * is a wildcard.");
    let (names, coverage) = match live {
        _ if !given.is_empty() => (given.iter().map(|name| name.trim().to_owned()).collect(), Coverage::Whole),
        Some(live) => live.topics(),
        None => {
            writer.comment("Put your connector's topic.prefix in place of dbserver1.");
            (vec!["dbserver1.public.*".to_owned()], Coverage::Whole)
        }
    };
    let gap = match coverage {
        Coverage::Whole => None,
        Coverage::SoFar(cause) => Some((cause, "has only those that it has written to so far")),
        Coverage::Guess(cause) => Some((cause, "is a guess")),
    };
    if let Some((cause, result)) = gap {
        let message =
            format!("the topics cannot be worked out from the connector's {cause}, so source.topics {result}");
        writer.comment(&format!("CHECK THIS: {message}."));
        writer.warnings.push(Finding::warning(message, "make source.topics cover every table's topic"));
    }
    writer.set_list("topics", &names);
    if let Some(live) = live {
        writer.warnings.extend(live.mismatches(&List(names).into()));
    }
}

fn format(writer: &mut ConfigWriter, definition: &Definition) {
    let converter = definition.get("value.converter").unwrap_or_default();
    // Under a predicate, some records keep their envelopes.
    if definition.transforms().any(|transform| transform.flattens() && transform.get("predicate").is_none()) {
        writer.set("format", "flattened");
    } else if converter.ends_with("AvroConverter") {
        writer.set("format", "avro");
    } else if converter.ends_with("JsonConverter") {
        writer.set("format", "json");
    }
    let as_warning = |finding| Finding { severity: Severity::Warning, ..finding };
    writer.warnings.extend(connector::unreadable(definition).into_iter().map(as_warning));
    if converter.ends_with("JsonConverter") && definition.is("value.converter.schemas.enable", "false") {
        writer.warnings.push(Finding::warning(
            "the connector sends no schemas, so a replica cannot create its tables, and other sinks get decimals and \
             times as Debezium encodes them",
            "set the connector's value.converter.schemas.enable=true, or see docs/formats.md",
        ));
    }
}

fn settings(writer: &mut ConfigWriter, definition: &Definition) {
    for (key, value) in definition.relevant().filter(|(_, value)| !value.trim().is_empty()) {
        let alone = Definition::new([(key.to_owned(), value.to_owned())].into());
        let why = match decoding_settings(&alone) {
            _ if definition.hides(key) => "is a reference that only the worker can resolve",
            Err(_) => "has a value that deltafan does not know",
            Ok(_) => {
                writer.set(key, value);
                continue;
            }
        };
        writer.warnings.push(Finding::warning(
            format!("the connector's {key} {why}, so it was not copied"),
            "add it to [source.connector] yourself",
        ));
    }
}

fn registry(writer: &mut ConfigWriter, definition: &Definition) {
    let has_registry = |side: &&str| {
        let classes = ["AvroConverter", "ProtobufConverter", "JsonSchemaConverter", "ExtJsonConverter"];
        definition.get(side).is_some_and(|class| classes.iter().any(|name| class.ends_with(name)))
    };
    let Some(converter) = ["value.converter", "key.converter"].into_iter().find(has_registry) else { return };
    let key = |name: &str| format!("{converter}.{name}");
    let has = |names: &[&str]| names.iter().any(|name| definition.settings().contains_key(&key(name)));
    let variable = |name: &str, meaning: &str, example| Variable {
        name: format!("SCHEMA_REGISTRY_{name}"),
        meaning: format!("the schema registry's {meaning}"),
        example,
    };

    // A comma may separate several servers, or be part of a password.
    let first = |urls: &str| if urls.contains('@') { urls } else { urls.split(',').next().unwrap_or(urls) }.to_owned();
    let confluent = definition.get(&key("schema.registry.url")).map(first);
    let apicurio = definition.get(&key("apicurio.registry.url")).map(String::from);
    let is_http = |url: &String| reqwest::Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
    writer.table("schema_registry");
    writer.set_url(confluent.or(apicurio).filter(is_http).as_deref(), variable("URL", "URL", "http://localhost:8081"));
    if has(&["basic.auth.user.info", "schema.registry.basic.auth.user.info", "apicurio.auth.password"]) {
        writer.set_variable("username", variable("USERNAME", "user", "user"));
        writer.set_variable("password", variable("PASSWORD", "password", "password"));
    } else if has(&["bearer.auth.token"]) {
        writer.set_variable("token", variable("TOKEN", "bearer token", "token"));
    }
}
