//! Tries a sample's values against the columns that they would be written to, without writing.

use std::collections::{HashMap, HashSet};

use deltafan_core::{Change, Class, Failure, Finding, Op, Severity};

use crate::SchemaChanges;
use crate::connection::Transaction;
use crate::render::Cells;
use crate::replica::Replica;
use crate::schema::catalog::{self, Target, TargetColumn};
use crate::schema::declared_type::{declared_type, widened};
use crate::schema::mapping::MappedColumn;
use crate::schema::plan::TableShape;
use crate::write::key_overlap::key_not_unique;

/// For each table, an error if it would block the sink or have only dead letters, or a warning if it would have some.
pub async fn run(replica: &Replica, changes: &[Change]) -> Result<Vec<Finding>, Failure> {
    let (mut tx, mut findings) = (replica.database.begin(None).await?, Vec::new());
    for table in changes.iter().map(|change| &change.table).collect::<HashSet<_>>() {
        let Ok(mut shape) = TableShape::new(table, &replica.config) else { continue };
        let columns = planned_columns(&mut tx, replica, &mut shape).await?;
        let changes = changes.iter().filter(|change| change.table == *table);
        if table.key_may_repeat && repeats_a_key(changes.clone()) {
            let key = Vec::from_iter(table.key.iter().filter_map(|index| Some(&*table.columns.get(*index)?.name)));
            findings.push(key_not_unique(shape.target.plain(), &key.join(", ")).into());
        }
        let rows = changes.clone().filter(|change| change.after.is_some()).count();
        let refusals = changes.filter_map(|change| {
            let cells = Cells::of_columns((&shape.target, &columns), change, change.after.as_deref(), &replica.config);
            Some((change, cells.err()?))
        });
        let refusals = Vec::from_iter(refusals);
        let severity = if refusals.len() < rows { Severity::Warning } else { Severity::Error };
        match refusals.into_iter().max_by_key(|(_, failure)| failure.class == Class::Blocked) {
            None => {}
            Some((_, failure)) if failure.class == Class::Blocked => findings.push(failure.into()),
            Some((change, Failure { message, fix, .. })) => {
                let message = format!("{} would be a dead letter: {message}", change.origin);
                findings.push(Finding { severity, message, fix });
            }
        }
    }
    tx.rollback().await.map(|()| findings)
}

/// Whether two different rows were made under one key, with no other change of that key between them.
fn repeats_a_key<'a>(mut changes: impl Iterator<Item = &'a Change>) -> bool {
    let (mut newest, is_new) = (HashMap::new(), |change: &Change| matches!(change.op, Op::Insert | Op::Snapshot));
    changes.any(|change| {
        let earlier = newest.insert(change.key_identity(), change);
        earlier.is_some_and(|earlier| is_new(earlier) && is_new(change) && earlier.after != change.after)
    })
}

/// The target's columns as the sink would make them. One that it may not alter as it needs to is left out.
async fn planned_columns(
    tx: &mut Transaction<'_>,
    replica: &Replica,
    shape: &mut TableShape<'_>,
) -> Result<Vec<MappedColumn>, Failure> {
    let (extensions, target) = (catalog::extension_types(tx).await?, Target::describe(tx, &shape.target).await?);
    target.iter().for_each(|target| shape.adapt_to(target));
    let may_alter = replica.config.schema_changes == SchemaChanges::Evolve;
    let planned = shape.columns().filter_map(|(source, name, column)| {
        let existing = target.as_ref().and_then(|target| target.column(name));
        let ty = match existing.map(|existing| (&existing.ty, widened(&existing.ty, column))) {
            Some((ty, None)) => ty.clone(),
            _ if !may_alter => return None,
            Some((_, Some(wider))) => wider,
            None => declared_type(column, &extensions),
        };
        Some(MappedColumn::plain(source, column.kind.clone(), TargetColumn::planned(name.clone(), ty)))
    });
    Ok(planned.collect())
}
