//! Settings under which a connector writes records that deltafan cannot read.

use deltafan_core::Finding;

use super::{DatabaseKind, Definition};

pub const CLOUD_EVENTS: &str = "CloudEventsConverter";
pub const APICURIO_AVRO: &str = "io.apicurio.registry.utils.converter.AvroConverter";

/// Of the unread ones, those that pass an outbox event's key or payload on as it is.
const READ_FOR_OUTBOX: [&str; 4] =
    ["StringConverter", "ByteArrayConverter", "BinaryDataConverter", "ByteBufferConverter"];

/// The converters that are known not to be read, by the end of their class.
const UNREAD: [&str; 11] = [
    "ProtobufConverter",
    "JsonSchemaConverter",
    "StringConverter",
    "ByteArrayConverter",
    "BinaryDataConverter",
    "ByteBufferConverter",
    "AWSKafkaAvroConverter",
    "ShortConverter",
    "IntegerConverter",
    "LongConverter",
    "SerdeBasedConverter",
];

/// The transformations that leave no change behind, by the end of their class, and what they leave.
const RESHAPING: [(&str, &str); 2] = [
    ("ExtractField$Key", "keys that do not name their column"),
    ("ExtractField$Value", "values that are only a part of a change"),
];

/// A finding for each such setting.
pub fn unreadable(definition: &Definition) -> Vec<Finding> {
    let mut findings = Vec::from_iter(["key.converter", "value.converter"].map(|key| converter(definition, key)));
    if definition.database_kind() == Some(DatabaseKind::MongoDb) {
        let message = "the connector sends MongoDB's documents, which would be dead letters";
        findings.push(Some(Finding::error(message, "use the connector of a relational database")));
    }
    if definition.is("time.precision.mode", "structured") {
        let message = "the connector's time.precision.mode is structured, whose times would be dead letters";
        findings.push(Some(Finding::error(message, "set it to isostring")));
    }
    // Under a predicate, the topics that are read may be spared.
    for transform in definition.transforms().filter(|transform| transform.get("predicate").is_none()) {
        let class = transform.get("type").unwrap_or_default();
        // That leaves a flattened row.
        if class.ends_with("ExtractField$Value") && transform.get("field") == Some("after") {
            continue;
        }
        findings.push(RESHAPING.iter().find(|(name, _)| class.ends_with(name)).map(|(_, result)| {
            Finding::error(
                format!(
                    "the connector's transformation {} writes {result}, which would be dead letters",
                    transform.name
                ),
                "read the topics of a connector without it",
            )
        }));
    }
    findings.into_iter().flatten().collect()
}

fn converter(definition: &Definition, key: &str) -> Option<Finding> {
    let class = definition.get(key)?;
    let is_all_outbox = definition.transforms().any(|it| it.routes_outbox() && it.get("predicate").is_none());
    if is_all_outbox && READ_FOR_OUTBOX.iter().any(|name| class.ends_with(name)) {
        return None;
    }
    let is = |setting: &str, value| definition.is(&format!("{key}.{setting}"), value);
    let (what, fix) = if let Some(name) = UNREAD.iter().find(|name| class.ends_with(*name)) {
        (*name, "use JsonConverter or AvroConverter".to_owned())
    } else if class.ends_with(CLOUD_EVENTS) && (is("serializer.type", "avro") || is("data.serializer.type", "avro")) {
        ("CloudEventsConverter with Avro", format!("set {key}.serializer.type and {key}.data.serializer.type to json"))
    } else if class.ends_with(CLOUD_EVENTS) && is("extension.attributes.enable", "false") {
        ("CloudEventsConverter without its extension attributes", format!("set {key}.extension.attributes.enable=true"))
    } else if class == APICURIO_AVRO
        && !(is("apicurio.registry.as-confluent", "true") && is("apicurio.registry.headers.enabled", "false"))
    {
        let fix =
            format!("set {key}.apicurio.registry.as-confluent=true and {key}.apicurio.registry.headers.enabled=false");
        if !is("apicurio.registry.headers.enabled", "true") {
            let message =
                format!("the connector's {key} is Apicurio's, whose ids deltafan cannot read before version 3");
            return Some(Finding::warning(message, fix));
        }
        ("Apicurio's, with its ids in headers", fix)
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
            ("value.converter=io.confluent.connect.protobuf.ProtobufConverter", "is ProtobufConverter"),
            ("key.converter=org.apache.kafka.connect.storage.StringConverter", "key.converter is StringConverter"),
            ("value.converter=CloudEventsConverter value.converter.data.serializer.type=AVRO", "with Avro"),
            ("value.converter=CloudEventsConverter value.converter.extension.attributes.enable=false", "without its"),
            (&format!("value.converter={APICURIO_AVRO}"), "is Apicurio's"),
            ("connector.class=MongoDbConnector", "MongoDB's documents"),
            ("time.precision.mode=structured", "is structured"),
            ("transforms=k transforms.k.type=org.apache.kafka.connect.transforms.ExtractField$Key", "k writes keys"),
        ] {
            let found = messages(settings);
            assert!(matches!(&found[..], [only] if only.contains(expected)), "{settings} gave {found:?}");
        }
    }

    #[test]
    fn those_that_are_read_pass() {
        let apicurio = "value.converter.apicurio.registry";
        for settings in [
            "value.converter=io.debezium.converters.CloudEventsConverter",
            "value.converter=io.apicurio.registry.utils.converter.ExtJsonConverter",
            &format!("value.converter={APICURIO_AVRO} {apicurio}.as-confluent=true {apicurio}.headers.enabled=false"),
            "transforms=o transforms.o.type=io.debezium.transforms.outbox.EventRouter transforms.o.predicate=p",
            "transforms=o transforms.o.type=io.debezium.transforms.outbox.EventRouter key.converter=StringConverter",
            "transforms=a transforms.a.type=ExtractField$Value transforms.a.field=after",
        ] {
            assert_eq!(messages(settings), [""; 0], "{settings}");
        }
    }
}
