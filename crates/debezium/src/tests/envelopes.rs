//! Old rows, unchanged values, and the records that are no changes.

use deltafan_core::{Change, Op, Record, Value};
use serde_json::{Value as Json, json};

use super::records::{Event, array, change, decimal, decode, logical, plain, with_value};
use crate::event::toast_warning::ambiguous_nulls;
use crate::{Decoded, Decoder, RUN_ID_HEADER, Settings, Skip};

const PLACEHOLDER: &str = r#""__debezium_unavailable_value""#;

fn required(mut column: Json) -> Json {
    column["optional"] = json!(false);
    column
}

fn under_placeholder(placeholder: &str, column: Json, sent: &str) -> Change {
    let settings = Settings { placeholder: Some(placeholder.into()), ..Settings::default() };
    change(&Event::update(column, sent).record(), &settings)
}

#[test]
fn a_placeholder_is_recognised_in_each_form() {
    for (column, sent) in [
        (plain("string"), r#""~é""#),
        (plain("bytes"), r#""fsOp""#),
        (logical("string", "data.Json"), r#""~é""#),
        (logical("string", "data.Json"), r#""{\"~é\":\"~é\"}""#),
        (plain("map"), r#"{"~é":"~é"}"#),
        (array(plain("string")), r#"["~é"]"#),
        (array(plain("bytes")), r#"["fsOp"]"#),
        (array(plain("int64")), "[126,-61,-87]"),
        (array(logical("int32", "time.Date")), "[126,-61,-87]"),
        (array(logical("string", "data.Uuid")), r#"["aa5cee90-cd0e-3f0c-afaf-05989797ed58"]"#),
    ] {
        for placeholder in ["~é", "hex:7ec3a9"] {
            assert!(under_placeholder(placeholder, column.clone(), sent).is_partial(), "{sent} as {column}");
        }
    }
}

#[test]
fn a_type_without_a_placeholder_may_hold_its_bytes() {
    for (column, sent) in [
        (array(plain("int16")), "[126]"),
        (logical("bytes", "data.Bits"), r#""fg==""#),
        (array(plain("string")), r#"["~","~"]"#),
    ] {
        assert!(!under_placeholder("~", column, sent).is_partial(), "{sent}");
    }
}

#[test]
fn the_placeholders_text_is_data_only_where_no_value_can_be_missing() {
    let insert = Event::insert(plain("string"), PLACEHOLDER);
    assert!(!insert.change().is_partial());
    assert!(!Event { op: "r", headers: vec![], ..insert.clone() }.change().is_partial());
    assert!(Event { headers: vec![RUN_ID_HEADER, "__debezium.oldkey"], ..insert.clone() }.change().is_partial());
    assert!(Event { headers: vec![], ..insert }.change().is_partial());
}

#[test]
fn a_real_old_row_supplies_an_unchanged_value() {
    let update = Event { before: Some(r#""long""#.into()), ..Event::update(plain("string"), PLACEHOLDER) };
    assert_eq!(update.change().after.unwrap()[1], Value::text("long"));
}

#[test]
fn the_padding_of_a_large_key_supplies_nothing() {
    let update = Event { before: Some("null".into()), ..Event::update(plain("string"), PLACEHOLDER) };
    let change = Event { id: Some(json!("k".repeat(3_000))), ..update }.change();
    assert!(change.before.is_none() && change.is_partial());
}

#[test]
fn an_updates_old_row_may_be_all_zeros() {
    let update = Event { before: Some("0".into()), ..Event::update(required(plain("int32")), "5") };
    assert_eq!(update.change().before, Some(vec![Value::Int(85), Value::Int(0)]));
}

#[test]
fn a_padded_key_is_no_old_row() {
    for (column, padding) in [
        (plain("string"), "null"),
        (required(plain("string")), r#""""#),
        (required(plain("string")), r#""0.00""#),
        (required(decimal(2)), r#""AA==""#),
        (required(logical("string", "data.Json")), r#""""#),
        (required(logical("string", "time.Interval")), r#""P0Y0M0DT0H0M0S""#),
        (required(array(plain("int32"))), "[]"),
        (json!({"type": "string", "default": "new"}), r#""new""#),
    ] {
        assert_eq!(Event::delete(column, padding).change().before, None, "{padding}");
    }
}

#[test]
fn a_real_old_row_is_kept() {
    for (column, value) in
        [(plain("int32"), "0"), (required(plain("int32")), "7"), (required(plain("string")), r#""S0""#)]
    {
        assert!(Event::delete(column, value).change().before.is_some(), "{value}");
    }
    assert!(Event { id: None, ..Event::delete(plain("string"), "null") }.change().before.is_some());
}

#[test]
fn a_null_is_ambiguous_only_where_it_may_hide_a_toast_value() {
    let is_doubted = |event: Event| ambiguous_nulls(&event.change()).next().is_some();
    let update = Event::update(array(plain("double")), "null");
    assert!(is_doubted(update.clone()));
    assert!(!is_doubted(Event { before: Some("[1]".into()), ..update.clone() }));
    assert!(!is_doubted(Event { op: "c", ..update.clone() }));
    assert!(is_doubted(Event { op: "c", headers: vec!["__debezium.oldkey"], ..update }));
    assert!(!is_doubted(Event::update(array(plain("string")), "null")));
}

#[test]
fn records_that_are_no_changes_are_skipped() {
    for (name, skip) in [
        ("common.Heartbeat", Skip::Heartbeat),
        ("common.TransactionMetadataValue", Skip::Transaction),
        ("postgresql.MessageValue", Skip::LogicalMessage),
        ("mysql.SchemaChangeValue", Skip::SchemaChange),
    ] {
        let value = json!({"schema": logical("struct", &format!("connector.{name}")), "payload": {}});
        assert_eq!(decode(&with_value(value)).unwrap(), Decoded::Skip(skip));
    }
    for tombstone in [Record { value: None, ..with_value("") }, with_value(r#"{"schema":null,"payload":null}"#)] {
        assert_eq!(decode(&tombstone).unwrap(), Decoded::Skip(Skip::Tombstone));
    }
}

#[test]
fn a_tombstone_does_not_repeat_a_flattened_delete() {
    for flag in [json!("true"), json!(true)] {
        let row = Record { key: Some(r#"{"id":85}"#.into()), ..with_value(json!({"id": 85, "__deleted": flag})) };
        let (mut decoder, mut flattened) = (Decoder::new(&Settings::default()), true);
        let mut decode = |record: &Record| decoder.try_decode(record, &mut flattened).ok();
        assert!(matches!(decode(&row), Some(Decoded::Change(Change { op: Op::Delete, .. }))), "{flag}");
        assert_eq!(decode(&Record { value: None, ..row }), Some(Decoded::Skip(Skip::Tombstone)), "{flag}");
    }
}

#[test]
fn a_row_must_have_exactly_its_schemas_columns() {
    assert!(Event::insert(plain("int32"), r#"1,"extra":2"#).refusal().contains("not those of its schema"));
}
