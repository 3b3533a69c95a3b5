//! Where a connector's transactions are, and which of their tables a sink reads.

use std::collections::BTreeSet;
use std::sync::Arc;

use deltafan_core::{Failure, Finding, Partition};
use deltafan_debezium::{OutboxRouter, Settings, topic_name};

use super::Alignment;
use crate::delivery::resend::digest;
use crate::pattern::{Pattern, Patterns};
use crate::ports::Topics;

pub const METADATA_FIX: &str = "set the connector's provide.transaction.metadata=true, with no transformation that \
    flattens the envelope; to pass the records that were written without it, run once with consistency = \"row\"";

const OUTBOX_FIX: &str = "under [source.connector], repeat the EventRouter's type, its predicate and that predicate's \
    pattern, which must have no lookaround; if all records are outbox events, remove consistency";

#[derive(Clone, Debug)]
pub struct TransactionTopics {
    /// The topic of the BEGIN and END records.
    pub boundaries: Arc<str>,
    /// What the tables' topics begin with, up to and with the delimiter.
    prefix: String,
    delimiter: String,
    subscribed: Patterns,
    outbox: Option<OutboxRouter>,
}

impl TransactionTopics {
    /// Without a `topic.prefix`, that is taken to be the first part of the first topic's name.
    pub fn new(connector: &Settings, subscribed: &Patterns) -> Option<Self> {
        let delimiter = connector.delimiter();
        let guess = || subscribed.iter().find_map(|pattern| Some(pattern.as_str().split_once(delimiter)?.0));
        let prefix = connector.topic_prefix.as_deref().or_else(guess).filter(|prefix| !prefix.contains('*'))?;
        let prefix = format!("{prefix}{delimiter}");
        Some(Self {
            boundaries: format!("{prefix}{}", connector.transaction_topic.as_deref().unwrap_or("transaction")).into(),
            prefix,
            delimiter: delimiter.into(),
            subscribed: subscribed.clone(),
            outbox: connector.outbox_router(),
        })
    }

    /// The partition whose holder reads all the others too. During the first snapshot there is no transaction topic.
    pub(crate) fn lead(&self, topics: &Topics) -> Result<Option<Partition>, Failure> {
        if self.outbox.as_ref().is_some_and(|router| router.routes().is_none()) {
            let message = "transactions count the rows of outbox tables, and it is not known which tables those are";
            return Err(Failure::blocked("transaction_topic", message).with_fix(OUTBOX_FIX));
        }
        match topics.0.get(&self.boundaries).map(|topic| topic.partitions) {
            None => Ok(topics.0.keys().next().map(|first| Partition::new(first.clone(), 0))),
            Some(1) => Ok(Some(Partition::new(self.boundaries.clone(), 0))),
            Some(count) => Err(Failure::blocked(
                "transaction_topic",
                format!("{} has {count} partitions, so the order of the commits is unknown", self.boundaries),
            )
            .with_fix("make it again with one partition, which a topic.creation group of the connector can set")),
        }
    }

    /// For a partition that is read from its very first record.
    pub(in crate::delivery) fn beginning(&self) -> Alignment {
        let names = Vec::from_iter(self.subscribed.iter().map(Pattern::as_str).collect::<BTreeSet<_>>());
        Alignment { from: 0, topics: digest(names.join(" ").as_bytes()), topic_state: None }
    }

    pub fn check(&self, connector: &Settings, topics: &Topics) -> Finding {
        let is_off = connector.provides_transactions.as_ref().is_some_and(|flag| !flag.eq_ignore_ascii_case("true"));
        let off = |message| Failure::blocked("no_transaction_metadata", message).with_fix(METADATA_FIX).into();
        match self.lead(topics) {
            Err(failure) => failure.into(),
            Ok(_) if is_off => off("the connector's transaction metadata is off".to_owned()),
            Ok(_) if topics.0.contains_key(&self.boundaries) => {
                Finding::ok(format!("the transaction topic {} has one partition", self.boundaries))
            }
            Ok(_) => off(format!(
                "there is no topic {}: the connector's transaction metadata is off, or it has sent no transaction yet",
                self.boundaries
            )),
        }
    }

    /// Says of a table whether its changes are to be waited for. The topic need not exist yet.
    pub(super) fn reads(&self, topics: &Topics) -> impl Fn(&str) -> bool + Clone + Send + 'static + use<> {
        // Where topics are renamed on the way, nothing tells which tables they hold.
        let is_outbox =
            |topic: &str| self.outbox.as_ref().is_some_and(|router| topic.starts_with(&router.topic_prefix));
        let is_renamed = |topic: &Arc<str>| {
            !topic.starts_with(&self.prefix) && !topic.starts_with("__debezium") && !is_outbox(topic)
        };
        let (all, this) = (topics.0.keys().any(is_renamed), self.clone());
        // An END counts an outbox table's rows, which come as events without their transaction.
        let routes = self.outbox.as_ref().and_then(OutboxRouter::routes);
        move |table| {
            let topic = this.topic_of(table);
            (all || this.subscribed.matches(&topic)) && !routes.as_ref().is_some_and(|routes| routes(&topic))
        }
    }

    fn topic_of(&self, table: &str) -> String {
        topic_name(&format!("{}{}", self.prefix, table.replacen('.', &self.delimiter, 1)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ports::Topic;

    fn reads(pattern: &str, topic: &str, table: &str) -> bool {
        let patterns = serde_json::from_value(pattern.into()).unwrap();
        let topics = Topics([(topic.into(), Topic { id: None, partitions: 1 })].into());
        let connector = Settings { topic_prefix: Some("db".into()), ..Settings::default() };
        TransactionTopics::new(&connector, &patterns).unwrap().reads(&topics)(table)
    }

    #[test]
    fn a_table_is_waited_for_when_its_topic_is_subscribed_to() {
        assert!(reads("db.public.*", "db.public.a", "public.not_yet_there"));
        assert!(!reads("db.public.*", "db.public.a", "audit.log"));
        assert!(reads("db.public.z__w_1", "db.public.z__w_1", "public.zółw 1"));
        assert!(reads("orders", "orders", "public.orders"));
    }

    fn with_router(settings: &[(&str, &str)]) -> TransactionTopics {
        let settings = settings.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        let connector = Settings { outbox: Some(OutboxRouter::new(&settings, "o")), ..Settings::default() };
        TransactionTopics::new(&connector, &serde_json::from_value("db.*".into()).unwrap()).unwrap()
    }

    #[test]
    fn an_outbox_table_is_not_waited_for_and_has_to_be_known() {
        let topics = Topics::default();
        let predicate = [("transforms.o.predicate", "p"), ("predicates.p.pattern", r"db\.public\.(outbox|events\d)")];
        let tables = ["public.outbox", "public.events2", "public.outbox_log"];
        assert_eq!(tables.map(with_router(&predicate).reads(&topics)), [false, false, true]);

        let negated = [predicate[0], predicate[1], ("transforms.o.negate", "true")];
        assert_eq!(tables.map(with_router(&negated).reads(&topics)), [true, true, false]);
        assert_eq!(with_router(&[]).lead(&topics).unwrap_err().fix.as_deref(), Some(OUTBOX_FIX));
    }
}
