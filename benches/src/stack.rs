//! The services that `scripts/bench` has started.

use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use tokio::process::Command;
use url::Url;

use crate::usage::Process;

/// How long anything may go without progress before its trial fails.
pub const PATIENCE: Duration = Duration::from_secs(90);

pub struct Stack {
    pub brokers: String,
    pub postgres: Url,
    pub amqp: String,
    pub connect: String,
    pub peer: String,
    root: PathBuf,
    instance: PathBuf,
}

impl Stack {
    pub fn from_environment() -> Result<Self> {
        Ok(Self {
            brokers: variable("KAFKA_BROKERS")?,
            postgres: variable("POSTGRES_URL")?.parse()?,
            amqp: variable("AMQP_URL")?,
            connect: variable("CONNECT_URL")?,
            peer: variable("PEER_URL")?,
            root: variable("ROOT")?.into(),
            instance: variable("INSTANCE")?.into(),
        })
    }

    pub fn deltafan(&self) -> PathBuf {
        self.instance.join("data/deltafan")
    }

    pub fn log(&self, name: &str) -> PathBuf {
        self.instance.join("log").join(name)
    }

    /// Reads a file of the checkout.
    pub fn json(&self, path: &str) -> Result<serde_json::Value> {
        let text = fs::read(self.root.join(path)).with_context(|| format!("cannot read {path}"))?;
        serde_json::from_slice(&text).with_context(|| format!("{path} is not JSON"))
    }

    pub fn process(&self, service: &str) -> Result<Process> {
        let pid = fs::read_to_string(self.instance.join(format!("run/{service}.pid")));
        Ok(Process(pid.with_context(|| format!("{service} is not running"))?.trim().parse()?))
    }

    pub async fn start(&self, service: &str) -> Result<()> {
        output(Command::new(self.root.join("scripts/stack")).args(["start", service])).await.map(drop)
    }

    pub async fn restart_peer(&self, heap: &str) -> Result<()> {
        self.stop("peer").await?;
        let mut stack = Command::new(self.root.join("scripts/stack"));
        output(stack.args(["start", "peer"]).env("DELTAFAN_PEER_HEAP", heap)).await.map(drop)
    }

    pub async fn stop(&self, service: &str) -> Result<()> {
        output(Command::new(self.root.join("scripts/stack")).args(["stop", service])).await.map(drop)
    }
}

pub fn variable(name: &str) -> Result<String> {
    env::var(name).with_context(|| format!("{name} is not set; run scripts/bench"))
}

/// A name that no earlier trial has had, also on a stack that was kept.
pub fn fresh_name(stem: &str) -> String {
    format!("{stem}_{}", SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis())
}

/// Runs a command, and returns its standard output if it succeeds.
pub async fn output(command: &mut Command) -> Result<String> {
    let program = command.as_std().get_program().display().to_string();
    let output = command.kill_on_drop(true).output().await.with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{program} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8(output.stdout)?)
}

pub async fn wait_until(what: &str, mut holds: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let began = Instant::now();
    while !holds().await? {
        ensure!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}
