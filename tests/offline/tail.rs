//! `deltafan tail -`.

use std::sync::Arc;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::pipeline::{Output, Process, deltafan};

const SOURCE: &str = r#""version":"1.0.2.Final","connector":"postgresql","name":"dbserver1","ts_ms":1583931065480,"db":"payment","schema":"public","table":"t""#;

async fn tail(input: &str, args: &[&str]) -> Output {
    let folder = Arc::new(TempDir::new().unwrap());
    let path = folder.path().join("input");
    std::fs::write(&path, input).unwrap();
    let stdin = std::fs::File::open(path).unwrap();
    Process::start(deltafan().current_dir(folder.path()).args(["tail", "-"]).args(args).stdin(stdin), folder.clone())
        .wait()
        .await
}

#[tokio::test]
async fn both_console_consumers_output_is_read() {
    let lines = [
        format!(
            r#"{{"payload":{{"before":null,"after":{{"id":85,"amount":77}},"source":{{{SOURCE},"snapshot":"false","txId":569,"lsn":23936888}},"op":"u"}}}}"#
        ),
        "null".into(),
        format!(
            "CreateTime:1\t{{\"id\":85}}\t{}{SOURCE},{}",
            r#"{"before":null,"after":{"dbserver1.public.t.Value":{"id":85,"amount":{"int":77},"raw":{"bytes":"\u0007Ï"},"tags":{"array":[{"string":"a"},null]}}},"source":{"#,
            r#""txId":{"long":569},"lsn":{"long":23936888}},"op":"u","ts_ms":{"long":1}}"#
        ),
        "Processed a total of 3 messages".into(),
    ];
    let output = tail(&lines.join("\r\n"), &["--json"]).await.expect_code(0);
    let messages: Vec<Value> = output.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(
        (messages.len(), &messages[0]["type"], &messages[0]["timestamp"]),
        (2, &json!("public.t.update"), &json!("2020-03-11T12:51:05.480Z"))
    );
    assert_eq!(messages[0]["data"]["after"], json!({"id": 85, "amount": 77}));
    assert_eq!(messages[1]["data"]["after"], json!({"id": 85, "amount": 77, "raw": "B88=", "tags": ["a", null]}));
    assert_eq!(
        (&messages[1]["data"]["key"], &messages[1]["data"]["source"]),
        (&json!({"id": 85}), &messages[0]["data"]["source"])
    );
}

#[tokio::test]
async fn a_bad_line_is_named_and_values_cannot_steer_the_terminal() {
    let good = format!(r#"{{"after":{{"note":"\u001b[2J\u009b"}},"source":{{{SOURCE}}},"op":"c"}}"#);
    let input = format!("?\n{good}\n{good}\n");
    tail(&input, &[]).await.expect_code(1).expect_texts(&["line 1: cannot decode"]);
    let output = tail(&input, &["--skip-message-on-error", "--max-messages", "1"]).await.expect_code(0);
    assert_eq!(output.stdout, "2020-03-11T12:51:05.480Z  insert    public.t  after {\"note\":\"\\u001b[2J\\u{9b}\"}\n");
}
