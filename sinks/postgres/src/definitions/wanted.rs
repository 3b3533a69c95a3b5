//! Turns the source's definitions into those that the replica should have.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use deltafan_core::{ColumnView, Failure};

use super::dump::{Entry, ObjectId};
use super::source_tables::CopiedTable;
use super::sql::{Sql, qualified};
use super::table::{ColumnDefinition, TableDefinition, constraint_name};
use super::{Note, NoteKind, Stage};
use crate::names::{Ident, TableName};
use crate::schema::own_columns::own_columns;
use crate::{Config, Deletes, Mode};

/// What belongs to a table and is the application's business. On a replica, each would act on rows a second time.
const NEVER_COPIED: [&str; 4] = ["TRIGGER", "RULE", "POLICY", "ROW SECURITY"];

pub struct Translation<'a> {
    pub config: &'a Config,
    pub tables: &'a BTreeMap<TableName, CopiedTable>,
    pub needed: &'a BTreeSet<ObjectId>,
    /// Why no foreign key is needed, if none is.
    pub without_foreign_keys: Option<&'static str>,
    pub stage: Stage,
}

impl Translation<'_> {
    /// The entries for the tables, under the replica's names. What it leaves out of them goes into `notes`.
    pub fn wanted(&self, dump: Vec<Entry>, notes: &mut Vec<Note>) -> Result<Vec<Entry>, Failure> {
        let dumped = BTreeSet::from_iter(dump.iter().filter(|it| it.kind == "TABLE").filter_map(Entry::relation));
        notes.extend(self.tables.keys().filter(|name| !dumped.contains(name)).map(|name| Note {
            kind: NoteKind::Failed,
            text: format!("table {}: the source's role needs SELECT on it, or it is an extension's", name.plain()),
        }));
        let (mut wanted, remarks): (Vec<_>, Vec<_>) = dump.into_iter().partition(|entry| entry.object.is_some());
        wanted.retain(|entry| {
            let (table, is_needed) = (self.table_of(entry), entry.object.is_some_and(|id| self.needed.contains(&id)));
            let is_too_strict = is_needed && self.stage != Stage::Promotion && entry.is_unvalidated_check();
            let reason = table.and_then(|table| self.reason_to_leave_out(entry, table, is_needed));
            let reason =
                reason.or(is_too_strict.then_some("older rows may violate it, so `deltafan replica promote` adds it"));
            let note = reason.filter(|_| table.is_none_or(|table| !table.is_partition));
            notes.extend(note.map(|why| Note { kind: NoteKind::LeftOut, text: format!("{}: {why}", entry.label()) }));
            is_needed && reason.is_none()
        });
        let names = self.new_names(&wanted);
        let numbers = BTreeSet::from_iter(wanted.iter().map(|entry| entry.number));
        wanted.extend(remarks.into_iter().filter(|entry| self.is_only_about(entry, &numbers, &names)));
        wanted.retain(|entry| entry.kind != "SCHEMA" && !NEVER_COPIED.contains(&&*entry.kind));

        for entry in &mut wanted {
            if let Some(table) = self.table_of(entry).filter(|_| entry.kind == "TABLE") {
                self.apply_rules(entry, table, notes)?;
            }
            // A function's body, which is only text here, names its parameters.
            let keeps_plain_names = entry.kind == "FUNCTION" && entry.sql().find(&["AS"]).is_some();
            for sql in &mut entry.statements {
                sql.rename(|parts| {
                    if parts.len() > 1 || !keeps_plain_names {
                        self.rename(parts, &names)
                    }
                });
            }
        }
        Ok(wanted)
    }

    fn table_of(&self, entry: &Entry) -> Option<&CopiedTable> {
        self.tables.get(&entry.relation()?)
    }

    fn reason_to_leave_out(&self, entry: &Entry, table: &CopiedTable, is_needed: bool) -> Option<&'static str> {
        let (kind, has) = (entry.kind.as_str(), |words: &[&str]| entry.sql().find(words).is_some());
        let is_key = kind == "CONSTRAINT" && has(&["PRIMARY", "KEY"]);
        let is_unique = (kind == "CONSTRAINT" && !has(&["NOT", "NULL"])) || (kind == "INDEX" && has(&["UNIQUE"]));
        let index = table.source.unique_indexes.iter().find(|index| Some(&index.name) == entry.own_name());
        let is_on_key = is_key || index.is_some_and(|index| table.source.is_implied_by_key(index));
        match kind {
            _ if NEVER_COPIED.contains(&kind) => Some("triggers, rules and policies are for after a promotion"),
            "FK CONSTRAINT" if !is_needed => {
                Some(self.without_foreign_keys.unwrap_or("the sink does not get what it refers to as it is"))
            }
            _ if !is_needed => Some("it is on a column that the sink does not get as it is"),
            _ if is_unique && self.config.mode == Mode::History => Some("a history has several versions of each row"),
            _ if is_unique && !is_on_key && self.config.deletes != Deletes::Apply => {
                Some("deleted rows keep their values here")
            }
            _ => None,
        }
    }

    /// The replica's name for each wanted object that has a schema. A table takes its indexes and its own sequences
    /// along to its schema.
    fn new_names(&self, wanted: &[Entry]) -> HashMap<TableName, TableName> {
        let mut names = HashMap::new();
        for entry in wanted {
            let Some(relation) = entry.relation() else { continue };
            let Some(table) = self.tables.get(&relation) else {
                names.entry(relation.clone()).or_insert(relation);
                continue;
            };
            let index = entry.own_name().filter(|_| matches!(&*entry.kind, "INDEX" | "CONSTRAINT"));
            for name in index.into_iter().chain(&table.sequences) {
                let in_schema = |schema: &Ident| TableName { schema: schema.clone(), table: name.clone() };
                names.insert(in_schema(&relation.schema), in_schema(&table.target.schema));
            }
            names.insert(relation, table.target.clone());
        }
        names
    }

    /// Whether an entry that makes no object is about wanted ones alone.
    fn is_only_about(&self, entry: &Entry, numbers: &BTreeSet<i64>, names: &HashMap<TableName, TableName>) -> bool {
        let is_wanted = |parts: &[Ident]| {
            let Some(name) = qualified(parts) else { return true };
            let view = parts.get(2).and_then(|column| self.tables.get(&name)?.hidden.get(column));
            names.contains_key(&name)
                && (view.is_none() || (entry.kind == "COMMENT" && view != Some(&ColumnView::Absent)))
        };
        entry.relation().is_some()
            && entry.dependencies.iter().all(|it| numbers.contains(it))
            && entry.sql().names().all(is_wanted)
    }

    /// Takes the hidden columns out of a table or makes them text, and adds the sink's own.
    fn apply_rules(&self, entry: &mut Entry, table: &CopiedTable, notes: &mut Vec<Note>) -> Result<(), Failure> {
        let Some(mut definition) = TableDefinition::parse(entry.sql()) else { return Ok(()) };
        let reads_hidden =
            |sql: &Sql| sql.names().any(|parts| matches!(parts, [name] if table.hidden.contains_key(name)));
        let mut note = |kind, text| notes.extend((!table.is_partition).then_some(Note { kind, text }));
        let name = table.source.name.plain();
        if reads_hidden(&definition.tail) {
            note(
                NoteKind::Failed,
                format!("table {name}: it is partitioned by a column that the sink does not get as it is"),
            );
        }
        definition.items.retain_mut(|item| {
            let Some(column) = ColumnDefinition::parse(item) else {
                let check = constraint_name(item).filter(|_| reads_hidden(item)).map(Ident::as_str);
                check.inspect(|check| note(NoteKind::LeftOut, format!("check {check} of {name}: it reads a hidden column")));
                return !reads_hidden(item);
            };
            let view = table.hidden.get(&column.name);
            if view == Some(&ColumnView::Absent) && column.generated.is_some() {
                let column = column.name.as_str();
                note(NoteKind::LeftOut, format!("column {column} of {name}: the replica cannot compute it, so the sink's columns have to exclude it"));
            } else if let Some(ColumnView::Masked | ColumnView::Replaced(_)) = view {
                *item = Sql::parse(&format!("{} \"text\"{}", column.name, if column.not_null { " NOT NULL" } else { "" }));
            }
            view != Some(&ColumnView::Absent)
        });
        let own = own_columns(self.config)?;
        definition.items.extend(own.iter().map(|own| Sql::parse(&format!("{} {}", own.name, own.definition))));

        // A history lacks the index that may be its replica identity.
        let is_history = self.config.mode == Mode::History;
        let is_kept = |sql: &&Sql| !(reads_hidden(sql) || (is_history && sql.find(&["USING", "INDEX"]).is_some()));
        let others = entry.statements.iter().skip(1).filter(is_kept).cloned();
        entry.statements = [Sql::parse(&definition.to_string())].into_iter().chain(others).collect();
        Ok(())
    }

    fn rename(&self, parts: &mut [Ident], names: &HashMap<TableName, TableName>) {
        if let (Some(new), [schema, name, ..]) = (qualified(parts).and_then(|old| names.get(&old)), &mut *parts) {
            (*schema, *name) = (new.schema.clone(), new.table.clone());
        }
        if self.config.fold_case && parts.first().is_some_and(|first| first.as_str() != "pg_catalog") {
            parts.iter_mut().for_each(|part| *part = Ident::existing(part.as_str().to_ascii_lowercase()));
        }
    }
}
