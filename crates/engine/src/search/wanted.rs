//! Which changes a search is for.

use std::str::FromStr;

use deltafan_core::shaping::{ColumnPath, column_of};
use deltafan_core::{Change, ColumnView, Table, TableId};
use deltafan_debezium::Redaction;

#[derive(Clone, Debug)]
pub enum Wanted {
    Everything,
    /// Those of a table that meet every condition. The table's database does not count.
    Rows(TableId, Vec<Condition>),
    /// The one with this id.
    Message(String),
}

/// `COLUMN=VALUE`, with the value as a message writes it. It is about the new row, or a delete's old one.
#[derive(Clone, Debug)]
pub struct Condition {
    pub column: String,
    pub value: String,
    path: ColumnPath,
}

impl FromStr for Condition {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text.split_once('=').filter(|(column, _)| !column.is_empty());
        let (column, value) = parts.ok_or("write it as COLUMN=VALUE, such as id=85")?;
        Ok(Self { column: column.into(), value: value.into(), path: ColumnPath::of_row(column) })
    }
}

impl Condition {
    pub(super) fn text_in(&self, change: &Change) -> Option<String> {
        self.path.get(change).map(String::from)
    }
}

/// Reads `schema.table`.
pub fn parse_table(text: &str) -> Result<TableId, &'static str> {
    match text.trim().split_once('.') {
        Some((schema, name)) if !schema.is_empty() && !name.is_empty() => {
            Ok(TableId { schema: schema.into(), name: name.into(), ..TableId::default() })
        }
        _ => Err("write it as schema.table, such as public.orders"),
    }
}

impl Wanted {
    /// A table with conditions, or a message's id without any.
    pub fn of(subject: &str, conditions: Vec<Condition>) -> Result<Self, String> {
        match (parse_table(subject), conditions.is_empty()) {
            (Ok(table), false) => Ok(Self::Rows(table, conditions)),
            (Ok(_), true) => Err(format!("name the row too, as in: {subject} id=85")),
            (Err(_), true) if !subject.is_empty() && !subject.contains('=') => Ok(Self::Message(subject.into())),
            (Err(_), _) => Err("name a table and a row, as in: public.orders id=85; or give a message's id".into()),
        }
    }

    /// Whether it asks for a value of a column that a sink's rules hide.
    pub fn names_hidden_column(&self, table: &Table, rules: &dyn Redaction) -> bool {
        let mut columns = self.columns_in(table).filter_map(|index| table.columns.get(index));
        columns.any(|column| !matches!(rules.view(table, &column.name), ColumnView::Plain))
    }

    pub fn names_only_key_of(&self, table: &Table) -> bool {
        self.columns_in(table).all(|index| table.key.contains(&index))
    }

    fn columns_in(&self, table: &Table) -> impl Iterator<Item = usize> {
        let conditions = if let Self::Rows(_, conditions) = self { &conditions[..] } else { &[] };
        conditions.iter().filter_map(|condition| Some(column_of(table, &condition.column)?.0))
    }

    pub fn table(&self) -> Option<&TableId> {
        if let Self::Rows(table, _) = self { Some(table) } else { None }
    }

    pub(super) fn is_table_of(&self, change: &Change) -> bool {
        let is_it =
            |wanted: &TableId| change.table.names().any(|id| (&id.schema, &id.name) == (&wanted.schema, &wanted.name));
        self.table().is_none_or(is_it)
    }

    pub(super) fn matches(&self, change: &Change) -> bool {
        match self {
            Self::Everything => true,
            Self::Rows(_, conditions) => {
                self.is_table_of(change)
                    && conditions.iter().all(|it| it.path.get(change).is_some_and(|text| text == it.value))
            }
            Self::Message(id) => change.message_id().eq_ignore_ascii_case(id),
        }
    }
}
