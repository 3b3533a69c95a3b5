//! The command line. Results go to standard output, and logs and errors to standard error.

mod backfill;
mod check;
mod connect;
mod dead_letters;
mod generate;
mod init;
mod instant;
mod progress;
mod replica;
mod resend;
mod rewind;
mod run;
mod sample;
mod search;
mod skip;
mod source;
mod status;
mod tail;
mod trace;
mod verify;

use std::cell::OnceCell;
use std::fmt::Display;
use std::io::{ErrorKind, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, Subcommand};
use deltafan_core::{Failure, Finding, Severity};
use deltafan_engine::dead_letter::Attribution;
use serde::Serialize;

use self::instant::instant;
use crate::config::ConfigError;
use crate::factory::{Factory, Loader};
use crate::handler::Handlers;
use crate::logging::{self, Printable, Shipping};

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
    /// The configuration file [default: deltafan.toml]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print results as JSON, for programs
    #[arg(long, global = true)]
    json: bool,
    #[arg(skip)]
    handlers: Handlers,
    /// Whether the command sends its log to `log.topic`.
    #[arg(skip)]
    ships_log: bool,
    #[arg(skip)]
    shipping: OnceCell<Shipping>,
}

#[derive(Subcommand)]
enum Command {
    /// Write a first configuration, from flags or from a running connector
    Init(init::Args),
    /// Deliver changes to the sinks
    Run(run::Args),
    /// Try Kafka, the topics and each sink, without writing a change
    Check(check::Args),
    /// Show each sink's state, lag and dead letters, and what is in its way
    Status(status::Args),
    /// Show a row's changes, and what became of each in every sink
    Trace(trace::Args),
    /// Send a row or a range of time to one webhook, queue or handler again
    Resend(resend::Args),
    /// Look at, replay, discard or purge the changes that could not be delivered
    #[command(subcommand)]
    DeadLetters(dead_letters::Command),
    /// Move a sink past the record that blocks it, by making that a dead letter
    Skip(skip::Args),
    /// Print decoded changes, without joining a group
    Tail(tail::Args),
    /// Move a stopped sink back or forward in its topics
    Rewind(rewind::Args),
    /// Compare a PostgreSQL replica with its source, and mend it if asked
    Verify(verify::Args),
    /// Refill one sink with a table's rows from the source, while changes flow
    Backfill(backfill::Args),
    /// Give a PostgreSQL replica its source's definitions, or hand it over to an application
    #[command(subcommand)]
    Replica(replica::Command),
    /// Print the configuration's JSON Schema, for editors and validators
    Schema,
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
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
pub fn main(handlers: Handlers) -> ExitCode {
    let Cli { command, global } = Cli::parse();
    let global = Global { handlers, ships_log: matches!(command, Command::Run(_)), ..global };
    // Calls to Kafka block in bursts. Their threads are woken in turn, so at the default of 10 s none would ever end.
    let runtime =
        tokio::runtime::Builder::new_multi_thread().enable_all().thread_keep_alive(Duration::from_secs(1)).build();
    let result = runtime.map_err(Error::from).and_then(|runtime| {
        let result = runtime.block_on(async {
            match command {
                Command::Init(args) => init::run(args, &global).await,
                Command::Run(args) => run::run(args, &global).await,
                Command::Tail(args) => tail::run(args, &global).await,
                Command::Check(args) => check::run(args, &global).await,
                Command::Status(args) => status::run(args, &global).await,
                Command::Trace(args) => trace::run(args, &global).await,
                Command::Resend(args) => resend::run(args, &global).await,
                Command::DeadLetters(command) => dead_letters::run(command, &global).await,
                Command::Skip(args) => skip::run(args, &global).await,
                Command::Rewind(args) => rewind::run(args, &global).await,
                Command::Verify(args) => verify::run(args, &global).await,
                Command::Backfill(args) => backfill::run(args, &global).await,
                Command::Replica(command) => replica::run(command, &global).await,
                Command::Schema => generate::schema(),
                Command::Completions { shell } => generate::completions(shell),
            }
        });
        // A call to a broker that hangs must not keep the process alive.
        runtime.shutdown_background();
        result
    });
    // A reader that closes its pipe has seen enough, as with `| head`.
    let fatal = result.err().filter(|error| !matches!(error, Error::Io(io) if io.kind() == ErrorKind::BrokenPipe));
    if let Some(shipping) = global.shipping.into_inner() {
        shipping.finish(fatal.as_ref().map(Error::to_string));
    }
    match fatal {
        None => ExitCode::SUCCESS,
        Some(error) => {
            writeln!(std::io::stderr(), "error: {}", Printable(&error)).ok();
            ExitCode::from(if matches!(error, Error::Config(_)) { 2 } else { 1 })
        }
    }
}

impl Global {
    fn config_path(&self) -> &Path {
        self.config.as_deref().unwrap_or("deltafan.toml".as_ref())
    }

    /// Loads the configuration and starts logging as it says.
    fn load(&self) -> Result<(Loader, Factory), ConfigError> {
        let loader = Loader::open(self.config_path(), self.handlers.clone())?;
        let factory = loader.load()?;
        let config = &factory.config;
        match &config.log.topic {
            Some(topic) if self.ships_log => {
                let shipping = Shipping::start(&config.kafka, topic, &config.name);
                let shipping = shipping.map_err(|failure| ConfigError::new(format!("log.topic: {failure}")))?;
                logging::start_shipping(&config.log, self.shipping.get_or_init(|| shipping));
            }
            _ => logging::start(config.log.clone()),
        }
        Ok((loader, factory))
    }
}

/// `by` defaults to the user's login.
fn attribution(by: Option<String>, reason: Option<String>) -> Attribution {
    let login = || ["SUDO_USER", "USER", "LOGNAME"].into_iter().find_map(|name| std::env::var(name).ok());
    Attribution { by: by.or_else(login).unwrap_or_else(|| "unknown".into()), reason }
}

/// Asks if there is a terminal. A script has made up its mind.
fn confirm(question: &str) -> bool {
    let mut answer = String::new();
    let mut ask =
        || write!(std::io::stderr(), "{question} [y/N] ").and_then(|()| std::io::stdin().read_line(&mut answer));
    !std::io::stdin().is_terminal()
        || (tokio::task::block_in_place(&mut ask).is_ok()
            && matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

/// Prints one line for people.
fn say(line: impl Display) -> Result<(), Error> {
    Ok(writeln!(std::io::stdout(), "{}", Printable(line))?)
}

/// Prints one line for programs.
fn say_json(value: &impl Serialize) -> Result<(), Error> {
    Ok(writeln!(std::io::stdout(), "{}", serde_json::to_string(value).map_err(std::io::Error::from)?)?)
}

/// Prints one line beside the results, where a program that reads them does not see it.
fn remark(line: impl Display) {
    writeln!(std::io::stderr(), "{}", Printable(line)).ok();
}

/// A finding as people read it, with its fix below.
fn finding_lines(finding: &Finding) -> impl Iterator<Item = String> {
    let label = match finding.severity {
        Severity::Ok => "ok",
        Severity::Warning => "warning",
        Severity::Error => "error",
    };
    let fix = finding.fix.iter().map(|fix| format!("  {:<8}fix: {fix}", ""));
    [format!("  {label:<8}{}", finding.message)].into_iter().chain(fix)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_flags_are_consistent() {
        Cli::command().debug_assert();
    }
}
