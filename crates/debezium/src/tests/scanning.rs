//! The scanner against serde_json, on sound texts and on damaged ones.

use fastrand::Rng;
use serde::de::IgnoredAny;
use serde_json::Value as Json;

use crate::datum::{Datum, Preopened};

const SOUND: [&str; 5] = [
    r#"{"before":null,"after":{"id":-85,"amount":1.5e+3,"ok":true,"no":false},"sequence":"[null,\"31028400\"]"}"#,
    r#" [ 0 , -0.25 , [ ] , { } , [[{"a":[1,2]}]] , "" ] "#,
    r#"{"na\u00efve":"long enough to span several words: żółć \ud83d\ude00 \\ \/ \b\f\n\r\t","":{"":""}}"#,
    r#""text""#,
    "10E-2",
];

/// The value as serde_json would have it, with every level opened by the scanner.
fn opened(datum: &Datum<'_>) -> Option<Json> {
    Some(match datum {
        Datum::Null => Json::Null,
        Datum::Bool(flag) => Json::Bool(*flag),
        Datum::Number(text) => serde_json::from_str(text).ok()?,
        Datum::Text(text) => Json::from(&**text),
        Datum::List(_) => datum.items().ok()?.iter().map(opened).collect::<Option<_>>()?,
        Datum::Object(_) => {
            let member = |(name, value): &(_, _)| Some((String::from(Clone::clone(name)), opened(value)?));
            Json::Object(datum.fields().ok()?.0.iter().map(member).collect::<Option<_>>()?)
        }
    })
}

#[test]
fn it_accepts_and_reads_exactly_what_serde_json_does() {
    let mut accepted = 0;
    for seed in 0..20_000 {
        let mut rng = Rng::with_seed(seed);
        let mut characters: Vec<_> = rng.choice(SOUND).unwrap().chars().collect();
        for _ in 0..rng.u8(..3) {
            let (at, odd) = (
                rng.usize(..characters.len()),
                rng.choice("{}[]\",:\\-+.019eEuda \n\0\x1f\x7fé".chars().collect::<Vec<_>>()).unwrap(),
            );
            match rng.u8(..3) {
                0 => characters[at] = odd,
                1 => characters.insert(at, odd),
                _ => drop(characters.remove(at)),
            }
        }
        let text = String::from_iter(characters);
        let read = Datum::parse(&text).ok().and_then(|datum| opened(&datum));
        assert_eq!(read, serde_json::from_str::<Json>(&text).ok(), "{text}");
        if let Ok((outer, mut inner)) = Preopened::parse(&text) {
            assert_eq!(outer.0, Datum::Object(&text).fields().unwrap().0);
            for (_, member) in &outer.0 {
                assert_eq!(
                    inner.fields(member).ok().map(|fields| fields.0),
                    member.fields().ok().map(|fields| fields.0)
                );
            }
        }
        // What stays unopened is passed on as it is, so it must have been checked too.
        let nested = format!("[{text}]");
        assert_eq!(Datum::parse(&nested).is_ok(), serde_json::from_str::<IgnoredAny>(&nested).is_ok(), "{nested}");
        assert_eq!(Datum::List(&text).items().is_ok(), text.trim().starts_with('[') && Datum::parse(&text).is_ok());
        accepted += usize::from(read.is_some());
    }
    assert!((5_000..15_000).contains(&accepted), "{accepted}");
}

#[test]
fn nesting_of_any_depth_takes_no_stack() {
    let deep = "[".repeat(1_000_000) + &"]".repeat(1_000_000);
    assert_eq!(Datum::parse(&deep).unwrap(), Datum::List(&deep));
}
