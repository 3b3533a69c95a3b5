//! A Debezium connector's definition, and what follows from it.

mod agreement;
mod formats;
mod losses;
mod rest;
mod signals;
mod topics;

use std::collections::BTreeMap;

use deltafan_debezium::{KeyField, OutboxRouter};

pub use self::agreement::disagreements;
pub use self::formats::unreadable;
pub use self::losses::{flattened_truncates, losses, unresolved_keys};
pub use self::rest::Connect;
pub use self::signals::{SignalTopics, signal_settings};
pub use self::topics::Coverage;

/// Settings that Debezium has renamed, each under its old name and its new one.
const RENAMED: [(&str, &str); 5] = [
    ("database.server.name", "topic.prefix"),
    ("toasted.value.placeholder", "unavailable.value.placeholder"),
    ("database.whitelist", "database.include.list"),
    ("schema.whitelist", "schema.include.list"),
    ("table.whitelist", "table.include.list"),
];

/// The settings of an outbox event router that decoding reads.
const OUTBOX_KEYS: [&str; 5] =
    ["type", "predicate", "negate", "route.topic.replacement", "table.fields.additional.placement"];

/// Those of an `ExtractField$Key`, and of a `ByLogicalTableRouter`.
const KEY_FIELD_KEYS: [&str; 4] = ["type", "predicate", "negate", "field"];
const TABLE_ROUTER_KEYS: [&str; 2] = ["type", "key.field.name"];

/// A running connector.
pub struct Connector {
    pub name: String,
    pub definition: Definition,
    /// The topics that Connect has seen it write to.
    pub written: Vec<String>,
}

/// A connector's settings, or some of them. It has no `Debug`, as they include passwords.
#[derive(Clone, Default)]
pub struct Definition(BTreeMap<String, String>);

/// The kind of database that a connector reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DatabaseKind {
    Postgres,
    /// Or MariaDB.
    MySql,
    Oracle,
    MongoDb,
    Other,
}

/// One of a connector's transformations.
pub struct Transform<'a> {
    definition: &'a Definition,
    pub name: &'a str,
}

impl Definition {
    pub fn new(mut settings: BTreeMap<String, String>) -> Self {
        for (old, new) in RENAMED {
            if let Some(value) = settings.remove(old) {
                settings.entry(new.to_owned()).or_insert(value);
            }
        }
        Self(settings)
    }

    pub fn settings(&self) -> &BTreeMap<String, String> {
        &self.0
    }

    /// A setting's value, unless it is left out or hidden.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(|value| value.trim()).filter(|value| !value.is_empty() && !self.hides(key))
    }

    /// Whether the value is a reference that only the worker can resolve, such as `${file:…}`.
    pub fn hides(&self, key: &str) -> bool {
        self.0.get(key).is_some_and(|value| value.contains("${"))
    }

    /// Connect and Debezium take flags and modes in any letter case.
    pub fn is(&self, key: &str, value: &str) -> bool {
        self.get(key).is_some_and(|own| own.eq_ignore_ascii_case(value))
    }

    pub fn list(&self, key: &str) -> impl Iterator<Item = &str> + use<'_> {
        self.get(key).unwrap_or_default().split(',').map(str::trim).filter(|item| !item.is_empty())
    }

    /// `None` unless the class is one of Debezium's source connectors. Connect also takes a class without its package.
    pub fn database_kind(&self) -> Option<DatabaseKind> {
        let class = self.get("connector.class")?;
        let (package, name) = class.rsplit_once('.').unwrap_or(("", class));
        if !package.is_empty() && !package.starts_with("io.debezium.") {
            return None;
        }
        match name.trim_end_matches("Connector") {
            "Postgres" => Some(DatabaseKind::Postgres),
            "MySql" | "MariaDb" => Some(DatabaseKind::MySql),
            "Oracle" => Some(DatabaseKind::Oracle),
            "MongoDb" => Some(DatabaseKind::MongoDb),
            "SqlServer" | "Db2" => Some(DatabaseKind::Other),
            name => (!package.is_empty() && !name.ends_with("Sink")).then_some(DatabaseKind::Other),
        }
    }

    /// Those that are in use. In an excerpt, a transformation's type is enough to show that.
    pub fn transforms(&self) -> impl Iterator<Item = Transform<'_>> {
        let is_unlisted = self.database_kind().is_none() && !self.0.contains_key("transforms");
        let typed = self.0.keys().filter_map(|key| key.strip_prefix("transforms.")?.strip_suffix(".type"));
        let names = self.list("transforms").chain(typed.filter(move |_| is_unlisted));
        names.map(|name| Transform { definition: self, name })
    }

    pub fn outbox_router(&self) -> Option<OutboxRouter> {
        self.transforms().find(Transform::routes_outbox).map(|router| OutboxRouter::new(&self.0, router.name))
    }

    pub fn key_fields(&self) -> Vec<KeyField> {
        self.transforms().filter(Transform::reduces_key).filter_map(|it| KeyField::new(&self.0, it.name)).collect()
    }

    pub fn router_field(&self) -> Option<String> {
        self.transforms().filter(Transform::merges_tables).find_map(|it| it.get("key.field.name").map(String::from))
    }

    /// The settings that decoding, a backfill or [`losses`] reads. None of them is a secret.
    pub fn relevant(&self) -> impl Iterator<Item = (&str, &str)> {
        let of_transform = |transform: Transform<'_>| {
            let names: &[_] = match &transform {
                it if it.flattens() => &losses::TRANSFORM_KEYS,
                it if it.routes_outbox() => &OUTBOX_KEYS,
                it if it.reduces_key() => &KEY_FIELD_KEYS,
                it if it.merges_tables() => &TABLE_ROUTER_KEYS,
                _ => return Vec::new(),
            };
            let pattern = transform
                .get("predicate")
                .filter(|_| names.contains(&"predicate"))
                .map(|name| format!("predicates.{name}.pattern"));
            names.iter().map(|name| transform.key(name)).chain(pattern).chain(["transforms".into()]).collect()
        };
        let of_transforms: Vec<_> = self.transforms().flat_map(of_transform).collect();
        let is_read = move |key: &str| {
            agreement::keys().any(|known| known == key)
                || losses::KEYS.contains(&key)
                || signals::KEYS.contains(&key)
                || of_transforms.iter().any(|known| known == key)
        };
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str())).filter(move |(key, _)| is_read(key))
    }
}

impl Transform<'_> {
    pub fn key(&self, setting: &str) -> String {
        format!("transforms.{}.{setting}", self.name)
    }

    pub fn get(&self, setting: &str) -> Option<&str> {
        self.definition.get(&self.key(setting))
    }

    pub fn flattens(&self) -> bool {
        self.get("type").is_some_and(|class| class.ends_with("ExtractNewRecordState"))
    }

    pub fn routes_outbox(&self) -> bool {
        self.get("type").is_some_and(|class| class.ends_with("outbox.EventRouter"))
    }

    fn reduces_key(&self) -> bool {
        self.get("type").is_some_and(|class| class.ends_with("ExtractField$Key"))
    }

    fn merges_tables(&self) -> bool {
        self.get("type")
            .is_some_and(|class| class.ends_with("ByLogicalTableRouter") || class.ends_with("ToLogicalTopicRouter"))
    }

    /// Whether it is known to send records to other topics.
    pub fn routes(&self) -> bool {
        let is_router = |class: &str| ["Router", "Topic", "TimescaleDb"].iter().any(|word| class.contains(word));
        self.get("type").is_some_and(is_router) || self.get("route.by.field").is_some()
    }
}

#[cfg(test)]
impl Definition {
    /// From `key=value` pairs with spaces between them. A later one overrides an earlier one, and `key=` removes it.
    pub fn of(pairs: &str) -> Self {
        let pairs = pairs.split_whitespace().map(|pair| pair.split_once('=').unwrap());
        let mut settings: BTreeMap<String, String> = pairs.map(|(key, value)| (key.into(), value.into())).collect();
        settings.retain(|_, value| !value.is_empty());
        Self::new(settings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_debeziums_source_connectors_have_a_database_kind() {
        for (class, source) in [
            ("io.debezium.connector.postgresql.PostgresConnector", Some(DatabaseKind::Postgres)),
            ("MariaDbConnector", Some(DatabaseKind::MySql)),
            ("io.debezium.connector.vitess.VitessConnector", Some(DatabaseKind::Other)),
            ("io.debezium.connector.jdbc.JdbcSinkConnector", None),
            ("com.example.PostgresConnector", None),
            ("FileStreamSource", None),
        ] {
            assert_eq!(Definition::of(&format!("connector.class={class}")).database_kind(), source, "{class}");
        }
    }
}
