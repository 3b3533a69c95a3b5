//! The topics to which a connector writes changes.
//!
//! Its include lists are not used to narrow them. They ignore letter case and are edited later, so a pipeline that
//! mirrored them would miss a table in silence.

use deltafan_core::Finding;
use deltafan_debezium::topic_name;
use deltafan_engine::pattern::Patterns;

use super::{Connector, Definition};

/// The settings that name a topic which holds no changes, though its records could pass for flattened rows.
const SIDE_TOPICS: [&str; 4] = [
    "schema.history.internal.kafka.topic",
    "database.history.kafka.topic",
    "signal.kafka.topic",
    "notification.sink.topic.name",
];
const MOST_NAMED: usize = 5;

/// How far the topics follow from the definition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Coverage {
    /// They are all that the connector can write changes to.
    Whole,
    /// The named setting renames topics, so they are those written so far.
    SoFar(String),
    /// The named setting renames or hides topics, and none has been written yet.
    Guess(String),
}

impl Connector {
    /// Names or a wildcard for `source.topics`.
    pub fn topics(&self) -> (Vec<String>, Coverage) {
        // A table's topic has two more parts, which leaves out most of the connector's other topics.
        let every_table = vec![format!("{}*{}*", self.start(), topic_name(self.delimiter()))];
        match (why_topics_are_unknown(&self.definition), self.change_topics()) {
            (None, _) => (every_table, Coverage::Whole),
            (Some(cause), written) if written.is_empty() => (every_table, Coverage::Guess(cause)),
            (Some(cause), written) => (written.into_iter().map(String::from).collect(), Coverage::SoFar(cause)),
        }
    }

    /// Warnings of changes that `subscribed` misses, and of other topics that it takes in.
    pub fn mismatches(&self, subscribed: &Patterns) -> Vec<Finding> {
        let mut missed = self.change_topics();
        missed.retain(|topic| !subscribed.matches(topic));
        let more = missed.split_off(missed.len().min(MOST_NAMED)).len();
        let more = if more > 0 { format!(" and {more} more") } else { String::new() };
        let missed = (!missed.is_empty()).then(|| {
            let message = format!("source.topics leaves out {}{more}, which the connector writes", missed.join(", "));
            Finding::warning(message, "add them, unless no sink is to get those tables")
        });
        let taken_in = |key| {
            let topic = self.definition.get(key).filter(|topic| subscribed.matches(topic))?;
            let message = format!("source.topics takes in {topic}, the connector's {key}, which holds no changes");
            Some(Finding::warning(message, "narrow source.topics"))
        };
        missed.into_iter().chain(SIDE_TOPICS.into_iter().filter_map(taken_in)).collect()
    }

    /// Those that it has written to so far, sorted.
    fn change_topics(&self) -> Vec<&str> {
        let get = |key| self.definition.get(key);
        let transactions = format!("{}{}", self.start(), get("topic.transaction").unwrap_or("transaction"));
        let others: Vec<_> = SIDE_TOPICS.into_iter().chain(["topic.prefix"]).filter_map(get).collect();
        let heartbeats = get("topic.heartbeat.prefix").unwrap_or("__debezium-heartbeat");
        let has_changes =
            |name: &&str| *name != transactions && !others.contains(name) && !name.starts_with(heartbeats);
        let mut topics: Vec<_> = self.written.iter().map(String::as_str).filter(has_changes).collect();
        topics.sort_unstable();
        topics
    }

    fn delimiter(&self) -> &str {
        self.definition.get("topic.delimiter").unwrap_or(".")
    }

    /// What its topics begin with.
    fn start(&self) -> String {
        topic_name(&format!("{}{}", self.definition.get("topic.prefix").unwrap_or("dbserver1"), self.delimiter()))
    }
}

/// The setting that keeps the topics' names from being worked out.
fn why_topics_are_unknown(definition: &Definition) -> Option<String> {
    const STRATEGY: &str = "topic.naming.strategy";
    let router = definition.transforms().find(|transform| transform.routes());
    let is_usual = |class: &str| class == "io.debezium.schema.SchemaTopicNamingStrategy";
    let hidden = ["transforms", "topic.delimiter", STRATEGY].into_iter().find(|key| definition.hides(key));
    let setting = hidden
        .or(definition.get("topic.prefix").is_none().then_some("topic.prefix"))
        .or(definition.get(STRATEGY).filter(|class| !is_usual(class)).map(|_| STRATEGY));
    router.map(|router| format!("transforms.{}", router.name)).or(setting.map(str::to_owned))
}

#[cfg(test)]
mod tests {
    use deltafan_core::List;

    use super::*;

    fn connector(settings: &str, written: &[&str]) -> Connector {
        let definition = Definition::of(&format!("connector.class=PostgresConnector topic.prefix=db {settings}"));
        Connector { name: "shop".into(), definition, written: written.iter().map(|&name| name.into()).collect() }
    }

    fn derive(settings: &str, written: &[&str]) -> (String, Coverage) {
        let (names, coverage) = connector(settings, written).topics();
        (names.join(" "), coverage)
    }

    #[test]
    fn every_table_is_covered_whatever_the_include_lists_say() {
        for (settings, expected) in [
            ("", "db.*.*"),
            ("table.include.list=public.lineitems", "db.*.*"),
            ("topic.prefix= database.server.name=old", "old.*.*"),
            ("topic.delimiter=_", "db_*_*"),
        ] {
            assert_eq!(derive(settings, &[]), (expected.into(), Coverage::Whole), "{settings}");
        }
    }

    #[test]
    fn renamed_topics_are_known_only_once_they_are_written() {
        let router = "transforms=r transforms.r.type=org.apache.kafka.connect.transforms.RegexRouter";
        let written = ["b", "a", "db", "db.transaction", "__debezium-heartbeat.db"];
        assert_eq!(derive(router, &written), ("a b".into(), Coverage::SoFar("transforms.r".into())));
        assert_eq!(derive(router, &[]), ("db.*.*".into(), Coverage::Guess("transforms.r".into())));
        assert_eq!(derive("topic.prefix=${env:P}", &["p.s.t"]).1, Coverage::SoFar("topic.prefix".into()));
    }

    #[test]
    fn a_missed_table_and_a_topic_without_changes_are_named() {
        let connector =
            connector("signal.kafka.topic=db.signals", &["db.public.Orders", "db.signals", "db.transaction"]);
        let warnings = |pattern: &str| {
            let findings = connector.mismatches(&List(vec![pattern.into()]).into());
            findings.into_iter().map(|finding| finding.message).collect::<Vec<_>>().join("\n")
        };
        assert_eq!(warnings("db.*.*"), "");
        assert_eq!(
            warnings("db.public.orders"),
            "source.topics leaves out db.public.Orders, which the connector writes"
        );
        assert!(warnings("db.*").starts_with("source.topics takes in db.signals, the connector's signal.kafka.topic"));
    }
}
