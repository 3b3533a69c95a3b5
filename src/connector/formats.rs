//! Settings under which a connector writes records that deltafan cannot read.

use deltafan_core::Finding;

use super::{DatabaseKind, Definition};

pub const CLOUD_EVENTS: &str = "CloudEventsConverter";
pub const APICURIO_AVRO: &str = "io.apicurio.registry.utils.converter.AvroConverter";

/// The converters that are known not to be read, by the end of their class.
const UNREAD: [&str; 2] = ["AWSKafkaAvroConverter", "SerdeBasedConverter"];
/// Those that write one plain value, which a key or an outbox event's payload may be.
const FOR_ONE_VALUE: [&str; 7] = [
    "StringConverter",
    "ShortConverter",
    "IntegerConverter",
    "LongConverter",
    "ByteArrayConverter",
    "BinaryDataConverter",
    "ByteBufferConverter",
];

/// A finding for each such setting.
pub fn unreadable(definition: &Definition) -> Vec<Finding> {
    let mut findings = Vec::from_iter(["key.converter", "value.converter"].map(|key| converter(definition, key)));
    if definition.database_kind() == Some(DatabaseKind::MongoDb) {
        let message = "the connector sends MongoDB's documents, which deltafan does not read";
        findings.push(Some(Finding::error(message, "use the connector of a relational database")));
    }
    // Under a predicate, the topics that are read may be spared.
    for transform in definition.transforms().filter(|transform| transform.get("predicate").is_none()) {
        let extracts = transform.get("type").is_some_and(|class| class.ends_with("ExtractField$Value"));
        // `after` is a flattened row.
        findings.push((extracts && transform.get("field") != Some("after")).then(|| {
            Finding::error(
                format!("the connector's transformation {} writes only a part of each change", transform.name),
                "read the topics of a connector without it",
            )
        }));
    }
    findings.into_iter().flatten().collect()
}

fn converter(definition: &Definition, key: &str) -> Option<Finding> {
    let class = definition.get(key)?;
    let is_all_outbox = definition.transforms().any(|it| it.routes_outbox() && it.get("predicate").is_none());
    let for_one_value = FOR_ONE_VALUE.iter().filter(|_| key == "value.converter" && !is_all_outbox);
    let is = |setting: &str, value| definition.is(&format!("{key}.{setting}"), value);
    let (what, fix) = if let Some(name) = UNREAD.iter().chain(for_one_value).find(|name| class.ends_with(*name)) {
        (*name, "use a converter for JSON, Avro or Protobuf".to_owned())
    } else if class.ends_with(CLOUD_EVENTS) && (is("serializer.type", "avro") || is("data.serializer.type", "avro")) {
        ("CloudEventsConverter with Avro", format!("set {key}.serializer.type and {key}.data.serializer.type to json"))
    } else if class.ends_with(CLOUD_EVENTS) && is("extension.attributes.enable", "false") {
        ("CloudEventsConverter without its extension attributes", format!("set {key}.extension.attributes.enable=true"))
    } else if class == APICURIO_AVRO && is("apicurio.registry.avro.encoding", "json") {
        ("Apicurio's with Avro's JSON encoding", format!("set {key}.apicurio.registry.avro.encoding=BINARY"))
    } else {
        return None;
    };
    Some(Finding::error(format!("the connector's {key} is {what}, whose records deltafan cannot read"), fix))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn messages(settings: &str) -> Vec<String> {
        let definition = Definition::of(&format!("connector.class=PostgresConnector {settings}"));
        unreadable(&definition).into_iter().map(|finding| finding.message).collect()
    }

    #[test]
    fn each_format_that_is_not_read_is_named() {
        for (settings, expected) in [
            ("value.converter=org.apache.kafka.connect.storage.StringConverter", "value.converter is StringConverter"),
            ("key.converter=AWSKafkaAvroConverter", "key.converter is AWSKafkaAvroConverter"),
            ("value.converter=CloudEventsConverter value.converter.data.serializer.type=AVRO", "with Avro"),
            ("value.converter=CloudEventsConverter value.converter.extension.attributes.enable=false", "without its"),
            (&format!("value.converter={APICURIO_AVRO} value.converter.apicurio.registry.avro.encoding=JSON"), "JSON"),
            ("connector.class=MongoDbConnector", "MongoDB's documents"),
            ("transforms=v transforms.v.type=ExtractField$Value transforms.v.field=before", "v writes only a part"),
        ] {
            let found = messages(settings);
            assert!(matches!(&found[..], [only] if only.contains(expected)), "{settings} gave {found:?}");
        }
    }

    #[test]
    fn those_that_are_read_pass() {
        for settings in [
            "value.converter=io.debezium.converters.CloudEventsConverter",
            "value.converter=io.apicurio.registry.utils.converter.ExtJsonConverter",
            &format!("value.converter={APICURIO_AVRO}"),
            "value.converter=io.confluent.connect.protobuf.ProtobufConverter key.converter=StringConverter",
            "transforms=k transforms.k.type=ExtractField$Key time.precision.mode=structured",
            "transforms=o transforms.o.type=io.debezium.transforms.outbox.EventRouter transforms.o.predicate=p",
            "transforms=o transforms.o.type=io.debezium.transforms.outbox.EventRouter value.converter=StringConverter",
            "transforms=a transforms.a.type=ExtractField$Value transforms.a.field=after",
        ] {
            assert_eq!(messages(settings), [""; 0], "{settings}");
        }
    }
}
