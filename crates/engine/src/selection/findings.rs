//! Tries a sink's rules on a sample of changes, for `deltafan check`.

use std::sync::Arc;

use deltafan_core::{Change, Finding, Op, Severity, Table, Value};

use super::columns::matches_table;
use super::members::MemberMask;
use super::{Filter, Selection, Treatment};
use crate::pattern::Pattern;

impl Selection {
    /// The sample's tables as the sink would see them, and what is wrong with the rules.
    pub async fn check(&self, sink: &str, sample: &[Change]) -> (Vec<Arc<Table>>, Vec<Finding>) {
        let (mut tables, mut findings, rules) = (Vec::new(), Vec::new(), &self.rules);
        // Whether an update can be judged by `changed` is for `run` to warn of.
        let mut trial = self.clone();
        trial.rules.changed = None;
        for change in sample.iter().filter(|change| change.op != Op::Truncate && self.wants(change)) {
            match trial.prepare(change).await.and_then(|()| trial.project(change.clone())) {
                Ok(seen) => {
                    findings.extend(self.hidden_columns(&change.table));
                    findings.extend(self.absent_members(change));
                    tables.push(seen.table);
                }
                Err(failure) => findings.push(failure.into()),
            }
            // The sink may be past this change, or start after it.
            if let Err(failure) = trial.choose(change.clone()) {
                findings.push(Finding { severity: Severity::Warning, ..failure.into() });
            }
        }

        let is_unseen = |pattern: &Pattern| !sample.iter().any(|change| matches_table(pattern, &change.table));
        let lists = rules.tables.iter().map(|tables| ("tables", tables));
        for (key, patterns) in lists.chain(rules.columns.rules.iter().map(|(tables, _)| ("columns", tables))) {
            findings.extend(patterns.iter().filter(|pattern| !sample.is_empty() && is_unseen(pattern)).map(
                |pattern| {
                    Finding::warning(
                        format!("no table seen in the topics matches {pattern}"),
                        format!("check sinks.{sink}.{key}, whose names are written schema.table"),
                    )
                },
            ));
        }
        if rules.is_replica && rules.filter.as_ref().is_some_and(Filter::looks_beyond_the_row) {
            findings.push(Finding::warning(
                "the filter reads op or before, so an update may delete a row whose values match",
                "in a replica, filter on table and row only",
            ));
        }
        (tables, findings)
    }

    /// A warning if the filter looks like a limit on which rows the sink may know of, and is none.
    pub fn unfiltered_deletes(&self, sink: &str, skipped: &[Op]) -> Option<Finding> {
        let gets_deletes = !self.rules.is_replica && self.takes(Op::Delete) && !skipped.contains(&Op::Delete);
        (gets_deletes && self.rules.filter.as_ref().is_some_and(Filter::passes_other_rows_deletes)).then(|| {
            Finding::warning(
                "the filter does not judge deletes, so the sink gets the deletes of all rows, with their old values",
                format!(
                    "in sinks.{sink}.filter write row.COLUMN in place of after.COLUMN, or leave \"delete\" out of \
                     operations"
                ),
            )
        })
    }

    /// Documents differ, so a member that is missing is no error. It may be misspelt, though.
    fn absent_members(&self, change: &Change) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (column, value) in change.table.columns.iter().zip(change.after.iter().flatten()) {
            let Treatment::MaskMembers(masks) = self.treatment(&change.table, &column.name) else { continue };
            let is_absent = |mask: &&MemberMask| {
                matches!(value, Value::Json(_) | Value::Text(_))
                    && mask.apply(value.clone(), self.rules.columns.hash_key.as_ref()).as_ref() == Ok(value)
            };
            findings.extend(masks.iter().filter(is_absent).map(|MemberMask { column, path, .. }| {
                let message = format!("the newest row of {} has no {column}.{path} to mask", change.table.id);
                Finding::warning(message, "check the member's spelling, and its letter case")
            }));
        }
        findings
    }

    fn hidden_columns(&self, table: &Table) -> Option<Finding> {
        let hidden = table.columns.iter().filter_map(|column| match self.treatment(table, &column.name) {
            Treatment::Keep => None,
            Treatment::Mask(_) => Some(format!("{} is masked", column.name)),
            Treatment::MaskMembers(masks) => {
                Some(Vec::from_iter(masks.iter().map(|it| format!("{}.{} is masked", it.column, it.path))).join(", "))
            }
            Treatment::Drop => Some(format!("{} is left out", column.name)),
        });
        let hidden: Vec<_> = hidden.collect();
        (!hidden.is_empty()).then(|| Finding::ok(format!("{}: {}", table.id, hidden.join(", "))))
    }
}
