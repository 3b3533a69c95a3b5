//! A replica from its first table to its promotion.

mod backfill;
mod history;
mod hosted;
mod lifecycle;
mod migrations;

use std::time::Duration;

use crate::support::connector::Connector;
use crate::support::database::Database;
use crate::support::kafka;
use crate::support::pipeline::{Output, Pipeline, Process};

/// By default the connector says how far it has read every ten seconds, and looks for signals every second.
const PROMPT: [(&str, &str); 2] = [("status.update.interval.ms", "200"), ("signal.poll.interval.ms", "200")];

/// A source, and a pipeline with the sink `replica`.
struct Fixture {
    pipeline: Pipeline,
    source: Database,
    replica: Database,
}

impl Fixture {
    /// `settings` are the sink's.
    async fn new(schema: &str, settings: &str) -> Self {
        let ((source, replica), mut pipeline) = (tokio::join!(Database::new(), Database::new()), Pipeline::new());
        let name = pipeline.name.clone();
        pipeline.config = pipeline.config.replace(".*'", &format!(".public.*', '{name}.billing.*'"));
        kafka::create_topic(&format!("{name}-signals"), 1, &[]).await;
        let pipeline = pipeline.with(format!(
            "[source.connector]\n'signal.kafka.topic' = '{name}-signals'\n\
             'notification.sink.topic.name' = '{name}-notifications'\n'publish.via.partition.root' = true"
        ));
        source.sql(schema).await;
        Self { pipeline: pipeline.with_sink("replica", "postgres", &replica.url).with(settings), source, replica }
    }

    async fn connector(&self, settings: &[(&str, &str)]) -> Connector<'_> {
        Connector::start(&self.pipeline, &self.source, &[&PROMPT, settings].concat()).await
    }

    /// One that marks its chunks in a table of the source's, since a read-only one's snapshot races with writes.
    async fn connector_with_signal_table(&self, settings: &[(&str, &str)]) -> Connector<'_> {
        let guide = include_str!("../../../docs/guides/backfill.md");
        self.source.sql(blocks(guide).find(|(language, _)| *language == "sql").unwrap().1).await;
        let table = [("read.only", "false"), ("signal.data.collection", "debezium.signals")];
        self.connector(&[&table[..], &[("signal.enabled.channels", "kafka,source")], settings].concat()).await
    }

    /// `line` is the command's words.
    fn spawn(&self, line: &str) -> Process {
        self.pipeline.spawn_with(&Vec::from_iter(line.split(' ')), &[("DELTAFAN_SOURCE_URL", &self.source.url)])
    }

    async fn run(&self, line: &str) -> Output {
        self.spawn(line).wait().await.expect_code(0)
    }

    /// Does the work while random ones of the statements run at the source, in which `<id>` is a number up to `ids`.
    /// One that a migration has made invalid just fails.
    async fn under_writes<T>(&self, statements: &[&str], ids: u32, work: impl Future<Output = T>) -> T {
        let write = async {
            let mut random = fastrand::Rng::with_seed(1);
            for _ in 0..100_000 {
                let statement =
                    statements[random.usize(..statements.len())].replace("<id>", &random.u32(1..=ids).to_string());
                self.source.try_sql(&statement).await.ok();
                tokio::time::sleep(Duration::from_millis(40)).await;
            }
        };
        tokio::select! {
            done = work => done,
            () = write => panic!("the work outlasted the writes"),
        }
    }
}

/// A guide's code blocks, each with its language.
fn blocks(guide: &str) -> impl Iterator<Item = (&str, &str)> {
    guide.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'))
}
