//! The message's shape and its id, both of which receivers depend on.

use std::collections::HashSet;
use std::sync::Arc;

use deltafan_core::{Bigints, Encoder};
use serde_json::{Value as Json, json};

use super::records::{Event, array, body, decimal, decode_with, plain, recorded};
use crate::{Decoded, Decoder, Settings};

fn payment() -> Event {
    Event::update(decimal(2), r#""HhQ=""#)
}

fn with_source(mut event: Event, field: &str, value: Json) -> Event {
    event.source[field] = value;
    event
}

#[test]
fn a_message_and_its_id_never_change() {
    let expected = concat!(
        r#"{"id":"704844087dd3f1e7f6b8eed9a4ef1cc6","type":"public.orders.update","#,
        r#""timestamp":"2020-03-11T12:51:05.480Z","data":{"op":"update","#,
        r#""source":{"name":"dbserver1","database":"shop","schema":"public","table":"orders","#,
        r#""transaction_id":"569","position":"0000000000001000-0000000000001000"},"#,
        r#""key":{"id":85},"before":null,"after":{"id":85,"v":"77.00"},"unchanged":[]}}"#,
    );
    assert_eq!(body(payment().change()), expected);
}

#[test]
fn an_unchanged_value_is_named_and_left_out() {
    let data = Event::update(plain("string"), r#""__debezium_unavailable_value""#).message()["data"].take();
    assert_eq!((&data["after"], &data["unchanged"]), (&json!({"id": 85}), &json!(["v"])));
}

#[test]
fn a_truncate_has_no_key_and_no_rows() {
    let data = Event { op: "t", after: None, ..payment() }.message()["data"].take();
    assert_eq!(json!([data["op"], data["key"], data["before"], data["after"]]), json!(["truncate", null, null, null]));
}

#[test]
fn only_64_bit_integers_become_strings() {
    let after = |column, value| {
        let change = Arc::new(Event::insert(column, value).change());
        let body = Encoder { bigints: Bigints::String, ..Encoder::default() }.encode(change, false).unwrap().body;
        serde_json::from_slice::<Json>(&body).unwrap()["data"]["after"].take()
    };
    assert_eq!(after(plain("int64"), "1"), json!({"id": 85, "v": "1"}));
    assert_eq!(after(array(plain("int64")), "[1,null]"), json!({"id": 85, "v": ["1", null]}));
}

#[test]
fn a_snapshot_row_sorts_before_a_streamed_change_with_a_lower_lsn() {
    let position = |event: Event| event.message()["data"]["source"]["position"].to_string();
    assert!(position(with_source(Event { op: "r", ..payment() }, "lsn", json!(9_000))) < position(payment()));
}

#[test]
fn a_re_send_keeps_its_id() {
    let again = with_source(Event { offset: 7, ..payment() }, "sequence", json!(r#"[null,"4096"]"#));
    assert_eq!(again.change().id(), payment().change().id());
}

#[test]
fn a_recorded_re_send_has_the_ids_of_its_first_sending() {
    let mut decoder = Decoder::new(&Settings::default());
    let (mut ids, mut changes, mut count) = (HashSet::new(), HashSet::new(), 0);
    for record in recorded("cases/resend/json.jsonl.gz") {
        if let Decoded::Change(change) = decode_with(&mut decoder, &record).unwrap()
            && !change.key.is_empty()
        {
            count += 1;
            ids.insert(change.id());
            changes.insert(format!("{:?}", (change.op, change.key, change.after, change.source.transaction_id)));
        }
    }
    assert!(changes.len() < count);
    assert_eq!(ids.len(), changes.len());
}

#[test]
fn different_changes_have_different_ids() {
    let events = [
        payment(),
        Event { op: "c", ..payment() },
        Event { id: Some(json!(86)), ..payment() },
        with_source(payment(), "lsn", json!(4_097)),
        with_source(payment(), "ts_ms", json!(1)),
        with_source(payment(), "name", json!("other")),
        with_source(payment(), "db", json!("other")),
        with_source(payment(), "schema", json!("other")),
        with_source(payment(), "table", json!("other")),
        // Only their offsets tell these apart.
        Event { id: None, ..payment() },
        Event { id: None, offset: 1, ..payment() },
        with_source(payment(), "lsn", Json::Null),
        with_source(Event { offset: 1, ..payment() }, "lsn", Json::Null),
    ];
    assert_eq!(events.iter().map(|event| event.change().id()).collect::<HashSet<_>>().len(), events.len());
}
