//! Whether `[source.connector]` tells the truth about the connector.

use std::collections::BTreeSet;

use deltafan_core::Finding;
use deltafan_debezium::added_fields;

use super::{DatabaseKind, Definition};

/// Where `[source.connector]` leaves one of these out, decoding assumes Debezium's default.
const ASSUMED: [(&str, Option<&str>); 14] = [
    ("binary.handling.mode", Some("bytes")),
    ("decimal.handling.mode", Some("precise")),
    ("time.precision.mode", Some("adaptive")),
    ("unavailable.value.placeholder", Some("__debezium_unavailable_value")),
    ("field.name.adjustment.mode", Some("none")),
    ("message.key.columns", Some("")),
    ("key.converter.apicurio.registry.use-id", Some("")),
    ("key.converter.apicurio.registry.as-confluent", Some("false")),
    ("key.converter.apicurio.registry.id-handler", Some("")),
    ("value.converter.apicurio.registry.use-id", Some("")),
    ("value.converter.apicurio.registry.as-confluent", Some("false")),
    ("value.converter.apicurio.registry.id-handler", Some("")),
    ("topic.delimiter", Some(".")),
    ("topic.transaction", Some("transaction")),
];

/// Of these nothing is assumed, so only one that is given can be wrong.
const OPTIONAL: [(&str, Option<&str>); 10] = [
    ("connector.class", None),
    ("key.converter", None),
    ("topic.prefix", None),
    ("database.dbname", None),
    ("provide.transaction.metadata", Some("false")),
    ("publication.name", Some("dbz_publication")),
    ("publish.via.partition.root", Some("false")),
    ("skipped.operations", Some("t")),
    ("signal.kafka.topic", Some("")),
    ("notification.sink.topic.name", Some("")),
];

pub(super) fn keys() -> impl Iterator<Item = &'static str> {
    ASSUMED.into_iter().chain(OPTIONAL).map(|(key, _)| key)
}

/// A warning for each setting that is read from `stated` and is otherwise in `live`.
pub fn disagreements(stated: &Definition, live: &Definition) -> Vec<Finding> {
    let given = OPTIONAL.into_iter().filter(|(key, _)| stated.get(key).is_some());
    let disagreement = |(key, default): (&str, Option<&'static str>)| {
        let default = match (key, live.database_kind()) {
            ("time.precision.mode", Some(DatabaseKind::MySql)) => Some("adaptive_time_microseconds"),
            _ => default,
        };
        let (ours, theirs) = (stated.get(key).or(default)?, live.get(key).or(default)?);
        let verb = if stated.get(key).is_some() { "says" } else { "lacks it, which means" };
        (!live.hides(key) && meaning(key, ours) != meaning(key, theirs)).then(|| {
            Finding::warning(
                format!("the connector's {key} is {theirs:?}, but [source.connector] {verb} {ours:?}"),
                format!("write {key:?} = {theirs:?} in [source.connector], or records may be misread"),
            )
        })
    };
    let mut findings: Vec<_> = ASSUMED.into_iter().chain(given).filter_map(disagreement).collect();

    let fields = added_fields(stated.settings());
    if !fields.is_empty() && fields != added_fields(live.settings()) {
        findings.push(Finding::warning(
            "the connector adds other fields to its rows than [source.connector] says, and they would pass for columns",
            "copy its transforms.*.add.fields and add.fields.prefix to [source.connector]",
        ));
    }
    findings
}

/// The same for all ways of writing one value.
fn meaning(key: &str, value: &str) -> BTreeSet<String> {
    match key {
        "connector.class" | "key.converter" => {
            value.rsplit('.').take(1).map(|name| name.trim_end_matches("Connector").into()).collect()
        }
        "skipped.operations" => value.split(',').map(|code| code.trim().to_lowercase()).collect(),
        _ if key.ends_with(".mode")
            || ["provide.transaction.metadata", "publish.via.partition.root"].contains(&key) =>
        {
            [value.to_lowercase()].into()
        }
        _ => [value.to_owned()].into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_difference_in_meaning_is_reported() {
        for (stated, live, expected) in [
            ("", "topic.prefix=db skipped.operations=none decimal.handling.mode=PRECISE", None),
            ("skipped.operations=t,d", "skipped.operations=D,t", None),
            ("database.server.name=db", "topic.prefix=db", None),
            ("connector.class=PostgresConnector", "connector.class=io.debezium.x.PostgresConnector", None),
            ("time.precision.mode=adaptive_time_microseconds", "connector.class=MySqlConnector", None),
            ("binary.handling.mode=hex", "binary.handling.mode=${env:MODE}", None),
            (
                "",
                "binary.handling.mode=hex",
                Some("is \"hex\", but [source.connector] lacks it, which means \"bytes\""),
            ),
            ("decimal.handling.mode=string", "", Some("is \"precise\", but [source.connector] says \"string\"")),
            ("topic.prefix=DB", "topic.prefix=db", Some("topic.prefix is \"db\"")),
            ("provide.transaction.metadata=true", "", Some("is \"false\"")),
            ("transforms.a.add.fields=op", "transforms.b.add.fields=op,lsn", Some("adds other fields")),
        ] {
            let found = disagreements(&Definition::of(stated), &Definition::of(live));
            match (expected, &found[..]) {
                (None, []) => {}
                (Some(text), [only]) if only.message.contains(text) => {}
                _ => panic!("{stated} against {live} gave {found:?}"),
            }
        }
    }

    #[test]
    fn every_setting_that_decoding_reads_is_compared() {
        for name in crate::field_names::field_names::<deltafan_debezium::Settings>() {
            let definition = Definition::of(&format!("{name}=x"));
            assert!(keys().any(|key| definition.get(key).is_some()), "{name}");
        }
    }
}
