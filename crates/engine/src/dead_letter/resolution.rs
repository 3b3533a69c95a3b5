//! The state topic's facts about letters: how each was resolved, and which belong to a topic that is gone.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::time::SystemTime;

use deltafan_core::Failure;
use serde::{Deserialize, Serialize};

use super::entry::Interner;
use super::latest_cause::{self, LatestCause};
use super::purge::PurgedLetter;
use super::{LetterEntry, LetterId, StateTopic};
use crate::ports::Records;

pub const RESOLVED: &str = "letter ";

/// Who resolves letters, and why.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attribution {
    pub by: String,
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Delivered,
    Superseded,
    /// The sink's own rules leave the record out.
    Filtered,
    Discarded,
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resolution {
    pub action: Action,
    #[serde(flatten)]
    pub attribution: Attribution,
    #[serde(with = "humantime_serde")]
    pub at: SystemTime,
    /// That of the latest copy that was seen. If the record fails again after a rewind, its letter is open again.
    #[serde(with = "humantime_serde")]
    pub failed_at: SystemTime,
}

impl Resolution {
    pub(super) fn covers(&self, entry: &LetterEntry) -> bool {
        self.failed_at >= entry.failed_at
    }
}

/// What some of a state topic's records say of letters.
#[derive(Default)]
pub struct LetterFacts {
    /// These three are by their letters' ids.
    resolutions: BTreeMap<String, Resolution>,
    causes: BTreeMap<String, LatestCause>,
    purged: BTreeMap<String, PurgedLetter>,
    remade: BTreeMap<String, TopicRecreated>,
}

impl LetterFacts {
    pub async fn among(mut records: Box<dyn Records>, pipeline: &str) -> Result<Self, Failure> {
        let (mut facts, remade, purged) = (Self::default(), remade_prefix(pipeline), PurgedLetter::prefix(pipeline));
        while let Some(record) = records.next().await? {
            StateTopic::collect(&record, RESOLVED, &mut facts.resolutions)?;
            StateTopic::collect(&record, latest_cause::PREFIX, &mut facts.causes)?;
            StateTopic::collect(&record, &remade, &mut facts.remade)?;
            StateTopic::collect(&record, &purged, &mut facts.purged)?;
        }
        Ok(facts)
    }

    /// Adds to entries what is known of them.
    pub fn annotate(&self, entries: &mut [LetterEntry]) {
        latest_cause::apply(&self.causes, entries);
        for entry in entries {
            let resolution = self.resolutions.get(&entry.id.to_string());
            entry.resolution = resolution.filter(|resolution| resolution.covers(entry)).cloned().map(Box::new);
            let remade = self.remade.get(&format!("{} {}", entry.sink, entry.origin.partition.topic));
            entry.of_former_topic = remade.is_some_and(|remade| remade.noticed_at > entry.failed_at);
        }
    }

    /// The letters that were purged, and are not among these.
    pub fn purged_besides(&self, present: &[LetterEntry]) -> Vec<LetterEntry> {
        let (present, mut names) = (HashSet::<_>::from_iter(present.iter().map(|entry| entry.id)), Interner::default());
        let ids = self.purged.iter().filter_map(|(id, letter)| Some((LetterId::parse(id)?, letter)));
        let gone = ids.filter(|(id, _)| !present.contains(id));
        let mut entries = Vec::from_iter(gone.map(|(id, letter)| letter.entry(id, &mut names)));
        self.annotate(&mut entries);
        entries
    }
}

/// A rewind has found that one of a sink's topics was deleted and made again.
#[derive(Serialize, Deserialize)]
struct TopicRecreated {
    #[serde(with = "humantime_serde")]
    noticed_at: SystemTime,
}

fn remade_prefix(pipeline: &str) -> String {
    format!("remade {pipeline} ")
}

/// Notes that the letters which a sink has written so far about these topics are about their former selves.
pub async fn note_remade(
    state_topic: &StateTopic,
    (pipeline, sink): (&str, &str),
    topics: impl IntoIterator<Item = &str>,
) -> Result<(), Failure> {
    let facts =
        topics.into_iter().map(|topic| (format!("{sink} {topic}"), TopicRecreated { noticed_at: SystemTime::now() }));
    state_topic.write(&remade_prefix(pipeline), &facts.collect()).await
}

/// Returns once the resolutions are durable. The state topic must exist.
pub async fn resolve(
    state_topic: &StateTopic,
    letters: &[(&LetterEntry, Action)],
    attribution: &Attribution,
) -> Result<(), Failure> {
    let mut facts = BTreeMap::new();
    for &(entry, action) in letters {
        let (attribution, at) = (attribution.clone(), SystemTime::now());
        facts.insert(entry.id.to_string(), Resolution { action, attribution, at, failed_at: entry.failed_at });
    }
    state_topic.append(RESOLVED, &facts).await
}

/// Opens resolved letters again, by making their resolutions older than any failure.
pub async fn revoke(state_topic: &StateTopic, letters: impl Iterator<Item = &LetterEntry>) -> Result<(), Failure> {
    let revoked = letters.filter_map(|entry| {
        let resolution = entry.resolution.as_deref()?.clone();
        Some((entry.id.to_string(), Resolution { failed_at: SystemTime::UNIX_EPOCH, ..resolution }))
    });
    state_topic.write(RESOLVED, &revoked.collect()).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_opens_whole() {
        let stored = concat!(
            r#"{"action":"discarded","by":"ada","reason":"test data","#,
            r#""at":"2026-01-02T04:00:00Z","failed_at":"2026-01-02T03:04:05.678000000Z"}"#
        );
        let resolution: Resolution = serde_json::from_str(stored).unwrap();
        assert_eq!(resolution.action.to_string(), "discarded");
        assert_eq!(serde_json::to_string(&resolution).unwrap(), stored);
    }
}
