//! `deltafan check`.

mod acls;
mod kafka;
mod sink;

use std::collections::BTreeMap;

use deltafan_core::{Finding, Severity};
use futures_util::future::join_all;
use serde::Serialize;

use self::acls::{Acl, acls};
use super::{Error, Global, connect, finding_lines, say, say_json};
use crate::config::{AdminConfig, ConfigError};
use crate::connector::{Connector, Definition, disagreements, losses};

/// A token of fewer characters is too easily guessed.
const SHORTEST_TOKEN: usize = 16;

#[derive(clap::Args)]
pub struct Args {
    /// Check only this sink; may be repeated
    #[arg(long = "sink", value_name = "NAME")]
    sinks: Vec<String>,
    #[command(flatten)]
    connect: connect::Flags,
}

#[derive(Serialize)]
struct Report {
    ok: bool,
    kafka: Vec<Finding>,
    connector: Vec<Finding>,
    admin: Vec<Finding>,
    sinks: BTreeMap<String, Vec<Finding>>,
    acls: Vec<Acl>,
}

pub async fn run(args: Args, global: &Global) -> Result<(), Error> {
    let (_, config) = global.load()?;
    let sinks = config.select(&args.sinks)?;
    let destinations = sinks.iter().map(|sink| sink.destination()).collect::<Result<Vec<_>, _>>()?;
    let admin = check_admin(&config.admin)?;
    let live = args.connect.fetch().await?.map(|(_, connector)| connector);

    let (mut kafka, mut changes) = (Vec::new(), Vec::new());
    if let Err(failure) = kafka::check(&config, &sinks, &mut kafka, &mut changes).await {
        kafka.push(failure.into());
    }
    let checks =
        sinks.iter().zip(&destinations).map(|(sink, destination)| sink::check(&config, sink, destination, &changes));
    let by_sink: BTreeMap<_, _> = sinks.iter().map(|sink| sink.name.clone()).zip(join_all(checks).await).collect();

    let errors =
        kafka.iter().chain(by_sink.values().flatten()).filter(|finding| finding.severity == Severity::Error).count();
    let connector = check_connector(&config.connector, live.as_ref());
    let report = Report { ok: errors == 0, kafka, connector, admin, sinks: by_sink, acls: acls(&config, &sinks) };
    let printed = if global.json { say_json(&report) } else { print(&report, live.as_ref()) };
    match errors {
        0 => printed,
        1 => Err(Error::Failed("1 problem would keep changes from flowing".into())),
        _ => Err(Error::Failed(format!("{errors} problems would keep changes from flowing"))),
    }
}

/// Of an excerpt without warnings it says nothing, since the defaults of what is left out may lose data.
fn check_connector(stated: &Definition, live: Option<&Connector>) -> Vec<Finding> {
    let definition = live.map_or(stated, |live| &live.definition);
    let mut findings = losses(definition);
    if findings.is_empty() && definition.source().is_some() {
        findings.push(Finding::ok("none of its settings is known to lose data"));
    }
    findings.extend(live.iter().flat_map(|live| disagreements(stated, &live.definition)));
    findings
}

fn check_admin(admin: &AdminConfig) -> Result<Vec<Finding>, ConfigError> {
    if admin.listen.is_none() {
        return Ok(Vec::new());
    }
    Ok(vec![match admin.token()? {
        None => Finding::ok("it has no token, so it shows no rows and changes nothing"),
        Some(token) if token.expose().len() < SHORTEST_TOKEN => Finding::warning(
            format!("admin.token is shorter than {SHORTEST_TOKEN} characters, so it may be guessed"),
            "use the output of `openssl rand -hex 32`",
        ),
        Some(_) => Finding::ok("it has a token"),
    }])
}

fn print(report: &Report, live: Option<&Connector>) -> Result<(), Error> {
    let section = |title: &str, findings: &[Finding]| {
        say(title)?;
        findings.iter().flat_map(finding_lines).try_for_each(say)
    };
    section("Kafka", &report.kafka)?;
    match live {
        Some(live) => section(&format!("Connector {}", live.name), &report.connector)?,
        None if report.connector.is_empty() => {
            say("Connector: not checked, though some of its defaults lose data; add --connect URL")?;
        }
        None => section("Connector, as far as [source.connector] tells; --connect URL reads it", &report.connector)?,
    }
    if !report.admin.is_empty() {
        section("Admin listener", &report.admin)?;
    }
    report.sinks.iter().try_for_each(|(name, findings)| section(&format!("Sink {name}"), findings))?;
    say("ACLs that the pipeline needs, if the cluster has an authorizer")?;
    report.acls.iter().try_for_each(|acl| say(format_args!("  {} {}: {}", acl.resource, acl.name, acl.operations)))
}
