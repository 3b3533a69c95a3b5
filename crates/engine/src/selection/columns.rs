//! Which columns a sink gets, and which of them masked.

use std::collections::BTreeMap;

use deltafan_core::shaping::column_of;
use deltafan_core::{Failure, Kind, List, Table, Value, is_same_column, outbox};
use schemars::JsonSchema;
use serde::Deserialize;

use super::members::MemberMask;
use super::{HashKey, Mask};
use crate::nearest;
use crate::pattern::{Pattern, Patterns};

/// One `[sinks.NAME.columns."TABLES"]`.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ColumnRule {
    /// The only columns that the sink gets.
    pub include: Option<List>,
    /// Columns that the sink does not get.
    pub exclude: List,
    /// By column, or by `"column.member"` in a JSON column, what stands in for its values.
    #[serde(deserialize_with = "super::mask_keys::dotted_masks")]
    pub mask: BTreeMap<String, Mask>,
    /// Tables that have the same columns but are not the rule's own under another name, with `*` as a wildcard.
    pub unrelated_tables: Patterns,
}

/// All of a sink's column rules.
#[derive(Clone, Debug, Default)]
pub struct ColumnRules {
    /// Each with the tables that it is for.
    pub rules: Vec<(Patterns, ColumnRule)>,
    pub hash_key: Option<HashKey>,
}

/// What a sink sees of one column.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Treatment {
    Keep,
    Mask(Mask),
    MaskMembers(Vec<MemberMask>),
    Drop,
}

impl Treatment {
    /// A column's value under its masks.
    pub(super) fn apply(&self, value: Value, hash_key: Option<&HashKey>) -> Result<Value, Failure> {
        match self {
            Self::Keep | Self::Drop => Ok(value),
            Self::Mask(mask) => mask.apply(value, hash_key),
            Self::MaskMembers(masks) => masks.iter().try_fold(value, |value, mask| mask.apply(value, hash_key)),
        }
    }
}

impl ColumnRule {
    pub(super) fn treatment(&self, column: &str) -> Treatment {
        // A record may have a column under its own name or an adjusted one, even within one table.
        let names_it = |list: &List| list.0.iter().any(|name| is_same_column(name, column));
        if names_it(&self.exclude) || self.include.as_ref().is_some_and(|include| !names_it(include)) {
            return Treatment::Drop;
        }
        let adjusted = || self.mask.iter().find_map(|(name, mask)| is_same_column(name, column).then_some(mask));
        self.mask.get(column).or_else(adjusted).map_or(Treatment::Keep, |mask| Treatment::Mask(*mask))
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &String> {
        self.listed().chain(self.mask.keys())
    }

    fn listed(&self) -> impl Iterator<Item = &String> {
        self.include.iter().chain([&self.exclude]).flat_map(|list| &list.0)
    }
}

impl ColumnRules {
    pub(super) fn dropping_all() -> Self {
        let rule = ColumnRule { include: Some(List::default()), ..ColumnRule::default() };
        Self { rules: vec![(List(vec!["*".into()]).into(), rule)], hash_key: None }
    }

    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    /// The names that the rules are for.
    pub(super) fn tables(&self) -> impl Iterator<Item = &Pattern> {
        self.rules.iter().flat_map(|(tables, _)| tables.iter())
    }

    /// Where several rules match a table, the sink sees only what all of them allow.
    pub(super) fn treatment(&self, table: &Table, column: &str) -> Treatment {
        let whole = self.of(table).fold(Treatment::Keep, |so_far, rule| match (so_far, rule.treatment(column)) {
            (Treatment::Drop, _) | (_, Treatment::Drop) => Treatment::Drop,
            (Treatment::Keep, other) | (other, Treatment::Keep) => other,
            (one, other) if one == other => one,
            _ => Treatment::Mask(Mask::Redact),
        });
        let members: Vec<_> =
            self.member_masks(table).filter(|it| table.index_of(&it.column) == table.index_of(column)).collect();
        if whole == Treatment::Keep && !members.is_empty() { Treatment::MaskMembers(members) } else { whole }
    }

    fn member_masks<'a>(&'a self, table: &'a Table) -> impl Iterator<Item = MemberMask> {
        self.of(table).flat_map(|rule| &rule.mask).filter_map(|(name, &mask)| {
            let (index, path) = column_of(table, name)?;
            Some(MemberMask { path: path?.into(), column: table.columns[index].name.clone(), mask })
        })
    }

    /// A name that is misspelt, or was renamed at the source, would let the real column through.
    pub(super) fn ensure_columns_exist(&self, table: &Table) -> Result<(), Failure> {
        let may_hold_json = |index: usize| matches!(table.columns[index].kind, Kind::Json | Kind::Text | Kind::Unknown);
        if let Some(mask) = self.member_masks(table).find(|it| !table.index_of(&it.column).is_some_and(may_hold_json)) {
            return Err(mask.mismatch());
        }
        if table.is_outbox && matches!(self.treatment(table, outbox::ID), Treatment::Mask(mask) if mask != Mask::Hash) {
            let message = format!("a mask makes the ids of {} alike, so a receiver would drop its events", table.id);
            return Err(rule_mismatch(message).with_fix("mask id with \"hash\", or exclude it"));
        }
        let missing = |rule: &'_ ColumnRule| {
            let listed = rule.listed().find(|name| table.index_of(name).is_none());
            listed.or_else(|| rule.mask.keys().find(|name| column_of(table, name).is_none())).cloned()
        };
        let Some(name) = &self.of(table).find_map(missing) else { return Ok(()) };
        let guess = nearest(name, table.columns.iter().map(|column| column.name.as_str()));
        let guess = guess.map(|column| format!(" (did you mean {column:?}?)")).unwrap_or_default();
        Err(rule_mismatch(format!("{} has no column {name:?}, which a column rule names", table.id))
            .with_fix(format!("correct the name under the sink's columns{guess}, or narrow the rule's tables")))
    }

    pub(super) fn of<'a>(&'a self, table: &'a Table) -> impl Iterator<Item = &'a ColumnRule> {
        self.rules.iter().filter(|(tables, _)| tables.iter().any(|it| matches_table(it, table))).map(|(_, rule)| rule)
    }
}

/// Whether the pattern matches either of the table's names.
pub(super) fn matches_table(pattern: &Pattern, table: &Table) -> bool {
    table.names().any(|name| pattern.matches(&name.to_string()))
}

/// The rules do not fit a table, and nothing of it may flow until they do.
pub(super) fn rule_mismatch(message: impl Into<String>) -> Failure {
    Failure::blocked("column_rule", message)
}
