use deltafan_core::{Change, Class, Encoder, Timestamp, Value};
use deltafan_testkit::sample::{decimal, insert};
use serde_json::json;

use super::*;

const URL: &str = "https://erp.example.com/api/?token=t";

fn config(request: serde_json::Value) -> Result<Config, String> {
    serde_json::from_value(json!({"url": URL, "request": request})).map_err(|error| error.to_string())
}

fn request_for(request: serde_json::Value, change: Change) -> Result<Request, Failure> {
    let message = Encoder::default().encode(Arc::new(change), false).unwrap();
    RequestShapes::new(&config(request).unwrap()).unwrap().request(&URL.parse().unwrap(), &message)
}

fn named(name: Value) -> Change {
    insert(1, &[("id", Value::Int(85)), ("name", name)])
}

fn invoice() -> Change {
    let cells = [
        ("id", Value::Int(85)),
        ("amount", decimal("12345678901234567890.10")),
        ("note", Value::Null),
        ("at", Value::TimestampTz(Timestamp::from_unix_micros(500_000))),
        ("meta", Value::Json(r#"{"z": 0.10000000000000000001, "a": ["x"], "tenant": {"name": "a/b"}}"#.into())),
        ("scan", Value::Unchanged),
    ];
    insert(1, &cells)
}

fn deleted() -> Change {
    Change { op: Op::Delete, after: None, ..invoice() }
}

fn body(expression: &str, change: Change) -> Result<String, Failure> {
    let body = request_for(json!({"body": expression}), change)?.body;
    Ok(String::from_utf8(body.unwrap_or_default().into()).unwrap())
}

#[track_caller]
fn assert_refused<T>(result: Result<T, Failure>, words: &[&str]) {
    let failure = result.err().unwrap();
    assert_eq!((failure.class, failure.code), (Class::Rejected, "shaping"));
    assert!(words.iter().all(|word| failure.message.contains(word)), "{failure}");
}

#[test]
fn a_value_is_one_path_segment_or_one_query_value() {
    let mut rng = fastrand::Rng::with_seed(1);
    let random = (0..500).map(|_| {
        (0..rng.usize(3..8))
            .map(|_| rng.choice("/\\?#&=%2e.@:+ é\r\n{}".chars().collect::<Vec<_>>()).unwrap())
            .collect()
    });
    for name in ["a/b?c#d", "../..", "%2e%2e", "//evil.example.com", "@evil.example.com", "..."]
        .map(String::from)
        .into_iter()
        .chain(random)
    {
        let url = request_for(json!({"path": "/p/{row.name}/end?n={row.name}&m=1"}), named(Value::text(&name)))
            .unwrap()
            .head
            .url;
        let decode = |part| percent_encoding::percent_decode_str(part).decode_utf8().unwrap();
        assert_eq!(Vec::from_iter(url.path_segments().unwrap().map(decode)), ["api", "p", &name, "end"]);
        assert_eq!(Vec::from_iter(url.query_pairs().map(|(_, value)| value)), ["t", &name, "1"]);
        assert_eq!((url.host_str(), url.fragment()), (Some("erp.example.com"), None));
    }
}

#[test]
fn a_value_that_no_segment_can_hold_is_refused_there_but_not_in_a_query() {
    for name in ["", ".", ".."] {
        let url = |path| request_for(json!({"path": path}), named(Value::text(name))).map(|request| request.head.url);
        assert_refused(url("/invoices/{row.name}"), &["request.path", "{row.name}"]);
        assert_eq!(url("?n={row.name}").unwrap().as_str(), format!("{URL}&n={name}"));
        assert_eq!(url("invoices/n-{row.name}/").unwrap().path(), format!("/api/invoices/n-{name}/"));
    }
    assert_refused(request_for(json!({"path": "?n={row.name}"}), named(Value::text("x".repeat(9_000)))), &["8 KiB"]);
}

#[test]
fn a_value_cannot_break_a_header() {
    let headers = |name: &str| request_for(json!({"headers": {"x-name": "<{row.name}>"}}), named(Value::text(name)));
    assert_eq!(headers("Zoë").unwrap().head.headers, [("x-name".into(), "<Zoë>".into())]);
    for name in ["a\r\nx-admin: 1", "a\n", "\0", &"x".repeat(9_000)] {
        assert_refused(headers(name), &["request.headers.x-name", "{row.name}"]);
    }
}

#[test]
fn a_column_without_a_value_is_never_an_empty_string() {
    let path =
        |path, change| request_for(json!({"path": path}), change).map(|request| request.head.url.path().to_owned());
    assert_refused(path("/a{row.note}", invoice()), &["{row.note} is NULL"]);
    assert_refused(path("/a{row.scan}", invoice()), &["{row.scan}", "unchanged"]);
    assert_refused(path("/a{row.nome}", invoice()), &["{row.nome} names no column"]);
    assert_refused(path("/a{row.meta.none}", invoice()), &["{row.meta.none}"]);
    assert_refused(path("/a{key.amount}", invoice()), &["{key.amount} is not in the key"]);
    assert_refused(path("/a{row.amount}", deleted()), &["this delete", "without its old row"]);
    assert_eq!(path("/{row.id}/{op}", deleted()).unwrap(), "/api/85/delete");
    assert_eq!(path("/{row.meta.tenant.name}/{row.at}", invoice()).unwrap(), "/api/a%2Fb/1970-01-01T00%3A00%3A00.500Z");

    assert_refused(
        body(r#"{"a": {"scan": after.scan}}"#, invoice()),
        &["request.body", r#"at "a", at "scan""#, "unchanged"],
    );
    assert_refused(body("after", invoice()), &["\"scan\"", "unchanged"]);
    assert_refused(body(r#"{"n": "x" + after.note}"#, invoice()), &["after.note"]);
    assert_refused(body("string(after.note)", invoice()), &["after.note"]);
    assert_refused(body("after.nome", invoice()), &["there is no \"nome\""]);
    assert_refused(body("row.amount", deleted()), &["without its old row"]);
}

#[test]
fn a_body_keeps_its_order_and_its_decimals() {
    for (expression, expected) in [
        (
            r#"{"z": after.amount, "a": after.amount * 100}"#,
            r#"{"z":12345678901234567890.10,"a":1234567890123456789010.00}"#,
        ),
        (
            "[after.amount / 100, string(after.amount), 0.1 + 0.2]",
            r#"[123456789012345678.901,"12345678901234567890.10",0.3]"#,
        ),
        ("after.meta", r#"{"a":["x"],"tenant":{"name":"a/b"},"z":0.10000000000000000001}"#),
        (
            "[after.note, after.at, op, table, key.id, size(id)]",
            r#"[null,"1970-01-01T00:00:00.500Z","insert","public.payments",85,32]"#,
        ),
        (r#"{"key": op == "delete" ? before : key}"#, r#"{"key":{"id":85}}"#),
        ("null", ""),
    ] {
        assert_eq!(body(expression, invoice()).unwrap(), expected);
    }
    assert_eq!(body("row", named(Value::text("\"x\""))).unwrap(), r#"{"id":85,"name":"\"x\""}"#);
}

#[test]
fn an_operations_keys_go_over_the_common_ones() {
    let keys = json!({
        "method": "put", "path": "/i/{key.id}", "headers": {"x-a": "1", "X-B": "2", "Content-Type": "application/vnd.api+json"},
        "delete": {"method": "DELETE", "body": "null", "headers": {"x-b": "3"}, "statuses": {"404": "delivered"}},
    });
    let [put, delete] = [invoice(), deleted()].map(|change| request_for(keys.clone(), change).unwrap());
    assert_eq!(
        (put.head.method, put.head.content_type.as_str(), put.head.statuses.len()),
        (Method::PUT, "application/vnd.api+json", 0)
    );
    assert_eq!((delete.head.method, delete.head.url, delete.body), (Method::DELETE, put.head.url, None));
    assert_eq!(delete.head.headers, [("x-a".into(), "1".into()), ("x-b".into(), "3".into())]);
    assert_eq!(delete.head.statuses[&StatusCode::NOT_FOUND], StatusClass::Delivered);
}

#[test]
fn a_mistake_is_refused_before_any_change() {
    for (keys, words) in [
        (json!({"method": "PUTT"}), "\"PUT\""),
        (json!({"path": "https://other.example.com/x"}), "only what follows url"),
        (json!({"path": "/a/../b"}), "segment"),
        (json!({"path": "/a#{key.id}"}), "percent-encode"),
        (json!({"path": "/{after.id}"}), "is no placeholder"),
        (json!({"headers": {"Webhook-Id": "{id}"}}), "reserved"),
        (json!({"headers": {"host": "{row.host}"}}), "reserved"),
        (json!({"headers": {"x": "a\nb"}}), "control character"),
        (json!({"delete": {"body": "{\"a\": afterr.id}"}}), "\"afterr\" is not known"),
        (json!({"body": "{\"a\": 1, \"a\": 2}"}), "twice"),
        (json!({"body": "{\"a\": "}), "not valid CEL"),
    ] {
        let error = config(keys).unwrap_err();
        assert!(error.contains(words), "{error}");
    }
}
