//! A sink's `filter`: a CEL expression over `op`, `table`, `row`, `before` and `after`.
//!
//! The `cel` crate parses and evaluates. It has no decimals and compares large integers as doubles, so the operators
//! that take numbers are replaced with exact ones.

mod compile;
mod decimal;
mod operators;
mod row;
#[cfg(test)]
mod tests;
mod variables;

use std::borrow::Cow;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use cel::common::types::{CelBool, CelNull, CelString};
use cel::common::value::Val;
use cel::{Context, ExecutionError};
use deltafan_core::{Change, Failure, Op, Table, Value, is_numbered_partition};

use self::compile::{Program, Term};
use self::row::{Row, UNCHANGED, UNREADABLE};
use self::variables::Variables;
use super::lists_all_columns;

/// Unoptimized, the generated parser overflows an ordinary thread's stack before it reaches its limit on nesting.
const PARSER_STACK_BYTES: usize = 64 << 20;

#[derive(Clone)]
pub struct Filter(Arc<Program>);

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
        let compiled = std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().stack_size(PARSER_STACK_BYTES);
            let thread = thread.spawn_scoped(scope, || Program::compile(source_text));
            let thread = thread.map_err(|error| format!("no thread can be started to compile it: {error}"))?;
            thread.join().unwrap_or_else(|_| Err("not valid CEL".into()))
        });
        compiled.map(|program| Self(Arc::new(program)))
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
        let matches = |after| self.matches(Terms::All, Variables::of(change).with_row(Row::new(&change.table, after)));
        change.after.as_deref().map_or(Ok(true), matches)
    }

    /// Whether the old row would pass as an insert. One that is not known may have.
    pub(super) fn admitted_old_row(&self, change: &Change) -> Result<bool, Failure> {
        let matches = |old| self.matches(Terms::All, Variables::of_new_row(Op::Insert, &change.table, old));
        change.before.as_deref().map_or(Ok(true), matches)
    }

    /// Whether a row that was read from its table would pass. What could not be read of it is `Unchanged`.
    pub(super) fn admits_stored(&self, table: &Table, row: &[Value]) -> Result<bool, Failure> {
        self.evaluate(Terms::All, Variables::of_new_row(Op::Snapshot, table, row)).map_err(|error| {
            let why = match missing_column(&error) {
                Some(column) => format!("it reads {column:?}, whose type it can be given only by Debezium"),
                None => self.explain(&error).0,
            };
            Failure::rejected(Self::FAILED, format!("the filter fails on a stored row: {why}"))
        })
    }

    /// Whether the sink may know of the row as the change leaves it.
    pub(super) fn covers_new_row(&self, change: &Change) -> Result<bool, Failure> {
        let matches =
            |after| self.matches(Terms::OfRow, Variables::of(change).with_row(Row::new(&change.table, after)));
        change.after.as_deref().map_or(Ok(false), matches)
    }

    /// Whether the sink may know of the row as the change found it. Without an old row, the key has to decide.
    pub(super) fn covers_old_row(&self, change: &Change) -> Result<bool, Failure> {
        let table = &change.table;
        let values = change.before.as_deref().map_or_else(|| Cow::Owned(key_as_row(change)), Cow::Borrowed);
        let row = Row { table, values: &values, lists_all_columns: lists_all_columns(change) };
        let evaluate = self.evaluate(Terms::OfRow, Variables::of(change).with_row(row));
        evaluate.map_err(|error| match missing_column(&error) {
            Some(column) => no_old_row(change, column),
            None => self.rejection(table, &error),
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
        let (table, names) = (&change.table, &self.0.table_names);
        let is_root = |name: &&String| {
            name.rsplit_once('.').is_some_and(|(_, root)| is_numbered_partition(&table.id.name, root))
                && !names.contains(&self.name_of(table))
        };
        for root in names.iter().filter(is_root) {
            let passes = |values: &[Value], table_name| {
                let variables = Variables { table_name, ..Variables::of(change) }.with_row(Row::new(table, values));
                self.evaluate(Terms::OfRow, variables).unwrap_or(false)
            };
            let key = (change.op == Op::Delete && change.before.is_none()).then(|| key_as_row(change));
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
        &self.0.source_text
    }

    /// Of a routed table's two names, the one that the expression uses.
    fn name_of(&self, table: &Table) -> String {
        let is_used = |name: &String| self.0.table_names.contains(name);
        let used = table.alias.as_ref().and_then(|_| table.names().map(ToString::to_string).find(is_used));
        used.unwrap_or_else(|| table.id.to_string())
    }

    fn reads(&self, variable: &str) -> bool {
        self.0.terms.iter().any(|term| term.reads(variable))
    }

    fn matches(&self, terms: Terms, variables: Variables<'_>) -> Result<bool, Failure> {
        self.evaluate(terms, variables).map_err(|error| self.rejection(variables.table, &error))
    }

    fn rejection(&self, table: &Table, error: &ExecutionError) -> Failure {
        let (why, fix) = self.explain(error);
        Failure::rejected(Self::FAILED, format!("the filter fails on a row of {}: {why}", table.id)).with_fix(fix)
    }

    /// As with `&&`, a term that is false outweighs one that fails.
    fn evaluate(&self, terms: Terms, variables: Variables<'_>) -> Result<bool, ExecutionError> {
        let mut terms = self.0.terms.iter().filter(|term| terms.include(term)).peekable();
        if terms.peek().is_none() {
            return Ok(true);
        }
        let Variables { op, table, table_name, row, before, after } = variables;
        let table_name = table_name.map_or_else(|| self.name_of(table), String::from);
        let mut context = Context::with_env(self.0.environment.clone());
        context.add_variable_as_val("op", Box::new(CelString::from(op.as_str())));
        context.add_variable_as_val("table", Box::new(CelString::from(table_name)));
        for (name, row) in [("row", row), ("before", before), ("after", after)] {
            let value: Box<dyn Val> = match row {
                Some(row) => Box::new(row),
                None => Box::new(CelNull),
            };
            context.add_variable_as_val(name, value);
        }
        let mut evaluate = Ok(true);
        for term in terms {
            match holds(term, &context) {
                Ok(false) => return Ok(false),
                outcome => evaluate = evaluate.and(outcome),
            }
        }
        evaluate
    }

    /// Most of the crate's own messages quote values, so only names and types are taken from them.
    fn explain(&self, error: &ExecutionError) -> (String, &'static str) {
        const CORRECT: &str = "correct the filter, then replay the dead letter";
        const GUARD: &str = "guard what may be null, as in before != null && …, and convert text with decimal()";
        match error {
            ExecutionError::FunctionError { function, message: column } if function == UNCHANGED => (
                format!("it reads {column:?}, which the change leaves out as unchanged"),
                "set REPLICA IDENTITY FULL on the source table",
            ),
            ExecutionError::FunctionError { function, message: column } if function == UNREADABLE => {
                (format!("the value of {column:?} is nested too deeply or out of range"), "filter on another column")
            }
            ExecutionError::NoSuchKey(name) if self.0.fields.contains(name.as_str()) => {
                (format!("there is no {name:?}"), "correct the name, or guard it with has() or a test of table")
            }
            ExecutionError::NoSuchKey(_) | ExecutionError::IndexOutOfBounds(_) => {
                ("it looks up a member that is not there".into(), "guard the lookup with in or size()")
            }
            ExecutionError::NoSuchOverload(types) => (types.to_string(), GUARD),
            ExecutionError::UnexpectedType { got, want } => (format!("it finds {got} where it needs {want}"), GUARD),
            ExecutionError::UnsupportedBinaryOperator(name, ..) => (format!("{name} does not take these types"), GUARD),
            ExecutionError::FunctionError { function, .. } => (format!("{function}() refuses a value"), CORRECT),
            ExecutionError::DivisionByZero(_) | ExecutionError::RemainderByZero(_) => {
                ("it divides by zero".into(), CORRECT)
            }
            ExecutionError::Overflow(..) => ("an integer overflows".into(), "calculate with decimal()"),
            _ => ("it cannot be evaluated".into(), CORRECT),
        }
    }
}

fn holds(term: &Term, context: &Context<'_, '_>) -> Result<bool, ExecutionError> {
    let evaluate = || {
        let evaluate = cel::Value::resolve_val(&term.expression, context)?;
        evaluate.downcast_ref::<CelBool>().map(|flag| *flag.inner()).ok_or_else(|| ExecutionError::UnexpectedType {
            got: evaluate.get_type().name().into(),
            want: "bool".into(),
        })
    };
    // The interpreter asserts some of its assumptions, and one record must not end the process.
    let evaluate = catch_unwind(AssertUnwindSafe(evaluate));
    evaluate.unwrap_or_else(|_| Err(ExecutionError::InternalError(String::new())))
}

/// The column, if the error is that its value is not known.
fn missing_column(error: &ExecutionError) -> Option<&str> {
    match error {
        ExecutionError::FunctionError { function, message: column } if function == UNCHANGED => Some(column),
        _ => None,
    }
}

/// A row of which only the key is known.
fn key_as_row(change: &Change) -> Vec<Value> {
    let value = |index| change.table.key.iter().zip(&change.key).find(|(part, _)| **part == index);
    (0..change.table.columns.len()).map(|index| value(index).map_or(Value::Unchanged, |(_, it)| it.clone())).collect()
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
