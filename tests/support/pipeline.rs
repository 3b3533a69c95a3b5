//! A configuration file, and the binary run against it.

use std::fs::File;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;

use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::kafka::{self, Record};
use super::{MAX_WAIT, clean_up, eventually, service, unique_name};

/// It reads every topic that begins with its name and a dot.
pub struct Pipeline {
    pub name: String,
    pub config: String,
    folder: Arc<TempDir>,
}

pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// A running command, killed when dropped.
pub struct Process {
    child: Child,
    stdout: PathBuf,
    stderr: PathBuf,
    /// The file that a [`Pipeline`] has started it with.
    pub config: PathBuf,
    _folder: Arc<TempDir>,
}

impl Pipeline {
    pub fn new() -> Self {
        let (name, brokers) = (unique_name(), service("KAFKA_BROKERS"));
        let config = format!("name = '{name}'\n[kafka]\nbrokers = '{brokers}'\n[source]\ntopics = ['{name}.*']\n");
        Self { name, config, folder: Arc::new(TempDir::new().unwrap()) }
    }

    /// Appends TOML.
    pub fn with(mut self, toml: impl AsRef<str>) -> Self {
        self.config = format!("{}{}\n", self.config, toml.as_ref());
        self
    }

    /// Appends a sink's table with quick retries. More of its keys may follow.
    pub fn with_sink(self, name: &str, kind: &str, url: &str) -> Self {
        self.with(format!(
            "[sinks.{name}]\ntype = '{kind}'\nurl = '{url}'\nretry.initial_delay = '20ms'\nretry.max_delay = '200ms'"
        ))
    }

    /// A path in the pipeline's own folder.
    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn spawn(&self, args: &[&str]) -> Process {
        self.spawn_with(args, &[])
    }

    pub fn spawn_with(&self, args: &[&str], variables: &[(&str, &str)]) -> Process {
        let config = self.write_config();
        let mut command = deltafan();
        let mut process = Process::start(
            command.args(args).arg("--config").arg(&config).envs(variables.to_vec()),
            self.folder.clone(),
        );
        process.config = config;
        process
    }

    /// Writes the configuration as it stands to a new file.
    pub fn write_config(&self) -> PathBuf {
        let path = self.file(&format!("{}.toml", unique_name()));
        std::fs::write(&path, &self.config).unwrap();
        path
    }

    pub async fn command(&self, args: &[&str]) -> Output {
        self.spawn(args).wait().await
    }

    /// Runs until caught up, which must succeed.
    pub async fn catch_up(&self) -> Output {
        self.command(&["run", "--until-caught-up"]).await.expect_code(0)
    }

    pub fn dead_letters(&self) -> Vec<Record> {
        kafka::read_topic(&format!("{}.dead-letter", self.name))
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        clean_up(async || kafka::delete_topics(|topic| topic.contains(&self.name)).await);
    }
}

/// The binary, deaf to any overrides in the developer's shell.
pub fn deltafan() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_deltafan"));
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("DELTAFAN_")) {
        command.env_remove(name);
    }
    command.stdin(Stdio::null());
    command
}

impl Process {
    /// Its output goes to files in `folder`.
    pub fn start(command: &mut Command, folder: Arc<TempDir>) -> Self {
        let [stdout, stderr] = ["out", "err"].map(|kind| folder.path().join(format!("{}.{kind}", unique_name())));
        command.stdout(File::create(&stdout).unwrap()).stderr(File::create(&stderr).unwrap());
        Self {
            child: command.kill_on_drop(true).spawn().unwrap(),
            stdout,
            stderr,
            config: PathBuf::new(),
            _folder: folder,
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id().unwrap()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.stderr).unwrap()).into()
    }

    /// How often the sink's group has given this process its partitions, which each rebalance does.
    pub fn assignments(&self, sink: &str) -> usize {
        let sink = format!("sink=\"{sink}\"");
        self.log().lines().filter(|line| line.contains(&sink) && line.contains("assigned")).count()
    }

    /// A figure from `/proc/PID/status`, such as `Threads` or `VmRSS`, while the process runs.
    pub fn figure(&self, name: &str) -> Option<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id())).ok()?;
        status
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.split_whitespace().next()?.parse().ok())
    }

    pub async fn wait_for_log(&self, text: &str) {
        eventually(&format!("the log has {text:?}"), async || self.log().contains(text)).await;
    }

    pub async fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().await.unwrap().success());
    }

    /// Sends SIGTERM, after which the process must end well.
    pub async fn stop(self) -> Output {
        self.signal("TERM").await;
        self.wait().await.expect_code(0)
    }

    pub async fn wait(mut self) -> Output {
        let status = tokio::time::timeout(MAX_WAIT, self.child.wait()).await.expect("the command should end").unwrap();
        Output { code: status.code(), stdout: std::fs::read_to_string(&self.stdout).unwrap(), stderr: self.log() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("deltafan's log:\n{}", self.log());
        }
    }
}

impl Output {
    #[track_caller]
    pub fn expect_code(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}{}", self.stdout, self.stderr);
        self
    }

    /// Each text must be on standard output or standard error.
    #[track_caller]
    pub fn expect_texts(self, texts: &[&str]) -> Self {
        let all = format!("{}{}", self.stdout, self.stderr);
        texts.iter().for_each(|text| assert!(all.contains(text), "{text:?} is not in:\n{all}"));
        self
    }
}
