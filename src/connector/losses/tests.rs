use super::*;

const SOUND: &str = "connector.class=PostgresConnector value.converter=org.apache.kafka.connect.json.JsonConverter \
    value.converter.replace.null.with.default=false skipped.operations=none interval.handling.mode=string \
    producer.override.enable.idempotence=true publish.via.partition.root=true";
const AVRO: &str = "value.converter=io.confluent.connect.avro.AvroConverter";
const FLAT: &str = "transforms=u transforms.u.type=io.debezium.transforms.ExtractNewRecordState";

fn messages(definition: &Definition) -> Vec<String> {
    losses(definition).into_iter().map(|finding| finding.message).collect()
}

#[test]
fn each_lossy_setting_gives_one_warning_that_names_its_cause() {
    for (change, expected) in [
        ("value.converter.replace.null.with.default=", "default is not given, and by default a NULL arrives as"),
        ("value.converter.replace.null.with.default=TRUE", "default is true, so a NULL arrives as"),
        ("value.converter=", "value.converter is not given, so the worker's applies"),
        (&format!("value.converter={APICURIO_AVRO}"), "Apicurio's for Avro, with which a NULL arrives as"),
        ("value.converter=io.debezium.converters.CloudEventsConverter", "json.replace.null.with.default is not given"),
        ("publish.via.partition.root=", "by default a partitioned table gets its snapshot"),
        (AVRO, "ignore.default.for.nullables is not given"),
        ("decimal.handling.mode=Double", "decimal.handling.mode is double, so decimals are rounded"),
        ("skipped.operations=", "by default truncates are left out"),
        ("skipped.operations=t", "leaves out truncates,"),
        ("skipped.operations=D,u", "leaves out updates and deletes,"),
        ("producer.override.enable.idempotence=", "is not given; unless the worker sees to it"),
        ("producer.override.enable.idempotence=false", "idempotence is false"),
        ("producer.override.acks=1", "acks is 1"),
        ("interval.handling.mode=", "by default intervals are approximated"),
        ("time.precision.mode=connect", "cut to milliseconds"),
        ("time.precision.mode=nanoseconds", "after 2262"),
        ("connector.class=MySqlConnector interval.handling.mode=", "by default a BIGINT UNSIGNED"),
        ("event.processing.failure.handling.mode=warn", "cannot read is left out"),
        ("errors.tolerance=all", "errors.tolerance is all"),
        (&format!("{FLAT} transforms.u.{TOMBSTONES}=rewrite"), "transforms.u.replace.null.with.default is not given"),
        (&format!("{FLAT} transforms.u.{TOMBSTONES}=drop"), "deletes are left out"),
        (FLAT, "older versions of Debezium then leave deletes out"),
        (&format!("{FLAT} transforms.u.{OLD_DELETES}=drop transforms.u.{OLD_TOMBSTONES}=true"), "deletes are left out"),
        (&format!("{FLAT} transforms.u.{OLD_TOMBSTONES}=false tombstones.on.delete=false"), "deletes are left out"),
    ] {
        let definition = Definition::of(&format!("{SOUND} {change}"));
        let found = messages(&definition);
        assert!(matches!(&found[..], [only] if only.contains(expected)), "{change} gave {found:?}");

        let relevant = definition.relevant().map(|(key, value)| (key.into(), value.into()));
        assert_eq!(messages(&Definition::new(relevant.collect())), found, "what `init` keeps of {change}");
    }
}

#[test]
fn nothing_is_claimed_of_what_is_safe_or_cannot_be_seen() {
    for change in [
        "",
        "decimal.handling.mode=string time.precision.mode=isostring",
        "skipped.operations=${env:SKIPPED} value.converter=${file:/c:converter}",
        "producer.override.enable.idempotence= exactly.once.support=required",
        "skipped.operations= truncate.handling.mode=include",
        "connector.class=SqlServerConnector skipped.operations= interval.handling.mode=",
        "value.converter=com.example.Converter value.converter.replace.null.with.default=",
        &format!("{FLAT} transforms.u.{TOMBSTONES}=tombstone"),
        &format!("{FLAT} transforms.u.{OLD_TOMBSTONES}=false"),
        &format!("{FLAT} transforms.u.{OLD_DELETES}=rewrite"),
        &format!("{FLAT} transforms.u.{TOMBSTONES}=rewrite transforms.u.replace.null.with.default=false"),
        &format!("{FLAT} transforms.u.{TOMBSTONES}=drop transforms="),
        &format!("{AVRO} {AVRO_NULLS}=true"),
    ] {
        assert_eq!(messages(&Definition::of(&format!("{SOUND} {change}"))), [""; 0], "{change}");
    }
}

#[test]
fn an_excerpt_is_judged_only_by_what_it_gives() {
    assert_eq!(messages(&Definition::of("topic.prefix=db")), [""; 0]);
    let lossy = format!("decimal.handling.mode=double skipped.operations=t {JSON_NULLS}=true {IDEMPOTENCE}=false");
    assert_eq!(messages(&Definition::of(&lossy)).len(), 4);
    assert_eq!(messages(&Definition::of(&format!("{FLAT} transforms= transforms.u.{TOMBSTONES}=drop"))).len(), 1);
}

#[test]
fn what_cannot_be_judged_is_named() {
    assert_eq!(unresolved_keys(&Definition::of(&format!("{SOUND} database.password=${{env:P}}"))), [""; 0]);
    let obscure = Definition::of(&format!("{SOUND} {SKIPPED}=${{env:S}} value.converter=com.example.AvroConverter"));
    assert_eq!(unresolved_keys(&obscure), [SKIPPED, "value.converter"]);
}

#[test]
fn the_shipped_connector_loses_nothing() {
    let file: serde_json::Value = serde_json::from_str(include_str!("../../../config/connector.json")).unwrap();
    let definition = Definition::new(serde_json::from_value(file["config"].clone()).unwrap());
    assert_eq!((definition.database_kind(), messages(&definition)), (Some(DatabaseKind::Postgres), Vec::new()));
}
