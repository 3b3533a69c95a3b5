//! The column rules, worked out once for each shape of a table.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use deltafan_core::{Change, Column, Failure, Kind, Op, Table, Value};

use super::columns::rule_mismatch;
use super::discovery::TableDiscovery;
use super::{HashKey, Mask, Rules, Treatment, misnamed};

/// Past this many the cache starts afresh, which costs only time.
const MAX_SHAPES: usize = 1024;

/// By the address of the source's table.
#[derive(Clone, Debug, Default)]
pub struct Shapes(HashMap<usize, Shape>);

#[derive(Clone, Debug)]
pub struct Shape {
    /// Holding it keeps its address from being reused.
    source: Arc<Table>,
    /// The table as the sink sees it.
    seen: Arc<Table>,
    /// One for each of the source's columns.
    treatments: Vec<Treatment>,
    columns_exist: Result<(), Failure>,
    usable: Result<(), Failure>,
    /// Whether it has been shown not to be another rule's table under a new name.
    is_verified: bool,
    /// When table discovery was first wanted for that, since the shape was last blocked.
    asked_at: Option<Instant>,
}

impl Shapes {
    pub fn of(&mut self, table: &Arc<Table>, rules: &Rules) -> &mut Shape {
        if self.0.len() > MAX_SHAPES {
            self.0.clear();
        }
        self.0.entry(Arc::as_ptr(table).addr()).or_insert_with(|| Shape::new(table, rules))
    }
}

impl Shape {
    fn new(source: &Arc<Table>, rules: &Rules) -> Self {
        let treatment = |column: &Column| rules.columns.treatment(source, &column.name);
        let treatments: Vec<_> = source.columns.iter().map(treatment).collect();
        let columns = source.columns.iter().zip(&treatments).filter_map(|(column, treatment)| match treatment {
            Treatment::Keep | Treatment::MaskMembers(_) => Some(column.clone()),
            Treatment::Mask(_) => Some(Column { kind: Kind::Text, source_type: None, ..column.clone() }),
            Treatment::Drop => None,
        });
        let mut seen = Table { columns: columns.collect(), ..Table::clone(source) };
        seen.key = source.key_columns().filter_map(|column| seen.index_of(&column.name)).collect();

        let tells_rows_apart = |column| matches!(treatment(column), Treatment::Keep | Treatment::Mask(Mask::Hash));
        let hidden = source.key_columns().find(|&column| !tells_rows_apart(column));
        seen.key.extend(hidden.map(|_| Table::HIDDEN_KEY));
        let usable = match hidden {
            Some(Column { name, .. }) if rules.is_replica => Err(rule_mismatch(format!(
                "a column rule hides {name:?}, by which the replica finds the rows of {}",
                source.id
            ))
            .with_fix("include that column, and mask it with \"hash\" or not at all")),
            _ if seen.columns.is_empty() && rules.is_replica => {
                Err(rule_mismatch(format!("the column rules leave nothing of {}", source.id))
                    .with_fix("name the table in exclude_tables instead"))
            }
            _ => Ok(()),
        };
        let columns_exist = rules.columns.ensure_columns_exist(source);
        Self {
            source: source.clone(),
            seen: Arc::new(seen),
            treatments,
            columns_exist,
            usable,
            is_verified: false,
            asked_at: None,
        }
    }

    pub fn needs_discovery(&mut self, rules: &Rules, discovery: &TableDiscovery) -> bool {
        if !self.is_verified && self.asked_at.is_none() {
            self.is_verified = misnamed::is_verified(&rules.columns, &self.source, discovery);
        }
        !self.is_verified && !discovery.has_run_since(*self.asked_at.get_or_insert_with(Instant::now))
    }

    /// Drops and masks columns, in the key and both rows alike.
    pub fn project(&mut self, change: Change, rules: &Rules, discovery: &TableDiscovery) -> Result<Change, Failure> {
        if change.op != Op::Truncate {
            if change.lists_all_columns() {
                self.columns_exist.clone()?;
            }
            self.usable.clone()?;
            if !self.is_verified {
                self.asked_at = None;
                misnamed::rule_out(&rules.columns, &self.source, &discovery.known_tables())?;
                self.is_verified = true;
            }
        }
        let hash_key = rules.columns.hash_key.as_ref();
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
    let kept = values.into_iter().zip(treatments).filter(|(_, treatment)| **treatment != Treatment::Drop);
    let treated = kept.map(|(value, treatment)| treatment.apply(value, hash_key));
    treated.collect()
}
