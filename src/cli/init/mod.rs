//! `deltafan init`.

mod config_writer;
mod sink;
mod source;
#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use deltafan_core::{Failure, Finding};
use deltafan_kafka::Cluster;
use serde::Serialize;

use self::config_writer::{ConfigWriter, Variable};
use super::sample::Sample;
use super::{Error, Global, connect, finding_lines, remark, say, say_json};
use crate::config::{ConfigError, Document, Environment};
use crate::connector::Connector;
use crate::factory::Loader;
use crate::handler::Handlers;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    overrides: Overrides,
    #[command(flatten)]
    connect: connect::Flags,
    /// Print the configuration instead of writing it
    #[arg(long, conflicts_with = "force")]
    stdout: bool,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
}

/// What is given here outranks what follows from the connector.
#[derive(Default, clap::Args)]
struct Overrides {
    /// The pipeline's name [default: the connector's, or pipeline]
    #[arg(long)]
    name: Option<String>,
    /// Kafka's brokers, with commas between them
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',')]
    brokers: Vec<String>,
    /// A topic to read, with * as a wildcard; may be repeated
    #[arg(long = "topic", value_name = "NAME", value_delimiter = ',')]
    topics: Vec<String>,
    /// A sink, by its URL or its type (postgres, rabbitmq or webhook); may be repeated [default: replica=postgres]
    #[arg(long = "sink", value_name = "[NAME=]URL|TYPE")]
    sinks: Vec<String>,
}

#[derive(Serialize)]
struct InitReport<'a> {
    file: &'a Path,
    /// What was found in each.
    topics: &'a [Finding],
    warnings: &'a [Finding],
    variables: &'a [Variable],
    next: String,
}

pub async fn run(args: Args, global: &Global) -> Result<(), Error> {
    if args.stdout && global.json {
        return Err(ConfigError::new("--stdout prints TOML; leave out --json").into());
    }
    let mut next = vec!["deltafan".to_owned(), "check".to_owned()];
    next.extend(global.config.iter().flat_map(|path| ["--config".into(), shell_word(&path.to_string_lossy())]));
    let mut live = None;
    if let Some((connect, connector)) = args.connect.fetch().await? {
        next.extend(["--connect", &connect.address(), "--connector", &connector.name].map(shell_word));
        live = Some(connector);
    }
    let writer = compose(&args.overrides, live.as_ref())?;
    let topics = match writer.names_brokers {
        true => try_topics(&writer.text).await,
        false => Vec::new(),
    };

    let file = global.config_path();
    let report = InitReport {
        file,
        topics: &topics,
        warnings: &writer.warnings,
        variables: &writer.variables,
        next: next.join(" "),
    };
    if args.stdout {
        std::io::stdout().write_all(writer.text.as_bytes())?;
        report.advice().into_iter().for_each(remark);
        return Ok(());
    }
    write(file, &writer.text, args.force)?;
    if global.json {
        return say_json(&report);
    }
    say(format_args!("Wrote {}", file.display()))?;
    report.advice().into_iter().try_for_each(say)
}

/// The whole file, which is known to load once its variables are set.
fn compose(overrides: &Overrides, live: Option<&Connector>) -> Result<ConfigWriter, ConfigError> {
    if [&overrides.brokers, &overrides.topics, &overrides.sinks].into_iter().flatten().any(|flag| flag.contains("${")) {
        return Err(ConfigError::new("a flag's ${…} would be written as plain text; put it in the file afterwards"));
    }
    let own_name = live.map(|live| deltafan_debezium::topic_name(&live.name).chars().take(200).collect());
    let name = overrides.name.clone().or(own_name).unwrap_or_else(|| "pipeline".into());
    let mut writer = ConfigWriter::default();
    writer.comment("Every key is in docs/configuration.md, and in what `deltafan schema` prints.");
    writer.comment("In a string, ${VAR} stands for an environment variable, and ${file:PATH} for a file's text.");
    writer.line("");
    writer.comment("It names the consumer groups and the dead-letter topic, so a renamed pipeline starts over.");
    writer.set("name", &name);
    source::write(&mut writer, overrides, live)?;
    writer.table("admin");
    writer.comment("The console, health checks and metrics. Without a token they show no rows and change nothing.");
    writer.set("listen", "127.0.0.1:9464");
    writer.line(r#"token = "${ADMIN_TOKEN:-}""#);
    sink::write_all(&mut writer, &name, &overrides.sinks)?;
    writer.validate()?;
    Ok(writer)
}

/// Decodes each topic's newest records as the new file says. The file may still lack a login, so nothing here fails.
async fn try_topics(text: &str) -> Vec<Finding> {
    let not_tried = |why: &dyn Display| {
        vec![Finding::warning(
            format!("the topics were not read: {why}"),
            "complete the file, and run `deltafan check`",
        )]
    };
    let document = Document::parse("init".as_ref(), text, Environment::of_process());
    let factory = match document.and_then(|document| Loader::new(document, Handlers::default()).load()) {
        Ok(factory) => factory,
        Err(error) => return not_tried(&error),
    };
    let findings = async {
        let (config, cluster) = (&factory.config, Cluster::new(&factory.config.kafka)?);
        let topics = config.subscription.resolve(&cluster).await?;
        let (extents, group) = (
            cluster.extents(&topics.partitions()).await?,
            config.sinks.first().map_or(&config.name, |sink| &sink.group),
        );
        let sample = Sample::take(&factory.decoding, (&cluster, group), (&topics, extents), |_| true).await?;
        Ok([config.subscription.unmatched(&topics, &[]), sample.findings].concat())
    };
    findings.await.unwrap_or_else(|failure: Failure| not_tried(&failure.message))
}

/// It leaves either the whole new file, or things as they were.
fn write(path: &Path, text: &str, replace: bool) -> Result<(), Error> {
    let fill = |path: &Path| {
        let mut file = File::create_new(path)?;
        file.write_all(text.as_bytes()).and_then(|()| file.sync_all()).inspect_err(|_| drop(fs::remove_file(path)))
    };
    // Through any link, and with the same permissions, as writing in place would.
    let swap = |old: PathBuf| {
        let new = old.with_added_extension(format!("{}.new", std::process::id()));
        fill(&new)?;
        let swapped = fs::metadata(&old).and_then(|old| fs::set_permissions(&new, old.permissions()));
        swapped.and_then(|()| fs::rename(&new, &old)).inspect_err(|_| drop(fs::remove_file(&new)))
    };
    let old = path.canonicalize().ok().filter(|old| replace && old.is_file());
    old.map_or_else(|| fill(path), swap).map_err(|error| {
        Error::Failed(match error.kind() {
            ErrorKind::AlreadyExists if !replace => {
                format!("{} exists; replace it with --force, or name another file with --config", path.display())
            }
            _ => format!("cannot write {}: {error}", path.display()),
        })
    })
}

impl InitReport<'_> {
    fn advice(&self) -> Vec<String> {
        let mut lines: Vec<_> = self.topics.iter().chain(self.warnings).flat_map(finding_lines).collect();
        if !self.variables.is_empty() {
            lines.push("Set these variables:".into());
            lines.extend(self.variables.iter().map(|variable| format!("  {}: {}", variable.name, variable.meaning)));
        }
        lines.push(format!("Next: {}", self.next));
        lines
    }
}

/// Quoted if need be, so that the command can be pasted.
fn shell_word(text: &str) -> String {
    let is_plain = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:@".contains(c));
    if is_plain { text.to_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
