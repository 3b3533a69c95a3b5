//! Keys that are one value, or text.

use std::collections::BTreeMap;

use deltafan_core::{Change, Class, Failure, Record, Value};
use serde_json::{Value as Json, json};

use super::records::{Event, decimal, decode_with, logical, plain, with_value};
use crate::{Decoded, Decoder, Format, KeyField, Settings};

fn reduced_to(field: &str) -> Settings {
    let connector = BTreeMap::from([("transforms.k.field".to_owned(), field.to_owned())]);
    Settings { key_fields: Vec::from_iter(KeyField::new(&connector, "k")), ..Settings::default() }
}

fn with_key(decoder: &mut Decoder, record: Record, key: impl AsRef<[u8]>) -> Result<Change, Failure> {
    match decode_with(decoder, &Record { key: Some(key.as_ref().into()), ..record })? {
        Decoded::Change(change) => Ok(change),
        Decoded::Skip(skip) => panic!("skipped as {skip:?}"),
    }
}

fn key_of(settings: &Settings, column: Json, value: Json, key: impl AsRef<[u8]>) -> Result<Json, Failure> {
    let change = with_key(&mut Decoder::new(settings), Event::insert(column, value.to_string()).record(), key)?;
    Ok(super::records::message(change)["data"]["key"].clone())
}

#[test]
fn a_text_key_takes_its_types_and_its_limits_from_the_row() {
    for (column, value, key, expected) in [
        (plain("string"), json!("a,b=c}"), "Struct{v=a,b=c},id=85}", json!({"v": "a,b=c}", "id": 85})),
        (plain("string"), json!("007"), "Struct{v=007}", json!({"v": "007"})),
        (plain("string"), json!("7"), "Struct{id=85,v=7}", json!({"id": 85, "v": "7"})),
        (plain("string"), json!("****"), "Struct{v=Ann}", json!({"v": "Ann"})),
        (plain("bytes"), json!("AQI="), "Struct{v=[B@4f10b6f7,id=85}", json!({"v": "AQI=", "id": 85})),
        (decimal(2), json!("B88="), "Struct{v=19.99}", json!({"v": "19.99"})),
        (logical("int32", "time.Date"), json!(19_782), "Struct{v=19782}", json!({"v": "2024-02-29"})),
        (plain("int32"), json!(1), "Struct{id=85,site=2}", json!({"id": 85, "site": 2})),
    ] {
        assert_eq!(key_of(&Settings::default(), column, value, key).unwrap(), expected, "{key}");
    }
}

#[test]
fn a_key_of_one_value_is_the_column_that_the_connector_names() {
    let framed = json!({"schema": {"type": "string"}, "payload": "12"}).to_string();
    for key in ["12", r#""12""#, &framed] {
        assert_eq!(key_of(&reduced_to("v"), plain("string"), json!("12"), key).unwrap(), json!({"v": "12"}), "{key}");
    }
    let settings = Settings { key_converter: Some("LongConverter".into()), ..reduced_to("v") };
    assert_eq!(key_of(&settings, plain("int64"), json!(-2), (-2i64).to_be_bytes()).unwrap(), json!({"v": -2}));
}

#[test]
fn a_key_whose_column_is_unknown_or_misnamed_blocks_and_a_stray_one_does_not() {
    for (settings, key, class) in [
        (Settings::default(), "85", Class::Blocked),
        (reduced_to("v"), "85", Class::Blocked),
        (Settings::default(), "no key of this row", Class::Rejected),
    ] {
        let failure = key_of(&settings, plain("int32"), json!(1), key).unwrap_err();
        assert_eq!(failure.class, class, "{failure}");
        assert_eq!(failure.to_string().contains(r#"= "id""#), class == Class::Blocked, "{failure}");
    }
}

#[test]
fn a_tombstone_has_the_key_of_the_row_before_it() {
    for (id, key) in [(json!("12"), "12"), (json!(12), "12"), (json!("a,b=c"), "Struct{id=a,b=c}")] {
        let mut decoder = Decoder::new(&Settings { format: Format::Flattened, ..reduced_to("id") });
        let row = with_key(&mut decoder, with_value(json!({"id": id})), key).unwrap();
        let tombstone = with_key(&mut decoder, Record { value: None, ..with_value("") }, key).unwrap();
        assert_eq!(tombstone.key, row.key, "{key}");
        assert_eq!(matches!(row.key[..], [Value::Text(_)]), id.is_string());
    }
}

#[test]
fn a_tombstone_that_comes_first_keeps_its_quotes_and_its_braces() {
    let text = Settings { key_converter: Some("StringConverter".into()), ..reduced_to("id") };
    for (key, id) in
        [(r#"Struct{id="q"}"#, r#""q""#), (r#""q""#, r#""q""#), ("{3F25-04E0}", "{3F25-04E0}"), ("null", "null")]
    {
        let mut decoder = Decoder::new(&Settings { format: Format::Flattened, ..text.clone() });
        let tombstone = with_key(&mut decoder, Record { value: None, ..with_value("") }, key).unwrap();
        assert_eq!(tombstone.key, [Value::text(id)], "{key}");
    }
}

#[test]
fn a_member_that_is_null_stays_in_the_key() {
    let mut decoder = Decoder::new(&Settings::default());
    with_key(&mut decoder, Event::insert(plain("int32"), "1").record(), "Struct{v=1,id=85}").unwrap();
    let change = with_key(&mut decoder, Event::insert(plain("int32"), "null").record(), "Struct{id=85}").unwrap();
    assert_eq!(change.key, [Value::Null, Value::Int(85)]);
}

#[test]
fn a_reduced_key_may_repeat_if_another_column_could_be_part_of_it() {
    for (is_optional, key_columns, may_repeat) in
        [(true, None, false), (false, None, true), (false, Some("public.other:id"), true), (false, Some(""), false)]
    {
        let record = Event::insert(json!({"type": "int32", "optional": is_optional}), "1").record();
        let settings = Settings { key_columns: key_columns.map(Into::into), ..reduced_to("id") };
        assert_eq!(with_key(&mut Decoder::new(&settings), record, "85").unwrap().table.key_may_repeat, may_repeat);
    }
}

#[test]
fn another_producers_record_among_sound_ones_is_only_a_dead_letter() {
    let mut decoder = Decoder::new(&Settings::default());
    decode_with(&mut decoder, &Event::insert(plain("int32"), "1").record()).unwrap();
    for (key, value) in [("2", json!({"id": 2, "v": 1})), (r#"{"id":85}"#, json!({"op": "d", "before": {"id": 85}}))] {
        assert_eq!(with_key(&mut decoder, with_value(value), key).unwrap_err().class, Class::Rejected, "{key}");
    }
}
