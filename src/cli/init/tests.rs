use deltafan_debezium::Format;

use super::*;
use crate::connector::Definition;

const AVRO: &str = "value.converter=io.confluent.connect.avro.AvroConverter";

fn with_sinks(sinks: &[&str]) -> Result<ConfigWriter, ConfigError> {
    compose(&Overrides { sinks: sinks.iter().map(|&sink| sink.into()).collect(), ..Overrides::default() }, None)
}

fn from_connector(name: &str, definition: Definition) -> ConfigWriter {
    let live = Connector { name: name.into(), definition, written: Vec::new() };
    compose(&Overrides::default(), Some(&live)).unwrap()
}

fn from_settings(settings: &str) -> ConfigWriter {
    from_connector("shop", Definition::of(&format!("connector.class=PostgresConnector topic.prefix=db {settings}")))
}

fn variables(writer: &ConfigWriter) -> Vec<&str> {
    writer.variables.iter().map(|variable| variable.name.as_str()).collect()
}

#[test]
fn a_url_is_copied_only_if_it_holds_no_secret() {
    for url in ["postgres://app@db/shop?sslmode=require", "amqps://mq", "https://erp.example.com/hooks/v2/payments"] {
        let writer = with_sinks(&[url]).unwrap();
        assert!(writer.text.contains(url) && writer.variables.is_empty(), "{url}");
    }
    for url in [
        "postgres://app:hunter2@db/shop",
        "postgres://app:12/hunter2#@db/shop",
        "postgres://db/shop?password=hunter2",
        "amqp://app:hunter2@mq",
        "https://hunter2@erp.example.com",
        "https://erp.example.com/hook?key=hunter2",
        "https://chat.example.com/services/hunter2aaaabbbbcccc",
    ] {
        let writer = with_sinks(&[&format!("erp={url}")]).unwrap();
        assert!(!writer.text.contains("hunter2") && variables(&writer) == ["ERP_URL"], "{url}");
    }
}

#[test]
fn a_wrong_sink_is_refused_without_being_repeated() {
    for (sinks, expected) in [
        (&["mysql://app:hunter2@db"][..], "--sink takes postgres"),
        (&["host=db password=hunter2"], "--sink takes postgres"),
        (&["a]\nb=webhook"], "a sink's name may have only"),
        (&["postgres://db/${DB}"], "put it in the file afterwards"),
        (&["webhook", "https://a"], "two sinks are named webhook"),
        (&["postgres://db/shop?colour=red"], "would not load: sinks.replica: "),
    ] {
        let error = with_sinks(sinks).err().unwrap().to_string();
        assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn whatever_a_connector_holds_stays_text() {
    let odd = "a\"\"\"'''\\\n[admin]\r\u{0}\u{7f} $ {é}";
    let settings = [("connector.class", "PostgresConnector"), ("topic.prefix", odd), ("database.dbname", odd)];
    let writer = from_connector(odd, Definition::new(settings.map(|(key, value)| (key.into(), value.into())).into()));
    assert_eq!(writer.validate().unwrap().connector_settings.database.as_deref(), Some(odd));

    let mut writer = from_settings("");
    writer.table("kafka.properties");
    writer.set("client.id", "${HOME} $${HOME} ${");
    assert_eq!(writer.validate().unwrap().kafka.properties["client.id"].expose(), "${HOME} $${HOME} ${");
}

#[test]
fn a_setting_that_cannot_be_copied_is_named() {
    let writer = from_settings("decimal.handling.mode=${env:MODE} time.precision.mode=novel binary.handling.mode=HEX");
    let left_out = writer.warnings.iter().filter(|warning| warning.message.ends_with("was not copied"));
    assert_eq!(left_out.count(), 2);
    assert_eq!(writer.validate().unwrap().connector_settings.binary_mode, deltafan_core::BinaryMode::Hex);
}

#[test]
fn the_format_follows_from_the_converter_and_the_transformations() {
    let flat = "transforms=u transforms.u.type=io.debezium.transforms.ExtractNewRecordState";
    for (settings, format) in [
        ("", Format::Auto),
        ("value.converter=org.apache.kafka.connect.json.JsonConverter", Format::Json),
        (AVRO, Format::Avro),
        (flat, Format::Flattened),
        (&format!("{flat} transforms.u.predicate=some"), Format::Auto),
    ] {
        assert_eq!(from_settings(settings).validate().unwrap().connector_settings.format, format, "{settings}");
    }
}

#[test]
fn the_registry_is_copied_without_its_credentials() {
    for (settings, url, needed) in [
        ("schema.registry.url=http://a:8081,http://b:8081", "\"http://a:8081\"", &[][..]),
        ("apicurio.registry.url=http://a/apis/registry/v2", "\"http://a/apis/registry/v2\"", &[]),
        ("schema.registry.url=https://u:1,hunter2@a", "${SCHEMA_REGISTRY_URL}", &["SCHEMA_REGISTRY_URL"]),
        (
            "schema.registry.url=https://a value.converter.basic.auth.user.info=u:hunter2",
            "\"https://a\"",
            &["SCHEMA_REGISTRY_USERNAME", "SCHEMA_REGISTRY_PASSWORD"],
        ),
    ] {
        let writer = from_settings(&format!("{AVRO} database.password=hunter2 value.converter.{settings}"));
        assert!(writer.text.contains(url) && !writer.text.contains("hunter2"), "{}", writer.text);
        assert_eq!(variables(&writer), [needed, &["REPLICA_URL"]].concat());
    }
}
