//! The JSON scanner against serde_json, on generated documents and on mutations of them.
//!
//! The scanner is deliberately more lenient than serde_json's `Value`, in the same three ways as its `IgnoredAny`:
//!
//! - A number stays text, so `1e999` is not out of range.
//! - Nesting has no limit.
//! - A lone surrogate passes until its string is unescaped.

use fastrand::Rng;
use serde::de::IgnoredAny;
use serde_json::Value as Json;
use serde_json::value::RawValue;

use super::{for_each_seed, mutate, text};
use crate::json::datum::{Datum, Fields, NestedObjects};
use crate::json::scanner;

pub const SPECIAL_BYTES: &[u8] = b"{}[]\",:\\-+.019eEuda \n\x0c\0\x1f\x7f";

#[test]
fn the_scanner_accepts_and_reads_what_serde_json_does() {
    for_each_seed(20_000, |rng| {
        let mut bytes = document(rng, 3).into_bytes();
        (0..rng.u8(..3)).for_each(|_| mutate(&mut bytes, SPECIAL_BYTES, rng));
        compare(&String::from_utf8_lossy(&bytes))
    });
}

#[test]
fn the_scanner_passes_huge_numbers_deep_nesting_and_unread_lone_surrogates() {
    let deep = "[".repeat(1_000_000) + &"]".repeat(1_000_000);
    for text in ["[1e999]", &deep, r#"["\ud800"]"#] {
        assert_eq!(Datum::parse(text).unwrap(), Datum::List(text));
        assert!(serde_json::from_str::<Json>(text).is_err());
    }
    assert!(Datum::parse(r#""\ud800""#).is_err());
}

/// Compares each of the scanner's entry points with serde_json, and says whether the text is JSON.
fn compare(text: &str) -> bool {
    let is_json = serde_json::from_str::<IgnoredAny>(text).is_ok();
    assert_eq!(scanner::check(text).is_ok(), is_json, "{text:?}");
    let value = Datum::parse(text).ok().and_then(|datum| to_value(&datum));
    assert_eq!(value, serde_json::from_str(text).ok(), "{text:?}");

    // What stays unparsed is passed on as it is, so it must have been checked, and must keep every byte.
    let nested = format!("[{text}]");
    assert_eq!(Datum::parse(&nested).is_ok(), serde_json::from_str::<IgnoredAny>(&nested).is_ok(), "{nested:?}");
    let items = Datum::List(text).items().ok().map(|items| items.iter().map(written).collect::<Vec<_>>());
    let raw_items = serde_json::from_str::<Vec<&RawValue>>(text).ok();
    assert_eq!(items, raw_items.and_then(|items| items.into_iter().map(rewritten).collect()), "{text:?}");

    // Parsing two levels in one pass must give what parsing them one by one does.
    let members = |fields: Result<Fields<'_>, _>| fields.ok().map(|fields| format!("{fields:?}"));
    match NestedObjects::parse(text) {
        Ok((outer, mut inner)) => {
            assert_eq!(outer.0, Fields::parse(text).unwrap().0, "{text:?}");
            for (_, member) in &outer.0 {
                assert_eq!(members(inner.fields(member)), members(member.fields()), "{text:?}");
            }
        }
        Err(_) => assert!(!value.is_some_and(|value| value.is_object()), "{text:?}"),
    }
    is_json
}

/// The value as serde_json would have it, with every level parsed by the scanner.
fn to_value(datum: &Datum<'_>) -> Option<Json> {
    Some(match datum {
        Datum::Null => Json::Null,
        Datum::Bool(flag) => Json::Bool(*flag),
        Datum::Number(text) => serde_json::from_str(text).ok()?,
        Datum::Text(text) => Json::from(&**text),
        Datum::List(_) => datum.items().ok()?.iter().map(to_value).collect::<Option<_>>()?,
        Datum::Object(_) => {
            let members = datum.fields().ok()?.0.into_iter();
            members.map(|(name, value)| Some((name, to_value(&value)?))).collect::<Option<_>>()?
        }
    })
}

fn written(datum: &Datum<'_>) -> String {
    let mut json = String::new();
    datum.write_json(&mut json);
    json
}

/// A string with serde_json's own escapes, and anything else as it stands.
fn rewritten(raw: &RawValue) -> Option<String> {
    if raw.get().starts_with('"') {
        serde_json::from_str::<Json>(raw.get()).ok().map(|string| string.to_string())
    } else {
        Some(raw.get().into())
    }
}

fn document(rng: &mut Rng, depth: u8) -> String {
    let value = match rng.u8(..if depth == 0 { 5 } else { 11 }) {
        0 => rng.choice(["null", "true", "false"]).unwrap().into(),
        1..3 => number(rng),
        3..5 => string(rng),
        5..8 => format!("[{}]", parts(rng, |rng| document(rng, depth - 1))),
        _ => format!(
            "{{{}}}",
            parts(rng, |rng| [space(rng), &string(rng), space(rng), ":", &document(rng, depth - 1)].concat())
        ),
    };
    [space(rng), &value, space(rng)].concat()
}

fn parts(rng: &mut Rng, part: impl Fn(&mut Rng) -> String) -> String {
    (0..rng.u8(..4)).map(|_| part(rng)).collect::<Vec<_>>().join(",") + space(rng)
}

fn space(rng: &mut Rng) -> &'static str {
    if rng.u8(..4) == 0 { rng.choice([" ", "\t", "\r\n"]).unwrap() } else { "" }
}

fn number(rng: &mut Rng) -> String {
    let whole = rng.i128(..) >> rng.u8(..128);
    let fraction = if rng.bool() { format!(".{:03}", rng.u128(..) >> rng.u8(..128)) } else { String::new() };
    match rng.choice(["", "", "", "e", "E", "e+", "E-"]).unwrap() {
        "" => format!("{whole}{fraction}"),
        exponent => format!("{whole}{fraction}{exponent}{:02}", rng.u16(..320)),
    }
}

/// Each character in one of its spellings, and now and then half of a surrogate pair.
fn string(rng: &mut Rng) -> String {
    let text = text(rng);
    let spell = |character: char| match rng.u16(..400) {
        0 => format!("\\u{:04x}", rng.u16(0xd800..0xe000)),
        1..20 => character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04X}")).collect(),
        20..200 if character == '/' => r"\/".into(),
        _ => {
            let quoted = Json::from(character.to_string()).to_string();
            quoted[1..quoted.len() - 1].into()
        }
    };
    format!("\"{}\"", text.chars().map(spell).collect::<String>())
}
