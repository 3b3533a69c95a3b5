//! Which letters an operator means.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::RangeInclusive;
use std::time::SystemTime;

use deltafan_core::{Failure, Origin};
use serde::{Deserialize, Serialize};

use super::{DeadLetterQueue, LetterEntry, LetterId};
use crate::pattern::Patterns;

/// A letter must meet every condition that is given, and one item of each list.
#[derive(Clone, Debug, Default)]
pub struct LetterFilter {
    /// Ids, or beginnings that only one id has. A letter named here is meant even if it is resolved.
    pub ids: Vec<String>,
    pub sinks: Vec<String>,
    /// A record that cannot be decoded has no table.
    pub tables: Patterns,
    pub codes: Vec<String>,
    /// From this time of failure on.
    pub since: Option<SystemTime>,
    /// Before this time of failure.
    pub until: Option<SystemTime>,
    /// Only those that were stored by then. A time would not do, as a letter is stamped before it is stored.
    pub through: Option<LetterOffsets>,
    /// Whether resolved letters are meant too.
    pub resolved: bool,
}

/// A place in the dead-letter topics: the last offset of each partition.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LetterOffsets(BTreeMap<String, i64>);

impl LetterOffsets {
    /// The least that is past all of these letters.
    pub fn after<'e>(entries: impl IntoIterator<Item = &'e LetterEntry>) -> Self {
        let mut last = BTreeMap::new();
        for Origin { partition, offset } in entries.into_iter().map(|entry| &entry.stored) {
            last.entry(partition).and_modify(|at: &mut i64| *at = offset.0.max(*at)).or_insert(offset.0);
        }
        Self(last.into_iter().map(|(partition, offset)| (partition.to_string(), offset)).collect())
    }

    fn is_past(&self, entry: &LetterEntry) -> bool {
        self.0.get(&entry.stored.partition.to_string()).is_some_and(|last| entry.stored.offset.0 <= *last)
    }
}

impl DeadLetterQueue<'_> {
    /// The letters that a filter means, oldest first.
    pub fn select(&self, filter: &LetterFilter) -> Result<Vec<&LetterEntry>, Failure> {
        filter.apply(&self.entries)
    }

    /// A mistyped sink must not pass for one without letters. One that has letters may have left the configuration.
    pub fn first_unknown<'n>(&self, sinks: &'n [String]) -> Option<&'n String> {
        let has_letters = |name: &str| self.entries.iter().any(|entry| *entry.sink == *name);
        sinks.iter().find(|name| self.pipeline.sink(name).is_none() && !has_letters(name))
    }
}

impl LetterFilter {
    fn apply<'e>(&self, entries: &'e [LetterEntry]) -> Result<Vec<&'e LetterEntry>, Failure> {
        let named = self.named(entries)?;
        let is_meant = |entry: &&LetterEntry| {
            if named.is_empty() { self.resolved || entry.is_open() } else { named.contains(&entry.id) }
        };
        Ok(entries.iter().filter(is_meant).filter(|entry| self.matches(entry)).collect())
    }

    fn named(&self, entries: &[LetterEntry]) -> Result<HashSet<LetterId>, Failure> {
        if self.ids.is_empty() {
            return Ok(HashSet::new());
        }
        let all: BTreeSet<_> = entries.iter().map(|entry| entry.id).collect();
        self.ids.iter().map(|given| complete(given, |ids| all.range(ids).copied())).collect()
    }

    /// Whether it meets the conditions, whatever its id and its resolution.
    pub fn matches(&self, entry: &LetterEntry) -> bool {
        let allows = |names: &[String], name: &str| names.is_empty() || names.iter().any(|other| other == name);
        allows(&self.sinks, &entry.sink)
            && allows(&self.codes, &entry.code)
            && (self.tables.is_empty()
                || entry.change_summary.as_ref().is_some_and(|change| self.tables.matches(&change.table)))
            && self.since.is_none_or(|since| entry.failed_at >= since)
            && self.until.is_none_or(|until| entry.failed_at < until)
            && self.through.as_ref().is_none_or(|offsets| offsets.is_past(entry))
    }
}

/// The one id that begins with the given digits. `within` lists the ids in a range.
pub(super) fn complete<Ids: Iterator<Item = LetterId>>(
    given: &str,
    within: impl FnOnce(RangeInclusive<LetterId>) -> Ids,
) -> Result<LetterId, Failure> {
    let mut found = LetterId::beginning_with(given).map(within).into_iter().flatten();
    match (found.next(), found.next()) {
        (Some(id), None) => Ok(id),
        (Some(one), Some(other)) => {
            Err(Failure::rejected("ambiguous_id", format!("both {one} and {other} begin with {given:?}"))
                .with_fix("give more of the id"))
        }
        (None, _) => Err(Failure::rejected("no_such_letter", format!("no dead letter has the id {given:?}"))
            .with_fix("`deltafan dead-letters list` shows the ids; a purged letter is gone")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_may_be_shortened_while_it_stays_unique() {
        let entries: Vec<_> = (0..200).map(|offset| LetterEntry::example(0, offset, None)).collect();
        let find = |id: &str| {
            let found = LetterFilter { ids: vec![id.into()], ..LetterFilter::default() }.apply(&entries);
            found.map(|found| found.iter().map(|entry| entry.id).collect::<Vec<_>>()).map_err(|failure| failure.code)
        };
        for entry in &entries {
            let id = entry.id.to_string();
            assert_eq!(find(&id), Ok(vec![entry.id]));
            assert_eq!(find(&id[..8].to_uppercase()), Ok(vec![entry.id]));
            assert_eq!(find(&id[..1]), Err("ambiguous_id"));
        }
        for id in ["", "x", "+", "é", "00000000000000000"] {
            assert_eq!(find(id), Err("no_such_letter"));
        }
    }

    #[test]
    fn a_bookmark_leaves_out_what_was_stored_later_whenever_it_failed() {
        let [later, elsewhere, seen] =
            [(0, 8), (1, 0), (0, 7)].map(|(number, at)| LetterEntry::example(number, at, None));
        let filter = LetterFilter { through: Some(LetterOffsets::after([&seen])), ..LetterFilter::default() };
        assert_eq!([&seen, &later, &elsewhere].map(|entry| filter.matches(entry)), [true, false, false]);
    }

    #[test]
    fn the_period_includes_its_start_but_not_its_end() {
        let entry = LetterEntry::example(0, 0, None);
        assert!(LetterFilter { since: Some(entry.failed_at), ..LetterFilter::default() }.matches(&entry));
        assert!(!LetterFilter { until: Some(entry.failed_at), ..LetterFilter::default() }.matches(&entry));
    }
}
