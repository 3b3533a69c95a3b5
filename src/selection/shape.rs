//! The column rules, worked out once for each shape of a table.

use std::collections::HashMap;
use std::sync::Arc;

use deltafan_core::{Change, Column, Failure, Kind, Op, Table, Value};

use super::columns::misfit;
use super::{HashKey, Mask, Rules, Treatment};

/// Past this many the cache starts afresh, which costs only time.
const MAX_SHAPES: usize = 1024;

/// By the address of the source's table.
#[derive(Clone, Debug, Default)]
pub struct Shapes(HashMap<usize, Shape>);

#[derive(Clone, Debug)]
struct Shape {
    /// Holding it keeps its address from being reused.
    source: Arc<Table>,
    /// The table as the sink sees it.
    seen: Arc<Table>,
    /// One for each of the source's columns.
    treatments: Vec<Treatment>,
    columns_exist: Result<(), Failure>,
    usable: Result<(), Failure>,
}

impl Shapes {
    /// Drops and masks columns, in the key and both rows alike.
    pub fn project(&mut self, change: Change, rules: &Rules) -> Result<Change, Failure> {
        if self.0.len() > MAX_SHAPES {
            self.0.clear();
        }
        let shape = self.0.entry(Arc::as_ptr(&change.table).addr()).or_insert_with(|| Shape::new(&change.table, rules));
        shape.project(change, rules.columns.hash_key.as_ref())
    }
}

impl Shape {
    fn new(source: &Arc<Table>, rules: &Rules) -> Self {
        let treatment = |column: &Column| rules.columns.treatment(&source.id, &column.name);
        let treatments: Vec<_> = source.columns.iter().map(treatment).collect();
        let columns = source.columns.iter().zip(&treatments).filter_map(|(column, treatment)| match treatment {
            Treatment::Keep => Some(column.clone()),
            Treatment::Mask(_) => Some(Column { kind: Kind::Text, source_type: None, ..column.clone() }),
            Treatment::Drop => None,
        });
        let mut seen = Table { columns: columns.collect(), ..Table::clone(source) };
        seen.key = source.key_columns().filter_map(|column| seen.index_of(&column.name)).collect();

        let tells_rows_apart = |column| matches!(treatment(column), Treatment::Keep | Treatment::Mask(Mask::Hash));
        let hidden = source.key_columns().find(|&column| !tells_rows_apart(column));
        seen.key.extend(hidden.map(|_| Table::HIDDEN_KEY));
        let usable = match hidden {
            Some(Column { name, .. }) if rules.is_replica => Err(misfit(format!(
                "a column rule hides {name:?}, by which the replica finds the rows of {}",
                source.id
            ))
            .with_fix("include that column, and mask it with \"hash\" or not at all")),
            _ if seen.columns.is_empty() && rules.is_replica => {
                Err(misfit(format!("the column rules leave nothing of {}", source.id))
                    .with_fix("name the table in exclude_tables instead"))
            }
            _ => Ok(()),
        };
        let columns_exist = rules.columns.ensure_columns_exist(source);
        Self { source: source.clone(), seen: Arc::new(seen), treatments, columns_exist, usable }
    }

    fn project(&self, change: Change, hash_key: Option<&HashKey>) -> Result<Change, Failure> {
        if change.op != Op::Truncate {
            // A tombstone describes only the key, so it cannot show that another column is missing.
            let is_bare_key =
                change.after.is_none() && change.before.is_none() && self.source.columns.len() == change.key.len();
            if !is_bare_key {
                self.columns_exist.clone()?;
            }
            self.usable.clone()?;
        }
        let of_key = self.source.key.iter().filter_map(|&index| self.treatments.get(index));
        let row = |values| treat(values, self.treatments.iter(), hash_key);
        Ok(Change {
            table: self.seen.clone(),
            key: treat(change.key, of_key, hash_key)?,
            before: change.before.map(row).transpose()?,
            after: change.after.map(row).transpose()?,
            ..change
        })
    }
}

fn treat<'a>(
    values: Vec<Value>,
    treatments: impl Iterator<Item = &'a Treatment>,
    hash_key: Option<&HashKey>,
) -> Result<Vec<Value>, Failure> {
    let treated = values.into_iter().zip(treatments).filter_map(|(value, treatment)| match treatment {
        Treatment::Keep => Some(Ok(value)),
        Treatment::Mask(mask) => Some(mask.apply(value, hash_key)),
        Treatment::Drop => None,
    });
    treated.collect()
}
