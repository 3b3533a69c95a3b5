//! What a target lacks to take one shape of a source table, and the statements that would fix it.

use std::collections::HashSet;

use deltafan_core::{Change, Column, Failure, Op, Table, is_same_column};

use super::catalog::{Target, TargetColumn};
use super::declared_type::{ExtensionTypes, declared_type, widened};
use super::types::Scalar;
use crate::names::{Ident, TableName, join};
use crate::{Config, code};

/// One shape of a source table, under the names that it has in the replica.
pub struct TableShape<'a> {
    pub source: &'a Table,
    pub target: TableName,
    /// One for each of the source's columns.
    pub names: Vec<Ident>,
    pub deleted_at: Option<Ident>,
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
        let deleted_at = Ident::soft_delete_column(config)?;
        let mut seen = HashSet::new();
        if let Some(twice) = names.iter().chain(&deleted_at).find(|&name| !seen.insert(name)) {
            let message = format!("two columns of {} would be named {twice}", target.plain());
            return Err(Failure::blocked(code::NAME, message)
                .with_fix("turn off fold_case, choose another soft_delete_column, or leave one of them out"));
        }
        Ok(Self {
            source,
            target,
            names,
            deleted_at,
            coverage: ColumnCoverage::Whole,
            left_out: None,
            needs_router_field: config.merge_tables,
        })
    }

    /// Takes the target's name for each column that it has only under an adjusted name, or only under the real one.
    /// It leaves out a router's key field if the target has no column for that.
    pub fn adapt_to(&mut self, target: &Target) {
        for index in 0..self.names.len() {
            let is_free = |name: &Ident| !self.names.contains(name) && self.deleted_at.as_ref() != Some(name);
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
        let deleted_at = self.deleted_at.iter().map(|name| format!("{name} timestamptz"));
        let key =
            Some(self.key()).filter(|key| !key.is_empty()).map(|key| format!("PRIMARY KEY ({})", join(key, ", ")));
        let schema = if schema_exists { String::new() } else { format!("CREATE SCHEMA {}; ", self.target.schema) };
        let parts = join(columns.chain(deleted_at).chain(key), ", ");
        Alteration {
            problem: format!("{} does not exist", self.target.plain()),
            statement: format!("{schema}CREATE TABLE {} ({parts});", self.target),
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
        if let Some(name) = self.deleted_at.as_ref().filter(|name| target.column(name).is_none()) {
            alterations.push(self.add(name, &"timestamptz"));
        }
        let unfillable = self.unsent(target).filter(|column| column.not_null && !column.has_default);
        alterations.extend(unfillable.map(|column| self.relax(&column.name, "which a change has no value for")));
        alterations
    }

    /// The target's columns that get no value from this shape.
    fn unsent<'t>(&self, target: &'t Target) -> impl Iterator<Item = &'t TargetColumn> {
        target.columns.iter().filter(|column| {
            self.coverage == ColumnCoverage::Whole
                && !column.is_generated
                && !self.names.contains(&column.name)
                && self.deleted_at.as_ref() != Some(&column.name)
        })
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
             another time zone, take a new snapshot",
            self.target.plain()
        )
    }

    fn unfilled(&self, name: &Ident) -> String {
        format!(
            "{} got the column {name}, which has a value in the source's older rows, but Debezium sends nothing for \
             them: they stay NULL here until you fill them in or take a new snapshot",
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
