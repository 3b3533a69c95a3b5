//! Wrong usage and wrong configuration end with status 2, before anything connects.

use std::sync::Arc;

use tempfile::TempDir;

use crate::support::pipeline::{Output, Process, deltafan};

const CONFIG: &str =
    "name = 'p'\n[kafka]\nbrokers = '127.0.0.1:1'\n[source]\ntopics = ['t']\n[sinks.erp]\ntype = 'webhook'\n";

async fn run(config: &str, args: &[&str]) -> Output {
    let folder = Arc::new(TempDir::new().unwrap());
    std::fs::write(folder.path().join("deltafan.toml"), config).unwrap();
    Process::start(deltafan().current_dir(folder.path()).args(args), folder.clone()).wait().await
}

#[tokio::test]
async fn a_mistyped_key_is_named_with_its_file_and_line() {
    for command in ["run", "check"] {
        let output = run(&format!("{CONFIG}url = 'http://127.0.0.1:1'\nsecert = 'x'"), &[command]).await.expect_code(2);
        assert_eq!(output.stderr, "error: deltafan.toml:9: sinks.erp.secert: unknown key; did you mean \"secret\"?\n");
    }
}

#[tokio::test]
async fn a_missing_file_or_sink_is_refused() {
    run("", &["run", "--config", "other.toml"]).await.expect_code(2).expect_texts(&["cannot read other.toml"]);
    let config = format!("{CONFIG}url = 'http://127.0.0.1:1'");
    run(&config, &["run", "--sink", "epr"]).await.expect_code(2).expect_texts(&["no sink \"epr\"; the sinks are: erp"]);
}
