//! `deltafan status`, and the progress of `run --until-caught-up`.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::support::admin::AdminProcess;
use crate::support::database::Database;
use crate::support::pipeline::Pipeline;
use crate::support::receiver::{Answer, Receiver, id_of};
use crate::support::records::Table;
use crate::support::{eventually, kafka};

/// The sinks by name.
async fn status(pipeline: &Pipeline, flags: &[&str]) -> Value {
    let output = pipeline.command(&[&["status", "--json"], flags].concat()).await.expect_code(0);
    let sinks = serde_json::from_str::<Value>(&output.stdout).unwrap()["sinks"].as_array().unwrap().clone();
    sinks.into_iter().map(|sink| (sink["name"].as_str().unwrap().to_owned(), sink)).collect()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn with_no_process_it_gives_the_lag_and_the_open_letters() {
    let (receiver, replica) = (Receiver::up(), Database::new().await);
    receiver.answer(|message| if id_of(message) == 1 { 422 } else { 200 });
    let pipeline = Pipeline::new()
        .with_sink("erp", "webhook", &receiver.url)
        .with_sink("replica", "postgres", &replica.url)
        .with_sink("late", "webhook", &receiver.url)
        .with("start = 'latest'\nenabled = false");
    let mut payments = Table::new(&pipeline, "payments", 3).await;
    let hours_ago = |hours: u64| SystemTime::now() - Duration::from_secs(hours * 3600);
    let lag =
        |sink: &Value| (sink["lag"]["records"].as_u64().unwrap(), sink["lag"]["seconds"].as_u64().unwrap() / 3600);
    kafka::produce_at(&payments.history(0..3, 1), hours_ago(5)).await;

    let sinks = status(&pipeline, &[]).await;
    assert_eq!(["erp", "replica", "late"].map(|name| lag(&sinks[name])), [(6, 5), (6, 5), (0, 0)]);
    assert_eq!([&sinks["erp"]["state"], &sinks["late"]["state"]], ["stopped", "parked"]);

    pipeline.catch_up().await;
    kafka::produce_at(&[payments.update(0, 2)], hours_ago(2)).await;
    kafka::produce(&[payments.update(0, 3), payments.update(2, 2)]).await;
    let sinks = status(&pipeline, &[]).await;
    assert_eq!(["erp", "replica"].map(|name| lag(&sinks[name])), [(3, 2); 2]);
    assert_eq!([&sinks["erp"]["dead_letters"], &sinks["replica"]["dead_letters"]], [2, 0]);
    let texts = ["erp   webhook  stopped  3 records, 2h", "2 open dead letters: deltafan dead-letters list --sink erp"];
    pipeline.command(&["status", "--sink", "erp"]).await.expect_code(0).expect_texts(&texts);

    // As after a restore from before the first run: the replica's own position counts, and not its group's.
    replica.sql("drop schema deltafan cascade").await;
    pipeline.command(&["dead-letters", "discard", "--all"]).await.expect_code(0);
    let sinks = status(&pipeline, &[]).await;
    assert_eq!((lag(&sinks["replica"]), &sinks["erp"]["dead_letters"]), ((9, 5), &json!(0)));
    pipeline.command(&["status", "--sink", "epr"]).await.expect_code(2).expect_texts(&["there is no sink"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka and PostgreSQL"]
async fn records_that_went_unread_are_not_taken_for_being_caught_up() {
    let (receiver, replica) = (Receiver::up(), Database::new().await);
    let pipeline = Pipeline::new().with_sink("erp", "webhook", &receiver.url);
    let pipeline = pipeline.with_sink("replica", "postgres", &replica.url);
    let mut payments = Table::new(&pipeline, "payments", 1).await;
    kafka::produce(&payments.history(0..2, 0)).await;
    pipeline.catch_up().await;
    kafka::produce(&payments.history(2..7, 0)).await;
    kafka::delete_records(&payments.topic, 7).await;

    let texts = ["stopped  5 records", "sink \"erp\" cannot go on: offsets 2 to 6", "deltafan rewind --sink replica"];
    pipeline.command(&["status"]).await.expect_code(0).expect_texts(&texts);
    let admin = AdminProcess::start(&pipeline).await;
    let used_up = "deltafan_retention_used_ratio{sink=\"erp\"} 1.0\n";
    eventually("the retention counts as used up", async || admin.text("metrics").await.contains(used_up)).await;
    admin.process.stop().await;

    kafka::remake_topic(&payments.topic).await;
    kafka::produce(&payments.history(0..2, 0)).await;
    let sinks = status(&pipeline, &[]).await;
    assert_eq!([&sinks["replica"]["lag"]["records"], &sinks["replica"]["error"]["code"]], [&json!(2), &json!("gap")]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn with_processes_it_gives_the_worst_state_with_its_fix() {
    let receiver = Receiver::up();
    let pipeline = Pipeline::new().with_sink("erp", "webhook", &receiver.url);
    let mut payments = Table::new(&pipeline, "payments", 1).await;
    let (one, other) = tokio::join!(AdminProcess::start(&pipeline), AdminProcess::start(&pipeline));
    receiver.answer(|_| 404);
    kafka::produce(&[payments.insert(1, 0)]).await;

    let both = ["--admin", &one.url, "--admin", &other.url];
    let texts = ["blocked  1 record", "is blocked: ", "404", "  fix: ", "  next retry "];
    eventually("the sink is blocked", async || {
        let printed = pipeline.command(&[&["status"], &both[..]].concat()).await.expect_code(0).stdout;
        texts.iter().all(|text| printed.contains(text))
    })
    .await;
    eventually("both are members", async || status(&pipeline, &[]).await["erp"]["members"] == 2).await;
    pipeline.command(&["status", "--admin", &one.url]).await.expect_texts(&["runs in 2 processes, of which 1 told"]);
    pipeline.command(&["status"]).await.expect_texts(&["running", "set admin.listen"]);

    let stranger = Pipeline::new().with_sink("erp", "webhook", &receiver.url);
    let texts = ["stopped", "it runs another pipeline"];
    stranger.command(&["status", "--admin", &one.url]).await.expect_code(0).expect_texts(&texts);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka, and util-linux's script"]
async fn catching_up_shows_progress_only_on_a_terminal() {
    let receiver = Receiver::up();
    receiver.answer(|_| Answer(200, Duration::from_millis(100)));
    let pipeline = Pipeline::new().with_sink("erp", "webhook", &receiver.url);
    let mut payments = Table::new(&pipeline, "payments", 1).await;
    kafka::produce(&payments.history(0..1, 19)).await;

    let run = r#"stty cols 120 rows 24; "$BINARY" run --until-caught-up --config "$CONFIG""#;
    let mut script = tokio::process::Command::new("script");
    script.args(["--quiet", "--return", "--command", run, "/dev/null"]).stdin(std::process::Stdio::null());
    script.env("BINARY", env!("CARGO_BIN_EXE_deltafan")).env("CONFIG", pipeline.write_config()).env("TERM", "xterm");
    let screen = String::from_utf8(script.output().await.unwrap().stdout).unwrap();
    assert!(screen.contains("erp [") && screen.contains("of 20") && screen.contains("erp: 20 delivered"), "{screen}");

    kafka::produce(&payments.history(1..2, 9)).await;
    let output = pipeline.catch_up().await.expect_texts(&["erp: 10 delivered", "caught up in"]);
    assert!(!output.stderr.contains(['\u{1b}', '\r']), "{}", output.stderr);
}
