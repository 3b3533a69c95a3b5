//! An expression that is true or false of a change.

use cel::IdedExpr;
use cel::common::ast::Expr;
use cel::common::ast::operators::LOGICAL_AND;

use super::compile::{Program, Term};
use super::error::EvaluationError;
use super::variables::{Scope, Variables};
use crate::Table;

/// An expression over `op`, `table`, `row`, `before` and `after`.
pub struct Condition {
    program: Program,
    /// The operands of its outermost `&&`, or the whole expression if it has none.
    terms: Vec<Term>,
}

impl Condition {
    /// The error says what is wrong with the expression.
    pub fn compile(source_text: &str) -> Result<Self, String> {
        let variables = ["op", "table", "row", "before", "after"];
        let (program, terms) = Program::compile(source_text, &variables, |expression, compiler| {
            conjuncts(expression).into_iter().map(|term| compiler.term(term)).collect()
        })?;
        Ok(Self { program, terms })
    }

    /// Whether it uses a variable.
    pub fn reads(&self, variable: &str) -> bool {
        self.program.variables.contains(variable)
    }

    /// The texts that it may compare `table` with.
    pub fn table_names(&self) -> impl Iterator<Item = &String> {
        self.program.table_names()
    }

    /// What `table` stands for.
    pub fn name_of(&self, table: &Table) -> String {
        self.program.name_of(table)
    }

    /// Whether all of the chosen terms hold. As with `&&`, one that is false outweighs one that fails.
    pub fn holds(&self, is_chosen: impl Fn(&Term) -> bool, variables: &Variables<'_>) -> Result<bool, EvaluationError> {
        let mut terms = self.terms.iter().filter(|term| is_chosen(term)).peekable();
        if terms.peek().is_none() {
            return Ok(true);
        }
        let (scope, mut so_far) = (Scope::new(&self.program, variables), Ok(true));
        for term in terms {
            match scope.holds(term) {
                Ok(false) => return Ok(false),
                outcome => so_far = so_far.and(outcome),
            }
        }
        so_far
    }
}

fn conjuncts(expression: IdedExpr) -> Vec<IdedExpr> {
    match expression.expr {
        Expr::Call(call) if call.func_name == LOGICAL_AND => call.args.into_iter().flat_map(conjuncts).collect(),
        _ => vec![expression],
    }
}
