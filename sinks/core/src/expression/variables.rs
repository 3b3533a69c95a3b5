//! What an expression's variables stand for in one evaluation.

use std::panic::{AssertUnwindSafe, catch_unwind};

use cel::common::types::{CelBool, CelNull, CelString};
use cel::common::value::{CowVal, Val};
use cel::{Context, ExecutionError};

use super::compile::{Program, Term};
use super::error::EvaluationError;
use super::row::RowView;
use crate::{Change, Op, Row, Table, Value};

/// The variables that are rows.
pub const ROWS: [&str; 4] = ["row", "before", "after", "key"];

/// A row that is `None` is CEL's null.
#[derive(Clone, Copy)]
pub struct Variables<'a> {
    /// `op`.
    pub op: Op,
    /// The change's table.
    pub table: &'a Table,
    /// What `table` stands for, if not one of the table's own names.
    pub table_name: Option<&'a str>,
    /// `row`.
    pub row: Option<RowView<'a>>,
    /// `before`.
    pub before: Option<RowView<'a>>,
    /// `after`.
    pub after: Option<RowView<'a>>,
    /// `key`, which only a body has.
    pub key: Option<RowView<'a>>,
    /// `id`, which only a body has.
    pub id: &'a str,
}

impl<'a> Variables<'a> {
    /// All of a filter's but `row`.
    pub fn of(change: &'a Change) -> Self {
        let row = |values: &'a Row| RowView::new(&change.table, values);
        let (before, after) = (change.before.as_ref().map(row), change.after.as_ref().map(row));
        Self { before, after, ..Self::without_rows(change.op, &change.table) }
    }

    /// Those of a change that brings a row without an old one.
    pub fn of_new_row(op: Op, table: &'a Table, values: &'a [Value]) -> Self {
        Self::without_rows(op, table).with_row(RowView::new(table, values))
    }

    /// `after` follows `row`, so that an update's new values cannot let its old ones through.
    #[must_use]
    pub fn with_row(self, row: RowView<'a>) -> Self {
        Self { row: Some(row), after: Some(row), ..self }
    }

    fn without_rows(op: Op, table: &'a Table) -> Self {
        Self { op, table, table_name: None, row: None, before: None, after: None, key: None, id: "" }
    }

    pub(super) fn row_named(&self, name: &str) -> Option<RowView<'a>> {
        ROWS.into_iter().zip([self.row, self.before, self.after, self.key]).find(|(other, _)| *other == name)?.1
    }
}

/// A program with the values of its variables.
pub struct Scope<'a> {
    program: &'a Program,
    context: Context<'a, 'a>,
}

impl<'a> Scope<'a> {
    pub fn new(program: &'a Program, variables: &Variables<'a>) -> Self {
        let mut context = Context::with_env(program.environment.clone());
        for name in &program.variables {
            let value: Box<dyn Val + 'a> = match name.as_str() {
                "op" => Box::new(CelString::from(variables.op.as_str())),
                "id" => Box::new(CelString::from(variables.id)),
                "table" => {
                    let name = variables.table_name.map_or_else(|| program.name_of(variables.table), String::from);
                    Box::new(CelString::from(name))
                }
                row => variables.row_named(row).map_or(Box::new(CelNull), |row| Box::new(row)),
            };
            context.add_variable_as_val(name, value);
        }
        Self { program, context }
    }

    pub fn evaluate<'e>(&'e self, term: &'e Term) -> Result<CowVal<'e, 'a>, EvaluationError> {
        // The interpreter asserts some of its assumptions, and one record must not end the process.
        let value = catch_unwind(AssertUnwindSafe(|| cel::Value::resolve_val(&term.expression, &self.context)));
        let value = value.unwrap_or_else(|_| Err(ExecutionError::InternalError(String::new())));
        value.map_err(|error| EvaluationError::of(&error, self.program))
    }

    pub fn holds(&self, term: &Term) -> Result<bool, EvaluationError> {
        let value = self.evaluate(term)?;
        value.downcast_ref::<CelBool>().map(|flag| *flag.inner()).ok_or_else(|| {
            let error = ExecutionError::UnexpectedType { got: value.get_type().name().into(), want: "bool".into() };
            EvaluationError::of(&error, self.program)
        })
    }
}

impl Program {
    /// The texts that it may compare `table` with.
    pub fn table_names(&self) -> impl Iterator<Item = &String> {
        self.texts.iter().filter(|text| text.contains('.') && self.variables.contains("table"))
    }

    /// Of a routed table's two names, the one that the expression uses.
    pub fn name_of(&self, table: &Table) -> String {
        let is_used = |name: &String| self.table_names().any(|other| other == name);
        let used = table.alias.as_ref().and_then(|_| table.names().map(ToString::to_string).find(is_used));
        used.unwrap_or_else(|| table.id.to_string())
    }
}
