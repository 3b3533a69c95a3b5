//! Brings a target up to a source table's shape, in a transaction of its own.

use std::time::Duration;

use deltafan_core::{Class, Failure, Table};

use super::catalog::{self, Target};
use super::mapping::Mapping;
use super::plan::{self, Alteration, ColumnCoverage, TableShape, statements};
use crate::connection::{Lock, Transaction};
use crate::metadata::{promotions, source_states, table_sources};
use crate::names::{SourceId, join};
use crate::replica::Replica;
use crate::{SchemaChanges, code};

/// Readers queue behind an `ALTER TABLE` that waits for its lock, so it waits only this long and tries again later.
const ALTER_LOCK_TIMEOUT: Duration = Duration::from_millis(100);

/// Reads the target as it is now, and finds what it lacks.
pub async fn inspect(
    tx: &mut Transaction<'_>,
    shape: &mut TableShape<'_>,
) -> Result<(Option<Target>, Vec<Alteration>), Failure> {
    let extensions = catalog::extension_types(tx).await?;
    let target = Target::describe(tx, &shape.target).await?;
    let alterations = match &target {
        Some(target) => {
            shape.adapt_to(target);
            shape.ensure_fit_for_history(target)?;
            shape.alterations(target, &extensions)
        }
        None => vec![shape.creation(catalog::schema_exists(tx, &shape.target.schema).await?, &extensions)],
    };
    Ok((target, alterations))
}

pub async fn map(replica: &Replica, table: &Table, coverage: ColumnCoverage) -> Result<Mapping, Failure> {
    let mut shape = TableShape::new(table, &replica.config)?;
    shape.coverage = coverage;
    let name = &shape.target.clone();
    let mut tx = replica.database.begin(Some(Lock::exclusive(&["table", &name.to_string()]))).await?;
    promotions::ensure_none(&mut tx, &replica.owner, Some(name)).await?;
    if !catalog::schema_exists(&mut tx, &name.schema).await? {
        tx.script(&Lock::exclusive(&["schema", name.schema.as_str()]).statement()).await?;
    }
    let (mut target, mut pending) = inspect(&mut tx, &mut shape).await?;

    let is_created = target.is_none();
    if is_created {
        table_sources::forget(&mut tx, name).await?;
    } else {
        table_sources::ensure_unmerged(&mut tx, &replica.config, &shape, true).await?;
    }
    table_sources::ensure_unmoved(&mut tx, &replica.config, (table, name), true).await?;
    let (source, alias) = SourceId::with_alias(table, &replica.config);
    table_sources::register(&mut tx, name, &source).await?;

    let mut made = Vec::new();
    if replica.config.schema_changes == SchemaChanges::Evolve && !pending.is_empty() {
        made = std::mem::take(&mut pending);
        alter(&mut tx, replica, target.as_ref(), &made).await.map_err(|failure| explain(failure, &made))?;
        target = Target::describe(&mut tx, name).await?;
    }
    let Some(target) = target else {
        let vanished = || Failure::outage(code::CONTENTION, format!("{} vanished as it was made", name.plain()));
        return Err(plan::refuse(&pending).unwrap_or_else(vanished));
    };
    let mapping = Mapping::new(&shape, target, &pending)?;
    source_states::register(&mut tx, &replica.owner, (&source, alias.as_ref()), name, is_created).await?;
    tx.commit().await?;

    for alteration in &made {
        tracing::info!(sink = replica.owner.sink, "ran {}", alteration.statement);
        alteration.warning.iter().for_each(|warning| replica.warnings.once(warning));
    }
    Ok(mapping)
}

async fn alter(
    tx: &mut Transaction<'_>,
    replica: &Replica,
    existing: Option<&Target>,
    alterations: &[Alteration],
) -> Result<(), Failure> {
    if let Some(target) = existing {
        // Waiting for this lock holds up no reader. It outlasts other writers and makes autovacuum give way, which
        // the short wait that follows would not.
        tx.script(&format!("LOCK TABLE {} IN SHARE ROW EXCLUSIVE MODE", target.name)).await?;
        tx.set_timeouts(replica.config.schema_change_timeout, ALTER_LOCK_TIMEOUT).await?;
    }
    tx.script(&statements(alterations)).await
}

fn explain(failure: Failure, alterations: &[Alteration]) -> Failure {
    let problems = join(alterations.iter().map(|alteration| &alteration.problem), "; ");
    let class = if failure.class == Class::Outage { Class::Outage } else { Class::Blocked };
    Failure { class, message: format!("{problems}, and mending that failed: {}", failure.message), ..failure }
        .with_fix(format!("if this lasts, run as the owner: {}", statements(alterations)))
}
