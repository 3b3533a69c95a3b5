//! Other converters, and other sources' types.

use deltafan_core::{Class, Op, Table};
use serde_json::{Value as Json, json};

use super::records::{Event, change, decode, decode_with, logical, message, plain, with_value};
use crate::{Decoded, Decoder, Settings};

fn from(connector: &str, column: Json, value: impl ToString) -> Event {
    let mut event = Event::insert(column, value.to_string());
    event.source["connector"] = connector.into();
    event
}

fn with_parameters(mut column: Json, source_type: &str, name: &str) -> Json {
    column["parameters"] = json!({"__debezium.source.column.type": source_type, "__debezium.source.column.name": name});
    column
}

#[test]
fn an_unsigned_bigint_is_never_negative() {
    for (source_type, sent, expected) in [
        ("BIGINT UNSIGNED", -1, json!("18446744073709551615")),
        ("BIGINT UNSIGNED ZEROFILL", i64::MIN, json!("9223372036854775808")),
        ("BIGINT UNSIGNED", i64::MAX, json!(i64::MAX)),
        ("BIGINT", -1, json!(-1)),
    ] {
        let event = from("mysql", with_parameters(plain("int64"), source_type, "v"), sent);
        assert_eq!(event.message()["data"]["after"]["v"], expected);
    }
}

#[test]
fn nanoseconds_that_wrapped_are_restored_or_refused() {
    let wrapped = |connector, nanos: i128| from(connector, logical("int64", "time.NanoTimestamp"), nanos as i64);
    let (first, last) = (-62_135_596_800_000_000_000, 253_402_300_799_999_999_900);
    for (nanos, expected) in [
        (first, "0001-01-01T00:00:00"),
        (last, "9999-12-31T23:59:59.999999900"),
        (32_503_680_000_000_000_000, "3000-01-01T00:00:00"),
        (1_743_833_228_123_456_700, "2025-04-05T06:07:08.123456700"),
    ] {
        assert_eq!(wrapped("sqlserver", nanos).message()["data"]["after"]["v"], expected);
    }
    // A flattened row of an unknown connector is read as PostgreSQL's.
    for (connector, nanos) in [("oracle", first), ("postgresql", last)] {
        assert!(wrapped(connector, nanos).refusal().contains("overflowed"));
    }
    assert_eq!(
        wrapped("oracle", 1_743_833_228_123_456_789).message()["data"]["after"]["v"],
        "2025-04-05T06:07:08.123456789"
    );
}

#[test]
fn a_column_that_a_transformation_has_renamed_keeps_its_new_name() {
    let event = Event::insert(with_parameters(plain("int32"), "INT4", "amount"), "5");
    assert_eq!(event.message()["data"]["after"], json!({"id": 85, "v": 5}));
}

#[test]
fn escaped_names_are_undone_without_a_schema_too() {
    let record = with_value(json!({"unit_u0020price": 5, "__op": "c"}));
    let settings = serde_json::from_value(json!({"field.name.adjustment.mode": "avro_unicode"})).unwrap();
    assert_eq!(message(change(&record, &settings))["data"]["after"], json!({"unit price": 5}));
}

#[test]
fn only_the_tables_in_message_key_columns_have_a_key_that_may_repeat() {
    let record = Event::insert(plain("int32"), "5").record();
    for (setting, may_repeat) in [
        (None, false),
        (Some(""), false),
        (Some("public.order:id"), false),
        (Some("public.lines:n; PUBLIC.Orders:id"), true),
        (Some("shop.(.*).orders:id"), true),
        (Some("(?!audit).*:id"), true),
    ] {
        let settings = Settings { key_columns: setting.map(Into::into), ..Settings::default() };
        assert_eq!(change(&record, &settings).table.key_may_repeat, may_repeat, "{setting:?}");
    }
}

fn cloud_event() -> Json {
    json!({
        "id": "1", "source": "/debezium/mysql/s", "specversion": "1.0", "iodebeziumop": "d",
        "iodebeziumconnector": "mysql", "iodebeziumname": "s", "iodebeziumtsms": "1000", "iodebeziumdb": "shop",
        "iodebeziumtable": "7", "iodebeziumfile": "binlog.000002", "iodebeziumpos": "40", "iodebeziumrow": "0",
        "data": {"before": {"id": 1}, "after": null},
    })
}

#[test]
fn a_cloud_event_is_an_envelope() {
    let change = change(&with_value(cloud_event()), &Settings::default());
    assert_eq!((change.op, change.table.id.to_string()), (Op::Delete, "shop.7".into()));
    assert!(change.source.position.is_some());
}

#[test]
fn a_cloud_event_that_cannot_be_read_blocks() {
    let (mut in_avro, mut bare) = (cloud_event(), cloud_event());
    in_avro["data"] = "AAAAAAE=".into();
    bare.as_object_mut().unwrap().retain(|name, _| !name.starts_with("iodebezium"));
    for (event, fix) in [(in_avro, "serializer.type"), (bare, "extension.attributes.enable")] {
        let failure = decode(&with_value(event)).unwrap_err();
        assert!(failure.class == Class::Blocked && failure.to_string().contains(fix), "{failure}");
    }
}

#[test]
fn a_table_of_cloud_events_stays_a_table() {
    let row = json!({"source": "/shop", "specversion": "1.0", "data": "{}", "schemaId": 1, "payload": "x"});
    let mut flattened = row.clone();
    flattened["__op"] = "c".into();
    assert_eq!(message(change(&with_value(flattened), &Settings::default()))["data"]["after"], row);
}

#[test]
fn an_enum_label_loses_the_escape_of_its_comma() {
    let mut column = logical("string", "data.Enum");
    column["parameters"] = json!({"allowed": r"a,b\,c"});
    assert_eq!(from("mysql", column, json!(r"b\,c")).message()["data"]["after"]["v"], "b,c");
}

#[test]
fn rows_of_one_copy_keep_their_ids_apart_under_a_key_that_may_repeat() {
    let settings = Settings { key_columns: Some("public.orders:id".into()), ..Settings::default() };
    let id = |offset| change(&Event { offset, ..Event::insert(plain("int32"), "5") }.record(), &settings).id();
    assert_ne!(id(0), id(1));
}

#[test]
fn an_envelope_takes_from_its_topic_what_it_does_not_say() {
    for (source, name) in [
        (json!(null), "public.orders"),
        (json!({"db": "sales", "table": "totals"}), "sales.totals"),
        (json!({"connector": "vitess", "db": "", "keyspace": "retail", "table": "carts"}), "retail.carts"),
    ] {
        let record = with_value(json!({"before": null, "after": {"id": 1}, "op": "c", "source": source, "ts_ms": 7}));
        let change = change(&record, &Settings::default());
        assert_eq!((change.table.id.to_string().as_str(), change.table.source_name.as_str()), (name, "dbserver1"));
        assert_eq!(change.source.committed_at.unix_micros(), 7_000);
    }
}

#[test]
fn a_structure_of_an_unknown_type_stops_only_a_sink_that_sees_it() {
    let column = json!({"type": "struct", "name": "com.example.Money", "optional": true});
    let mut decoder = Decoder::new(&Settings::default());
    let Ok(Decoded::Change(change)) = decode_with(&mut decoder, &Event::insert(column, "{}").record()) else {
        panic!()
    };
    let failure = decoder.require_types(&change.table).unwrap_err();
    assert!(failure.class == Class::Blocked && failure.message.contains("com.example.Money"), "{failure}");
    assert_eq!(decoder.require_types(&Table { columns: change.table.columns[..1].into(), ..Table::default() }), Ok(()));
}
