//! The command line. Results go to standard output, and logs and errors to standard error.

mod check;
mod dead_letters;
mod run;

use std::fmt::Display;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use deltafan_core::Failure;
use serde::Serialize;

use crate::config::{Config, ConfigError, Document};
use crate::logging::{self, Printable};

/// Delivers Debezium changes from Kafka to PostgreSQL replicas, RabbitMQ and webhooks.
#[derive(Parser)]
#[command(name = "deltafan", version, after_help = "Exit status: 0 done, 1 failed, 2 wrong usage or configuration.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: Global,
}

#[derive(clap::Args)]
struct Global {
    /// The configuration file
    #[arg(long, global = true, value_name = "FILE", default_value = "deltafan.toml")]
    config: PathBuf,
    /// Print results as JSON, for programs
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Deliver changes to the sinks
    Run(run::Args),
    /// Try Kafka, the topics and each sink, without writing a change
    Check(check::Args),
    /// Look at the changes that could not be delivered
    #[command(subcommand)]
    DeadLetters(dead_letters::Command),
}

/// Why a command did not succeed.
#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Failure(#[from] Failure),
    #[error("{0}")]
    Failed(String),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

/// Runs the `deltafan` command with the process's arguments, and returns its exit status.
pub fn main() -> ExitCode {
    let Cli { command, global } = Cli::parse();
    let result = tokio::runtime::Runtime::new().map_err(Error::from).and_then(|runtime| {
        let result = runtime.block_on(async {
            match command {
                Command::Run(args) => run::run(args, &global).await,
                Command::Check(args) => check::run(args, &global).await,
                Command::DeadLetters(command) => dead_letters::run(command, &global).await,
            }
        });
        // A call to a broker that hangs must not keep the process alive.
        runtime.shutdown_background();
        result
    });
    match result {
        Ok(()) => ExitCode::SUCCESS,
        // The reader has seen enough, as with `| head`.
        Err(Error::Io(error)) if error.kind() == std::io::ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        Err(error) => {
            writeln!(std::io::stderr(), "error: {}", Printable(&error)).ok();
            ExitCode::from(if matches!(error, Error::Config(_)) { 2 } else { 1 })
        }
    }
}

impl Global {
    /// Loads the configuration and starts logging as it says.
    fn load(&self) -> Result<(Document, Config), ConfigError> {
        let document = Document::open(&self.config)?;
        let config = document.load()?;
        logging::start(config.log);
        Ok((document, config))
    }
}

/// Prints one line for people.
fn say(line: impl Display) -> Result<(), Error> {
    Ok(writeln!(std::io::stdout(), "{}", Printable(line))?)
}

/// Prints one line for programs.
fn say_json(value: &impl Serialize) -> Result<(), Error> {
    Ok(writeln!(std::io::stdout(), "{}", serde_json::to_string(value).map_err(std::io::Error::from)?)?)
}
