//! Rows that `ExtractNewRecordState` has taken out of their envelopes.
//!
//! What else is known of the change is in fields or headers that the transformation adds.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use compact_str::ToCompactString;
use deltafan_core::{Op, Position, Record, Source, Timestamp};
use tracing::warn;

use super::envelope::{Event, operation};
use super::table_name::{NameHints, ResolvedName, TableNames};
use crate::database::Database;
use crate::error::DecodeError;
use crate::json::datum::{Datum, Fields};
use crate::wire::frame::Frame;
use crate::{OLD_KEY_HEADER, RUN_ID_HEADER, Settings};

const DELETED: &str = "__deleted";
/// What `add.fields` can name, besides the same with `source_` or `transaction_` before them.
const ADDABLE: [&str; 28] = [
    "op",
    "ts_ms",
    "ts_us",
    "ts_ns",
    "version",
    "connector",
    "name",
    "snapshot",
    "db",
    "sequence",
    "schema",
    "table",
    "txId",
    "lsn",
    "xmin",
    "origin",
    "origin_lsn",
    "server_id",
    "gtid",
    "file",
    "pos",
    "row",
    "thread",
    "query",
    "change_lsn",
    "commit_lsn",
    "event_serial_no",
    "scn",
];

/// Those of them that a table might well have as a column.
const AMBIGUOUS: [&str; 7] = ["__version", "__name", "__origin", "__row", "__pos", "__file", "__sequence"];

/// The fields that the connector's own settings add, by their name in a row: what each stands for, such as `op`.
pub fn added_fields(connector: &BTreeMap<String, String>) -> HashMap<String, String> {
    let mut added = HashMap::new();
    for (key, list) in
        connector.iter().filter(|(key, _)| key.starts_with("transforms.") && key.ends_with(".add.fields"))
    {
        let prefix = connector.get(&format!("{key}.prefix")).map_or("__", String::as_str);
        for item in list.split(',').map(str::trim) {
            let meaning = item.split(':').next().unwrap_or(item).replace('.', "_");
            let name = item.split_once(':').map_or(meaning.as_str(), |(_, name)| name);
            added.insert(format!("{prefix}{name}"), meaning);
        }
    }
    added
}

pub struct Flattened {
    settings: Settings,
    pub names: TableNames,
    /// Each topic with a field, or with nothing for the topic as a whole.
    warned: HashSet<(Arc<str>, String)>,
}

impl Flattened {
    pub fn new(settings: &Settings) -> Self {
        Self { settings: settings.clone(), names: TableNames::new(settings), warned: HashSet::new() }
    }

    /// What a field stands for, unless it is a column. A column's own name may begin with two underscores too.
    pub fn meaning<'a>(&'a self, field: &'a str) -> Option<&'a str> {
        const OF_TRANSACTION: [&str; 3] =
            ["transaction_id", "transaction_total_order", "transaction_data_collection_order"];
        let configured = &self.settings.added_fields;
        let is_addable = |name: &str| {
            ADDABLE.contains(&name.strip_prefix("source_").unwrap_or(name)) || OF_TRANSACTION.contains(&name)
        };
        let by_name =
            field.strip_prefix("__").filter(|name| field == DELETED || (configured.is_empty() && is_addable(name)));
        configured.get(field).map(String::as_str).or(by_name)
    }

    /// Warns once of each thing about a topic's rows that has to be guessed and may cost data.
    pub fn warn_once(&mut self, record: &Record, row: Option<&Fields<'_>>, has_key: bool) {
        let topic = &record.origin.partition.topic;
        let names = || row.iter().flat_map(|row| &row.0).map(|(name, _)| &**name);
        let is_silent =
            !has_key && !names().any(|name| self.meaning(name) == Some("op")) && header(record, "op").is_none();
        if is_silent && self.warned.insert((topic.clone(), String::new())) {
            warn!(
                "the rows of {topic} have no key and no __op, so each counts as an insert, and an update doubles its row"
            );
        }
        for name in names().filter(|name| self.settings.added_fields.is_empty() && AMBIGUOUS.contains(name)) {
            if self.warned.insert((topic.clone(), name.into())) {
                warn!(
                    "{name} in {topic} is taken for an added field and left out; if it is a column, give the transformation's add.fields under [source.connector]"
                );
            }
        }
    }

    /// Whether an object is plausibly a table's row. Taking any JSON for one would deliver what is plain garbage.
    pub fn is_row(&self, record: &Record, value: &Fields<'_>, key: Option<&Fields<'_>>) -> bool {
        match key {
            // The connector may leave a key's column out of its rows.
            Some(key) => {
                let mut names = key.0.iter().map(|(name, _)| name);
                let is_added = |name: &str| name.starts_with("__dbz__") || name == self.settings.router_field();
                names.clone().all(|name| value.find(name).is_some() || is_added(name))
                    || (record.headers.get(RUN_ID_HEADER).is_some() && names.any(|name| value.find(name).is_some()))
            }
            None => {
                record.headers.get(RUN_ID_HEADER).is_some()
                    || value.0.iter().any(|(name, _)| self.meaning(name).is_some())
            }
        }
    }

    /// `ExtractNewDocumentState` calls a document's `_id` `id` in the key.
    pub fn is_document(&self, value: &Fields<'_>, key: Option<&Fields<'_>>) -> bool {
        let has_id = |key: &Fields<'_>| key.0.len() == 1 && key.find("id").is_some();
        self.settings.class.as_deref().is_some_and(|class| class.contains("MongoDb"))
            || (key.is_some_and(has_id) && value.find("id").is_none() && value.find("_id").is_some())
    }

    /// `row` is `None` for a tombstone. It also says whether the operation is a guess.
    pub fn event<'a>(
        &self,
        record: &'a Record,
        table: &'a ResolvedName,
        row: Option<Fields<'a>>,
        has_key: bool,
    ) -> Result<(Event<'a>, bool), DecodeError> {
        let is_tombstone = row.is_none();
        let (added, columns): (Vec<_>, Vec<_>) =
            row.unwrap_or_default().0.into_iter().partition(|(name, _)| self.meaning(name).is_some());
        let field = |meaning: &str| {
            let in_row =
                added.iter().find(|(name, _)| self.meaning(name) == Some(meaning)).map(|(_, value)| value.clone());
            in_row.filter(|value| !value.is_null()).or_else(|| header(record, meaning))
        };
        let of_source = |name: &str| field(&format!("source_{name}")).or_else(|| field(name));

        let op = match field("op") {
            _ if is_tombstone => Op::Delete,
            _ if field("deleted").is_some_and(|flag| is_true(&flag)) => Op::Delete,
            Some(op) => op.text().and_then(operation).map_err(|error| error.within("__op"))?,
            None if record.headers.get(OLD_KEY_HEADER).is_some() => Op::Insert,
            // An update is the one that holds whether the row is new or not. Without a key there are only inserts.
            None if has_key => Op::Update,
            None => Op::Insert,
        };
        let guessed = op != Op::Delete && field("op").is_none();
        let millis = of_source("ts_ms").and_then(|millis| millis.int().ok()).or(record.timestamp).unwrap_or(0);
        let lsn = of_source("lsn").and_then(|lsn| lsn.int().ok());
        let source = Source {
            committed_at: Timestamp::from_unix_micros(i64::saturating_mul(millis, 1_000)),
            transaction_id: of_source("txId").and_then(|id| id.int::<i64>().ok()).map(|id| id.to_compact_string()),
            position: lsn.map(|lsn| match op {
                Op::Snapshot => Position::WalSnapshot { lsn },
                _ => Position::Wal { lsn, previous_commit: None },
            }),
        };
        let row = (!is_tombstone).then_some(Fields(columns));
        let (before, after) = match op {
            Op::Delete => (row, None),
            Op::Truncate => (None, None),
            _ => (None, row),
        };
        let in_row = of_source("connector").and_then(|name| name.text().ok().map(Database::named));
        let database = in_row.or(self.settings.class.as_deref().map(Database::named)).unwrap_or(Database::Postgres);
        let (names, alias) = (table.names(), table.alias.as_ref());
        Ok((Event { op, names, alias, source, database, before, after }, guessed))
    }

    /// The table of a row, or of a tombstone.
    pub fn table_name(
        &mut self,
        record: &Record,
        key: Option<&Frame<'_>>,
        value: Option<&Frame<'_>>,
    ) -> Result<Arc<ResolvedName>, DecodeError> {
        let added = ["db", "schema", "table"].map(|name| {
            let is_it = |meaning: &str| meaning.strip_prefix("source_").unwrap_or(meaning) == name;
            let mut members = value.iter().flat_map(|value| &value.payload.0);
            let in_row = members.find(|(field, value)| !value.is_null() && self.meaning(field).is_some_and(is_it));
            in_row.and_then(|(_, value)| value.text().ok()).or_else(|| header_text(record, is_it))
        });
        let hints = NameHints {
            schema_name: key.and_then(Frame::schema_name).or(value.and_then(Frame::schema_name)),
            physical_table: key.and_then(|key| key.payload.get(self.settings.router_field()).text().ok()),
            added,
        };
        self.names.get(&record.origin.partition.topic, hints)
    }
}

/// Whether the row is the delete itself.
pub fn says_deleted(row: &Fields<'_>) -> bool {
    is_true(row.get(DELETED))
}

/// Debezium writes a string, which a `Cast` transformation may have made a boolean.
fn is_true(flag: &Datum<'_>) -> bool {
    matches!(flag, Datum::Bool(true)) || matches!(flag, Datum::Text(text) if text == "true")
}

/// `add.headers` writes numbers and strings alike as bare text.
fn header<'a>(record: &'a Record, meaning: &str) -> Option<Datum<'a>> {
    let text = header_text(record, |name| name == meaning)?;
    Some(Datum::parse(text).unwrap_or(Datum::Text(text.into())))
}

fn header_text(record: &Record, is_wanted: impl Fn(&str) -> bool) -> Option<&str> {
    let is_named =
        |name: &[u8]| name.strip_prefix(b"__").and_then(|name| str::from_utf8(name).ok()).is_some_and(&is_wanted);
    str::from_utf8(record.headers.iter().find(|(name, _)| is_named(name))?.1?).ok()
}
