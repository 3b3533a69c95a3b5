//! Small records that would take much memory, time or stack.

use deltafan_core::Failure;
use serde_json::{Value as Json, json};

use super::records::{Event, array, decimal, decode, envelope_schema, logical, plain, with_value};
use crate::json::datum::Datum;
use crate::schema::connect::Schema;
use crate::value::codec::Codec;
use crate::value::size_limit::SizeLimit;

fn list(item: &str, count: usize) -> String {
    format!("[{}{item}]", format!("{item},").repeat(count - 1))
}

#[track_caller]
fn assert_refused(event: Event, problem: &str) {
    let refusal = event.refusal();
    assert!(refusal.contains(problem), "{refusal}");
}

#[test]
fn an_array_or_an_object_is_refused_at_its_limit() {
    assert_refused(Event::insert(array(plain("int32")), list("0", (1 << 20) + 1)), "limit of 1048576");
    assert_refused(Event::insert(plain("int32"), format!("0{}", r#","":0"#.repeat(10_000))), "limit of 8192");
}

#[test]
fn decimals_that_expand_are_refused_at_the_size_limit() {
    let column = array(logical("struct", "data.VariableScaleDecimal"));
    let codec = Codec::of(&Schema::parse(&column.to_string()).unwrap()).unwrap();
    // Filling the whole limit with digits would take a debug build long.
    let mut size_limit = SizeLimit::for_record();
    size_limit.consume(127 << 20).unwrap();
    let sent = list(r#"{"scale":-131000,"value":"AQ=="}"#, 50_000);
    let failure = Failure::from(codec.decode(&Datum::List(&sent), &mut size_limit).unwrap_err());
    assert!(failure.message.contains("128 MiB"), "{failure}");
}

#[test]
fn boundless_decimals_are_refused() {
    for scale in [i32::MIN, -131_072, 16_384, i32::MAX] {
        assert_refused(Event::insert(decimal(scale.into()), r#""AQ==""#), "expected a decimal");
    }
    assert_refused(Event::insert(decimal(0), format!("\"{}\"", "AQEB".repeat(30_000))), "expected a decimal");
}

#[test]
fn a_deep_document_needs_no_deep_stack() {
    let deep = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    let change = Event::insert(logical("string", "data.Json"), format!("\"{deep}\"")).change();
    assert!(super::records::body(change).contains(&deep));
    assert_refused(Event::insert(array(plain("int32")), deep), "expected an integer");
}

#[test]
fn nested_schemas_are_refused() {
    assert_refused(Event::insert(array(array(plain("int32"))), "[]"), "single values");
    let deep = format!("{}null{}", r#"{"type":"array","items":"#.repeat(10_000), "}".repeat(10_000));
    let failure = decode(&with_value(format!(r#"{{"schema":{deep},"payload":{{}}}}"#))).unwrap_err();
    assert!(failure.message.contains("nested too deeply"), "{failure}");
}

#[test]
fn a_table_may_have_4096_columns() {
    let wide = |count: usize| {
        let names = || (0..count).map(|n| format!("c{n}"));
        let schema = envelope_schema(names().map(|name| json!({"type": "int32", "field": name})).collect());
        let after: Json = names().map(|name| (name, 1)).collect();
        let source = Event::insert(Json::Null, "").source;
        decode(&with_value(json!({"schema": schema, "payload": {"after": after, "source": source, "op": "c"}})))
    };
    assert!(wide(4_096).is_ok());
    assert!(wide(4_097).unwrap_err().message.contains("limit of 4096"));
}
