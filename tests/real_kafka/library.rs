//! A program's own handler as a sink.

use std::future::pending;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use deltafan::{App, Change, Handler, HandlerError};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use crate::support::pipeline::{Output, Pipeline, Process};
use crate::support::records::Table;
use crate::support::{eventually, kafka};

async fn handler_pipeline(keys: &str) -> (Pipeline, Table) {
    let pipeline = Pipeline::new().with("[sinks.billing]\ntype = 'handler'\nretry.initial_delay = '5ms'").with(keys);
    let payments = Table::new(&pipeline, "payments", 1).await;
    (pipeline, payments)
}

fn saved(pipeline: &Pipeline) -> PathBuf {
    let path = pipeline.file("deltafan.toml");
    std::fs::write(&path, &pipeline.config).unwrap();
    path
}

async fn example(pipeline: &Pipeline, args: &[&str]) -> Output {
    let program = Path::new(env!("CARGO_BIN_EXE_deltafan")).with_file_name("examples").join("handler");
    assert!(program.exists(), "`cargo test --test` builds no examples; run `cargo build --example handler` first");
    let mut command = Command::new(program);
    command.args(args).arg("--config").arg(saved(pipeline));
    Process::start(&mut command, Arc::new(TempDir::new().unwrap())).wait().await
}

/// Notes each call, and fails as the row's `note` says.
#[derive(Clone, Default)]
struct Recorder(Arc<Mutex<Vec<String>>>);

impl Recorder {
    fn record(&self, what: &str, change: &Change) -> Result<(), HandlerError> {
        let call = format!("{what} {}", change.key::<Value>()?["id"]);
        let is_first = !self.calls().contains(&call);
        self.0.lock().unwrap().push(call);
        match change.after::<Value>()?["note"].as_str() {
            Some("panic") => panic!("as the test wishes"),
            Some("outage") if is_first => Err(HandlerError::outage("away")),
            _ => Ok(()),
        }
    }

    fn calls(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }
}

impl Handler for Recorder {
    async fn created(&self, change: &Change) -> Result<(), HandlerError> {
        self.record(if change.is_snapshot() { "read" } else { "created" }, change)
    }

    async fn updated(&self, change: &Change) -> Result<(), HandlerError> {
        self.record("updated", change)
    }

    async fn deleted(&self, change: &Change) -> Result<(), HandlerError> {
        self.record("deleted", change)
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn the_example_handles_changes_and_replays_its_dead_letters() {
    let (mut pipeline, mut payments) = handler_pipeline("columns.'*'.mask.amount = 'redact'").await;
    kafka::produce(&[payments.insert(1, 5)]).await;
    pipeline.command(&["run"]).await.expect_code(2).expect_texts(&["has no handler for this sink"]);
    let run = ["run", "--until-caught-up"];
    example(&pipeline, &run).await.expect_code(0).expect_texts(&["1 dead-lettered", "does not fit handler::Payment"]);

    pipeline.config = pipeline.config.replace("mask.amount", "mask.note");
    let replay = example(&pipeline, &["dead-letters", "replay", "--all"]).await;
    replay.expect_code(0).expect_texts(&["payment 1 is 5\n"]);

    kafka::produce(&[payments.update(1, 6), payments.update(1, -1), payments.delete(1)]).await;
    let output = example(&pipeline, &run).await.expect_code(0);
    assert_eq!(output.stdout, "payment 1 is 6\npayment 1 is gone\nbilling: 2 delivered, 1 dead-lettered\n");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_handler_gets_order_retries_and_dead_letters_until_shutdown() {
    let (pipeline, mut payments) = handler_pipeline("retry.max_attempts = 2").await;
    let mut change = |op, note| payments.change(op, 1, json!({"id": 1, "amount": 1, "note": note}));
    kafka::produce(&[change("r", "outage"), change("u", "panic"), payments.delete(1), payments.insert(1, 1)]).await;

    let (recorder, (stop, stopped)) = (Recorder::default(), tokio::sync::oneshot::channel::<()>());
    let (app, config) = (App::new().handler("billing", recorder.clone()), saved(&pipeline));
    let running = tokio::spawn(async move { app.run(config, async { stopped.await.unwrap() }).await });
    eventually("the handler has had all", async || recorder.calls().len() >= 6).await;
    stop.send(()).unwrap();
    running.await.unwrap().unwrap();

    assert_eq!(recorder.calls(), ["read 1", "read 1", "updated 1", "updated 1", "deleted 1", "created 1"]);
    assert_eq!(pipeline.dead_letters()[0].header("deltafan.code"), Some("panic"));
    assert_eq!(kafka::lag(&format!("{}.billing", pipeline.name), &payments.topic), 0);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_truncate_blocks_a_handler_that_has_not_said_what_it_wants() {
    let (pipeline, mut payments) = handler_pipeline("").await;
    kafka::produce(&[payments.change("t", 0, Value::Null), payments.insert(1, 1)]).await;
    let recorder = Recorder::default();
    let app = App::new().handler("billing", recorder.clone());
    let error = app.catch_up(saved(&pipeline), pending()).await.unwrap_err();
    assert!(error.to_string().contains("implement Handler::truncated") && recorder.calls().is_empty(), "{error}");

    let pipeline = pipeline.with("operations = 'insert, update, delete, snapshot'");
    app.catch_up(saved(&pipeline), pending()).await.unwrap();
    assert_eq!(recorder.calls(), ["created 1"]);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_handler_that_would_never_be_called_is_refused() {
    let pipeline = Pipeline::new().with("[sinks.billing]\ntype = 'handler'");
    for (second, refusal) in [("biling", "sinks.biling: the program has this handler"), ("billing", "two handlers")] {
        let app = App::new().handler("billing", Recorder::default()).handler(second, Recorder::default());
        let error = app.run(saved(&pipeline), pending()).await.unwrap_err();
        assert!(error.to_string().contains(refusal), "{error}");
    }
}
