//! What the replica lacks of the wanted definitions, and where its own differ.

use std::collections::{BTreeSet, HashMap};

use deltafan_core::Failure;
use sqlx::AssertSqlSafe;

use super::dump::Entry;
use super::sql::{Sql, qualified};
use super::table::{ColumnDefinition, TableDefinition, constraint_name};
use super::{Note, NoteKind, Plan, Step};
use crate::names::{Ident, TableName, join};
use crate::schema::catalog::schema_exists;
use crate::verify::Server;

/// These come last, in this order. A partition gets its indexes first, or attaching it would make them under other
/// names.
const LAST_KINDS: [&str; 5] = ["TABLE ATTACH", "INDEX ATTACH", "FK CONSTRAINT", "SEQUENCE OWNED BY", "COMMENT"];

pub struct Difference<'a> {
    replica: Server<'a>,
    existing: HashMap<(String, Sql), &'a Entry>,
    /// Those that are there or planned.
    index_names: BTreeSet<TableName>,
    plan: &'a mut Plan,
}

impl<'a> Difference<'a> {
    pub fn new(replica: Server<'a>, existing: &'a [Entry], plan: &'a mut Plan) -> Self {
        let index_names = existing.iter().filter_map(index_name).collect();
        Self { replica, index_names, existing: existing.iter().map(|entry| (entry.identity(), entry)).collect(), plan }
    }

    pub async fn add_to_plan(mut self, mut wanted: Vec<Entry>) -> Result<(), Failure> {
        for schema in schemas(&wanted) {
            if !self.replica.read(async |tx| schema_exists(tx, &schema).await).await? {
                self.step(format!("schema {}", schema.as_str()), format!("CREATE SCHEMA {schema}"));
            }
        }
        for (old, new) in self.renamed_tables(&wanted) {
            let steps = match self.has_table(&new) {
                true => format!("`deltafan backfill` it, and before preparing again run: DROP TABLE {old};"),
                false => format!(
                    "once the sink has caught up, and before preparing again, run: ALTER TABLE {old} RENAME TO {};",
                    new.table
                ),
            };
            self.differs(format!(
                "table {} has the key of {}, and seems to be that renamed; {steps}",
                new.plain(),
                old.plain()
            ));
            let sequences = owned_sequences(&wanted, &new);
            let is_of_table = |name: TableName| name == new || sequences.contains(&name);
            wanted.retain(|entry| !entry.sql().names().filter_map(qualified).any(is_of_table));
        }
        wanted.sort_by_key(|entry| LAST_KINDS.iter().position(|kind| *kind == entry.kind));
        for entry in &wanted {
            match (self.existing.get(&entry.identity()).copied(), entry.relation()) {
                (None, _) => self.create(entry).await?,
                (Some(own), Some(name)) if entry.kind == "TABLE" => self.compare_tables(&name, entry, own).await?,
                (Some(own), _) if own.essence() == entry.essence() => {}
                (Some(own), Some(name)) if entry.sql().find(&["AS", "ENUM"]).is_some() => {
                    self.compare_enums(&name, entry, own)
                }
                (Some(_), _) => {
                    self.differs(format!("{}; the source has: {};", entry.label(), join(&entry.statements, "; ")))
                }
            }
        }
        Ok(())
    }

    /// A renamed table keeps the name of its primary key, which no other in its schema can have.
    fn renamed_tables(&self, wanted: &[Entry]) -> Vec<(TableName, TableName)> {
        let key_of = |entry: &Entry| {
            let is_key = entry.kind == "CONSTRAINT" && entry.sql().find(&["PRIMARY"]).is_some();
            is_key.then(|| entry.relation().zip(entry.own_name().cloned()))?
        };
        let mut stored = Vec::from_iter(self.existing.values().filter_map(|entry| key_of(entry)));
        stored.retain(|(old, _)| wanted.iter().all(|entry| entry.relation().as_ref() != Some(old)));
        let former = |(new, key): (TableName, Ident)| {
            stored
                .iter()
                .find(|(old, name)| old.schema == new.schema && *name == key)
                .map(|(old, _)| (old.clone(), new))
        };
        wanted.iter().filter_map(key_of).filter_map(former).collect()
    }

    async fn create(&mut self, entry: &Entry) -> Result<(), Failure> {
        if self.existing.values().any(|own| own.differs_only_in_name(entry)) {
            return Ok(());
        }
        let mut sql = join(self.with_free_name(entry), ";\n");
        let is_foreign_key = entry.kind == "FK CONSTRAINT";
        // The replica's tables are seldom at one moment of the source's. A partitioned one cannot take NOT VALID.
        if let Some(table) = entry.relation().filter(|_| is_foreign_key && entry.sql().find(&["ONLY"]).is_some())
            && entry.sql().find(&["NOT", "VALID"]).is_none()
            && self.has_row(&table, "true").await?
        {
            sql += " NOT VALID";
        }
        self.plan.steps.push(Step {
            label: entry.label(),
            sql,
            is_for_promotion: is_foreign_key || entry.is_unvalidated_check(),
        });
        Ok(())
    }

    /// Its statements. Where the sink merges schemas, an index whose name is taken gets its table's before that.
    fn with_free_name(&mut self, entry: &Entry) -> Vec<Sql> {
        let mut statements = entry.statements.clone();
        if let Some((index, table)) =
            index_name(entry).zip(entry.relation()).filter(|(index, _)| !self.index_names.insert(index.clone()))
        {
            let free = Ident::existing(format!("{}_{}", table.table.as_str(), index.table.as_str()));
            for sql in &mut statements {
                sql.rename(|parts| match parts {
                    [name] if *name == index.table => *name = free.clone(),
                    _ => {}
                });
            }
        }
        statements
    }

    async fn compare_tables(&mut self, name: &TableName, wanted: &Entry, own: &Entry) -> Result<(), Failure> {
        let is_partition =
            |entry: &&Entry| entry.kind == "TABLE ATTACH" && entry.second_relation().as_ref() == Some(name);
        // A partition's columns are its table's business.
        if self.existing.values().any(is_partition) {
            return Ok(());
        }
        let [Some(table), Some(stored)] = [wanted, own].map(|entry| TableDefinition::parse(entry.sql())) else {
            return Ok(());
        };
        for (line, column) in table.columns() {
            match stored.columns().find(|(_, stored)| stored.name == column.name) {
                Some((_, stored)) => self.compare_columns(name, (line, &column), &stored).await?,
                None => self.add_column(name, line, &column).await?,
            }
        }
        for (item, check) in table.items.iter().filter_map(|item| Some((item, constraint_name(item)?))) {
            let label = format!("check {} of {}", check.as_str(), name.plain());
            match stored.items.iter().find(|stored| constraint_name(stored) == Some(check)) {
                None => self.step(label, format!("ALTER TABLE {name} ADD {item}")),
                Some(stored) if stored == item => {}
                Some(_) => self.differs(format!(
                    "{label}; to follow the source, run: ALTER TABLE {name} DROP CONSTRAINT {check}, ADD {item};"
                )),
            }
        }
        let is_wanted = |check: &&Ident| table.items.iter().any(|item| constraint_name(item) == Some(check));
        for check in stored.items.iter().filter_map(constraint_name).filter(|check| !is_wanted(check)) {
            self.differs(format!(
                "check {} of {} is not the source's; if it was dropped there, run: ALTER TABLE {name} DROP CONSTRAINT {check};",
                check.as_str(),
                name.plain()
            ));
        }
        for (_, column) in stored.columns().filter(|(_, stored)| table.columns().all(|(_, it)| it.name != stored.name))
        {
            let (label, column) = (column_label(name, &column.name), column.name);
            self.differs(format!("{label} is not the source's; if it was dropped or renamed there, run: ALTER TABLE {name} DROP COLUMN {column};"));
        }
        if table.tail != stored.tail {
            let tail = if table.tail.0.is_empty() { "no options".into() } else { table.tail.to_string() };
            self.differs(format!("table {}; the source's has {tail}", name.plain()));
        }
        Ok(())
    }

    /// A default would give the stored rows a value that the source's may not have, so it is set only afterwards.
    async fn add_column(&mut self, table: &TableName, line: &Sql, column: &ColumnDefinition) -> Result<(), Failure> {
        let (label, name) = (column_label(table, &column.name), &column.name);
        if column.generated.is_some() || !self.has_row(table, "true").await? {
            self.step(label, format!("ALTER TABLE {table} ADD COLUMN {line}"));
            return Ok(());
        }
        let add = format!("ALTER TABLE {table} ADD COLUMN {name} {}", column.full_type());
        let default =
            column.default.iter().map(|default| format!("ALTER TABLE {table} ALTER COLUMN {name} SET {default}"));
        self.step(label.clone(), join([add].into_iter().chain(default), ";\n"));
        if column.not_null || column.default.is_some() {
            self.needs_backfill(&label);
        }
        Ok(())
    }

    async fn compare_columns(
        &mut self,
        table: &TableName,
        (line, wanted): (&Sql, &ColumnDefinition),
        stored: &ColumnDefinition,
    ) -> Result<(), Failure> {
        let (label, name) = (column_label(table, &wanted.name), &wanted.name);
        let (alter, follow) = (format!("ALTER TABLE {table} ALTER COLUMN {name}"), "to follow the source, run:");
        if wanted.generated != stored.generated {
            let statement = match wanted.generated {
                Some(_) => format!("ALTER TABLE {table} DROP COLUMN {name}, ADD COLUMN {line}"),
                None => format!("{alter} DROP EXPRESSION"),
            };
            self.differs(format!("{label} is computed otherwise; {follow} {statement};"));
            return Ok(());
        }
        if wanted.full_type() != stored.full_type() {
            let (ty, cast) = (wanted.full_type(), &wanted.ty);
            // It may have no cast to the new type. The next run sets the source's.
            let default = stored.default.as_ref().map(|_| format!("{alter} DROP DEFAULT; ")).unwrap_or_default();
            self.differs(format!(
                "{label} is {}; if the source's USING did more than cast, `deltafan backfill` the table afterwards; \
                 {follow} {default}{alter} TYPE {ty} USING {name}::{cast};",
                stored.full_type()
            ));
            return Ok(());
        }
        match (&wanted.default, &stored.default) {
            (Some(default), None) => self.step(format!("default of {label}"), format!("{alter} SET {default}")),
            (Some(default), Some(own)) if default != own => {
                self.differs(format!("{label} has {own}; {follow} {alter} SET {default};"))
            }
            (None, Some(own)) => self.differs(format!("{label} has {own}; {follow} {alter} DROP DEFAULT;")),
            _ => {}
        }
        match (wanted.not_null, stored.not_null) {
            (true, false) if self.has_row(table, &format!("num_nulls({name}) = 1")).await? => {
                self.needs_backfill(&label)
            }
            (true, false) => self.step(format!("NOT NULL of {label}"), format!("{alter} SET NOT NULL")),
            (false, true) => self.differs(format!("{label} is NOT NULL; {follow} {alter} DROP NOT NULL;")),
            _ => {}
        }
        Ok(())
    }

    fn compare_enums(&mut self, name: &TableName, wanted: &Entry, own: &Entry) {
        let [labels, stored] =
            [wanted, own].map(|entry| entry.sql().list().map(|(_, labels, _)| labels).unwrap_or_default());
        for (index, label) in labels.iter().enumerate().filter(|(_, label)| !stored.contains(label)) {
            let next = labels[index..].iter().find(|next| stored.contains(next));
            let place = next.map(|next| format!(" BEFORE {next}")).unwrap_or_default();
            self.step(
                format!("value {label} of type {}", name.plain()),
                format!("ALTER TYPE {name} ADD VALUE {label}{place}"),
            );
        }
        for label in stored.iter().filter(|label| !labels.contains(label)) {
            self.differs(format!(
                "type {} has the value {label}; if the source renamed it, `deltafan backfill` its tables",
                name.plain()
            ));
        }
    }

    fn has_table(&self, table: &TableName) -> bool {
        self.existing.contains_key(&("TABLE".to_owned(), Sql::parse(&table.to_string())))
    }

    /// It is `false` for a table that has yet to be made.
    async fn has_row(&self, table: &TableName, condition: &str) -> Result<bool, Failure> {
        let query = sqlx::query(AssertSqlSafe(format!("SELECT EXISTS (SELECT FROM {table} WHERE {condition})")));
        Ok(self.has_table(table) && self.replica.fetch_one::<(bool,)>(query).await?.0)
    }

    fn step(&mut self, label: String, sql: String) {
        self.plan.steps.push(Step { label, sql, is_for_promotion: false });
    }

    fn differs(&mut self, text: String) {
        self.plan.notes.push(Note { kind: NoteKind::Differs, text });
    }

    fn needs_backfill(&mut self, label: &str) {
        self.differs(format!("{label} is NULL in older rows; `deltafan backfill` the table, and prepare again"));
    }
}

fn column_label(table: &TableName, column: &Ident) -> String {
    format!("column {} of {}", column.as_str(), table.plain())
}

fn index_name(entry: &Entry) -> Option<TableName> {
    let has_index =
        entry.kind == "INDEX" || (entry.kind == "CONSTRAINT" && entry.sql().find(&["NOT", "NULL"]).is_none());
    has_index.then(|| Some(TableName { schema: entry.relation()?.schema, table: entry.own_name()?.clone() }))?
}

fn owned_sequences(entries: &[Entry], table: &TableName) -> Vec<TableName> {
    let is_owned =
        |entry: &&Entry| entry.kind == "SEQUENCE OWNED BY" && entry.second_relation().as_ref() == Some(table);
    entries.iter().filter(is_owned).filter_map(Entry::relation).collect()
}

/// The schemas in which the entries make their objects.
fn schemas(entries: &[Entry]) -> BTreeSet<Ident> {
    let schema = |entry: &Entry| match &*entry.kind {
        "EXTENSION" => entry.sql().names().last()?.first().cloned(),
        _ => entry.relation().map(|name| name.schema),
    };
    entries.iter().filter_map(schema).collect()
}
