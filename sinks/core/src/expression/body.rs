//! An expression whose value is a message's body.

use std::fmt;
use std::sync::Arc;

use cel::IdedExpr;
use cel::common::ast::operators::CONDITIONAL;
use cel::common::ast::{EntryExpr, Expr, IdedEntryExpr, LiteralValue};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::compile::{Compiler, Program, Term};
use super::error::EvaluationError;
use super::json::Json;
use super::row::RowView;
use super::variables::{ROWS, Scope, Variables};
use crate::message::cells::Cells;
use crate::{Message, Op, Value};

/// CEL, with a filter's variables and `key` and `id`.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Body(Arc<(Program, Node)>);

/// What the expression writes out is written in its order, and an error can say where it is.
enum Node {
    Object(Vec<(String, Node)>),
    Array(Vec<Node>),
    Choice(Term, Box<[Node; 2]>),
    WholeRow(String),
    Null,
    Value(Term),
}

impl TryFrom<String> for Body {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let variables = ["op", "table", "id", "key", "row", "before", "after"];
        Program::compile(&text, &variables, |expression, compiler| Node::new(&expression, compiler))
            .map(Arc::new)
            .map(Self)
    }
}

impl Node {
    fn new(expression: &IdedExpr, compiler: &mut Compiler<'_>) -> Result<Self, String> {
        Ok(match &expression.expr {
            Expr::Map(map) if map.entries.iter().all(|entry| named_member(entry).is_some()) => {
                let mut members: Vec<(String, _)> = Vec::new();
                for (name, value) in map.entries.iter().filter_map(named_member) {
                    if members.iter().any(|(other, _)| other == name) {
                        return Err(format!("it has the member {name:?} twice"));
                    }
                    members.push((name.into(), Self::new(value, compiler)?));
                }
                Self::Object(members)
            }
            Expr::List(list) => {
                Self::Array(list.elements.iter().map(|item| Self::new(item, compiler)).collect::<Result<_, _>>()?)
            }
            Expr::Call(call) if call.func_name == CONDITIONAL && call.args.len() == 3 => {
                let branches = [Self::new(&call.args[1], compiler)?, Self::new(&call.args[2], compiler)?];
                Self::Choice(compiler.term(call.args[0].clone())?, branches.into())
            }
            Expr::Literal(LiteralValue::Null) => Self::Null,
            Expr::Ident(name) if ROWS.contains(&name.as_str()) => Self::WholeRow(name.clone()),
            _ => Self::Value(compiler.term(expression.clone())?),
        })
    }
}

fn named_member(entry: &IdedEntryExpr) -> Option<(&str, &IdedExpr)> {
    let EntryExpr::MapEntry(entry) = &entry.expr else { return None };
    let Expr::Literal(LiteralValue::String(name)) = &entry.key.expr else { return None };
    Some((name.inner(), &entry.value))
}

impl Body {
    /// The JSON to send for a change's message. It is `None` where the expression says `null` in so many words.
    pub fn render(&self, message: &Message) -> Result<Option<Vec<u8>>, EvaluationError> {
        let ((program, root), change) = (&*self.0, &*message.change);
        let view = |values| RowView { shows_zone: true, ..RowView::new(&change.table, values) };
        let (before, after, key) =
            (change.before.as_deref().map(view), change.after.as_deref().map(view), change.key_as_row());
        let key =
            (!change.key.is_empty()).then(|| RowView { lists_all_columns: change.lists_all_columns(), ..view(&key) });
        let row = if change.op == Op::Delete { before.or(key) } else { after };
        let key = key.map(|key| RowView { is_key: true, ..key });
        let variables = Variables { row, before, after, key, id: &message.id, ..Variables::of(change) };

        let mut writer = Writer {
            scope: Scope::new(program, &variables),
            variables,
            message,
            json: Vec::with_capacity(256),
            is_null_meant: false,
        };
        writer.write(root).map_err(|error| match &error.unknown_column {
            Some(column) if change.op == Op::Delete => EvaluationError {
                why: format!("it reads {column:?}, and the delete comes without its old row"),
                ..error
            },
            _ => error,
        })?;
        match writer.json.as_slice() {
            b"null" if writer.is_null_meant => Ok(None),
            b"null" => Err(EvaluationError {
                fix: "give this operation a body of its own; to send none, write null",
                ..EvaluationError::new("its value is null")
            }),
            _ => Ok(Some(writer.json)),
        }
    }
}

struct Writer<'a> {
    scope: Scope<'a>,
    variables: Variables<'a>,
    message: &'a Message,
    json: Vec<u8>,
    is_null_meant: bool,
}

impl Writer<'_> {
    fn write(&mut self, node: &Node) -> Result<(), EvaluationError> {
        match node {
            Node::Object(members) => self.enclose(*b"{}", members, |this, (name, value)| {
                append(&mut this.json, name)?;
                this.json.push(b':');
                this.write(value)
                    .map_err(|error| EvaluationError { why: format!("at {name:?}, {}", error.why), ..error })
            }),
            Node::Array(items) => self.enclose(*b"[]", items, Self::write),
            Node::Choice(condition, branches) => {
                let holds = self.scope.holds(condition).map_err(|error| naming_columns(error, condition))?;
                self.write(&branches[usize::from(!holds)])
            }
            Node::WholeRow(name) => self.write_row(name),
            Node::Null => {
                self.is_null_meant = true;
                append(&mut self.json, ())
            }
            Node::Value(term) => {
                let value = self.scope.evaluate(term).map_err(|error| naming_columns(error, term))?;
                append(&mut self.json, Json(value.as_ref()))
            }
        }
    }

    fn enclose<T>(
        &mut self,
        [open, close]: [u8; 2],
        items: &[T],
        write: impl Fn(&mut Self, &T) -> Result<(), EvaluationError>,
    ) -> Result<(), EvaluationError> {
        self.json.push(open);
        for (index, item) in items.iter().enumerate() {
            self.json.extend((index > 0).then_some(b','));
            write(self, item)?;
        }
        self.json.push(close);
        Ok(())
    }

    /// As in the plain message. Without that message's `unchanged`, a column that is left out would pass for a NULL.
    fn write_row(&mut self, name: &str) -> Result<(), EvaluationError> {
        let Some(RowView { table, values, lists_all_columns, is_key, .. }) = self.variables.row_named(name) else {
            return append(&mut self.json, ());
        };
        let unknown = table.columns.iter().zip(values).find(|(_, value)| matches!(value, Value::Unchanged));
        match unknown {
            _ if is_key => {}
            Some((column, _)) => return Err(EvaluationError::unchanged(&column.name)),
            None if !lists_all_columns => return Err(EvaluationError::unchanged(name)),
            None => {}
        }
        append(&mut self.json, Cells { columns: table.columns.iter(), values, bigints: self.message.encoder.bigints })
    }
}

fn append(json: &mut Vec<u8>, value: impl Serialize) -> Result<(), EvaluationError> {
    serde_json::to_writer(json, &value).map_err(|error| EvaluationError::new(error.to_string()))
}

fn naming_columns(error: EvaluationError, term: &Term) -> EvaluationError {
    if term.columns.is_empty() {
        return error;
    }
    let columns = Vec::from_iter(term.columns.iter().map(String::as_str)).join(", ");
    EvaluationError { why: format!("{} (in the expression on {columns})", error.why), ..error }
}

/// A `${…}` may have put a secret into it.
impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body").finish_non_exhaustive()
    }
}
