//! `deltafan check`.

mod acls;
mod kafka;
mod own_topics;
mod preview;
mod sink;

use std::collections::BTreeMap;

use deltafan_core::{Destination, Finding, Severity};
use deltafan_debezium::Format;
use futures_util::future::join_all;
use serde::Serialize;

use self::acls::{Acl, acls};
use self::preview::Preview;
use super::sample::Sample;
use super::{Error, Global, connect, finding_lines, say, say_json};
use crate::config::{AdminConfig, Config, ConfigError};
use crate::connector::{
    Connector, Definition, disagreements, flattened_truncates, losses, unreadable, unresolved_keys,
};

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
struct CheckReport {
    ok: bool,
    kafka: Vec<Finding>,
    connector: Vec<Finding>,
    connector_unchecked: Option<String>,
    admin: Vec<Finding>,
    sinks: BTreeMap<String, Vec<Finding>>,
    /// By sink.
    previews: BTreeMap<String, Vec<Preview>>,
    acls: Vec<Acl>,
}

pub async fn run(args: Args, global: &Global) -> Result<(), Error> {
    let (_, factory) = global.load()?;
    let config = &factory.config;
    let sinks = config.select(&args.sinks)?;
    let destinations = sinks.iter().map(|sink| factory.destination(sink)).collect::<Result<Vec<_>, _>>()?;
    let admin = check_admin(&config.admin)?;
    let live = args.connect.fetch().await?.map(|(_, connector)| connector);

    let mut kafka = Vec::new();
    let sample = kafka::check(&factory, &sinks, &mut kafka).await.unwrap_or_else(|failure| {
        kafka.push(failure.into());
        Sample::default()
    });
    let checks =
        sinks.iter().zip(&destinations).map(|(sink, destination)| sink::check(&factory, sink, destination, &sample));
    let (mut by_sink, mut previews) = (BTreeMap::new(), BTreeMap::new());
    for ((sink, destination), mut findings) in sinks.iter().zip(&destinations).zip(join_all(checks).await) {
        if let Destination::Stream(stream) = destination {
            let (shown, warnings) = preview::previews(&factory, (sink, stream.as_ref()), &sample.changes).await;
            findings.extend(warnings);
            previews.insert(sink.name.clone(), shown);
        }
        by_sink.insert(sink.name.clone(), findings);
    }

    let has_flattened_rows = factory.decoding.format == Format::Flattened || sample.has_flattened_rows;
    let (connector, connector_unchecked) = check_connector(config, live.as_ref(), has_flattened_rows);
    let findings = kafka.iter().chain(&connector).chain(by_sink.values().flatten());
    let errors = findings.filter(|finding| finding.severity == Severity::Error).count();
    let report = CheckReport {
        ok: errors == 0,
        kafka,
        connector,
        connector_unchecked,
        admin,
        sinks: by_sink,
        previews,
        acls: acls(config, &sinks),
    };
    let printed = if global.json { say_json(&report) } else { print(&report, live.as_ref()) };
    match errors {
        0 => printed,
        1 => Err(Error::Failed("1 problem would keep changes from flowing".into())),
        _ => Err(Error::Failed(format!("{errors} problems would keep changes from flowing"))),
    }
}

/// The findings, and what was left unchecked.
fn check_connector(
    config: &Config,
    live: Option<&Connector>,
    has_flattened_rows: bool,
) -> (Vec<Finding>, Option<String>) {
    let definition = live.map_or(&config.connector, |live| &live.definition);
    let (mut findings, unchecked) = ([unreadable(definition), losses(definition)].concat(), left_unchecked(definition));
    let flattens = has_flattened_rows || definition.transforms().any(|transform| transform.flattens());
    if findings.is_empty() && unchecked.is_none() && !flattens {
        findings.push(Finding::ok("none of its settings is known to lose data"));
    }
    match live {
        Some(live) => {
            findings.extend(disagreements(&config.connector, &live.definition));
            findings.extend(live.mismatches(&config.subscription.patterns));
        }
        None => {
            let fixes = findings.iter_mut().filter_map(|finding| finding.fix.as_mut());
            fixes.for_each(|fix| fix.push_str("; then copy it to [source.connector]"));
        }
    }
    findings.extend(flattens.then(flattened_truncates));
    (findings, unchecked)
}

/// What cannot be told of the connector, so that silence does not pass for safety.
fn left_unchecked(definition: &Definition) -> Option<String> {
    match (definition.database_kind(), unresolved_keys(definition)) {
        (None, _) => Some("the settings that are not given, some of whose defaults lose data".into()),
        (Some(_), keys) => (!keys.is_empty()).then(|| format!("{}, which only the worker can tell", keys.join(", "))),
    }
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

fn print(report: &CheckReport, live: Option<&Connector>) -> Result<(), Error> {
    let section = |title: &str, findings: &[Finding]| {
        say(title)?;
        findings.iter().flat_map(finding_lines).try_for_each(say)
    };
    section("Kafka", &report.kafka)?;
    match live {
        Some(live) => section(&format!("Connector {}", live.name), &report.connector)?,
        None => section("Connector, as far as [source.connector] tells; --connect URL reads it", &report.connector)?,
    }
    report.connector_unchecked.iter().try_for_each(|what| say(format_args!("  not checked: {what}")))?;
    if !report.admin.is_empty() {
        section("Admin listener", &report.admin)?;
    }
    for (name, findings) in &report.sinks {
        section(&format!("Sink {name}"), findings)?;
        for Preview { table, origin, lines } in report.previews.get(name).into_iter().flatten() {
            say(format_args!("  the newest record of {table}, {origin}, would send"))?;
            lines.iter().try_for_each(|line| say(format_args!("    {line}")))?;
        }
    }
    say("ACLs that the pipeline needs, if the cluster has an authorizer")?;
    report.acls.iter().try_for_each(|acl| say(format_args!("  {} {}: {}", acl.resource, acl.name, acl.operations)))
}
