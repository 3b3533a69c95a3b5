//! A sink's `filter`: a CEL expression over `op`, `table`, `before` and `after`.
//!
//! The `cel` crate parses and evaluates. It has no decimals and compares large integers as doubles, so the operators
//! that take numbers are replaced with exact ones.

mod compile;
mod exact;
mod operators;
mod row;
#[cfg(test)]
mod tests;

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use cel::common::types::{CelBool, CelNull, CelString};
use cel::common::value::Val;
use cel::{Context, ExecutionError};
use deltafan_core::{Change, Failure, Op, Table, Value};

use self::compile::Program;
use self::row::{Row, UNCHANGED, UNREADABLE};

/// Unoptimized, the generated parser overflows an ordinary thread's stack before it reaches its limit on nesting.
const PARSER_STACK_BYTES: usize = 64 << 20;

#[derive(Clone)]
pub struct Filter(Arc<Program>);

impl Filter {
    /// The code of a change on which the expression fails.
    pub const FAILED: &str = "filter";

    /// The error says what is wrong with the expression.
    pub fn compile(source: &str) -> Result<Self, String> {
        let compiled = std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().stack_size(PARSER_STACK_BYTES);
            let thread = thread.spawn_scoped(scope, || Program::compile(source));
            let thread = thread.map_err(|error| format!("no thread can be started to compile it: {error}"))?;
            thread.join().unwrap_or_else(|_| Err("not valid CEL".into()))
        });
        compiled.map(|program| Self(Arc::new(program)))
    }

    /// Deletes and truncates pass, having no row to judge.
    pub fn admits(&self, change: &Change) -> Result<bool, Failure> {
        let judge = |after| self.judge(&change.table, change.op, change.before.as_deref(), after);
        change.after.as_deref().map_or(Ok(true), judge)
    }

    /// Whether the old row would pass as an insert. One that is not known may have.
    pub fn admitted_old_row(&self, change: &Change) -> Result<bool, Failure> {
        change.before.as_deref().map_or(Ok(true), |old| self.judge(&change.table, Op::Insert, None, old))
    }

    /// Whether the verdict depends on how a row came about, and not only on its values.
    pub fn looks_beyond_the_row(&self) -> bool {
        let references = self.0.expression.references();
        references.has_variable("op") || references.has_variable("before")
    }

    /// Whether a row that was read from its table would pass. What could not be read of it is `Unchanged`.
    pub fn admits_stored(&self, table: &Table, row: &[Value]) -> Result<bool, Failure> {
        self.evaluate(table, Op::Snapshot, None, row).map_err(|error| {
            let why = match error {
                ExecutionError::FunctionError { function, message: column } if function == UNCHANGED => {
                    format!("it reads {column:?}, whose type it can be given only by Debezium")
                }
                error => self.explain(&error).0,
            };
            Failure::rejected(Self::FAILED, format!("the filter fails on a stored row: {why}"))
        })
    }

    fn judge(&self, table: &Table, op: Op, before: Option<&[Value]>, after: &[Value]) -> Result<bool, Failure> {
        self.evaluate(table, op, before, after).map_err(|error| {
            let (why, fix) = self.explain(&error);
            Failure::rejected(Self::FAILED, format!("the filter fails on a row of {}: {why}", table.id)).with_fix(fix)
        })
    }

    fn evaluate(
        &self,
        table: &Table,
        op: Op,
        before: Option<&[Value]>,
        after: &[Value],
    ) -> Result<bool, ExecutionError> {
        let before: Box<dyn Val> = match before {
            Some(values) => Box::new(Row { table, values }),
            None => Box::new(CelNull),
        };
        let mut context = Context::with_env(self.0.environment.clone());
        context.add_variable_as_val("op", Box::new(CelString::from(op.as_str())));
        context.add_variable_as_val("table", Box::new(CelString::from(table.id.to_string())));
        context.add_variable_as_val("before", before);
        context.add_variable_as_val("after", Box::new(Row { table, values: after }));
        let evaluate = || {
            let verdict = cel::Value::resolve_val(&self.0.expression, &context)?;
            verdict.downcast_ref::<CelBool>().map(|flag| *flag.inner()).ok_or_else(|| ExecutionError::UnexpectedType {
                got: verdict.get_type().name().into(),
                want: "bool".into(),
            })
        };
        // The interpreter asserts some of its assumptions, and one record must not end the process.
        let verdict = catch_unwind(AssertUnwindSafe(evaluate));
        verdict.unwrap_or_else(|_| Err(ExecutionError::InternalError(String::new())))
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

impl fmt::Debug for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Filter").finish_non_exhaustive()
    }
}
