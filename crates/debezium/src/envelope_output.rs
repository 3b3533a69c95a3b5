//! A change as Debezium's own envelope, without its schema, for receivers that already read that.
//!
//! Values stay as the connector wrote them, except where a sink's rules drop or mask a column, or hide a row.

use deltafan_core::{Change, ColumnView, Op, Row, Value};

use crate::Redaction;
use crate::error::DecodeError;
use crate::event::flattened::Flattened;
use crate::json::datum::{Datum, Fields};
use crate::json::writer::{Object, push_json_string};
use crate::value::codec::Codec;
use crate::value::placeholder::Placeholder;

pub struct EnvelopeWriter<'a> {
    /// The change as the sink is to see it, which has the masked values.
    pub seen: &'a Change,
    pub selection: &'a dyn Redaction,
    pub placeholder: &'a Placeholder,
}

impl EnvelopeWriter<'_> {
    pub fn of_envelope(&self, envelope: &Fields<'_>) -> Result<String, DecodeError> {
        let op = self.seen.op;
        // A row that enters the sink's filter has the values that the update left out in its old row only.
        let old_row = envelope.get("before").fields().ok().filter(|_| op == Op::Insert);
        let mut out = Object::default();
        for (name, value) in &envelope.0 {
            match &**name {
                _ if value.is_null() => out.member(name).push_str("null"),
                // An update that enters the filter is an insert, and one that leaves it a delete.
                "op" => push_json_string(out.member(name), letter(op)),
                "before" if op == Op::Insert => out.member(name).push_str("null"),
                "after" if op == Op::Delete => out.member(name).push_str("null"),
                "before" => *out.member(name) += &self.row(&value.fields()?, self.seen.before.as_ref()),
                "after" => {
                    let row = self.completed(value.fields()?, old_row.as_ref());
                    *out.member(name) += &self.row(&row, self.seen.after.as_ref());
                }
                _ if !self.selection.hides_values() => value.write_json(out.member(name)),
                // MySQL's connector can add the statement, with every value in it.
                "source" => *out.member(name) += &without(&value.fields()?, "query"),
                "ts_ms" | "ts_us" | "ts_ns" | "transaction" => value.write_json(out.member(name)),
                // Whatever a transformation has added may hold values too.
                _ => {}
            }
        }
        Ok(out.finish())
    }

    /// Puts a flattened row, or a tombstone's key, back into an envelope.
    pub fn of_row(&self, row: &Fields<'_>, flattened: &Flattened) -> String {
        let columns = Fields(row.0.iter().filter(|(name, _)| flattened.meaning(name).is_none()).cloned().collect());
        let Change { op, table, source, before, after, .. } = self.seen;
        let (before, after) = match op {
            Op::Delete => (Some(self.row(&columns, before.as_ref())), None),
            Op::Truncate => (None, None),
            Op::Insert | Op::Update | Op::Snapshot => (None, Some(self.row(&columns, after.as_ref()))),
        };
        let letter = letter(*op);
        let millis = source.committed_at.unix_micros().div_euclid(1_000);
        let block = serde_json::json!({
            "name": table.source_name, "ts_ms": millis, "db": table.id.database, "schema": table.id.schema, "table": table.id.name,
        });
        let [before, after] = [before, after].map(|row| row.unwrap_or_else(|| "null".into()));
        format!(r#"{{"before":{before},"after":{after},"source":{block},"op":"{letter}","ts_ms":{millis}}}"#)
    }

    /// Puts the old row's values in place of placeholders.
    fn completed<'a>(&self, mut row: Fields<'a>, old_row: Option<&Fields<'a>>) -> Fields<'a> {
        let Some(old_row) = old_row else { return row };
        for (name, value) in row.0.iter_mut().filter(|(_, value)| self.placeholder.matches(&Codec::Untyped, value)) {
            if let Some(old) = old_row.find(name) {
                value.clone_from(old);
            }
        }
        row
    }

    fn row(&self, members: &Fields<'_>, seen: Option<&Row>) -> String {
        let mut out = Object::default();
        for (name, value) in &members.0 {
            match self.selection.view(&self.seen.table, name) {
                ColumnView::Plain => value.write_json(out.member(name)),
                ColumnView::Absent => {}
                ColumnView::Replaced(_) | ColumnView::Masked | ColumnView::MembersMasked => {
                    match self.masked(name, seen) {
                        Some(Value::Text(masked) | Value::Json(masked)) => push_json_string(out.member(name), masked),
                        // It is the placeholder, which gives nothing away.
                        Some(Value::Unchanged) => value.write_json(out.member(name)),
                        _ => Datum::Null.write_json(out.member(name)),
                    }
                }
            }
        }
        out.finish()
    }

    /// Of a `before` that is padding, only the key is known.
    fn masked<'a>(&'a self, column: &str, row: Option<&'a Row>) -> Option<&'a Value> {
        let table = &self.seen.table;
        let index = table.index_of(column)?;
        match row {
            Some(row) => row.get(index),
            None => self.seen.key.get(table.key.iter().position(|&part| part == index)?),
        }
    }
}

fn letter(op: Op) -> &'static str {
    match op {
        Op::Insert => "c",
        Op::Update => "u",
        Op::Delete => "d",
        Op::Snapshot => "r",
        Op::Truncate => "t",
    }
}

fn without(object: &Fields<'_>, left_out: &str) -> String {
    let mut out = Object::default();
    object.0.iter().filter(|(name, _)| name != left_out).for_each(|(name, value)| value.write_json(out.member(name)));
    out.finish()
}
