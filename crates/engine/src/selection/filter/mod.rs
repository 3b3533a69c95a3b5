//! A sink's `filter`: a CEL expression over `op`, `table`, `row`, `before` and `after`.

#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use deltafan_core::expression::{Condition, EvaluationError, RowView, Term, Variables};
use deltafan_core::{Change, Failure, Op, Table, Value, is_numbered_partition};

/// Of a row's columns that may be NULL or zero, so many are tried in every combination.
const MAX_UNCERTAIN_COLUMNS: usize = 8;

#[derive(Clone)]
pub struct Filter {
    condition: Arc<Condition>,
    source_text: Arc<str>,
}

/// Which terms of the expression to evaluate.
#[derive(Clone, Copy)]
enum Terms {
    All,
    /// Those that read `row`.
    OfRow,
    /// The others.
    OfChange,
}

impl Terms {
    fn include(self, term: &Term) -> bool {
        match self {
            Self::All => true,
            Self::OfRow => term.reads("row"),
            Self::OfChange => !term.reads("row"),
        }
    }
}

impl Filter {
    /// The code of a change on which the expression fails.
    pub(crate) const FAILED: &str = "filter";

    /// The error says what is wrong with the expression.
    pub fn compile(source_text: &str) -> Result<Self, String> {
        Ok(Self { condition: Arc::new(Condition::compile(source_text)?), source_text: source_text.into() })
    }

    /// Whether it says which rows the sink may know of, and not only which changes it wants.
    pub(super) fn is_row_filter(&self) -> bool {
        self.reads("row")
    }

    /// Whether it picks changes by their values, and yet lets every delete pass.
    pub(super) fn passes_other_rows_deletes(&self) -> bool {
        !self.is_row_filter() && (self.reads("after") || self.reads("before"))
    }

    /// Whether the result depends on how a row came about, and not only on its values.
    pub(super) fn looks_beyond_the_row(&self) -> bool {
        self.reads("op") || self.reads("before")
    }

    /// Judges the new row. Deletes and truncates pass, having none.
    pub(super) fn admits(&self, change: &Change) -> Result<bool, Failure> {
        let matches =
            |after| self.matches(Terms::All, Variables::of(change).with_row(RowView::new(&change.table, after)));
        change.after.as_deref().map_or(Ok(true), matches)
    }

    /// Blocks a change whose fate depends on whether some of these columns, which hold a zero, were NULL at the source.
    pub(super) fn rule_out_nulls(&self, change: &Change, zero_or_null: &[usize]) -> Result<(), Failure> {
        let name = |index: usize| change.table.columns.get(index).map_or("", |column| &column.name);
        let named = zero_or_null.iter().copied().filter(|&index| self.source_text.contains(name(index)));
        let named = Vec::from_iter(named.take(MAX_UNCERTAIN_COLUMNS));
        if named.is_empty() {
            return Ok(());
        }
        let Ok(as_it_came) = self.admits(change) else { return Ok(()) };
        for subset in 1..1_u32 << named.len() {
            let nulls = Vec::from_iter((0..named.len()).filter(|bit| subset >> bit & 1 == 1).map(|bit| named[bit]));
            let mut other = change.clone();
            let values = other.after.iter_mut().flatten().enumerate();
            values.filter(|(index, _)| nulls.contains(index)).for_each(|(_, value)| *value = Value::Null);
            if self.admits(&other).is_ok_and(|with_nulls| with_nulls != as_it_came) {
                let message = format!(
                    "the filter tells NULL from zero or an empty text in {:?} of {}, and this Protobuf does not",
                    Vec::from_iter(nulls.into_iter().map(name)),
                    change.table.id
                );
                return Err(Failure::blocked("converter", message).with_fix(
                    "write the filter so that it treats both alike, or set the connector's \
                     value.converter.optional.for.nullables=true and run `deltafan backfill`",
                ));
            }
        }
        Ok(())
    }

    /// Whether the old row would pass as an insert. One that is not known may have.
    pub(super) fn admitted_old_row(&self, change: &Change) -> Result<bool, Failure> {
        let matches = |old| self.matches(Terms::All, Variables::of_new_row(Op::Insert, &change.table, old));
        change.before.as_deref().map_or(Ok(true), matches)
    }

    /// Whether a row that was read from its table would pass. What could not be read of it is `Unchanged`.
    pub(super) fn admits_stored(&self, table: &Table, row: &[Value]) -> Result<bool, Failure> {
        self.evaluate(Terms::All, Variables::of_new_row(Op::Snapshot, table, row)).map_err(|error| {
            let why = match &error.unknown_column {
                Some(column) => format!("it reads {column:?}, whose type it can be given only by Debezium"),
                None => error.why,
            };
            Failure::rejected(Self::FAILED, format!("the filter fails on a stored row: {why}"))
        })
    }

    /// Whether the sink may know of the row as the change leaves it.
    pub(super) fn covers_new_row(&self, change: &Change) -> Result<bool, Failure> {
        let matches =
            |after| self.matches(Terms::OfRow, Variables::of(change).with_row(RowView::new(&change.table, after)));
        change.after.as_deref().map_or(Ok(false), matches)
    }

    /// Whether the sink may know of the row as the change found it. Without an old row, the key has to decide.
    pub(super) fn covers_old_row(&self, change: &Change) -> Result<bool, Failure> {
        let table = &change.table;
        let values = change.before.as_deref().map_or_else(|| Cow::Owned(change.key_as_row()), Cow::Borrowed);
        let row = RowView { lists_all_columns: change.lists_all_columns(), ..RowView::new(table, &values) };
        let evaluate = self.evaluate(Terms::OfRow, Variables::of(change).with_row(row));
        evaluate.map_err(|error| match &error.unknown_column {
            Some(column) => no_old_row(change, column),
            None => rejection(table, &error),
        })
    }

    /// Whether the terms that are not about `row` let the change through, if it arrives as `op`.
    pub(super) fn admits_as(&self, op: Op, change: &Change) -> Result<bool, Failure> {
        let variables = Variables { op, ..Variables::of(change) };
        match op {
            Op::Update => self.matches(Terms::OfChange, variables),
            Op::Insert | Op::Snapshot => self.matches(Terms::OfChange, Variables { before: None, ..variables }),
            // A term that needs the new row has no say.
            Op::Delete | Op::Truncate => {
                Ok(self.evaluate(Terms::OfChange, Variables { after: None, ..variables }).unwrap_or(true))
            }
        }
    }

    /// Blocks a row that passes only because it comes under a partition's name, where the filter names its table.
    pub(super) fn rule_out_partition(&self, change: &Change) -> Result<(), Failure> {
        let (table, names) = (&change.table, Vec::from_iter(self.condition.table_names()));
        let is_root = |name: &&String| {
            name.rsplit_once('.').is_some_and(|(_, root)| is_numbered_partition(&table.id.name, root))
                && !names.contains(&&self.condition.name_of(table))
        };
        for root in names.iter().copied().filter(is_root) {
            let passes = |values: &[Value], table_name| {
                let variables = Variables { table_name, ..Variables::of(change) }.with_row(RowView::new(table, values));
                self.evaluate(Terms::OfRow, variables).unwrap_or(false)
            };
            let key = (change.op == Op::Delete && change.before.is_none()).then(|| change.key_as_row());
            let mut rows = [&change.before, &change.after, &key].into_iter().flatten();
            if rows.any(|row| passes(row, None) && !passes(row, Some(root))) {
                let id = &table.id;
                let message =
                    format!("{id} may be a partition of {root}, and has a row that the filter hides in that table");
                return Err(Failure::blocked("partitioned_table", message)
                    .with_fix(format!("name {id} in exclude_tables, or say in the filter which of its rows pass")));
            }
        }
        Ok(())
    }

    pub(super) fn source_text(&self) -> &str {
        &self.source_text
    }

    fn reads(&self, variable: &str) -> bool {
        self.condition.reads(variable)
    }

    fn matches(&self, terms: Terms, variables: Variables<'_>) -> Result<bool, Failure> {
        self.evaluate(terms, variables).map_err(|error| rejection(variables.table, &error))
    }

    fn evaluate(&self, terms: Terms, variables: Variables<'_>) -> Result<bool, EvaluationError> {
        self.condition.holds(|term| terms.include(term), &variables)
    }
}

fn rejection(table: &Table, EvaluationError { why, fix, .. }: &EvaluationError) -> Failure {
    Failure::rejected(Filter::FAILED, format!("the filter fails on a row of {}: {why}", table.id)).with_fix(*fix)
}

fn no_old_row(change: &Change, column: &str) -> Failure {
    let Change { op, table, .. } = change;
    let message = format!("the filter reads row.{column}, and this {op} of {} comes without its old value", table.id);
    Failure::blocked("no_old_row", message).with_fix(
        "set REPLICA IDENTITY FULL on the source table, and do not flatten its rows; then rewind the sink past the \
         changes that lack their old row, or filter on key columns only",
    )
}

impl fmt::Debug for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Filter").finish_non_exhaustive()
    }
}
