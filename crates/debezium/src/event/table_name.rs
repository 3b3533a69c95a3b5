//! Which table a flattened row belongs to.
//!
//! The topic names it. A router can rename topics and merge them, though, so what the record itself says is kept as
//! the table's alias. Only an added `table` field, which is there for this purpose, outranks the topic.

use std::sync::Arc;

use deltafan_core::{TableId, unescape_field};
use foldhash::{HashMap, HashSet};

use super::source_block::Names;
use crate::Settings;
use crate::database::Database;
use crate::error::DecodeError;

/// The most names that are remembered. Past it the cache starts afresh, which costs only time.
const MAX_CACHED: usize = 20_000;

/// What a record says of its table.
#[derive(Clone, Copy, Default)]
pub struct NameHints<'a> {
    /// The name of its key's or its value's schema, which is made from the first topic.
    pub schema_name: Option<&'a str>,
    pub physical_table: Option<&'a str>,
    /// The added fields `db`, `schema` and `table`.
    pub added: [Option<&'a str>; 3],
}

#[derive(Clone, Debug, PartialEq)]
pub struct ResolvedName {
    source_name: String,
    pub id: TableId,
    pub alias: Option<TableId>,
}

impl ResolvedName {
    pub fn names(&self) -> Names<'_> {
        let TableId { database, schema, name } = &self.id;
        Names { source_name: &self.source_name, database, schema, table: name }
    }
}

pub struct TableNames {
    settings: Settings,
    known: HashMap<Vec<u8>, Arc<ResolvedName>>,
    /// Reused, so that finding a known name allocates nothing.
    cache_key: Vec<u8>,
    /// The topics in which an added field has named another table.
    named_by_field: HashSet<String>,
}

/// The parts of a topic's name, as far as it has them.
#[derive(Default)]
struct Parts<'a> {
    source_name: &'a str,
    database: Option<&'a str>,
    schema: Option<&'a str>,
    table: &'a str,
}

impl TableNames {
    pub fn new(settings: &Settings) -> Self {
        Self {
            settings: settings.clone(),
            known: HashMap::default(),
            cache_key: Vec::new(),
            named_by_field: HashSet::default(),
        }
    }

    pub fn get(&mut self, topic: &str, hints: NameHints<'_>) -> Result<Arc<ResolvedName>, DecodeError> {
        self.cache_key.clear();
        for hint in [Some(topic), hints.schema_name, hints.physical_table].into_iter().chain(hints.added) {
            self.cache_key.extend_from_slice(hint.unwrap_or_default().as_bytes());
            self.cache_key.push(0xff); // No UTF-8 text holds this byte.
        }
        if let Some(name) = self.known.get(&self.cache_key) {
            return Ok(name.clone());
        }
        let name = Arc::new(self.resolve(topic, hints)?);
        if self.known.len() >= MAX_CACHED {
            self.known.clear();
        }
        self.known.insert(self.cache_key.clone(), name.clone());
        Ok(name)
    }

    /// Whether an added field has named another table than this topic's.
    pub fn has_table_field(&self, topic: &str) -> bool {
        self.named_by_field.contains(topic)
    }

    pub fn expect_table_field(&mut self, topic: &str) {
        if !self.has_table_field(topic) {
            self.named_by_field.insert(topic.to_owned());
            self.known.clear();
        }
    }

    fn resolve(&mut self, topic: &str, hints: NameHints<'_>) -> Result<ResolvedName, DecodeError> {
        let in_topic = self.parts(topic);
        let (source_name, by_topic) = (in_topic.source_name.to_owned(), self.id(&in_topic));
        let from_schema = hints.schema_name.and_then(|name| name.strip_suffix(".Key").or(name.strip_suffix(".Value")));
        let first_topic = hints.physical_table.or(from_schema).filter(|first| !is_alike(first, topic));
        let first = first_topic.map(|first| self.parts(first));

        // A tombstone has no fields, and has to follow the rows before it.
        let has_table_field = self.named_by_field.contains(topic)
            || self.settings.added_fields.values().any(|field| matches!(&**field, "table" | "source_table"));
        let [database, schema, table] = hints.added;
        let table = table.or(first.as_ref().filter(|_| has_table_field).map(|first| first.table));
        match table.filter(|_| hints.physical_table.is_none()) {
            Some(table) if !is_alike(table, in_topic.table) => {
                let added = Parts { database, schema: schema.or(database).or(in_topic.schema), ..Parts::default() };
                let id = self.id(&Parts { table, ..first.unwrap_or(added) });
                self.expect_table_field(topic);
                return Ok(ResolvedName { source_name, id, alias: Some(by_topic) });
            }
            None if hints.physical_table.is_none() && self.named_by_field.contains(topic) => {
                return Err(DecodeError::new("its topic holds other tables' rows, and it does not say whose it is")
                    .with_fix(
                        "set the transformation's delete.tombstone.handling.mode=rewrite, or add.headers=table",
                    ));
            }
            _ => {}
        }
        let alias = match first {
            Some(first) => {
                let database = crate::topic_name(&[first.source_name, first.database.unwrap_or_default()].join("_"));
                Some(TableId { database: database.replace(['-', '.'], "_"), ..self.id(&first) })
            }
            // Up to 0.1, the database was not read from a topic's name, and replicas know their tables without it.
            _ if in_topic.database.is_some() => Some(self.id(&Parts { database: None, ..in_topic })),
            _ => schema.or(database).map(|schema| TableId {
                database: database.unwrap_or(&by_topic.database).into(),
                schema: schema.into(),
                name: by_topic.name.clone(),
            }),
        };
        Ok(ResolvedName { source_name, alias: alias.filter(|alias| *alias != by_topic), id: by_topic })
    }

    fn id(&self, parts: &Parts<'_>) -> TableId {
        let schema = parts.schema.unwrap_or("public");
        let database = self.settings.database.as_deref().or(parts.database).unwrap_or(schema);
        TableId { database: database.into(), schema: schema.into(), name: parts.table.into() }
    }

    /// Debezium's topics are named `<topic.prefix>.<schema>.<table>`, and SQL Server's have the database after the
    /// prefix.
    fn parts<'a>(&self, topic: &'a str) -> Parts<'a> {
        let (prefix, delimiter) = (self.settings.topic_prefix.as_deref(), self.settings.delimiter());
        let after_prefix = prefix.and_then(|prefix| topic.strip_prefix(prefix)?.strip_prefix(delimiter));
        let is_sql_server = self.settings.class.as_deref().map(Database::named) == Some(Database::SqlServer)
            && self.settings.database.is_none();
        // A dot is likeliest in the prefix, and any other delimiter in the table's name.
        let most = 2 + usize::from(after_prefix.is_none()) + usize::from(is_sql_server);
        let rest = after_prefix.unwrap_or(topic);
        let mut parts: Vec<_> = match delimiter {
            "." => rest.rsplitn(most.max(3), '.').collect(),
            _ => rest.splitn(most, delimiter).collect::<Vec<_>>().into_iter().rev().collect(),
        };
        let source_name = match after_prefix {
            Some(rest) => &topic[..topic.len() - rest.len() - delimiter.len()],
            None if parts.len() > 2 => parts.pop().unwrap_or_default(),
            None => "",
        };
        let part = |index: usize| parts.get(index).copied();
        Parts { source_name, database: part(2), schema: part(1), table: part(0).unwrap_or(topic) }
    }
}

/// Whether two names differ only in what Kafka or Avro does not allow in theirs.
fn is_alike(one: &str, other: &str) -> bool {
    let letters = |name: &str| unescape_field(name).replace(|letter: char| !letter.is_ascii_alphanumeric(), "");
    one == other || (letters(one) == letters(other) && one.matches('.').count() == other.matches('.').count())
}

#[cfg(test)]
mod tests;
