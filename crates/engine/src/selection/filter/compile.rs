//! Parses an expression, refuses what is bound to fail, and puts the exact operators in.

use std::collections::HashSet;
use std::sync::Arc;

use cel::common::ast::operators::{ADD, EQUALS, IN, LOGICAL_AND, NOT_EQUALS};
use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, SourceInfo};
use cel::{Context, Env, ExecutionError, IdedExpr};
use deltafan_core::Op;

use super::operators;

/// Evaluation recurses, and has to fit the stack of any thread.
const MAX_DEPTH: u16 = 32;
const VARIABLES: [&str; 5] = ["op", "table", "row", "before", "after"];

pub struct Program {
    pub source_text: String,
    /// All of them have to hold.
    pub terms: Vec<Term>,
    pub environment: Arc<Env>,
    /// The names after its dots. An error may quote these, as they do not come from a row.
    pub fields: HashSet<String>,
    /// The texts that it may compare `table` with.
    pub table_names: Vec<String>,
}

/// An operand of the expression's outermost `&&`, or the whole expression if it has none.
pub struct Term {
    pub expression: IdedExpr,
    variables: HashSet<String>,
}

impl Term {
    pub fn reads(&self, variable: &str) -> bool {
        self.variables.contains(variable)
    }
}

struct Compiler<'a> {
    source_info: &'a SourceInfo,
    /// Has the functions and types, and no variables.
    context: Context<'static, 'static>,
    /// The variables of the enclosing macros, which hide the filter's own.
    locals: Vec<String>,
    /// The filter's variables that the present term reads.
    variables: HashSet<String>,
    fields: HashSet<String>,
    texts: Vec<String>,
}

impl Program {
    pub fn compile(source_text: &str) -> Result<Self, String> {
        // Optional values are off because `after.?x` would take an unchanged column for a missing one.
        let mut environment = Env::stdlib().with_optional_support(false);
        operators::declare(&mut environment).map_err(|error| error.to_string())?;
        let parser = environment.parser().max_recursion_depth(MAX_DEPTH);
        let (expression, places) =
            parser.parse_with_source_info(source_text).map_err(|all| match all.errors.first() {
                Some(first) => format!("not valid CEL at line {}, column {}: {}", first.pos.0, first.pos.1, first.msg),
                None => "not valid CEL".into(),
            })?;
        let environment = Arc::new(environment);
        let mut compiler = Compiler {
            source_info: &places,
            context: Context::with_env(environment.clone()),
            locals: Vec::new(),
            variables: HashSet::new(),
            fields: HashSet::new(),
            texts: Vec::new(),
        };
        let terms = conjuncts(expression).into_iter().map(|term| compiler.term(term));
        let terms: Vec<_> = terms.collect::<Result<_, _>>()?;
        let Compiler { fields, texts: mut table_names, .. } = compiler;
        table_names.retain(|text| text.contains('.') && terms.iter().any(|term| term.reads("table")));
        Ok(Self { source_text: source_text.into(), terms, environment, fields, table_names })
    }
}

impl Compiler<'_> {
    fn term(&mut self, mut expression: IdedExpr) -> Result<Term, String> {
        self.visit(&mut expression, 0)?;
        Ok(Term { expression, variables: std::mem::take(&mut self.variables) })
    }

    fn visit(&mut self, node: &mut IdedExpr, depth: u16) -> Result<(), String> {
        if depth > MAX_DEPTH {
            return Err(format!("it is nested more than {MAX_DEPTH} deep; simplify it"));
        }
        let depth = depth + 1;
        match &mut node.expr {
            Expr::Ident(name) if self.locals.contains(name) => {}
            Expr::Ident(name) if VARIABLES.contains(&name.as_str()) => drop(self.variables.insert(name.clone())),
            Expr::Ident(name) => {
                let unknown =
                    format!("{name:?} is not known; use op, table, row.COLUMN, before.COLUMN and after.COLUMN");
                self.try_out(node.expr.clone()).map_err(|_| unknown)?;
            }
            Expr::Literal(LiteralValue::Double(double)) => {
                node.expr = call(operators::DECIMAL, [text(self.digits(node.id, *double.inner()))]);
            }
            Expr::Literal(LiteralValue::String(text)) => self.texts.push(text.inner().into()),
            Expr::Literal(_) => {}
            Expr::Select(select) => {
                self.visit(&mut select.operand, depth)?;
                self.fields.insert(select.field.clone());
                // `has()` reads the value, which an unchanged column does not allow.
                if select.test && matches!(select.operand.expr, Expr::Ident(_)) {
                    node.expr = call(IN, [text(select.field.clone()), select.operand.expr.clone()]);
                }
            }
            Expr::Call(call) => {
                check_operation_names(call)?;
                self.check_function(call)?;
                for operand in call.target.as_deref_mut().into_iter().chain(&mut call.args) {
                    self.visit(operand, depth)?;
                }
                // The interpreter builds the result of `map()` in linear time only if it recognises this step.
                let appends = call.func_name == ADD && call.args.iter().any(|arg| matches!(arg.expr, Expr::List(_)));
                if let Some(exact) = operators::replacement(&call.func_name).filter(|_| !appends) {
                    call.func_name = exact;
                }
            }
            Expr::List(list) => list.elements.iter_mut().try_for_each(|element| self.visit(element, depth))?,
            Expr::Map(map) => {
                for entry in &mut map.entries {
                    let EntryExpr::MapEntry(entry) = &mut entry.expr else { return Err("a map is malformed".into()) };
                    self.visit(&mut entry.key, depth)?;
                    self.visit(&mut entry.value, depth)?;
                }
            }
            Expr::Comprehension(fold) => {
                self.visit(&mut fold.iter_range, depth)?;
                let outer = self.locals.len();
                self.locals.extend([fold.iter_var.clone(), fold.accu_var.clone()]);
                for part in [&mut fold.accu_init, &mut fold.loop_cond, &mut fold.loop_step, &mut fold.result] {
                    self.visit(part, depth)?;
                }
                self.locals.truncate(outer);
            }
            Expr::Struct(_) | Expr::Unspecified => return Err("there are no message types; write a map".into()),
        }
        Ok(())
    }

    /// A double as it was written, since the parser has rounded it.
    fn digits(&self, id: u64, double: f64) -> String {
        let span = self.source_info.offset_for(id).map(|(first, last)| first as usize..=last as usize);
        let written = span.and_then(|span| self.source_info.source.get(span));
        let signed = written.map(|digits| format!("{}{digits}", if double < 0.0 { "-" } else { "" }));
        signed.filter(|digits| digits.parse() == Ok(double)).unwrap_or_else(|| double.to_string())
    }

    /// The crate tells whether a function exists, or a pattern is valid, only when it is called.
    fn check_function(&self, call: &CallExpr) -> Result<(), String> {
        let stand_in = |operand: &IdedExpr| match &operand.expr {
            Expr::Literal(_) => operand.clone(),
            _ => IdedExpr { id: 0, expr: text(String::new()) },
        };
        let name = &call.func_name;
        let (target, args) = (call.target.as_deref().map(stand_in).map(Box::new), call.args.iter().map(stand_in));
        match self.try_out(Expr::Call(CallExpr { func_name: name.clone(), target, args: args.collect() })) {
            Err(ExecutionError::UndeclaredReference(_)) => Err(format!("there is no function {name}() of this form")),
            Err(ExecutionError::FunctionError { function, .. }) if function == "matches" => {
                Err("the pattern of matches() is not a valid regular expression".into())
            }
            _ => Ok(()),
        }
    }

    fn try_out(&self, expr: Expr) -> Result<(), ExecutionError> {
        cel::Value::resolve_val(&IdedExpr { id: 0, expr }, &self.context).map(drop)
    }
}

fn conjuncts(expression: IdedExpr) -> Vec<IdedExpr> {
    match expression.expr {
        Expr::Call(call) if call.func_name == LOGICAL_AND => call.args.into_iter().flat_map(conjuncts).collect(),
        _ => vec![expression],
    }
}

/// Debezium's own `op == "c"` would leave out every change without a word.
fn check_operation_names(call: &CallExpr) -> Result<(), String> {
    let is_op = |operand: &IdedExpr| matches!(&operand.expr, Expr::Ident(name) if name == "op");
    if ![EQUALS, NOT_EQUALS, IN].contains(&call.func_name.as_str()) || !call.args.iter().any(is_op) {
        return Ok(());
    }
    let mut operands = call.args.iter().flat_map(|operand| match &operand.expr {
        Expr::List(list) => list.elements.as_slice(),
        _ => std::slice::from_ref(operand),
    });
    operands.try_for_each(|operand| match &operand.expr {
        Expr::Literal(LiteralValue::String(name)) if Op::ALL.iter().all(|op| op.as_str() != name.inner()) => {
            Err("op is \"insert\", \"update\", \"delete\", \"snapshot\" or \"truncate\"; compare it with one of those"
                .into())
        }
        _ => Ok(()),
    })
}

fn text(text: String) -> Expr {
    Expr::Literal(LiteralValue::String(text.into()))
}

fn call<const N: usize>(function: &str, args: [Expr; N]) -> Expr {
    let args = args.map(|expr| IdedExpr { id: 0, expr }).into();
    Expr::Call(CallExpr { func_name: function.into(), target: None, args })
}
