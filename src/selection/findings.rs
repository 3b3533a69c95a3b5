//! Tries a sink's rules on a sample of changes, for `deltafan check`.

use std::sync::Arc;

use deltafan_core::{Change, Finding, Op, Severity, Table};

use super::shape::Shapes;
use super::{Filter, Selection, Treatment};
use crate::pattern::Pattern;

impl Selection {
    /// The sample's tables as the sink would see them, and what is wrong with the rules.
    pub fn check(&self, sink: &str, sample: &[Change]) -> (Vec<Arc<Table>>, Vec<Finding>) {
        let (mut tables, mut findings, rules) = (Vec::new(), Vec::new(), &self.rules);
        for change in sample.iter().filter(|change| change.op != Op::Truncate && self.wants(change)) {
            match Shapes::default().project(change.clone(), rules) {
                Ok(seen) => {
                    findings.extend(self.hidden_columns(&change.table));
                    tables.push(seen.table);
                }
                Err(failure) => findings.push(failure.into()),
            }
            if let Some(Err(failure)) = rules.filter.as_ref().map(|filter| filter.admits(change)) {
                findings.push(Finding { severity: Severity::Warning, ..failure.into() });
            }
        }

        let is_unseen = |pattern: &Pattern| !sample.iter().any(|change| pattern.matches(&change.table.id.to_string()));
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
                "in a replica, filter on table and after only",
            ));
        }
        (tables, findings)
    }

    fn hidden_columns(&self, table: &Table) -> Option<Finding> {
        let hidden = table.columns.iter().filter_map(|column| match self.treatment(&table.id, &column.name) {
            Treatment::Keep => None,
            Treatment::Mask(_) => Some(format!("{} is masked", column.name)),
            Treatment::Drop => Some(format!("{} is left out", column.name)),
        });
        let hidden: Vec<_> = hidden.collect();
        (!hidden.is_empty()).then(|| Finding::ok(format!("{}: {}", table.id, hidden.join(", "))))
    }
}
