//! Names made from a change's table and operation.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Op, Table};

/// Text with the placeholders `{source}`, `{database}`, `{schema}`, `{table}` and `{op}`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Template(Vec<Part>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Part {
    Text(String),
    SourceName,
    Database,
    Schema,
    Table,
    Op,
}

impl Template {
    /// `{schema}.{table}.{op}`.
    pub fn schema_table_op() -> Self {
        let dot = || Part::Text(".".to_owned());
        Self(vec![Part::Schema, dot(), Part::Table, dot(), Part::Op])
    }

    /// Fills in the placeholders. What they bring in is never read as a placeholder again.
    pub fn render(&self, table: &Table, op: Op) -> String {
        let parts = self.0.iter().map(|part| match part {
            Part::Text(text) => text.as_str(),
            Part::SourceName => &table.source_name,
            Part::Database => &table.id.database,
            Part::Schema => &table.id.schema,
            Part::Table => &table.id.name,
            Part::Op => op.as_str(),
        });
        parts.collect()
    }
}

impl TryFrom<String> for Template {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let mut parts = Vec::new();
        let mut rest = text.as_str();
        while let Some((before, opened)) = rest.split_once('{') {
            let (name, after) = opened.split_once('}').ok_or("a \"{\" is never closed")?;
            let placeholder = match name {
                "source" => Part::SourceName,
                "database" => Part::Database,
                "schema" => Part::Schema,
                "table" => Part::Table,
                "op" => Part::Op,
                _ => {
                    return Err(format!(
                        "{{{name}}} is no placeholder; use {{source}}, {{database}}, {{schema}}, {{table}} or {{op}}"
                    ));
                }
            };
            parts.extend([Part::Text(before.to_owned()), placeholder]);
            rest = after;
        }
        parts.push(Part::Text(rest.to_owned()));
        Ok(Self(parts))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::TableId;

    #[test]
    fn a_name_that_looks_like_a_placeholder_stays_text() {
        let id = TableId { database: "shop".into(), schema: "public".into(), name: "{op}".into() };
        let table = Table { source_name: "dbserver1".into(), id, ..Table::default() };
        let template = Template::try_from("{source}/{database}.{schema}.{table}.{op}!".to_owned()).unwrap();
        assert_eq!(template.render(&table, Op::Update), "dbserver1/shop.public.{op}.update!");
    }

    #[test]
    fn a_mistyped_placeholder_is_refused() {
        assert!(Template::try_from("{tabel}".to_owned()).unwrap_err().contains("{tabel} is no placeholder"));
        assert!(Template::try_from("{table".to_owned()).is_err());
    }
}
