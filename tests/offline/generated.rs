//! What is generated from the code: the configuration's schema, and shell completions.

use std::process::Stdio;

use crate::support::pipeline::deltafan;

async fn stdout(args: &[&str]) -> String {
    let output = deltafan().args(args).output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[tokio::test]
async fn the_shipped_schema_is_current() {
    let is_current = stdout(&["schema"]).await == include_str!("../../config/deltafan.schema.json");
    assert!(is_current, "run `cargo run -- schema > config/deltafan.schema.json`");
}

#[tokio::test]
async fn completions_know_the_commands_and_their_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let script = stdout(&["completions", shell]).await;
        assert!(script.contains("dead-letters") && script.contains("until-caught-up"), "{shell}");
    }
}

#[tokio::test]
async fn a_closed_pipe_is_no_failure() {
    for args in [&["schema"][..], &["completions", "bash"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let process = deltafan().args(args).stdout(writer).stderr(Stdio::piped()).spawn().unwrap();
        let output = process.wait_with_output().await.unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
}
