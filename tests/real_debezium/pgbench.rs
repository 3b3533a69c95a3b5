//! pgbench moves money on the source while the sinks are watched, and the processes that write to them are killed or
//! reloaded.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use sqlx::{Connection, PgConnection};
use tokio::process::{Child, Command};

use crate::support::admin::AdminProcess;
use crate::support::connector::Connector;
use crate::support::database::Database;
use crate::support::pipeline::Pipeline;
use crate::support::queue::Queue;
use crate::support::receiver::Receiver;
use crate::support::{MAX_WAIT, eventually};

/// Each transaction adds one amount to all four sums.
const SUMS: &str = "select array[
    (select sum(abalance) from pgbench_accounts), (select sum(tbalance) from pgbench_tellers),
    (select sum(bbalance) from pgbench_branches), (select sum(delta) from pgbench_history),
    (select count(*) from pgbench_history)]";
const KILLS: usize = 3;
/// Between two kills.
const READS: usize = 1_000;
const TRANSACTIONS: i64 = 200;

async fn bank() -> Database {
    let source = Database::new().await;
    let initialize = Command::new("pgbench").args(["--initialize", "--init-steps=tp", &source.url]).output().await;
    assert!(initialize.unwrap().status.success());
    source.sql(include_str!("../../scripts/stack.d/chaos/source.sql")).await;
    source
}

fn start_transfers(source: &Database) -> Child {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/stack.d/chaos/transfer.sql");
    let mut load = Command::new("pgbench");
    load.args(["--no-vacuum", "--client=4", "--rate=50", "--time=300", "--file", script, &source.url]);
    load.kill_on_drop(true).spawn().unwrap()
}

async fn stop_transfers(mut load: Child, source: &Database) {
    load.kill().await.unwrap();
    source
        .wait_for(
            "select count(*) from pg_stat_activity where application_name = 'pgbench' and datname = current_database()",
            "0",
        )
        .await;
}

async fn read(connection: &mut PgConnection) -> ([i64; 4], i64) {
    let [sums @ .., transactions]: [i64; 5] = sqlx::query_scalar(SUMS).fetch_one(connection).await.unwrap();
    (sums, transactions)
}

fn is_torn(sums: [i64; 4]) -> bool {
    sums != [sums[0]; 4]
}

/// The transaction messages, each at its first arrival.
fn transactions_among(messages: Vec<Value>) -> Vec<Value> {
    let mut seen = HashSet::new();
    messages.into_iter().filter(|it| it["type"] == "transaction" && seen.insert(it["id"].to_string())).collect()
}

/// Each message must move all three of its balances by its amount, from where the earlier messages left them. A row's
/// version counts its changes, so that also shows the order of the commits.
fn assert_balanced_and_in_order(transactions: &[Value]) {
    let mut rows = HashMap::<_, (i64, i64)>::new();
    for transaction in transactions {
        let changes = transaction["data"]["changes"].as_array().unwrap();
        let [account, teller, branch, history] = &changes[..] else { panic!("{transaction} is not whole") };
        let amount = history["data"]["after"]["delta"].as_i64().unwrap();
        for (change, balance) in [(account, "abalance"), (teller, "tbalance"), (branch, "bbalance")] {
            let (row, after) = (rows.entry(change["data"]["key"].to_string()).or_default(), &change["data"]["after"]);
            *row = (row.0 + amount, row.1 + 1);
            assert_eq!(
                (after[balance].as_i64(), after["version"].as_i64()),
                (Some(row.0), Some(row.1)),
                "{transaction}"
            );
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka, Debezium, PostgreSQL and RabbitMQ"]
async fn every_kind_of_sink_gets_whole_transactions_through_kills_and_a_replica_by_rows_does_not() {
    let _alone = super::STEADY_LOAD.lock().await;
    let (source, whole, by_rows) = (bank().await, Database::new().await, Database::new().await);
    let (receiver, mut queue) = (Receiver::up(), Queue::new());
    let pipeline = Pipeline::new()
        .with("[kafka.properties]\n'session.timeout.ms' = 3000")
        .with_sink("by_rows", "postgres", &by_rows.url)
        .with_sink("whole", "postgres", &whole.url)
        .with("consistency = 'transaction'")
        .with_sink("webhook", "webhook", &receiver.url)
        .with("consistency = 'transaction'");
    let pipeline = queue.attach(pipeline, "queue").with("consistency = 'transaction'");
    let settings = [
        ("provide.transaction.metadata", "true"),
        ("topic.creation.default.partitions", "3"),
        ("topic.creation.groups", "transactions"),
        ("topic.creation.transactions.include", r"[^.]*\.transaction"),
        ("topic.creation.transactions.partitions", "1"),
    ];
    let _connector = Connector::start(&pipeline, &source, &settings).await;
    let mut processes = vec![pipeline.spawn(&["run"]), pipeline.spawn(&["run"])];
    for replica in [&whole, &by_rows] {
        replica.wait_for(SUMS, "{0,0,0,0,1}").await;
    }

    let load = start_transfers(&source);
    let mut whole_reader = PgConnection::connect(&whole.url).await.unwrap();
    let mut row_reader = PgConnection::connect(&by_rows.url).await.unwrap();
    let (mut torn_by_rows, mut goal) = (0, TRANSACTIONS);
    for round in 0..=KILLS {
        let deadline = Instant::now() + MAX_WAIT;
        for reads in 0.. {
            let (sums, transactions) = read(&mut whole_reader).await;
            assert!(!is_torn(sums), "{sums:?} after {transactions} transactions");
            torn_by_rows += usize::from(is_torn(read(&mut row_reader).await.0));
            if reads >= READS && transactions >= goal && torn_by_rows > 0 {
                goal = transactions + TRANSACTIONS;
                break;
            }
            assert!(Instant::now() < deadline, "stuck at {transactions} transactions, {torn_by_rows} torn by rows");
        }
        if round < KILLS {
            // Each in turn, so that both the one that writes and the one that stands by are hit.
            processes.remove(0).signal("KILL").await;
            processes.push(pipeline.spawn(&["run"]));
        }
    }

    stop_transfers(load, &source).await;
    whole.wait_for(SUMS, &source.text(SUMS).await).await;
    let count: usize = source.text("select count(*) - 1 from pgbench_history").await.parse().unwrap();
    // On a busy machine pgbench has run for longer, so the time allowed is for each step forward.
    let mut arrived = [0; 2];
    while arrived != [count; 2] {
        let before = arrived;
        eventually(&format!("more than {before:?} of {count} transactions have come"), async || {
            tokio::time::sleep(Duration::from_secs(1)).await;
            arrived = [receiver.accepted(), queue.messages(0).await].map(|all| transactions_among(all).len());
            arrived != before
        })
        .await;
    }
    for messages in [receiver.accepted(), queue.messages(0).await] {
        assert_balanced_and_in_order(&transactions_among(messages));
    }
    assert_eq!(pipeline.dead_letters(), []);
}

/// `RELOADS` sets how many there are.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka, Debezium and PostgreSQL"]
async fn reloads_leave_the_untouched_sinks_without_a_repeat_or_a_gap() {
    let _alone = super::STEADY_LOAD.lock().await;
    let reloads: usize = std::env::var("RELOADS").map_or(8, |count| count.parse().unwrap());
    let (source, replica, untouched, others) = (bank().await, Database::new().await, Receiver::up(), Receiver::up());
    let pipeline = Pipeline::new().with_sink("replica", "postgres", &replica.url);
    let pipeline = pipeline.with_sink("untouched", "webhook", &untouched.url).with("operations = ['update']");
    let _connector = Connector::start(&pipeline, &source, &[]).await;
    let admin = AdminProcess::start(&pipeline).await;
    replica.wait_for(SUMS, "{0,0,0,0,1}").await;
    let has_all = async || admin.process.log().matches("assigned partitions=6").count() >= 2;
    eventually("both sinks read every table", has_all).await;

    let (load, mut figures) = (start_transfers(&source), Vec::new());
    let assignments = ["replica", "untouched"].map(|sink| admin.process.assignments(sink));
    for round in 0..reloads {
        let sink = |name: &str, timeout: usize| {
            let url = &others.url;
            format!(
                "[sinks.{name}]\ntype = 'webhook'\nurl = '{url}'\ntables = '*.pgbench_branches'\ntimeout = '{timeout}s'\n"
            )
        };
        let added = ["even", "odd"][round % 2];
        std::fs::write(&admin.process.config, pipeline.config.clone() + &sink(added, 9) + &sink("changed", 9 + round))
            .unwrap();
        assert_eq!(admin.post("api/reload", json!({})).await.0, 200);
        let has_joined =
            async || admin.process.assignments(added) > round / 2 && admin.process.assignments("changed") > round;
        eventually("the new sinks have joined", has_joined).await;
        figures.push(["Threads", "VmRSS"].map(|name| admin.process.figure(name).unwrap()));
    }
    stop_transfers(load, &source).await;
    println!("threads and KiB after each reload: {figures:?}");

    replica.wait_for(SUMS, &source.text(SUMS).await).await;
    let updates = 3 * (source.text("select count(*) from pgbench_history").await.parse::<usize>().unwrap() - 1);
    let ids: HashSet<_> = untouched.wait_for(updates).await.iter().map(|message| message["id"].to_string()).collect();
    assert_eq!((ids.len(), untouched.requests().len()), (updates, updates));
    assert_eq!(["replica", "untouched"].map(|sink| admin.process.assignments(sink)), assignments);
    // Clients that are closing account for up to 40. Workers that were left behind would add 24 with each reload.
    let fewest = |figures: &[[u64; 2]]| figures.iter().map(|[threads, _]| *threads).min().unwrap();
    assert!(fewest(&figures[reloads - 2..]) < fewest(&figures[1..3]) + 48, "{figures:?}");
}
