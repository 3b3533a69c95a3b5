//! `deltafan backfill`. `BACKFILL_ROWS` sets the size of the large one, and `--nocapture` shows its figures.

use std::time::{Duration, Instant};

use serde_json::json;

use super::Fixture;
use crate::support::pipeline::{Output, Process};
use crate::support::receiver::{Receiver, id_of};
use crate::support::{eventually, kafka};

const BACKFILL: &str = "backfill --sink replica --table public.payments";
const ROWS: &str = "select * from payments order by id";

fn payments(rows: u32) -> String {
    format!(
        "create table payments (id int primary key, state text, amount int);
         insert into payments select id, 'open', id from generate_series(1, {rows}) id"
    )
}

fn snapshot_rows(receiver: &Receiver) -> Vec<i64> {
    let requests = receiver.requests().into_iter().map(|request| request.message);
    requests.filter(|message| message["type"] == "public.payments.snapshot").map(|message| id_of(&message)).collect()
}

async fn backfill_where(fixture: &Fixture, sink: &str, condition: &str) -> Output {
    fixture.pipeline.command(&["backfill", "--sink", sink, "--table", "public.payments", "--where", condition]).await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Debezium, Kafka and PostgreSQL"]
async fn a_new_sink_a_gap_and_a_changed_filter_are_mended_and_only_the_named_sink_gets_rows() {
    let (erp, crm) = (Receiver::up(), Receiver::up());
    let mut fixture = Fixture::new(&payments(20), "filter = 'row.amount < 15'").await;
    fixture.pipeline = fixture.pipeline.with_sink("erp", "webhook", &erp.url).with_sink("crm", "webhook", &crm.url);
    let (source, replica, topic) =
        (&fixture.source, &fixture.replica, format!("{}.public.payments", fixture.pipeline.name));
    let _connector = fixture.connector_with_signal_table(&[]).await;
    eventually("the snapshot is in Kafka", async || kafka::read_topic(&topic).len() == 20).await;
    kafka::delete_records(&topic, 20).await;
    let sink = fixture.spawn("run");
    fixture.run(BACKFILL).await.expect_texts(&["20 rows read, 0 removed"]);
    assert_eq!(replica.text(ROWS).await, source.text("select * from payments where amount < 15 order by id").await);
    sink.stop().await;

    source.sql("delete from payments where id in (1, 2); update payments set state = 'paid' where id in (3, 4)").await;
    eventually("the changes are in Kafka", async || kafka::read_topic(&topic).len() == 26).await;
    kafka::delete_records(&topic, 46).await;
    fixture.pipeline.command(&["run", "--until-caught-up"]).await.expect_texts(&["deltafan backfill"]);
    for sink in ["replica", "erp", "crm"] {
        fixture.run(&format!("rewind --sink {sink} --to earliest")).await;
    }
    let other_filter = [("DELTAFAN_SINKS__REPLICA__FILTER", "row.amount != 10")];
    let sink = fixture.pipeline.spawn_with(&["run"], &other_filter);
    // Row 3 meets the condition only with its outdated state, so it is to be mended and not removed.
    backfill_where(&fixture, "replica", "state = 'open' and id in (1, 3, 5) -- a comment")
        .await
        .expect_code(0)
        .expect_texts(&["1 removed"]);
    assert_eq!(replica.text("select id, state from payments where id < 5 order by id").await, "2|open\n3|paid\n4|open");
    fixture.run(BACKFILL).await.expect_texts(&["1 removed"]);
    backfill_where(&fixture, "erp", "id < 5").await.expect_code(0).expect_texts(&["2 rows read"]);
    assert_eq!(replica.text(ROWS).await, source.text("select * from payments where amount <> 10 order by id").await);

    let by_hand = json!({"id": "by hand", "type": "execute-snapshot", "data": {"data-collections": ["public.payments"],
        "additional-conditions": [{"data-collection": "public.payments", "filter": "id = 20"}]}});
    let (name, value) = (&fixture.pipeline.name, Some(by_hand.to_string().into_bytes()));
    let signal = kafka::Record {
        topic: format!("{name}-signals"),
        partition: 0,
        key: Some(name.clone().into()),
        value,
        headers: vec![],
    };
    kafka::produce(&[signal]).await;
    eventually("it is for every sink", async || snapshot_rows(&erp).len() == 3 && !snapshot_rows(&crm).is_empty())
        .await;
    sink.stop().await;
    fixture.run("rewind --sink crm --to earliest").await;
    fixture.run("run --until-caught-up --sink crm").await;
    assert_eq!(snapshot_rows(&crm), [20, 20]);
    assert_eq!(snapshot_rows(&erp).iter().sum::<i64>(), 3 + 4 + 20);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Debezium, Kafka and PostgreSQL"]
async fn what_cannot_be_backfilled_is_refused_with_its_cause_and_nothing_is_removed() {
    let fixture = Fixture::new(&format!("{}; create table log (line text)", payments(3)), "").await;
    let refuses =
        async |line: &str, text: &str| drop(fixture.spawn(line).wait().await.expect_code(1).expect_texts(&[text]));
    refuses(BACKFILL, "notification.sink.topic.name=").await;
    let connector = fixture.connector_with_signal_table(&[]).await;
    let _sink = fixture.spawn("run");
    fixture.replica.wait_for("select count(*) from payments", "3").await;
    fixture.replica.sql("alter table payments add only_here int").await;

    refuses("backfill --sink replica --table public.log", "has no key").await;
    refuses("backfill --sink replica --table public.paymnets", "does not know the table").await;
    refuses(&format!("{BACKFILL} --where nowhere=1"), "the replica cannot evaluate").await;
    refuses(&format!("{BACKFILL} --where only_here=1"), "could not read public.payments").await;
    // This condition holds for more rows each time that it is evaluated.
    fixture.source.sql("create table ticks (id int primary key, at timestamptz); insert into ticks select id, now() + id * interval '20 ms' from generate_series(1, 2000) id").await;
    fixture.replica.wait_for("select count(*) from ticks", "2000").await;
    fixture.run("backfill --sink replica --table public.ticks --where at<now()").await.expect_texts(&[" 0 removed"]);

    let off = [("DELTAFAN_SOURCE__CONNECTOR__SIGNAL_ENABLED_CHANNELS", "source")];
    let output = fixture.pipeline.spawn_with(&Vec::from_iter(BACKFILL.split(' ')), &off).wait().await;
    output.expect_code(1).expect_texts(&["signal.enabled.channels=kafka", "read.only=true"]);
    drop(connector);
    refuses(&format!("{BACKFILL} --wait 1s"), "has not taken the signal").await;
    assert_eq!(fixture.replica.text("select count(*) from payments").await, "3");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Debezium, Kafka and PostgreSQL"]
async fn a_table_that_is_routed_past_its_former_topic_is_backfilled_for_one_sink() {
    let erp = Receiver::up();
    let mut fixture = Fixture::new(&payments(3), "").await;
    fixture.pipeline = fixture.pipeline.with_sink("erp", "webhook", &erp.url);
    kafka::create_topic(&format!("{}.public.payments", fixture.pipeline.name), 1, &[]).await;
    let router = [
        ("transforms", "route"),
        ("transforms.route.type", "org.apache.kafka.connect.transforms.RegexRouter"),
        ("transforms.route.regex", r"(.*)\.public\.payments"),
        ("transforms.route.replacement", "$1.billing.all"),
    ];
    let _connector = fixture.connector_with_signal_table(&router).await;
    let sink = fixture.spawn("run");
    fixture.replica.wait_for("select count(*) from payments", "3").await;
    fixture.replica.sql("delete from payments where id = 1").await;

    fixture.run(BACKFILL).await.expect_texts(&["3 rows read"]);
    assert_eq!(fixture.replica.text(ROWS).await, fixture.source.text(ROWS).await);
    sink.stop().await;
    fixture.pipeline.catch_up().await;
    assert_eq!(snapshot_rows(&erp).len(), 3);
}

fn peak_mib(process: &Process) -> Option<u64> {
    Some(process.figure("VmHWM")? / 1024)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Debezium, Kafka and PostgreSQL"]
async fn a_large_backfill_ends_equal_under_writes_and_kills_with_no_row_at_the_webhook() {
    let _alone = crate::real_debezium::STEADY_LOAD.lock().await;
    let (rows, erp) = (std::env::var("BACKFILL_ROWS").map_or(10_000, |rows| rows.parse().unwrap()), Receiver::up());
    let mut fixture = Fixture::new(&payments(rows), "").await;
    fixture.pipeline = fixture.pipeline.with_sink("erp", "webhook", &erp.url);
    fixture
        .replica
        .sql(&format!("{}; insert into payments select -id from generate_series(1, 500) id", payments(rows / 2)))
        .await;
    fixture.replica.sql("update payments set state = 'wrong'").await;
    let chunk = (rows / 50).clamp(1, 4096).to_string();
    let settings = [
        ("snapshot.mode", "no_data"),
        ("topic.creation.default.partitions", "3"),
        ("incremental.snapshot.chunk.size", &chunk),
    ];
    let _connector = fixture.connector_with_signal_table(&settings).await;
    let run = || fixture.pipeline.spawn_with(&["run"], &[("DELTAFAN_KAFKA__INSTANCE_ID", "only")]);
    let writes = [
        "update payments set amount = amount + 1 where id = <id>",
        "delete from payments where id = <id>",
        "insert into payments values (<id>, 'new', 0) on conflict (id) do update set state = 'again'",
    ];

    let (began, mut peaks) = (Instant::now(), [0; 2]);
    let trial = async {
        let (sink, command) = (run(), fixture.spawn(BACKFILL));
        fixture
            .replica
            .wait_for(&format!("select count(*) > {} from payments where state = 'open'", rows / 20), "t")
            .await;
        sink.signal("KILL").await;
        command.signal("KILL").await;
        let (sink, command) = (run(), fixture.spawn(BACKFILL));
        // A process that has ended has no figure.
        while let (Some(of_sink), Some(of_command)) = (peak_mib(&sink), peak_mib(&command)) {
            peaks = [of_sink, of_command];
            // The command gives up by itself if it stands still, so this is only against one that never ends.
            assert!(began.elapsed() < Duration::from_secs(300 + u64::from(rows) / 500), "{}", command.log());
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        command.wait().await.expect_code(0).expect_texts(&["500 removed"]);
        println!("{rows} rows in {:?}; the peaks of the sink and the command are {peaks:?} MiB", began.elapsed());
        fixture.run("verify --sink replica").await;
        fixture.run("run --until-caught-up --sink erp").await;
    };
    fixture.under_writes(&writes, rows, trial).await;
    assert!(peaks.iter().all(|peak| *peak < 256), "{peaks:?}");
    assert!(!erp.requests().is_empty());
    assert_eq!(snapshot_rows(&erp), [0; 0]);
}
