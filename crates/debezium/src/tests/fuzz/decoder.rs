//! Recorded changes, damaged at random. Whatever comes in, the decoder answers soon and quotes no value.

use std::sync::Arc;
use std::time::{Duration, Instant};

use deltafan_core::{Encoder, Record};
use fastrand::Rng;
use serde_json::{Value as Json, json};

use super::json::SPECIAL_BYTES;
use super::{for_each_seed, mutate};
use crate::tests::records::{decode_with, recorded};
use crate::{Decoded, Decoder, Settings};

/// Stands for a row's value.
const SECRET: &str = "31337";
/// Thousands of times what a record takes, so that only runaway work reaches it.
const TOO_LONG: Duration = Duration::from_secs(10);

#[test]
fn records_with_damaged_bytes_are_decoded_or_refused() {
    fuzz_records(|bytes, rng| mutate(bytes, SPECIAL_BYTES, rng));
}

#[test]
fn records_with_odd_values_are_decoded_or_refused() {
    fuzz_records(|bytes, rng| edit(bytes, |frame| replace_part(&mut frame["payload"], rng, odd_value)));
}

#[test]
fn records_with_odd_schemas_are_decoded_or_refused() {
    fuzz_records(|bytes, rng| edit(bytes, |frame| replace_part(&mut frame["schema"], rng, odd_schema_part)));
}

fn fuzz_records(damage: impl Fn(&mut Vec<u8>, &mut Rng)) {
    let cases = ["scalars", "scalars-string-modes", "rich-types", "keys", "keyless", "truncate", "mysql"];
    let mut files: Vec<_> = cases.iter().map(|case| recorded(&format!("cases/{case}/json.jsonl.gz"))).collect();
    files.push(recorded("types/postgis.jsonl.gz"));
    // One decoder for all, so that a damaged record also meets the caches that others left.
    let mut decoder = Decoder::new(&Settings::default());
    for_each_seed(400, |rng| {
        let file = rng.choice(&files).unwrap();
        let whole = rng.choice(file).unwrap();
        let mut damaged = whole.clone();
        let part = if rng.u8(..5) == 0 { &mut damaged.key } else { &mut damaged.value };
        part.iter_mut().for_each(|bytes| damage(bytes, rng));

        let expected = decode_with(&mut decoder, whole).unwrap();
        let is_decoded = check(&mut decoder, &damaged);
        assert_eq!(format!("{:?}", decode_with(&mut decoder, whole).unwrap()), format!("{expected:?}"));
        is_decoded
    });
}

/// Says whether the record was decoded.
fn check(decoder: &mut Decoder, record: &Record) -> bool {
    let start = Instant::now();
    let result = decode_with(decoder, record);
    let is_decoded = result.is_ok();
    match result {
        Ok(Decoded::Change(change)) => {
            assert!(change.size() < 1 << 20);
            assert!(change.before.iter().chain(&change.after).all(|row| row.len() == change.table.columns.len()));
            let body = Encoder::default().encode(Arc::new(change), false).unwrap().body;
            serde_json::from_slice::<serde::de::IgnoredAny>(&body).unwrap();
        }
        Ok(Decoded::Skip(_)) => {}
        Err(failure) => assert!(!format!("{failure:?}").contains(SECRET), "{failure:?}"),
    }
    assert!(start.elapsed() < TOO_LONG);
    is_decoded
}

fn edit(bytes: &mut Vec<u8>, change: impl FnOnce(&mut Json)) {
    let mut frame = serde_json::from_slice(bytes).unwrap();
    change(&mut frame);
    *bytes = frame.to_string().into();
}

/// Replaces one part of the document, most often a leaf.
fn replace_part(document: &mut Json, rng: &mut Rng, replacement: fn(&mut Rng) -> Json) {
    let parts: Vec<_> = match document {
        _ if rng.u8(..12) == 0 => Vec::new(),
        Json::Array(items) => items.iter_mut().collect(),
        Json::Object(members) => members.values_mut().collect(),
        _ => Vec::new(),
    };
    // Larger parts are chosen more often, or few rounds would get as far as a column.
    match parts.into_iter().max_by_key(|part| rng.usize(..=leaves(part))) {
        Some(part) => replace_part(part, rng, replacement),
        None => *document = replacement(rng),
    }
}

fn leaves(document: &Json) -> usize {
    match document {
        Json::Array(items) => items.iter().map(leaves).sum(),
        Json::Object(members) => members.values().map(leaves).sum(),
        _ => 1,
    }
}

fn odd_value(rng: &mut Rng) -> Json {
    let values = json!([
        null, true, 0, -1, i32::MAX, i32::MIN, i64::MAX, i64::MIN, u64::MAX, 1e308, 31_337.5, 313_370_000_000_000_i64,
        "", SECRET, "{\"31337\"", "31337-99-99T25:00Z", "-2147483648-01-01T00:00:00+24:59", "é", "AQ==", "NaN",
        [], [SECRET], [[SECRET, SECRET]], {}, {SECRET: SECRET},
        {"scale": i32::MIN, "value": "AQ=="}, {"wkb": "AQ==", "srid": -1},
    ]);
    rng.choice(values.as_array().unwrap()).unwrap().clone()
}

fn odd_schema_part(rng: &mut Rng) -> Json {
    let parts = json!([
        null, true, "", "id", "int8", "int64", "float", "string", "bytes", "array", "map", "struct", "-131000",
        "2147483647", "io.debezium.time.NanoTimestamp", "io.debezium.time.Time", "io.debezium.time.IsoDate",
        "io.debezium.time.MicroDuration", "io.debezium.data.Bits", "io.debezium.data.geometry.Geometry",
        "io.debezium.data.SparseDoubleVector", "org.apache.kafka.connect.data.Decimal", [], {}, {"type": "array"},
    ]);
    rng.choice(parts.as_array().unwrap()).unwrap().clone()
}
