//! What the rules make of a table's stored rows, for `deltafan verify`.

use deltafan_core::{Column, ColumnView, Failure, Op, Row, StoredRowRules, Table, TableRules};
use deltafan_debezium::Redaction;

use super::{Filter, Selection, Treatment, misnamed};

impl StoredRowRules for Selection {
    fn for_table(&self, table: &Table) -> Result<TableRules, Failure> {
        let rules = &self.rules;
        let refuse = |why: String| Err(Failure::blocked("not_comparable", why));
        if let Some(op) = [Op::Insert, Op::Update, Op::Snapshot].into_iter().find(|&op| !self.takes(op)) {
            return refuse(format!(
                "operations leaves out \"{op}\", so a row's history decides what the replica holds"
            ));
        }
        // Without a key or a named column, every update is delivered.
        let lags = |names: &Vec<String>| names.iter().all(|name| table.index_of(name).is_some());
        if !table.key.is_empty() && rules.changed.as_ref().is_some_and(lags) {
            return refuse("changed lets its other columns lag".into());
        }
        if rules.filter.as_ref().is_some_and(Filter::looks_beyond_the_row) {
            return refuse("the filter reads op or before, which a stored row does not have".into());
        }
        let views = self.views(table)?;
        misnamed::rule_out(&rules.columns, table, &self.discovery.known_tables())?;

        let is_kept = |column: &&Column| !matches!(self.treatment(table, &column.name), Treatment::Drop);
        if let Some(column) = table.columns.iter().filter(is_kept).find(|column| column.is_altered) {
            return refuse(format!("the connector masks or cuts the column {:?}", column.name));
        }

        Ok(TableRules {
            views,
            is_filtered: rules.filter.is_some(),
            takes_deletes: self.takes(Op::Delete),
            takes_truncates: self.takes(Op::Truncate),
        })
    }

    fn views(&self, table: &Table) -> Result<Vec<ColumnView>, Failure> {
        self.rules.columns.ensure_columns_exist(table)?;
        Ok(table.columns.iter().map(|column| self.view(table, &column.name)).collect())
    }

    fn present(&self, table: &Table, row: Row) -> Result<Option<Row>, Failure> {
        if !self.rules.filter.as_ref().map_or(Ok(true), |filter| filter.admits_stored(table, &row))? {
            return Ok(None);
        }
        let hash_key = self.rules.columns.hash_key.as_ref();
        let masked =
            table.columns.iter().zip(row).map(|(it, value)| self.treatment(table, &it.name).apply(value, hash_key));
        masked.collect::<Result<_, _>>().map(Some)
    }
}
