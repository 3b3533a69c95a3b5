//! Each logical type, from what the connector sends to what a message holds.

use serde_json::{Value as Json, json};

use super::records::{Event, array, body, change, decimal, logical, message, plain, recorded};
use crate::Settings;

/// Each pair is the JSON in a record and the JSON in its message, compared as text so that no digit is lost.
#[track_caller]
fn assert_forms(column: Json, pairs: &[(&str, &str)]) {
    for (sent, expected) in pairs {
        let body = body(Event::insert(column.clone(), *sent).change());
        let form = body.split_once(r#""v":"#).and_then(|(_, rest)| rest.strip_suffix(r#"},"unchanged":[]}}"#));
        assert_eq!(form, Some(*expected), "{sent} as {column}");
    }
}

#[test]
fn numbers_keep_every_digit() {
    assert_forms(plain("int64"), &[("-9223372036854775808", "-9223372036854775808"), ("null", "null")]);
    assert_forms(plain("float"), &[("0.1", "0.1"), ("-0.0", "-0.0"), (r#""NaN""#, r#""NaN""#)]);
    assert_forms(plain("double"), &[("4.9E-324", "5e-324"), (r#""-Infinity""#, r#""-Infinity""#)]);
    assert_forms(decimal(2), &[(r#""/w==""#, r#""-0.01""#), (r#""AIA=""#, r#""1.28""#), ("77.00", r#""77.00""#)]);
    assert_forms(decimal(0), &[(r#""tMSzV6V5O4X2dd3AAAAAAQ==""#, &format!("\"-{}\"", "9".repeat(38)))]);
    assert_forms(logical("struct", "data.VariableScaleDecimal"), &[(r#"{"scale":-2,"value":"Dw=="}"#, r#""1500""#)]);
}

#[test]
fn a_negative_scale_brings_no_fraction() {
    assert_forms(decimal(2_046), &[(r#""AA==""#, r#""0""#)]);
}

#[test]
fn infinite_dates_are_recognised_in_snapshots_and_in_the_stream() {
    let (infinity, negative) = (r#""infinity""#, r#""-infinity""#);
    assert_forms(
        logical("int32", "time.Date"),
        &[("-2147472692", infinity), ("-622191234", infinity), ("-2147472691", negative), ("-625821272", negative)],
    );
    assert_forms(
        logical("string", "time.IsoDate"),
        &[
            (r#""-5877611-06-21Z""#, infinity),
            (r#""+292278994-08-16Z""#, infinity),
            (r#""-5877611-06-22Z""#, negative),
            (r#""+292269055-12-02Z""#, negative),
        ],
    );
}

#[test]
fn infinite_timestamps_are_recognised_in_every_unit() {
    for (column, last, first) in [
        (logical("int64", "time.Timestamp"), "9223372036825200", "-9223372036832400"),
        (logical("int64", "time.Timestamp"), "9223372036825200000", "-9223372036832400000"),
        (logical("int64", "time.MicroTimestamp"), "9223372036825200000", "-9223372036832400000"),
        (logical("int64", "time.NanoTimestamp"), "9223372036854775807", "-9223372036854775808"),
        (logical("string", "time.IsoTimestamp"), r#""+294247-01-10T04:00:25.2Z""#, r#""-290308-12-21T19:59:27.6Z""#),
        (logical("string", "time.ZonedTimestamp"), r#""infinity""#, r#""+292269055-12-02T23:00:00.000000Z""#),
    ] {
        assert_forms(column, &[(last, r#""infinity""#), (first, r#""-infinity""#)]);
    }
}

#[test]
fn times_are_written_in_iso_8601() {
    assert_forms(
        logical("int32", "time.Date"),
        &[("-735160", r#""-000043-03-15""#), ("2932897", r#""+010000-01-01""#)],
    );
    assert_forms(
        logical("int64", "time.MicroTime"),
        &[("86400000000", r#""24:00:00""#), ("1", r#""00:00:00.000001""#)],
    );
    assert_forms(logical("int64", "time.Timestamp"), &[("-1", r#""1969-12-31T23:59:59.999""#)]);
    assert_forms(
        logical("string", "time.ZonedTimestamp"),
        &[(r#""2024-02-29T06:30:00.500000Z""#, r#""2024-02-29T06:30:00.500Z""#)],
    );
    assert_forms(logical("int64", "time.MicroDuration"), &[("14706789000", r#""PT4H5M6.789S""#)]);
}

#[test]
fn what_the_connector_has_garbled_is_refused() {
    for (column, sent, problem) in [
        (logical("int64", "time.MicroTimestamp"), "-9223372036853775810", "overflowed"),
        (logical("int64", "time.MicroTimestamp"), "9223372036854775807", "overflowed"),
        (logical("int64", "time.MicroDuration"), "9223372036854775807", "overflowed"),
        (array(plain("string")), r#"["[Ljava.lang.String;@4f10b6f7"]"#, "several dimensions"),
        (plain("int16"), "32768", "in range"),
        (logical("string", "data.Json"), r#""{""#, "not valid JSON"),
    ] {
        let refusal = Event::insert(column, sent).refusal();
        assert!(refusal.contains(r#"column "v""#) && refusal.contains(problem), "{refusal}");
    }
}

#[test]
fn documents_are_json_on_one_line_with_their_numbers_untouched() {
    assert_forms(
        logical("string", "data.Json"),
        &[(r#""{\"b\":\n1e400, \"a\": 0.10}""#, r#"{"b": 1e400, "a": 0.10}"#)],
    );
    assert_forms(plain("map"), &[(r#"{"a":"1","b":null}"#, r#"{"a":"1","b":null}"#)]);
}

#[test]
fn bytes_bits_points_and_vectors_are_text() {
    assert_forms(plain("bytes"), &[(r#""AP8=""#, r#""AP8=""#)]);
    assert_forms(logical("bytes", "data.Bits"), &[(r#""AAI=""#, r#""1000000000""#), (r#""""#, r#""0""#)]);
    assert_forms(
        logical("struct", "data.geometry.Point"),
        &[(r#"{"x":100.0,"y":"-Infinity"}"#, r#""(100,-Infinity)""#)],
    );
    assert_forms(logical("array", "data.DoubleVector"), &[("[1.0,2.5]", r#""[1,2.5]""#)]);
    assert_forms(
        logical("struct", "data.SparseDoubleVector"),
        &[(r#"{"dimensions":12,"vector":[[10,2.0],[1,0.5]]}"#, r#""{1:0.5,10:2}/12""#)],
    );
}

#[test]
fn recorded_shapes_read_as_postgis_prints_them() {
    let rows: Vec<_> = recorded("types/postgis.jsonl.gz")
        .iter()
        .map(|record| message(change(record, &Settings::default()))["data"].take())
        .collect();
    assert_eq!(rows[0]["after"]["v"], "0101000000000000000000F03F0000000000000040");
    assert_eq!(rows[0]["after"]["w"], "0101000020E6100000000000000000F03F0000000000000040");
    assert_eq!(rows[1]["after"]["v"], "01010000A0E6100000000000000000F03F00000000000000400000000000000840");
    assert_eq!(json!([rows[5]["op"], rows[5]["before"]]), json!(["delete", null]));
}

#[test]
fn an_srid_beside_its_shape_moves_inside() {
    assert_forms(
        logical("struct", "data.geometry.Geometry"),
        &[(
            r#"{"wkb":"AQEAAAAAAAAAAADwPwAAAAAAAABA","srid":4326}"#,
            r#""0101000020E6100000000000000000F03F0000000000000040""#,
        )],
    );
}
