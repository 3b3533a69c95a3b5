//! What a target lacks to take one shape of a source table, and the statements that would fix it.

use std::collections::HashSet;

use deltafan_core::{Change, Column, Failure, Op, Table, is_same_column};

use super::catalog::{Target, TargetColumn, UniqueIndex};
use super::declared_type::{ExtensionTypes, declared_type, widened};
use super::own_columns::{OwnColumn, VersionColumns, own_columns};
use super::types::Scalar;
use crate::names::{Ident, TableName, join};
use crate::{Config, code};

/// One shape of a source table, under the names that it has in the replica.
pub struct TableShape<'a> {
    pub source: &'a Table,
    pub target: TableName,
    /// One for each of the source's columns.
    pub names: Vec<Ident>,
    pub own_columns: Vec<OwnColumn>,
    /// See [`Ident::end_column`].
    pub ended_at: Option<Ident>,
    pub history: Option<VersionColumns>,
    pub coverage: ColumnCoverage,
    /// The index of a router's key field that the target does without, as a table like the source's does.
    left_out: Option<usize>,
    /// Where tables may be merged, only that field keeps their rows apart.
    needs_router_field: bool,
}

/// Whether a shape has all of its table's columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ColumnCoverage {
    Whole,
    /// It is that of a delete that may be known by its key alone, and says nothing of the other columns.
    Key,
}

impl ColumnCoverage {
    pub fn of(change: &Change) -> Self {
        if change.op == Op::Delete && change.table.columns.len() == change.key.len() { Self::Key } else { Self::Whole }
    }
}

/// One difference between a shape and its target.
#[derive(Debug)]
pub struct Alteration {
    /// What is wrong, as a sentence about the table.
    pub problem: String,
    pub statement: String,
    /// The column, if only some of its values need this. Otherwise no row can be written without it.
    pub for_values_of: Option<Ident>,
    /// What the operator should know once the statement has run.
    pub warning: Option<String>,
}

impl<'a> TableShape<'a> {
    pub fn new(source: &'a Table, config: &Config) -> Result<Self, Failure> {
        let target = TableName::for_source(source, config)?;
        let names: Vec<_> =
            source.columns.iter().map(|column| Ident::for_column(&column.name, config)).collect::<Result<_, _>>()?;
        let (own_columns, mut seen) = (own_columns(config)?, HashSet::new());
        if let Some(twice) =
            names.iter().chain(own_columns.iter().map(|own| &own.name)).find(|&name| !seen.insert(name))
        {
            let message = format!("two columns of {} would be named {twice}", target.plain());
            return Err(Failure::blocked(code::NAME, message).with_fix(
                "turn off fold_case, choose another soft_delete_column or history_column_prefix, or leave one of them \
                 out",
            ));
        }
        Ok(Self {
            source,
            target,
            names,
            own_columns,
            ended_at: Ident::end_column(config)?,
            history: VersionColumns::of(config)?,
            coverage: ColumnCoverage::Whole,
            left_out: None,
            needs_router_field: config.merge_tables,
        })
    }

    /// Takes the target's name for each column that it has only under an adjusted name, or only under the real one.
    /// It leaves out a router's key field if the target has no column for that.
    pub fn adapt_to(&mut self, target: &Target) {
        for index in 0..self.names.len() {
            let is_free = |name: &Ident| !self.writes(name);
            let own = &self.names[index];
            let mut others = (target.columns.iter().map(|column| &column.name))
                .filter(|name| is_same_column(name.as_str(), own.as_str()) && is_free(name));
            if let (None, Some(only), None) = (target.column(own), others.next(), others.next()) {
                self.names[index] = only.clone();
            }
        }
        let mut columns = self.names.iter().zip(&self.source.columns);
        self.left_out = columns
            .position(|(name, column)| column.names_table && target.column(name).is_none())
            .filter(|_| !self.needs_router_field);
    }

    pub fn key(&self) -> Vec<&Ident> {
        let written = self.source.key.iter().filter(|&&index| Some(index) != self.left_out);
        written.filter_map(|&index| self.names.get(index)).collect()
    }

    /// Whether the target's key tells the tables apart that a router has merged.
    pub fn is_keyed_by_table(&self) -> bool {
        self.columns().any(|(_, _, column)| column.names_table)
    }

    /// The columns that are written, each with its index into a change's row and its name in the replica.
    pub fn columns(&self) -> impl Iterator<Item = (usize, &Ident, &Column)> {
        let all = self.names.iter().zip(&self.source.columns).enumerate();
        all.filter(|(index, _)| Some(*index) != self.left_out).map(|(index, (name, column))| (index, name, column))
    }

    /// What it takes to create the target.
    pub fn creation(&self, schema_exists: bool, extensions: &ExtensionTypes) -> Alteration {
        let columns = self.columns().map(|(_, name, column)| {
            format!("{name} {}{}", declared_type(column, extensions), if column.nullable { "" } else { " NOT NULL" })
        });
        let own = self.own_columns.iter().map(|own| format!("{} {}", own.name, own.definition));
        let key = Some(self.key()).filter(|key| !key.is_empty() && self.history.is_none());
        let key = key.map(|key| format!("PRIMARY KEY ({})", join(key, ", ")));
        let schema = if schema_exists { String::new() } else { format!("CREATE SCHEMA {}; ", self.target.schema) };
        let table = format!("{schema}CREATE TABLE {} ({});", self.target, join(columns.chain(own).chain(key), ", "));
        let indexes = self.history_indexes(&[]).into_iter().map(|index| index.statement);
        Alteration {
            problem: format!("{} does not exist", self.target.plain()),
            statement: join([table].into_iter().chain(indexes), " "),
            for_values_of: None,
            warning: None,
        }
    }

    /// What it takes to make the existing target fit. Nothing is ever dropped or narrowed.
    pub fn alterations(&self, target: &Target, extensions: &ExtensionTypes) -> Vec<Alteration> {
        let mut alterations = Vec::new();
        let key = self.key();
        for (_, name, column) in self.columns() {
            let Some(existing) = target.column(name) else {
                let warning = (column.has_default || !column.nullable).then(|| self.unfilled(name));
                alterations.push(Alteration { warning, ..self.add(name, &declared_type(column, extensions)) });
                continue;
            };
            let for_values = |alteration| Alteration { for_values_of: Some(name.clone()), ..alteration };
            // A domain is somebody's deliberate choice, and another type would lose its checks.
            if let Some(wider) = widened(&existing.ty, column).filter(|_| !existing.is_domain) {
                let problem = format!("has the column {name} as {}, narrower than the source's", existing.declared);
                let widening = self.alter(&problem, &format!("ALTER COLUMN {name} TYPE {wider}"));
                alterations.push(match (&existing.ty.scalar, &wider.scalar) {
                    // A `char` column refuses no short value, it pads it, so no refusal would ever call for this.
                    (Scalar::Char(_), Scalar::Varchar(_) | Scalar::Text) => widening,
                    (Scalar::Date, Scalar::TimestampTz(_)) => {
                        for_values(Alteration { warning: Some(self.zone_assumed(name)), ..widening })
                    }
                    _ => for_values(widening),
                });
            }
            let stays_required = existing.is_generated || existing.is_identifying || key.contains(&name);
            if existing.not_null && column.nullable && !stays_required {
                alterations.push(for_values(self.relax(name, "which may be NULL at the source")));
            }
        }
        let missing = self.own_columns.iter().filter(|own| target.column(&own.name).is_none());
        alterations.extend(missing.map(|own| self.add(&own.name, &own.definition)));
        alterations.extend(self.history_indexes(&target.unique_indexes));
        let unfillable = self.unsent(target).filter(|column| column.not_null && !column.has_default);
        alterations.extend(unfillable.map(|column| self.relax(&column.name, "which a change has no value for")));
        alterations
    }

    /// The target's columns that get no value from this shape.
    fn unsent<'t>(&self, target: &'t Target) -> impl Iterator<Item = &'t TargetColumn> {
        target.columns.iter().filter(|column| {
            self.coverage == ColumnCoverage::Whole && !column.is_generated && !self.writes(&column.name)
        })
    }

    fn writes(&self, name: &Ident) -> bool {
        self.names.contains(name) || self.own_columns.iter().any(|own| own.name == *name)
    }

    /// The indexes of a history that are not among these: one for a row's present version, and one for that of any
    /// time.
    fn history_indexes(&self, existing: &[UniqueIndex]) -> Vec<Alteration> {
        let key = self.key();
        let Some(history) = self.history.as_ref().filter(|_| !key.is_empty()) else { return Vec::new() };
        let by_time = [&key[..], &[&history.valid_from, &history.offset]].concat();
        let indexes = [("present versions", key, Some(&history.valid_to)), ("as-of queries", by_time, None)];
        let missing =
            indexes.into_iter().filter(|(_, columns, null)| !existing.iter().any(|it| it.is_on(columns, *null)));
        let creation = |(purpose, columns, null): (&str, Vec<&Ident>, Option<&Ident>)| Alteration {
            problem: format!("{} has no index for {purpose}", self.target.plain()),
            statement: format!(
                "CREATE UNIQUE INDEX ON {} ({}){};",
                self.target,
                join(columns, ", "),
                null.map(|name| format!(" WHERE {name} IS NULL")).unwrap_or_default()
            ),
            for_values_of: None,
            warning: None,
        };
        missing.map(creation).collect()
    }

    /// Refuses a table whose rows are no versions, or that has room for only one of each row.
    pub fn ensure_fit_for_history(&self, target: &Target) -> Result<(), Failure> {
        let Some(history) = &self.history else { return Ok(()) };
        let name = self.target.plain();
        if target.column(&history.valid_from).is_none() {
            let message = format!("{name} is no history table: it has no column {}", history.valid_from);
            return Err(Failure::blocked(code::SCHEMA, message)
                .with_fix("give the history other names with target_table, such as \"history.{table}\""));
        }
        let allows_versions = |index: &&UniqueIndex| {
            index.only_where_null.as_ref() == Some(&history.valid_to)
                || index.columns.iter().any(|(column, _)| !self.names.contains(column))
        };
        let Some(index) = target.unique_indexes.iter().find(|index| !allows_versions(index)) else { return Ok(()) };
        let message = format!("{name} has the unique index {}, which a row's second version would violate", index.name);
        Err(Failure::blocked(code::SCHEMA, message).with_fix("drop that index or constraint"))
    }

    fn add(&self, name: &Ident, ty: &dyn std::fmt::Display) -> Alteration {
        self.alter(&format!("has no column {name}"), &format!("ADD COLUMN {name} {ty}"))
    }

    fn relax(&self, name: &Ident, reason: &str) -> Alteration {
        self.alter(&format!("requires the column {name}, {reason}"), &format!("ALTER COLUMN {name} DROP NOT NULL"))
    }

    fn alter(&self, problem: &str, action: &str) -> Alteration {
        Alteration {
            problem: format!("{} {problem}", self.target.plain()),
            statement: format!("ALTER TABLE {} {action};", self.target),
            for_values_of: None,
            warning: None,
        }
    }

    fn zone_assumed(&self, name: &Ident) -> String {
        format!(
            "{} had dates in the column {name}, which are now midnight in UTC: if the source converted them in \
             another time zone, run `deltafan backfill` for the table",
            self.target.plain()
        )
    }

    fn unfilled(&self, name: &Ident) -> String {
        format!(
            "{} got the column {name}, which has a value in the source's older rows, but Debezium sends nothing for \
             them: they stay NULL here until you run `deltafan backfill` for the table; `deltafan replica prepare` adds \
             its default and constraints",
            self.target.plain()
        )
    }
}

pub fn statements(alterations: &[Alteration]) -> String {
    join(alterations.iter().map(|alteration| &alteration.statement), " ")
}

/// The failure of `schema_changes = "block"`, if there is anything to block on.
pub fn refuse<'a>(alterations: impl IntoIterator<Item = &'a Alteration>) -> Option<Failure> {
    let (problems, statements): (Vec<_>, Vec<_>) =
        alterations.into_iter().map(|alteration| (&*alteration.problem, &*alteration.statement)).unzip();
    (!problems.is_empty()).then(|| {
        Failure::blocked(code::SCHEMA, problems.join("; "))
            .with_fix(format!("set schema_changes = \"evolve\", or run: {}", statements.join(" ")))
    })
}
