//! `deltafan verify`.

mod lag;
mod repair;
mod repair_guard;
mod scale;
mod shapes;
mod tables;
mod usage;

use serde_json::Value;

use crate::support::connector::Connector;
use crate::support::database::Database;
use crate::support::pipeline::{Output, Pipeline};

/// The connector says how far it has read every ten seconds by default.
const PROMPT: (&str, &str) = ("status.update.interval.ms", "200");

/// A source, its replica, and a pipeline between them.
struct Fixture {
    pipeline: Pipeline,
    source: Database,
    replica: Database,
}

impl Fixture {
    /// `settings` are the sink's.
    async fn new(settings: &str) -> Self {
        let (source, replica) = tokio::join!(Database::new(), Database::new());
        Self {
            pipeline: Pipeline::new().with_sink("replica", "postgres", &replica.url).with(settings),
            source,
            replica,
        }
    }

    async fn connector(&self, settings: &[(&str, &str)]) -> Connector<'_> {
        Connector::start(&self.pipeline, &self.source, &[settings, &[PROMPT]].concat()).await
    }

    async fn command(&self, flags: &[&str]) -> Output {
        self.pipeline.command(&[&["verify", "--sink", "replica", "--source", &self.source.url], flags].concat()).await
    }

    /// Runs the command, which must end with this status, and returns its report.
    async fn verify(&self, flags: &[&str], code: i32) -> VerifyOutput {
        VerifyOutput(
            serde_json::from_str(&self.command(&[flags, &["--json"]].concat()).await.expect_code(code).stdout).unwrap(),
        )
    }

    /// Runs the sink until the replica answers a query like this.
    async fn deliver_until(&self, sql: &str, expected: &str) {
        let sink = self.pipeline.spawn(&["run"]);
        self.replica.wait_for(sql, expected).await;
        self.pipeline.catch_up().await;
        sink.stop().await;
    }
}

#[derive(Debug)]
struct VerifyOutput(Value);

impl VerifyOutput {
    fn table(&self, name: &str) -> &Value {
        let tables = self.0["tables"].as_array().unwrap();
        tables.iter().find(|table| table["table"] == format!("public.{name}")).expect(name)
    }

    /// Each as `changed 1,a [column]`, sorted.
    fn differences(&self, table: &str) -> Vec<String> {
        let line = |row: &Value| {
            let key: Vec<_> = row["key"].as_object().unwrap().values().map(|value| value.as_str().unwrap()).collect();
            let columns: Vec<_> =
                row["columns"].as_array().unwrap().iter().map(|name| name.as_str().unwrap()).collect();
            format!("{} {} [{}]", row["fault"].as_str().unwrap(), key.join(","), columns.join(","))
        };
        let mut lines: Vec<_> = self.table(table)["differences"].as_array().unwrap().iter().map(line).collect();
        lines.sort();
        lines
    }
}
