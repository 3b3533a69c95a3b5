//! Going on from what an earlier release has stored. `fixtures/README.md` says how that is recorded.

mod stored;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;
use tempfile::TempDir;

use self::stored::Stored;
use super::continuity::cluster::Cluster;
use crate::support::database::Database;
use crate::support::pipeline::{Output, Pipeline, Process};
use crate::support::receiver::{Receiver, id_of};
use crate::support::records::Table;

/// The ids of letters are made from it, so it cannot be a new one each time.
const NAME: &str = "upgraded";
const SINKS: [&str; 3] = ["erp", "replica", "late"];

struct Fixture {
    cluster: Arc<Cluster>,
    erp: Receiver,
    late: Receiver,
    replica: Database,
    pipeline: Pipeline,
}

impl Fixture {
    async fn new(cluster: Arc<Cluster>) -> Self {
        let (erp, late, replica) = (Receiver::up(), Receiver::up(), Database::new().await);
        let pipeline = cluster.pipeline().with_sink("erp", "webhook", &erp.url);
        let pipeline = pipeline.with_sink("replica", "postgres", &replica.url);
        let mut pipeline = pipeline.with_sink("late", "webhook", &late.url).with("start = 'latest'");
        pipeline.config = pipeline.config.replace(&pipeline.name, NAME);
        Self { cluster, erp, late, replica, pipeline }
    }

    /// Takes arguments that have no spaces.
    async fn command(&self, args: &str) -> Output {
        self.pipeline.command(&Vec::from_iter(args.split(' '))).await
    }
}

fn table(name: &str) -> Table {
    Table::on(format!("{NAME}.public.{name}"), name, 1)
}

fn lines(output: Output) -> Vec<Value> {
    output.expect_code(0).stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Has a release's own binary store one of everything. Negative amounts are refused.
async fn record(binary: &Path) -> Stored {
    let Fixture { cluster, erp, replica, pipeline, late: _late } = Fixture::new(Arc::new(Cluster::of(1).await)).await;
    let release = async |args: &str| {
        let mut command = tokio::process::Command::new(binary);
        command.args(args.split(' ')).arg("--config").arg(pipeline.write_config()).stdin(std::process::Stdio::null());
        Process::start(&mut command, Arc::new(TempDir::new().unwrap())).wait().await.expect_code(0)
    };
    erp.answer(|message| if message["data"]["after"]["amount"] == -1 { 422 } else { 200 });
    replica.sql("create table payments (id integer primary key, amount bigint check (amount >= 0), note text)").await;
    let (mut payments, mut refunds) = (table("payments"), table("refunds"));
    for table in [&payments, &refunds] {
        cluster.create_topic(&table.topic, &[0], &[]).await;
    }
    cluster.produce(&[refunds.insert(9, -1)]).await;
    release("run --until-caught-up").await;
    cluster.remake_topic(&refunds.topic).await;
    for sink in SINKS {
        release(&format!("rewind --sink {sink} --to earliest")).await;
    }

    cluster.produce(&[payments.insert(1, 0), payments.insert(2, 0), payments.insert(3, -1)]).await;
    release("run --until-caught-up").await;
    for letter in lines(release("dead-letters list --json --table public.payments").await) {
        release(&format!("dead-letters discard {} --by ada --reason test", letter["id"].as_str().unwrap())).await;
    }
    cluster.produce(&[payments.insert(4, -1), payments.update(1, 5), payments.update(1, 7)]).await;
    release("run --until-caught-up").await;
    Stored::take(&cluster, &replica).await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka's jars and PostgreSQL"]
async fn what_release_0_1_0_stored_is_gone_on_from() {
    let folder = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/releases/0.1.0");
    if let Some(binary) = std::env::var_os("RECORD_RELEASE_WITH") {
        record(Path::new(&binary)).await.save(&folder);
    }
    let (mut fixture, mut stored) = (Fixture::new(Cluster::shared().await).await, Stored::load(&folder));
    // These offsets have expired, so only the state topic keeps the sink from starting at the end again.
    stored.commits.retain(|commit| commit.sink != "late");
    stored.restore(&fixture.cluster, &fixture.replica).await;
    fixture.command("check").await.expect_code(0);
    fixture.pipeline.catch_up().await.expect_texts(&["erp: 0 delivered", "replica: 0 delivered", "late: 6 delivered"]);

    // Debezium sends all but the last change again, and then a new one.
    let mut payments = table("payments");
    payments.lsn = 2_000;
    fixture.cluster.produce(&[&stored.records(&payments.topic)[..5], &[payments.update(2, 9)]].concat()).await;
    fixture.pipeline.catch_up().await.expect_texts(&["erp: 1 delivered", "replica: 1 delivered", "late: 1 delivered"]);
    let rows = "select id, amount from payments order by id";
    assert_eq!(fixture.replica.text(rows).await, "1|7\n2|9");

    // Row 3 was discarded, and row 4 is open in both sinks. The refund's letter is from a topic that was made again.
    assert_eq!(lines(fixture.command("dead-letters list --json").await).len(), 3);
    fixture.replica.sql("alter table payments drop constraint payments_amount_check").await;
    fixture.command("dead-letters replay --all").await.expect_code(0);
    assert_eq!(fixture.replica.text(rows).await, "1|7\n2|9\n4|-1");
    let mut received: Vec<_> = fixture.erp.requests().iter().map(|request| id_of(&request.message)).collect();
    received.sort_unstable();
    assert_eq!(received, [2, 4, 9]);
    assert_eq!(lines(fixture.command("dead-letters list --json").await).len(), 0);

    // The topics that the groups have read are known, also beside another dead-letter topic.
    fixture.cluster.remake_topic(&payments.topic).await;
    fixture.pipeline.config += "[dead_letter]\ntopic = 'letters-of-upgraded'\n";
    let blocked = fixture.command("run --until-caught-up").await.expect_code(1);
    blocked.expect_texts(&["was deleted and made again", "Sink \"erp\" is blocked", "Sink \"late\" is blocked"]);
    assert_eq!(fixture.late.requests().len(), 7);
}
