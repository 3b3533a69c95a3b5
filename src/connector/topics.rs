//! The topics to which a connector writes changes.

use super::{Definition, Source};
use crate::config::List;
use crate::debezium::topic_name;
use crate::pattern::Patterns;

/// Beyond so many, a list would swamp the file, and a wildcard serves better.
const MOST_NAMES: usize = 50;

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

/// Names and wildcards for `source.topics`. `written` are the topics that Connect has seen the connector use.
pub fn topics(definition: &Definition, written: &[String]) -> (Vec<String>, Coverage) {
    let delimiter = definition.get("topic.delimiter").unwrap_or(".");
    let prefix = definition.get("topic.prefix");
    let start = topic_name(&format!("{}{delimiter}", prefix.unwrap_or("dbserver1")));
    let everything = vec![format!("{start}*")];

    let transactions = format!("{start}{}", definition.get("topic.transaction").unwrap_or("transaction"));
    let heartbeats = definition.get("topic.heartbeat.prefix").unwrap_or("__debezium-heartbeat");
    let has_changes =
        |name: &&String| **name != transactions && Some(name.as_str()) != prefix && !name.starts_with(heartbeats);
    let mut written: Vec<_> = written.iter().filter(has_changes).cloned().collect();
    written.sort();

    if let Some(cause) = obscured_by(definition) {
        return if written.is_empty() {
            (everything, Coverage::Guess(cause))
        } else {
            (written, Coverage::SoFar(cause))
        };
    }
    let listed = included(definition).filter(|_| delimiter == ".");
    let listed = listed.map(|tables| tables.iter().map(|table| format!("{start}{table}")).collect::<Vec<_>>());
    // Debezium's lists ignore letter case, and topics' names do not.
    let misses_none = |names: &Vec<String>| {
        let patterns = Patterns::from(List(names.clone()));
        written.iter().all(|topic| patterns.matches(topic))
    };
    (listed.filter(misses_none).unwrap_or(everything), Coverage::Whole)
}

/// The setting that keeps the topics' names from being worked out.
fn obscured_by(definition: &Definition) -> Option<String> {
    const STRATEGY: &str = "topic.naming.strategy";
    let router = definition.transforms().find(|transform| transform.routes());
    let is_usual = |class: &str| class == "io.debezium.schema.SchemaTopicNamingStrategy";
    let hidden = ["transforms", "topic.delimiter", STRATEGY].into_iter().find(|key| definition.hides(key));
    let setting = hidden
        .or(definition.get("topic.prefix").is_none().then_some("topic.prefix"))
        .or(definition.get(STRATEGY).filter(|class| !is_usual(class)).map(|_| STRATEGY));
    router.map(|router| format!("transforms.{}", router.name)).or(setting.map(str::to_owned))
}

/// The tables as wildcards, from the narrowest include list that can be written so.
fn included(definition: &Definition) -> Option<Vec<String>> {
    let schemas = match definition.source()? {
        Source::Postgres => "schema.include.list",
        Source::MySql => "database.include.list",
        _ => return None,
    };
    let read = |key, suffix: &str| {
        let lists: Vec<_> = definition.list(key).map(wildcards).collect::<Option<_>>()?;
        let names: Vec<_> = lists.concat().into_iter().map(|name| name + suffix).collect();
        (1..=MOST_NAMES).contains(&names.len()).then_some(names)
    };
    read("table.include.list", "").or_else(|| read(schemas, ".*"))
}

/// What a regular expression matches, if it has no more than names, `.*` and groups of alternatives.
fn wildcards(expression: &str) -> Option<Vec<String>> {
    let mut rest = expression.trim_start_matches('^').trim_end_matches('$');
    let mut names = vec![String::new()];
    while !rest.is_empty() {
        let (endings, after) = match rest.strip_prefix('(') {
            Some(group) => {
                let (group, after) = group.trim_start_matches("?:").split_once(')')?;
                (group.split('|').map(wildcard).collect::<Option<Vec<_>>>()?, after)
            }
            None => {
                let (plain, after) = rest.split_at(rest.find('(').unwrap_or(rest.len()));
                (vec![wildcard(plain)?], after)
            }
        };
        names = names.iter().flat_map(|name| endings.iter().map(move |ending| format!("{name}{ending}"))).collect();
        if names.len() > MOST_NAMES {
            return None;
        }
        rest = after;
    }
    Some(names)
}

/// A bare dot is taken for the dot that nearly everybody means by it.
fn wildcard(expression: &str) -> Option<String> {
    let literal = |piece: &str| {
        let piece = piece.replace(r"\.", ".");
        piece.chars().all(|c| c.is_alphanumeric() || "._- ".contains(c)).then(|| topic_name(&piece))
    };
    let pieces: Option<Vec<_>> = expression.replace(".+", ".*").split(".*").map(literal).collect();
    Some(pieces?.join("*"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn derive(settings: &str, written: &[&str]) -> (String, Coverage) {
        let definition = Definition::of(&format!("connector.class=PostgresConnector topic.prefix=db {settings}"));
        let (names, coverage) = topics(&definition, &written.iter().map(|&name| name.into()).collect::<Vec<_>>());
        (names.join(" "), coverage)
    }

    #[test]
    fn include_lists_become_wildcards_where_they_can() {
        for (settings, expected) in [
            ("", "db.*"),
            ("topic.prefix= database.server.name=old table.whitelist=s.t", "old.s.t"),
            (r"table.include.list=public.a,^public\.b_.*$,audit\..+", "db.public.a db.public.b_* db.audit.*"),
            (r"table.include.list=(a|b)\.(?:x|y)", "db.a.x db.a.y db.b.x db.b.y"),
            ("table.include.list=public.größe", "db.public.gr__e"),
            (r"table.include.list=public.a,public.t\d+", "db.*"),
            ("table.include.list=public.(a|b)? schema.include.list=public", "db.public.*"),
            ("table.include.list=public.(a", "db.*"),
            ("connector.class=MySqlConnector database.include.list=shop", "db.shop.*"),
            ("connector.class=SqlServerConnector table.include.list=dbo.a", "db.*"),
            ("topic.delimiter=_ table.include.list=public.a", "db_*"),
        ] {
            assert_eq!(derive(settings, &[]), (expected.into(), Coverage::Whole), "{settings}");
        }
    }

    #[test]
    fn a_list_that_misses_a_written_topic_is_not_used() {
        let list = "table.include.list=public.orders";
        assert_eq!(derive(list, &["db.public.Orders"]).0, "db.*");
        assert_eq!(derive(list, &["db", "db.transaction", "__debezium-heartbeat.db"]).0, "db.public.orders");
    }

    #[test]
    fn renamed_topics_are_known_only_once_they_are_written() {
        let router = "transforms=r transforms.r.type=org.apache.kafka.connect.transforms.RegexRouter";
        assert_eq!(derive(router, &["b", "a"]), ("a b".into(), Coverage::SoFar("transforms.r".into())));
        assert_eq!(derive(router, &[]), ("db.*".into(), Coverage::Guess("transforms.r".into())));
        assert_eq!(derive("topic.prefix=${env:P}", &["p.s.t"]).1, Coverage::SoFar("topic.prefix".into()));
    }
}
