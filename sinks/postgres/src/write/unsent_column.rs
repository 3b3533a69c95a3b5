//! Removes the values of a column that the source no longer sends.

use deltafan_core::{Change, Failure};

use super::parameters::{Parameters, holds};
use super::row_arrays::{RowArrays, same_key};
use crate::Config;
use crate::connection::Transaction;
use crate::names::join;
use crate::render::{Cell, Cells};
use crate::schema::catalog::TargetColumn;
use crate::schema::mapping::Mapping;

/// Sets a column to NULL, or to its default if it is required, in the rows that these changes have written.
pub async fn clear(
    tx: &mut Transaction<'_>,
    config: &Config,
    mapping: &Mapping,
    column: &TargetColumn,
    changes: &[&Change],
) -> Result<(), Failure> {
    let (table, name, key) = (mapping.target.own_rows(), &column.name, mapping.key());
    let update = format!("UPDATE {table} AS t SET {name} = {}", if column.not_null { "DEFAULT" } else { "NULL" });
    let is_present = mapping.history.is_some().then(|| mapping.is_live());
    let is_set = join([format!("num_nonnulls(t.{name}) = 1")].into_iter().chain(is_present), " AND ");
    if !key.is_empty() {
        return by_key(tx, config, mapping, changes, &format!("{update} FROM"), &is_set).await.map(drop);
    }
    // Without a key, only an update keeps anything of an older row. Equal rows cannot be told apart.
    for change in changes.iter().filter(|change| change.before.is_some()) {
        let cells = Cells::new(mapping, change, change.after.as_deref(), config)?;
        let mut parameters = Parameters::default();
        let known = mapping.columns.iter().zip(cells.iter()).filter(|(_, cell)| *cell != Cell::Unknown);
        let equal = known.map(|(column, cell)| holds(&column.target, cell, &mut parameters));
        let condition = join(equal.chain([is_set.clone()]), " AND ");
        tx.execute(parameters.query(format!("{update} WHERE {condition}"))).await?;
    }
    Ok(())
}

/// Whether any of the rows that these changes have written has a value in the former column and none in the present.
pub async fn has_only_former(
    tx: &mut Transaction<'_>,
    config: &Config,
    mapping: &Mapping,
    (former, present): (&TargetColumn, &TargetColumn),
    changes: &[&Change],
) -> Result<bool, Failure> {
    let select = format!("SELECT FROM {} AS t,", mapping.target.own_rows());
    let condition =
        format!("num_nonnulls(t.{}) > num_nonnulls(t.{}) AND {}", former.name, present.name, mapping.is_live());
    Ok(by_key(tx, config, mapping, changes, &select, &condition).await? > 0)
}

/// Completes a statement on `t` with the changes' keys and a condition, and counts the rows that it meets.
async fn by_key(
    tx: &mut Transaction<'_>,
    config: &Config,
    mapping: &Mapping,
    changes: &[&Change],
    start: &str,
    condition: &str,
) -> Result<usize, Failure> {
    let key = mapping.key();
    let keys: Vec<_> = changes.iter().map(|it| Cells::new(mapping, it, None, config)).collect::<Result<_, _>>()?;
    let keys: Vec<Vec<_>> = keys.iter().map(|cells| cells.iter().collect()).collect();
    let s = RowArrays::new(&key, &keys);
    tx.execute(s.query(format!("{start} {s} WHERE {} AND {condition}", same_key(&key)))).await
}
