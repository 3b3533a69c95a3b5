//! Decides for each column whether the servers compare it, we do, or nobody can.

use std::collections::HashMap;
use std::sync::Arc;

use deltafan_core::{Column, ColumnView, Failure, Table, TableRules};
use serde::Serialize;

use super::key::{KeyColumn, reference};
use super::not_comparable;
use super::table_pair::{ComparedColumn, TablePair};
use super::text_format::{FormatOptions, TextFormat};
use super::value_reader::ValueReader;
use crate::names::Ident;
use crate::schema::catalog::TargetColumn;

/// A column that is not compared.
#[derive(Clone, Debug, Serialize)]
pub struct OmittedColumn {
    /// The source's name for it.
    pub column: String,
    /// Why not.
    pub reason: String,
}

impl TablePair<'_> {
    /// Gives both sides their columns, and returns those of the key.
    pub(super) fn choose_columns(&mut self, sent: &Table, table_rules: &TableRules) -> Result<Vec<KeyColumn>, Failure> {
        let (table, stored) = (Arc::clone(&self.table), self.source.table.columns.clone());
        let (mut formats, config) = (HashMap::new(), &self.sink.config);
        for (index, ((column, source), &view)) in table.columns.iter().zip(stored).zip(&table_rules.views).enumerate() {
            let reader = ValueReader::new(&source.ty, &column.kind);
            if let Some(reader) = reader
                .clone()
                .filter(|_| table_rules.is_filtered || matches!(view, ColumnView::Masked | ColumnView::MembersMasked))
            {
                self.source.fetched.push(reader.sql(&reference(&source)));
                self.readers.push((index, reader));
            }
            let options = FormatOptions {
                strips_nul: config.strip_nul,
                rounding: config.time_rounding,
                keeps_padding: (!sent.columns.is_empty()).then_some(column.source_type.is_none()),
                is_key: table.key.contains(&index),
            };
            if options.is_key && view != ColumnView::Plain {
                return Err(not_comparable(format!(
                    "its key column {} is masked, and cannot be looked up",
                    source.name
                )));
            }
            if view == ColumnView::Absent {
                continue;
            }
            let chosen = self.target_of(column, &source, sent).and_then(|target| {
                let format = match view {
                    ColumnView::Replaced(text) => Some(Some(TextFormat::replaced(text))),
                    ColumnView::Masked => reader.map(|_| None),
                    // Each type spaces a document in its own way.
                    ColumnView::MembersMasked => reader.filter(|_| source.ty == target.ty).map(|_| None),
                    _ => TextFormat::between(&source.ty, &target.ty, options).map(Some),
                };
                let unlike = || format!("{} cannot be compared with {}", source.declared, target.declared);
                Ok((format.ok_or_else(unlike)?, target))
            });
            match chosen {
                Ok((Some(format), target)) => {
                    self.source.prints.push(format.source(&reference(&source)));
                    self.replica.prints.push(format.replica(&reference(&target)));
                    self.printed
                        .push((ComparedColumn { index, target: target.clone() }, format.written(&reference(&source))));
                    formats.insert(index, KeyColumn { source, replica: target, format });
                }
                Ok((None, target)) => {
                    self.replica.fetched.push(format!("{}::text", reference(&target)));
                    self.masked.push(ComparedColumn { index, target });
                }
                Err(reason) if options.is_key => {
                    return Err(not_comparable(format!("its key column {}: {reason}", source.name)));
                }
                Err(reason) => self.omitted_columns.push(OmittedColumn { column: column.name.clone(), reason }),
            }
        }
        Ok(table.key.iter().filter_map(|index| formats.remove(index)).collect())
    }

    /// The replica's column that should follow the source's, or why there is none.
    fn target_of(&self, column: &Column, source: &TargetColumn, sent: &Table) -> Result<TargetColumn, String> {
        let name = Ident::for_source(&column.name, &self.sink.config).map_err(|failure| failure.message)?;
        let is_unsent = !sent.columns.is_empty() && sent.index_of(&column.name).is_none();
        match self.replica.table.column(&name) {
            None => Err("the replica has no such column".into()),
            Some(target) if source.is_generated && !target.is_generated => Err("Debezium does not send it".into()),
            Some(target) if is_unsent && !target.is_generated => {
                Err("the table's newest record lacks it; if it is new, update one row, and verify again".into())
            }
            Some(target) => Ok(target.clone()),
        }
    }
}
