use std::collections::HashMap;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use deltafan_core::{Class, Encoder, Failure, Message, StreamSink, Value};
use deltafan_testkit::sample::insert;
use serde::Deserialize;

use super::sink::Config;
use super::*;

/// Does what the row's `act` says.
struct ScriptedHandler(Mutex<mpsc::Receiver<()>>);

impl Handler for ScriptedHandler {
    async fn created(&self, change: &Change) -> Result<(), HandlerError> {
        match change.key::<HashMap<String, String>>()?["act"].as_str() {
            "panic" => panic!("4111"),
            "hang" => std::future::pending().await,
            "block" => self.0.lock().unwrap().recv().map_err(HandlerError::outage),
            "reject" => Err(HandlerError::rejected("4111")),
            _ => Ok(()),
        }
    }

    async fn updated(&self, change: &Change) -> Result<(), HandlerError> {
        self.created(change).await
    }

    async fn deleted(&self, change: &Change) -> Result<(), HandlerError> {
        self.created(change).await
    }
}

fn message(act: &str) -> Message {
    let change = insert(1, &[("act", Value::text(act)), ("scan", Value::Unchanged)]);
    Encoder::default().encode(Arc::new(change), false).unwrap()
}

/// With the sender that ends a blocking call.
fn scripted_sink() -> (HandlerSink, mpsc::Sender<()>) {
    let ((release, released), mut handlers) = (mpsc::channel(), Handlers::default());
    handlers.register("actor", ScriptedHandler(Mutex::new(released)));
    let config = Config { timeout: Duration::from_secs(2), ..Config::default() };
    (HandlerSink::new("actor", &handlers, config).unwrap(), release)
}

async fn send(sink: &HandlerSink, act: &str) -> Result<(), Failure> {
    sink.send(&[message(act)]).await.remove(0)
}

#[tokio::test]
async fn a_panic_or_a_hang_fails_only_its_own_change() {
    let (sink, _release) = scripted_sink();
    for (act, class) in [("panic", Class::Transient), ("hang", Class::Outage), ("reject", Class::Rejected)] {
        let failure = send(&sink, act).await.unwrap_err();
        assert!(failure.class == class && !format!("{failure:?}").contains("4111"), "{failure:?}");
        assert_eq!(send(&sink, "succeed").await, Ok(()));
    }
}

#[tokio::test]
async fn nothing_overtakes_a_call_that_blocks_its_thread() {
    let (sink, release) = scripted_sink();
    assert_eq!(send(&sink, "block").await.unwrap_err().class, Class::Outage);
    assert_eq!(send(&sink, "succeed").await.unwrap_err().code, "stuck");
    release.send(()).unwrap();
    assert_eq!(send(&sink, "succeed").await, Ok(()));
}

#[test]
fn an_unchanged_column_is_never_taken_for_null() {
    #[derive(Debug, Deserialize)]
    struct Row {
        #[serde(rename = "scan")]
        _scan: Option<String>,
    }
    let change = Change::new(message("succeed"));
    assert!(change.after::<Row>().unwrap_err().to_string().contains("leaves out as unchanged"));
    assert_eq!(change.after::<HashMap<String, String>>().unwrap().len(), 1);
    assert!(change.before::<Row>().unwrap().is_none());
}
