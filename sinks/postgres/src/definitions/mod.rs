//! Gives the replica the source's own definitions.
//!
//! `pg_dump` reads both databases, and `dump` cuts its `sql` into entries. Of the source's, those that the sink's
//! `source_tables` need become the `wanted` ones, under the sink's names and rules. Their `difference` from the
//! replica's is a plan, which only ever adds. `leftovers` lists what only the replica has.

mod difference;
mod dump;
mod leftovers;
mod source_tables;
mod sql;
mod table;
mod wanted;

use deltafan_core::{Class, Failure, StoredRowRules, Table};
use serde::Serialize;

use self::difference::Difference;
use self::source_tables::CopiedTable;
use self::wanted::Translation;
use crate::connection::Transaction;
use crate::metadata::{migrate, promotions};
use crate::names::Ident;
use crate::schema::catalog::UniqueIndex;
use crate::verify::Comparison;
use crate::{Deletes, Mode};

/// What the statements of a [`Plan`] expect of their session.
pub const SESSION: &str = "SET check_function_bodies = false";

/// How often a replica may change under a plan.
const MAX_PLANS: usize = 4;

/// What is to be copied.
pub struct Request<'a> {
    /// The sink's tables, of which only the names matter.
    pub tables: &'a [Table],
    /// The sink's rules.
    pub rules: &'a dyn StoredRowRules,
    /// Whether the sink applies each of the source's transactions whole.
    pub keeps_transactions: bool,
}

/// What the replica is being made fit for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    Replicating { has_replica_role: bool },
    Promotion,
}

/// What the replica lacks, and what stays different.
#[derive(Debug, Default)]
pub struct Plan {
    /// In the order in which they can run.
    pub steps: Vec<Step>,
    /// All else that the operator should know.
    pub notes: Vec<Note>,
}

/// Statements that add one thing.
#[derive(Debug, Serialize)]
pub struct Step {
    /// What that is.
    pub label: String,
    /// Without the last semicolon.
    pub sql: String,
    /// Whether it adds a foreign key, or a check that older rows need not pass. The sink may be unable to write under
    /// it.
    #[serde(skip)]
    pub(crate) is_for_promotion: bool,
}

/// Something that is not added.
#[derive(Debug, Serialize)]
pub struct Note {
    /// Why not.
    pub kind: NoteKind,
    /// What it is, and what can be done.
    pub text: String,
}

/// What a [`Note`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum NoteKind {
    /// It does not suit this sink.
    LeftOut,
    /// It is added, but may refuse good rows.
    Caution,
    /// The replica has it in another form, which is not changed.
    Differs,
    /// It should be added, and cannot be.
    Failed,
}

impl Comparison<'_> {
    /// Finds what the replica lacks. It only reads.
    pub async fn plan_definitions(&self, request: &Request<'_>) -> Result<Plan, Failure> {
        let has_replica_role = self.target().read(async |tx| {
            if migrate::is_current(tx).await? {
                promotions::ensure_none(tx, &self.replica.owner, None).await?;
            }
            Ok(tx.has_replica_role())
        });
        self.plan(request, Stage::Replicating { has_replica_role: has_replica_role.await? }).await
    }

    pub(crate) async fn plan(&self, request: &Request<'_>, stage: Stage) -> Result<Plan, Failure> {
        let (config, mut plan) = (&self.replica.config, Plan::default());
        let without_foreign_keys = if config.mode == Mode::History {
            Some("a history has several versions of each row")
        } else if self.replica.is_selective || config.deletes != Deletes::Apply {
            Some("the replica's rows are not just the source's, so it may not hold")
        } else {
            (stage == Stage::Replicating { has_replica_role: false })
                .then_some("the role may not suspend it, so `deltafan replica promote` adds it")
        };
        let tables = self.copied_tables(request, &mut plan.notes).await?;
        let (source, existing) = tokio::try_join!(dump::read(self.source()), dump::read(self.target()))?;
        let needed = self.needed_objects((&tables, &source), without_foreign_keys.is_none()).await?;
        let source_names =
            source.iter().filter_map(|entry| Some(entry.own_name()?.as_str().to_ascii_lowercase())).collect();
        let translation = Translation { config, tables: &tables, needed: &needed, without_foreign_keys, stage };
        let wanted = translation.wanted(source, &mut plan.notes)?;
        if config.mode == Mode::Mirror {
            let names = Vec::from_iter(wanted.iter().filter_map(|entry| entry.own_name()));
            let whole = tables.values().filter(|table| !table.is_partition);
            plan.notes.extend(whole.flat_map(|table| cautions(table, &names, request.keeps_transactions)));
        }
        plan.notes.extend(leftovers::notes(config, (&wanted, &existing), &source_names));
        Difference::new(self.target(), &existing, &mut plan).add_to_plan(wanted).await?;
        Ok(plan)
    }

    /// Runs a plan's steps, and returns those that took effect, with the notes as they then stand.
    ///
    /// A running sink adds columns and tables too, and may just have done so. So a refusal is final only once a new
    /// plan has no other steps than the refused ones.
    pub async fn apply_plan(&self, request: &Request<'_>, mut plan: Plan) -> Result<Plan, Failure> {
        let (mut added, mut plans) = (Vec::new(), 1);
        loop {
            let (mut refused, mut refusals) = (Vec::new(), Vec::new());
            for step in plan.steps {
                match self.apply_step(&step).await? {
                    Some(note) => {
                        refused.push(step.sql);
                        refusals.push(note);
                    }
                    None => added.push(step),
                }
            }
            if !refused.is_empty() && plans < MAX_PLANS {
                let next = self.plan_definitions(request).await?;
                if next.steps.iter().map(|step| &step.sql).ne(&refused) {
                    (plan, plans) = (next, plans + 1);
                    continue;
                }
            }
            plan.notes.append(&mut refusals);
            return Ok(Plan { steps: added, notes: plan.notes });
        }
    }

    /// Runs a step in a transaction of its own, since a later one may need it committed, as an enum's value must be.
    /// Returns a note if the server refuses it.
    pub(crate) async fn apply_step(&self, step: &Step) -> Result<Option<Note>, Failure> {
        let mut tx = self.replica.database.begin(None).await?;
        self.allow_long_statements(&mut tx).await?;
        match tx.script(&format!("{};\n{}", SESSION.replace("SET", "SET LOCAL"), step.sql)).await {
            Ok(()) => tx.commit().await.map(|()| None),
            Err(failure) if failure.class == Class::Outage => {
                Err(Failure { message: format!("{}: {}", step.label, failure.message), ..failure })
            }
            Err(failure) => {
                Ok(Some(Note { kind: NoteKind::Failed, text: format!("{}: {}", step.label, headline(&failure)) }))
            }
        }
    }

    pub(crate) async fn allow_long_statements(&self, tx: &mut Transaction<'_>) -> Result<(), Failure> {
        tx.set_timeouts(self.replica.config.schema_change_timeout, self.replica.config.lock_timeout).await
    }
}

/// The server's own words for what is wrong with a definition. A row's values come only after a colon.
pub(crate) fn headline(failure: &Failure) -> &str {
    failure.detail.as_deref().and_then(|detail| detail.split(": ").next()).unwrap_or(&failure.message)
}

/// For the unique constraints among those with these names, what they ask of the sink.
fn cautions(table: &CopiedTable, wanted: &[&Ident], keeps_transactions: bool) -> Vec<Note> {
    let (source, name) = (&table.source, table.target.plain());
    let is_wanted =
        |index: &&UniqueIndex| wanted.iter().any(|name| name.as_str().eq_ignore_ascii_case(index.name.as_str()));
    let (keys, others): (Vec<_>, Vec<_>) =
        source.unique_indexes.iter().filter(is_wanted).partition(|it| source.is_implied_by_key(it));
    let ordered =
        others.iter().chain(keys.iter().filter(|key| key.is_temporal)).filter(|_| !keeps_transactions).map(|index| {
            format!(
                "unique constraint {} of {name} needs whole transactions if its topic has several partitions: set \
             consistency = \"transaction\", or a value that passes between rows may become a dead letter",
                index.name.as_str()
            )
        });
    let deferrable = (!keys.is_empty() && !keys.iter().any(|key| key.is_key(None)))
        .then(|| format!("the key of {name} is DEFERRABLE, so the sink will block and ask for a unique index"));
    ordered.chain(deferrable).map(|text| Note { kind: NoteKind::Caution, text }).collect()
}
