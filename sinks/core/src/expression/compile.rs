//! Parses an expression, refuses what is bound to fail, and puts the exact operators in.

use std::collections::{BTreeSet, HashSet};
use std::mem::take;
use std::sync::Arc;

use crate::Op;
use cel::common::ast::operators::{ADD, EQUALS, IN, NOT_EQUALS};
use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, SourceInfo};
use cel::{Context, Env, ExecutionError, IdedExpr};

use super::operators;
use super::variables::ROWS;

/// Evaluation recurses, and has to fit the stack of any thread.
const MAX_DEPTH: u16 = 32;
/// Unoptimized, the generated parser overflows an ordinary thread's stack before it reaches its limit on nesting.
const PARSER_STACK_BYTES: usize = 64 << 20;

/// What a compiled expression's terms have in common.
pub struct Program {
    pub environment: Arc<Env>,
    /// The names after its dots. An error may quote these, as they do not come from a row.
    pub fields: HashSet<String>,
    /// Its string literals.
    pub texts: Vec<String>,
    /// Those of the variables that it reads.
    pub variables: HashSet<String>,
}

/// A part of an expression that is evaluated by itself.
pub struct Term {
    pub(super) expression: IdedExpr,
    variables: HashSet<String>,
    /// The columns that it names, such as `after.amount`.
    pub(super) columns: BTreeSet<String>,
}

impl Term {
    /// Whether it uses a variable.
    pub fn reads(&self, variable: &str) -> bool {
        self.variables.contains(variable)
    }
}

pub struct Compiler<'a> {
    source_info: &'a SourceInfo,
    /// Has the functions and types, and no variables.
    context: Context<'static, 'static>,
    known: &'a [&'a str],
    /// The variables of the enclosing macros, which hide the known ones.
    locals: Vec<String>,
    /// What the present term reads.
    variables: HashSet<String>,
    columns: BTreeSet<String>,
    program: Program,
}

impl Program {
    /// Parses an expression over the `known` variables, and has `divide` make terms of it.
    pub fn compile<T: Send>(
        source_text: &str,
        known: &[&str],
        divide: fn(IdedExpr, &mut Compiler<'_>) -> Result<T, String>,
    ) -> Result<(Self, T), String> {
        let compile = || {
            // Optional values are off because `after.?x` would take an unchanged column for a missing one.
            let mut environment = Env::stdlib().with_optional_support(false);
            operators::declare(&mut environment).map_err(|error| error.to_string())?;
            let parser = environment.parser().max_recursion_depth(MAX_DEPTH);
            let (expression, source_info) =
                parser.parse_with_source_info(source_text).map_err(|all| match all.errors.first() {
                    Some(first) => {
                        format!("not valid CEL at line {}, column {}: {}", first.pos.0, first.pos.1, first.msg)
                    }
                    None => "not valid CEL".into(),
                })?;
            let mut compiler = Compiler::new(&source_info, known, Arc::new(environment));
            divide(expression, &mut compiler).map(|terms| (compiler.program, terms))
        };
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().stack_size(PARSER_STACK_BYTES).spawn_scoped(scope, compile);
            let thread = thread.map_err(|error| format!("no thread can be started to compile it: {error}"))?;
            thread.join().unwrap_or_else(|_| Err("not valid CEL".into()))
        })
    }
}

impl<'a> Compiler<'a> {
    fn new(source_info: &'a SourceInfo, known: &'a [&'a str], environment: Arc<Env>) -> Self {
        let context = Context::with_env(environment.clone());
        let program = Program { environment, fields: HashSet::new(), texts: Vec::new(), variables: HashSet::new() };
        let (locals, variables, columns) = Default::default();
        Self { source_info, context, known, locals, variables, columns, program }
    }

    pub fn term(&mut self, mut expression: IdedExpr) -> Result<Term, String> {
        self.visit(&mut expression, 0)?;
        self.program.variables.extend(self.variables.iter().cloned());
        Ok(Term { expression, variables: take(&mut self.variables), columns: take(&mut self.columns) })
    }

    fn visit(&mut self, node: &mut IdedExpr, depth: u16) -> Result<(), String> {
        if depth > MAX_DEPTH {
            return Err(format!("it is nested more than {MAX_DEPTH} deep; simplify it"));
        }
        let depth = depth + 1;
        match &mut node.expr {
            Expr::Ident(name) if self.locals.contains(name) => {}
            Expr::Ident(name) if self.known.contains(&name.as_str()) => drop(self.variables.insert(name.clone())),
            Expr::Ident(name) => {
                let form = |name: &&str| format!("{name}{}", if ROWS.contains(name) { ".COLUMN" } else { "" });
                let mut forms: Vec<_> = self.known.iter().map(form).collect();
                let last = forms.pop().unwrap_or_default();
                let unknown = format!("{name:?} is not known; use {} and {last}", forms.join(", "));
                self.try_out(node.expr.clone()).map_err(|_| unknown)?;
            }
            Expr::Literal(LiteralValue::Double(double)) => {
                node.expr = call(operators::DECIMAL, [text(self.digits(node.id, *double.inner()))]);
            }
            Expr::Literal(LiteralValue::String(text)) => self.program.texts.push(text.inner().into()),
            Expr::Literal(_) => {}
            Expr::Select(select) => {
                self.visit(&mut select.operand, depth)?;
                self.program.fields.insert(select.field.clone());
                if let Expr::Ident(row) = &select.operand.expr {
                    self.columns.insert(format!("{row}.{}", select.field));
                }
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
