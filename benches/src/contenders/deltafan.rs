//! deltafan, with its default settings.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, Error, Result, anyhow, ensure};
use tokio::process::{Child, Command};

use super::Running;
use crate::debezium::{Encoding, Feed, registry};
use crate::destinations::{Database, Queue, Receiver};
use crate::server::Server;
use crate::stack::{PATIENCE, Stack, fresh_name, output};
use crate::usage::Process;

const CONFIG: &str = "deltafan.toml";
const WEBHOOK_SECRET: &str = "whsec_ZGVsdGFmYW4tYmVuY2htYXJrLXNpZ25pbmcta2V5LTE=";

pub enum Sink<'a> {
    Replica(&'a Database),
    /// Of the one table that is named.
    ReplicaOf(&'a Database, &'a str),
    Queue,
    Webhook(&'a Receiver),
}

pub struct Deltafan {
    child: Child,
    process: Process,
    log: PathBuf,
    _registry: Option<Server>,
}

impl Deltafan {
    pub fn start(stack: &Stack, feed: &Feed, sinks: &[Sink<'_>]) -> Result<Self> {
        let name = fresh_name("bench");
        let registry = (feed.encoding == Encoding::Avro).then(|| registry::serve(feed)).transpose()?;
        let mut config = format!(
            "name = {name:?}\nkafka.brokers = {:?}\nsource.topics = ['{prefix}.*.*']\n\
             source.connector = {{ 'connector.class' = 'PostgresConnector', 'topic.prefix' = '{prefix}' }}\n\
             source.table_per_topic = true\n",
            stack.brokers,
            prefix = feed.source
        );
        config.extend(registry.iter().map(|registry| format!("schema_registry.url = {:?}\n", registry.url)));
        config.extend(sinks.iter().enumerate().map(|(number, sink)| sink.table(stack, number)));
        config.extend(feed.transaction_topic().map(|_| "consistency = 'transaction'\n"));
        fs::write(stack.log(CONFIG), config)?;

        let log = stack.log(&format!("{name}.log"));
        let child = command(stack, &["run"]).stdout(Stdio::null()).stderr(File::create(&log)?).spawn()?;
        let process = Process(child.id().context("deltafan has ended at once")?);
        Ok(Self { child, process, log, _registry: registry })
    }

    /// The keys of the rows that the pipeline that was started last has dead-lettered.
    pub async fn dead_letters(stack: &Stack) -> Result<BTreeSet<i64>> {
        let letters = output(&mut command(stack, &["dead-letters", "list", "--json"])).await?;
        let key = |line| {
            let letter: serde_json::Value = serde_json::from_str(line)?;
            letter["message"]["data"]["key"]["id"].as_i64().context("a dead letter has no key")
        };
        letters.lines().map(key).collect()
    }
}

impl Running for Deltafan {
    fn process(&self) -> Process {
        self.process
    }

    async fn failure(&mut self) -> Error {
        match self.child.wait().await {
            Ok(status) => anyhow!("deltafan has ended with {status}; see {}", self.log.display()),
            Err(error) => error.into(),
        }
    }

    async fn stop(mut self) -> Result<()> {
        if let Some(pid) = self.child.id() {
            output(Command::new("kill").args(["-TERM", &pid.to_string()])).await?;
        }
        let status = tokio::time::timeout(PATIENCE, self.child.wait()).await.context("deltafan does not stop")??;
        ensure!(status.success(), "deltafan has stopped with {status}; see {}", self.log.display());
        Ok(())
    }
}

impl Sink<'_> {
    fn table(&self, stack: &Stack, number: usize) -> String {
        let (name, kind, url, rest) = match self {
            Self::Replica(replica) => {
                let mode = if replica.is_history { "history" } else { "mirror" };
                let rest = format!("mode = '{mode}'\ntarget_table = '{{source}}_{{schema}}_{{table}}'");
                ("replica", "postgres", replica.url.as_str(), rest)
            }
            Self::ReplicaOf(replica, table) => {
                return format!("{}tables = ['public.{table}']\n", Self::Replica(replica).table(stack, number));
            }
            Self::Queue => {
                let rest = format!("exchange = '{}'\nbatch_size = {}", Queue::NAME, Queue::WINDOW);
                ("queue", "rabbitmq", stack.amqp.as_str(), rest)
            }
            Self::Webhook(receiver) => {
                let rest = format!(
                    "secret = '{WEBHOOK_SECRET}'\nmax_in_flight = {}\n{}",
                    Receiver::CONCURRENCY,
                    receiver.api.keys
                );
                ("webhook", "webhook", receiver.url(), rest)
            }
        };
        format!("\n[sinks.{name}_{number}]\ntype = {kind:?}\nurl = {url:?}\n{rest}\n")
    }
}

fn command(stack: &Stack, arguments: &[&str]) -> Command {
    let mut command = Command::new(stack.deltafan());
    command.args(arguments).arg("--config").arg(stack.log(CONFIG)).stdin(Stdio::null()).kill_on_drop(true);
    command
}
