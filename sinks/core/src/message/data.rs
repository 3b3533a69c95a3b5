//! The `data` of a change's message, and of a transaction's.

use serde::Serialize;
use serde_json::value::RawValue;

use super::Bigints;
use super::cells::{Cells, Text};
use crate::{Change, Position, Row};

pub fn data_of<'a>(change: &'a Change, bigints: Bigints) -> impl Serialize + 'a {
    let table = &change.table;
    let row = |values: &'a Row| Cells { columns: table.columns.iter(), values, bigints };
    let key_columns = table.key.iter().filter_map(|&index| table.columns.get(index));
    ChangeData {
        op: change.op.as_str(),
        source: SourceFields {
            name: &table.source_name,
            database: &table.id.database,
            schema: &table.id.schema,
            table: &table.id.name,
            transaction_id: change.source.transaction_id.as_deref(),
            position: change.source.position.as_ref().map(Text),
        },
        key: (!change.key.is_empty()).then_some(Cells { columns: key_columns, values: &change.key, bigints }),
        before: change.before.as_ref().map(row),
        after: change.after.as_ref().map(row),
        unchanged: change.unchanged().map(|column| column.name.as_str()).collect(),
    }
}

#[derive(Serialize)]
struct ChangeData<'a, Key, Row> {
    op: &'static str,
    source: SourceFields<'a>,
    key: Option<Key>,
    before: Option<Row>,
    after: Option<Row>,
    unchanged: Vec<&'a str>,
}

#[derive(Serialize)]
struct SourceFields<'a> {
    name: &'a str,
    database: &'a str,
    schema: &'a str,
    table: &'a str,
    transaction_id: Option<&'a str>,
    position: Option<Text<&'a Position>>,
}

#[derive(Serialize)]
pub struct TransactionData<'a> {
    pub transaction_id: &'a str,
    pub part: u32,
    pub last: bool,
    pub changes: Vec<&'a RawValue>,
}
