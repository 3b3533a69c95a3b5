//! `deltafan replica prepare`.

use deltafan_core::{Failure, Table};
use deltafan_engine::selection::Selection;
use deltafan_postgres::definitions::{Note, NoteKind, Request, SESSION};
use deltafan_postgres::verify::{Comparison, ConnectorScope, SourceTable};
use serde_json::json;

use crate::cli::source::SourceFlags;
use crate::cli::{Error, Global, remark, say, say_json};
use crate::config::ConfigError;
use crate::factory::Factory;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: SourceFlags,
    /// Print the SQL, and do nothing
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(Args { source: flags, dry_run }: Args, global: &Global) -> Result<(), Error> {
    let (source, (_, factory)) = (flags.url()?, global.load()?);
    let (sink, postgres) = flags.replica(&factory)?;
    let comparison = Comparison::new(&postgres, &source, ConnectorScope::default())
        .map_err(|failure| ConfigError::new(format!("--source: {failure}")))?;
    let rules = Selection::new(sink.rules.clone());
    let tables = tables_of_sink(&factory, &rules, comparison.source_tables().await?)?;
    let request = Request { tables: &tables, rules: &rules, keeps_transactions: sink.policy.transactions.is_some() };
    let mut plan = comparison.plan_definitions(&request).await?;
    if !dry_run {
        plan = comparison.apply_plan(&request, plan).await?;
    }
    plan.notes.sort_by_key(|note| note.kind);
    if global.json {
        say_json(&json!({"sink": flags.sink, "dry_run": dry_run, "steps": plan.steps, "notes": plan.notes}))?;
    } else if dry_run {
        let statements = plan.steps.iter().map(|step| step.sql.as_str());
        for statement in plan.steps.first().map(|_| SESSION).into_iter().chain(statements) {
            format!("{statement};").lines().chain([""]).try_for_each(|line| say(line.replace('\t', "    ")))?;
        }
        plan.notes.iter().map(line).for_each(remark);
        remark(format_args!("dry run: {} things would be added, and nothing was", plan.steps.len()));
    } else {
        let added = &plan.steps;
        added.iter().try_for_each(|step| say(format_args!("added {}", step.label)))?;
        plan.notes.iter().map(line).try_for_each(say)?;
        say(format_args!("prepared sink \"{}\": {} tables, {} things added", flags.sink, tables.len(), added.len()))?;
    }
    match plan.notes.iter().filter(|note| note.kind == NoteKind::Failed).count() {
        0 => Ok(()),
        failed => Err(Error::Failed(format!("definitions that cannot be added: {failed}"))),
    }
}

fn line(Note { kind, text }: &Note) -> String {
    let label = match kind {
        NoteKind::LeftOut => "left out",
        NoteKind::Caution => "caution",
        NoteKind::Differs => "not changed",
        NoteKind::Failed => "cannot add",
    };
    format!("{label}: {text}")
}

/// The tables whose changes would reach the sink. It asks neither Kafka nor the connector, which may not exist yet.
fn tables_of_sink(factory: &Factory, rules: &Selection, stored: Vec<SourceTable>) -> Result<Vec<Table>, Failure> {
    let (config, prefix) = (&factory.config, factory.config.topic_prefix());
    let is_subscribed = |table: &SourceTable| {
        prefix.is_some_and(|prefix| config.subscription.patterns.matches(&factory.decoding.topic_of(prefix, &table.id)))
    };
    // Where a router names the topics, they say nothing of the tables.
    let is_routed = !stored.iter().any(is_subscribed);
    let is_streamed = |table: &SourceTable| {
        table.is_published || stored.iter().any(|part| part.is_published && part.ancestors.contains(&table.id))
    };
    let wanted =
        stored.iter().filter(|it| rules.wants_table(&it.id) && (is_routed || is_subscribed(it)) && is_streamed(it));
    let table = |it: &SourceTable| Table {
        source_name: prefix.unwrap_or_default().into(),
        id: it.id.clone(),
        ..Table::default()
    };
    Some(Vec::from_iter(wanted.map(table))).filter(|tables| !tables.is_empty()).ok_or_else(|| {
        Failure::blocked("no_tables", "the sink reads no table of the source")
            .with_fix("check --source, source.topics, the sink's tables and the source's publication")
    })
}
