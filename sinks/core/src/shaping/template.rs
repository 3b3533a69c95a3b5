//! Text with placeholders for a message's names and values.

use std::borrow::Cow;
use std::fmt;

use schemars::JsonSchema;
use serde::Deserialize;

use super::column::ColumnPath;
use crate::{Failure, Message, Table};

/// Text with the placeholders `{source}`, `{database}`, `{schema}`, `{table}`, `{op}`, `{type}`, `{id}`, `{key.COLUMN}`
/// and `{row.COLUMN}`.
#[derive(Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Template(Vec<Part>);

#[derive(Clone, PartialEq, Eq)]
enum Part {
    Text(String),
    Name(Name),
    Op,
    Type,
    Id,
    Column(ColumnPath),
}

/// The names of a table.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Name {
    Source,
    Database,
    Schema,
    Table,
}

/// A piece of a filled-in template. Whoever joins the pieces escapes them as their place needs.
pub enum Piece<'a> {
    /// The template's own text.
    Text(&'a str),
    /// The name of a table, an operation or a type.
    Name(Cow<'a, str>),
    /// An id, or a column's value.
    Value(Cow<'a, str>),
}

impl Piece<'_> {
    /// Its text, unescaped.
    pub fn as_str(&self) -> &str {
        match self {
            Self::Text(text) => text,
            Self::Name(text) | Self::Value(text) => text,
        }
    }
}

impl Name {
    fn of(self, table: &Table) -> &str {
        match self {
            Self::Source => &table.source_name,
            Self::Database => &table.id.database,
            Self::Schema => &table.id.schema,
            Self::Table => &table.id.name,
        }
    }
}

impl Template {
    /// `{type}`.
    pub fn of_type() -> Self {
        Self(vec![Part::Type])
    }

    /// Fills in the placeholders. What they bring in is never read as a placeholder again. A failure names `setting`.
    pub fn pieces<'a>(
        &'a self,
        setting: &'a str,
        message: &'a Message,
    ) -> impl Iterator<Item = Result<Piece<'a>, Failure>> {
        self.0.iter().map(move |part| {
            Ok(match part {
                Part::Text(text) => Piece::Text(text),
                Part::Name(name) => Piece::Name(name.of(&message.change.table).into()),
                Part::Op => Piece::Name(message.op_name().into()),
                Part::Type => Piece::Name(message.type_name()),
                Part::Id => Piece::Value(message.id.as_str().into()),
                Part::Column(path) => Piece::Value(path.text(setting, &message.change)?),
            })
        })
    }

    /// The text for a table, which is whole if the template [needs only a table](Self::needs_only_a_table).
    pub fn for_table(&self, table: &Table) -> String {
        self.0.iter().filter_map(|part| part.for_table(table)).collect()
    }

    /// Whether it is the same for all changes of a table.
    pub fn needs_only_a_table(&self) -> bool {
        self.0.iter().all(|part| matches!(part, Part::Text(_) | Part::Name(_)))
    }

    /// Whether it has a placeholder for something that differs among a transaction's changes.
    pub fn needs_one_change(&self) -> bool {
        self.0.iter().any(|part| matches!(part, Part::Name(Name::Schema | Name::Table) | Part::Column(_)))
    }

    /// Whether a row's values end up in it.
    pub fn has_columns(&self) -> bool {
        self.0.iter().any(|part| matches!(part, Part::Column(_)))
    }

    /// Whether it has no placeholder.
    pub fn is_constant(&self) -> bool {
        self.texts().count() == self.0.len()
    }

    /// Its own text, between the placeholders.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|part| if let Part::Text(text) = part { Some(text.as_str()) } else { None })
    }

    /// Its placeholders as they were written, for a message.
    pub fn placeholders(&self) -> String {
        let written = self.0.iter().filter_map(|part| match part {
            Part::Column(path) => Some(format!("{{{path}}}")),
            _ => SIMPLE.iter().find(|(_, other)| other == part).map(|(name, _)| format!("{{{name}}}")),
        });
        Vec::from_iter(written).join(", ")
    }
}

const SIMPLE: [(&str, Part); 7] = [
    ("source", Part::Name(Name::Source)),
    ("database", Part::Name(Name::Database)),
    ("schema", Part::Name(Name::Schema)),
    ("table", Part::Name(Name::Table)),
    ("op", Part::Op),
    ("type", Part::Type),
    ("id", Part::Id),
];

impl Part {
    fn named(name: &str) -> Result<Self, String> {
        let simple = SIMPLE.into_iter().find_map(|(other, part)| (other == name).then_some(part));
        simple.or_else(|| ColumnPath::parse(name).map(Self::Column)).ok_or_else(|| {
            let simple = SIMPLE.map(|(name, _)| format!("{{{name}}}")).join(", ");
            format!("{{{name}}} is no placeholder; use {simple}, {{key.COLUMN}} or {{row.COLUMN}}")
        })
    }

    fn for_table<'a>(&'a self, table: &'a Table) -> Option<&'a str> {
        match self {
            Self::Text(text) => Some(text),
            Self::Name(name) => Some(name.of(table)),
            _ => None,
        }
    }
}

impl TryFrom<String> for Template {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let mut parts = Vec::new();
        let mut rest = text.as_str();
        while let Some((before, opened)) = rest.split_once('{') {
            let (name, after) = opened.split_once('}').ok_or("a \"{\" is never closed")?;
            parts.extend([Part::Text(before.to_owned()), Part::named(name)?]);
            rest = after;
        }
        parts.push(Part::Text(rest.to_owned()));
        parts.retain(|part| !matches!(part, Part::Text(text) if text.is_empty()));
        Ok(Self(parts))
    }
}

/// A `${…}` may have put a secret into its text.
impl fmt::Debug for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Template({})", self.placeholders())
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
        let template = Template::try_from("{source}/{database}.{schema}.{table}!".to_owned()).unwrap();
        assert_eq!(template.for_table(&table), "dbserver1/shop.public.{op}!");
    }

    #[test]
    fn a_mistyped_placeholder_is_refused() {
        for name in ["{tabel}", "{after.id}", "{row}", "{row.}", "{}"] {
            assert!(Template::try_from(name.to_owned()).unwrap_err().contains(&format!("{name} is no placeholder")));
        }
        assert!(Template::try_from("{table".to_owned()).is_err());
    }
}
