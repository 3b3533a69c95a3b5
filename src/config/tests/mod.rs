mod examples;
mod reference;

use std::path::Path;

use super::*;
use crate::factory::{Factory, Loader};
use crate::handler::Handlers;

const BASE: &str = "name = 'payments'\n[kafka]\nbrokers = 'a:9092'\n[source]\ntopics = ['db.public.*']\n";
const ERP: &str = "[sinks.erp]\ntype = 'webhook'\nurl = 'https://erp.example.com/hook'\n";

fn factory(text: &str, variables: &[(&str, &str)]) -> Result<Factory, String> {
    let environment = Environment(variables.iter().map(|&(name, value)| (name.into(), value.into())).collect());
    Document::parse(Path::new("f.toml"), text, environment)
        .and_then(|document| Loader::new(document, Handlers::default()).load())
        .map_err(|error| error.to_string())
}

fn load(text: &str, variables: &[(&str, &str)]) -> Result<Config, String> {
    factory(text, variables).map(|factory| factory.config)
}

/// The error for more lines after those of a sound configuration, which end in `[sinks.erp]` at line 8.
fn error_for(more: &str) -> String {
    let make_sinks = |factory: Factory| {
        let made = factory.config.sinks.iter().try_for_each(|sink| factory.destination(sink).map(drop));
        made.map_err(|error| error.to_string())
    };
    factory(&format!("{BASE}{ERP}{more}"), &[]).and_then(make_sinks).unwrap_err()
}

#[test]
fn names_are_derived_from_the_pipelines() {
    let config = load(&format!("{BASE}{ERP}"), &[]).unwrap();
    assert_eq!((&*config.sinks[0].group, &*config.sinks[0].letter_topic), ("payments.erp", "payments.dead-letter"));
    let own = ["", ".index", ".resolved"].map(|suffix| format!("payments.dead-letter{suffix}"));
    assert!(config.subscription.own.iter().eq(&own));
}

#[test]
fn each_mistake_is_named_with_its_place_and_its_fix() {
    for (more, expected) in [
        ("tabels = []", "f.toml:9: sinks.erp.tabels: unknown key; did you mean \"tables\"?"),
        (
            "[sinks.erp.retry]\nmax_attemps = 3",
            "f.toml:10: sinks.erp.retry.max_attemps: unknown key; did you mean \"max_attempts\"?",
        ),
        ("[deadletter]", "f.toml:9: deadletter: unknown key; did you mean \"dead_letter\"?"),
        ("retry.max_attempts = 0", "f.toml:9: sinks.erp.retry.max_attempts: expected a whole number above 0"),
        ("retry.max_delay = 5", "f.toml:9: sinks.erp.retry.max_delay: expected a duration with its unit"),
        (
            "start = 'Latest'",
            "f.toml:9: sinks.erp.start: expected one of \"earliest\", \"latest\"; did you mean \"latest\"?",
        ),
        (
            "[sinks.db]\ntype = 'postgresql'",
            "f.toml:10: sinks.db.type: expected one of \"postgres\", \"rabbitmq\", \"webhook\", \"handler\"; did",
        ),
        ("[sinks.db]\ntype = 'postgres'", "f.toml:9: sinks.db.url: this key is required"),
        ("[sinks.Erp-2]", "f.toml:9: sinks.Erp-2: a sink's name may have only"),
        (
            "[sinks.q]\ntype = 'rabbitmq'\nurl = '${NONE}'\nexchang = 'x'",
            "f.toml:12: sinks.q.exchang: unknown key; did you mean \"exchange\"?",
        ),
        (
            "[sinks.q]\ntype = 'rabbitmq'\n[[sinks.q.queues]]\nnam = 'x'",
            "f.toml:12: sinks.q.queues.0.nam: unknown key; did you mean \"name\"?",
        ),
        ("secret = '${ERP_SECRET}'", "f.toml:9: sinks.erp.secret: the variable ERP_SECRET is not set"),
        (
            "[sinks.two]\ntype = 'webhook'\nurl = 'http://a'\ngroup_id = 'payments.erp'",
            "f.toml:12: sinks.two.group_id: sink \"erp\" has this group",
        ),
        (
            "[kafka.properties]\n'enable.auto.commit' = true",
            "f.toml:10: kafka.properties.\"enable.auto.commit\": remove it: an offset",
        ),
        (
            "[kafka.properties]\n'sasl.usename' = 'x'",
            "f.toml:10: kafka.properties.\"sasl.usename\": librdkafka has no such property; did you mean \"sasl.username\"?",
        ),
        ("start =\u{a0}'latest'", "f.toml:9: not valid TOML: the character U+00A0 is not a plain space or quote"),
        ("start = 'latest'\rbigints = 'string'", "f.toml:9: not valid TOML: its lines end in CR alone"),
        ("url = 'again'", "f.toml:9: not valid TOML: duplicate key"),
    ] {
        assert!(error_for(more).starts_with(expected), "{more}\ngave {}", error_for(more));
    }
}

#[test]
fn no_error_repeats_a_value() {
    for more in [
        "secret = 'hunter2'",
        "secret = \"hunter2",
        "secret = '${hunter2!}'",
        "max_in_flight = 'hunter2'",
        "timeout = 'hunter2'",
        "buffer = 'hunter2'",
        "start = 'hunter2'",
        "headers = 'hunter2'",
        "[sinks.db]\ntype = 'postgres'\nurl = 'hunter2'",
        "[kafka.properties]\n'security.protocol' = 'hunter2'",
    ] {
        assert!(!error_for(more).contains("hunter2"), "{}", error_for(more));
    }
}

#[test]
fn variables_override_keys_and_stay_text() {
    let variables = [
        ("DELTAFAN_KAFKA__BROKERS", "b:1, c:2"),
        ("DELTAFAN_KAFKA__PROPERTIES__SASL_PASSWORD", "007"),
        ("DELTAFAN_SINKS__ERP__RETRY__MAX_ATTEMPTS", "3"),
        ("DELTAFAN_SINKS__ERP__ENABLED", "false"),
        ("DELTAFAN_PORT", "tcp://10.0.0.1:9464"),
    ];
    let config = load(&format!("{BASE}{ERP}[kafka.properties]\nsasl.password = 'old'"), &variables).unwrap();
    assert_eq!(config.kafka.brokers, ["b:1", "c:2"]);
    assert_eq!(config.kafka.properties["sasl.password"].expose(), "007");
    assert_eq!((config.sinks[0].policy.retry.max_attempts.get(), config.sinks[0].enabled), (3, false));

    let error = load(&format!("{BASE}{ERP}"), &[("DELTAFAN_SINKS__ERP__ULR", "x")]).err().unwrap();
    assert_eq!(error, "the variable DELTAFAN_SINKS__ERP__ULR: sinks.erp.ulr: unknown key; did you mean \"url\"?");
}

#[test]
fn strings_expand_once_after_parsing() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "from a file\r\n").unwrap();
    let value = format!("${{A}}|${{B:-default}}|${{file:{}}}|$${{A}}|$5", file.path().display());
    let config = load(&format!("{BASE}[kafka.properties]\n'sasl.password' = '{value}'"), &[("A", "'\n${B}")]).unwrap();
    assert_eq!(config.kafka.properties["sasl.password"].expose(), "'\n${B}|default|from a file|${A}|$5");
    assert!(config.files.0.contains_key(file.path()));
}

#[test]
fn only_a_sink_in_use_needs_its_variables() {
    let factory =
        factory(&format!("{BASE}{ERP}[sinks.db]\ntype = 'postgres'\nurl = '${{NONE}}'\nenabled = false"), &[]).unwrap();
    assert!(
        factory.config.select(&[]).unwrap().iter().all(|sink| sink.name == "erp" && factory.destination(sink).is_ok())
    );
}

#[test]
fn a_sink_that_cannot_be_made_fails_only_where_it_is_used() {
    let factory = factory(&format!("{BASE}{ERP}timeout = '0s'"), &[]).unwrap();
    let error = factory.destination(&factory.config.sinks[0]).err().unwrap().to_string();
    assert!(error.starts_with("f.toml:6: sinks.erp: timeout is zero"), "{error}");
}

#[test]
fn a_schema_registry_that_cannot_be_used_fails_every_command() {
    let error = load(&format!("{BASE}[schema_registry]\nurl = 'ftp://a'"), &[]).err().unwrap();
    assert!(error.starts_with("f.toml:6: schema_registry: url is not an HTTP URL"), "{error}");
}

#[test]
fn a_sinks_own_file_changes_only_that_sink() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let text =
        format!("{BASE}{ERP}headers.x-key = '${{file:{}}}'\n{}", file.path().display(), ERP.replace("erp", "tax"));
    let config = load(&text, &[]).unwrap();
    let changed =
        || [&config.files, &config.sinks[0].files, &config.sinks[1].files].map(|files| files.reread() != *files);
    assert_eq!(changed(), [false, false, false]);
    std::fs::write(&file, "rotated").unwrap();
    assert_eq!(changed(), [false, true, false]);
}

#[test]
fn a_pasted_connector_definition_is_taken_as_it_is() {
    let connector =
        "[source.connector]\n'database.password' = '${vault:db}'\n'tasks.max' = 1\nbinary.handling.mode = 'hex'";
    assert_eq!(
        load(&format!("{BASE}{connector}"), &[]).unwrap().connector_settings.binary_mode,
        deltafan_core::BinaryMode::Hex
    );
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let text = format!("\u{feff}{BASE}{ERP}")
        .replace('\n', "\r\n")
        .replace("'webhook'", "'Webhook'")
        .replace("'a:9092'", "['a:9092']");
    let factory = factory(&text, &[]).unwrap();
    assert!(factory.config.kafka.brokers == ["a:9092"] && factory.destination(&factory.config.sinks[0]).is_ok());
}

#[test]
fn the_logs_topic_is_kept_apart_from_the_others() {
    let with_topic =
        |topic: &str| load(&format!("{BASE}{ERP}[log]\ntopic = '{topic}'").replace("*'", "*', 'db.x'"), &[]);
    assert!(with_topic("db.public.log").unwrap().subscription.own.contains("db.public.log"));
    assert_eq!(with_topic("${LOG_TOPIC:-}").unwrap().log.topic, None);
    for (topic, expected) in [
        ("db.x", "the pipeline reads this topic"),
        ("payments.dead-letter", "dead letters are kept in this topic"),
        ("payments.dead-letter.resolved", "dead letters are kept in this topic"),
        ("my log", "use from 1 to 200 letters"),
    ] {
        let error = with_topic(topic).err().unwrap();
        assert!(error.starts_with(&format!("f.toml:10: log.topic: {expected}")), "{error}");
    }
}

#[test]
fn a_setting_under_its_old_and_its_new_name_is_read_by_the_new() {
    let connector = "[source.connector]\n'database.server.name' = 'old'\n'topic.prefix' = 'new'";
    assert_eq!(
        load(&format!("{BASE}{connector}"), &[]).unwrap().connector_settings.topic_prefix.as_deref(),
        Some("new")
    );
}
