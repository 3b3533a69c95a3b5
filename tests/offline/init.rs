//! `deltafan init`, from flags and from servers that are no working Kafka Connect.

use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::get;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::pipeline::{Output, Process, deltafan};

struct Folder(Arc<TempDir>);

impl Folder {
    fn new() -> Self {
        Self(Arc::new(TempDir::new().unwrap()))
    }

    async fn init(&self, args: &[&str]) -> Output {
        Process::start(deltafan().current_dir(self.0.path()).arg("init").args(args), self.0.clone()).wait().await
    }

    fn read(&self, name: &str) -> Option<String> {
        std::fs::read_to_string(self.0.path().join(name)).ok()
    }
}

/// Answers the list of connectors to the login `admin:p@ss`, and returns the URL with that login.
async fn serve(body: String) -> String {
    let list = async move |headers: HeaderMap| match headers.get("authorization") {
        Some(login) if login == "Basic YWRtaW46cEBzcw==" => (StatusCode::OK, body),
        _ => (StatusCode::UNAUTHORIZED, String::new()),
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://admin:p%40ss@{}/connect/", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Router::new().route("/connect/connectors", get(list))).into_future());
    url
}

fn connector(class: &str) -> Value {
    json!({ "info": { "config": { "connector.class": class, "topic.prefix": "db", "database.password": "hunter2" } } })
}

#[tokio::test]
async fn a_file_is_replaced_only_by_force() {
    let folder = Folder::new();
    folder.init(&[]).await.expect_code(0).expect_texts(&["Wrote deltafan.toml", "REPLICA_URL", "Next: deltafan check"]);
    let first = folder.read("deltafan.toml").unwrap();
    assert!(first.contains("listen = \"127.0.0.1:9464\"\ntoken = \"${ADMIN_TOKEN:-}\""), "{first}");

    folder.init(&["--name", "second"]).await.expect_code(1).expect_texts(&["deltafan.toml exists", "--force"]);
    folder.init(&["--name", "no name", "--force"]).await.expect_code(2).expect_texts(&["name: use from 1 to 200"]);
    assert_eq!(folder.read("deltafan.toml").unwrap(), first);
    folder.init(&["--name", "second", "--force"]).await.expect_code(0);
    assert!(folder.read("deltafan.toml").unwrap().contains("name = \"second\""));

    // As on a full disk.
    let mut limited = tokio::process::Command::new("sh");
    limited.args(["-c", "trap '' XFSZ; ulimit -f 0; exec \"$0\" init --force", env!("CARGO_BIN_EXE_deltafan")]);
    assert_eq!(limited.current_dir(folder.0.path()).output().await.unwrap().status.code(), Some(1));
    assert!(folder.read("deltafan.toml").unwrap().contains("name = \"second\""));
}

#[tokio::test]
async fn standard_output_gets_what_the_file_would_and_nothing_else() {
    let (folder, flags) =
        (Folder::new(), ["--brokers", "127.0.0.1:1,127.0.0.1:2", "--topic", "db.*", "--sink", "erp=webhook"]);
    let printed = folder.init(&[&flags[..], &["--stdout"]].concat()).await.expect_code(0);
    assert!(folder.read("deltafan.toml").is_none() && printed.stderr.contains("ERP_URL"));
    assert!(printed.stderr.contains("the topics were not read"), "{}", printed.stderr);

    let written = folder.init(&[&flags[..], &["--config", "my file.toml", "--json"]].concat()).await.expect_code(0);
    assert_eq!(folder.read("my file.toml").unwrap(), printed.stdout);
    let report: Value = serde_json::from_str(&written.stdout).unwrap();
    assert_eq!(report["next"], "deltafan check --config 'my file.toml'");
}

#[tokio::test]
async fn the_only_debezium_source_is_picked_and_no_password_is_shown() {
    let list = json!({ "shop": connector("PostgresConnector"), "sink": connector("io.debezium.x.JdbcSinkConnector") });
    let url = serve(list.to_string()).await;
    let output = Folder::new().init(&["--stdout", "--connect", &url]).await.expect_code(0);
    let output = output.expect_texts(&["name = \"shop\"", "topics = [\"db.*.*\"]", "truncates", "--connector shop"]);
    let all = output.stdout + &output.stderr;
    assert!(!all.contains("hunter2") && !all.contains("p%40ss"), "{all}");
}

#[tokio::test]
async fn each_failure_of_connect_is_named_and_nothing_is_written() {
    let two = serve(json!({ "a": connector("PostgresConnector"), "b": connector("MySqlConnector") }).to_string()).await;
    let folder = Folder::new();
    for (url, more, code, expected) in [
        (two.clone(), &[][..], 2, "several Debezium source connectors; give --connector one of: a, b"),
        (two.clone(), &["--connector", "c"], 2, "no Debezium source connector \"c\""),
        (two.replace("admin", "nobody"), &[], 1, "answered 401"),
        (two.replace("/connect/", "/other"), &[], 1, "answered 404"),
        (two.replace("http://", ""), &[], 2, "not an HTTP URL"),
        (serve("{}".into()).await, &[], 1, "has no Debezium source connector"),
        (serve("<html>".into()).await, &[], 1, "but not as Kafka Connect"),
    ] {
        let output = folder.init(&[&["--connect", &url], more].concat()).await;
        let output = output.expect_code(code).expect_texts(&[expected]);
        assert!(!output.stderr.contains("p%40ss") && folder.read("deltafan.toml").is_none(), "{}", output.stderr);
    }
}
