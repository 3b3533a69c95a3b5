//! The keys that say what a sink sees.

use std::collections::BTreeMap;

use deltafan_core::{List, Op, Secret};
use deltafan_engine::pattern::{Pattern, Patterns};
use deltafan_engine::selection::{ColumnRule, ColumnRules, Filter, HashKey, Mask, Rules};
use schemars::JsonSchema;
use serde::Deserialize;

use super::error::{Key, Problem, one_of};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RuleKeys {
    /// The only tables that the sink gets, as `schema.table`, with `*` as a wildcard.
    tables: Option<Patterns>,
    /// Tables that the sink does not get.
    exclude_tables: Patterns,
    /// The only operations that the sink gets: `insert`, `update`, `delete`, `snapshot` or `truncate`.
    #[schemars(extend("items" = { "type": "string", "enum": Op::ALL.map(Op::as_str) }))]
    operations: Option<List>,
    /// An update passes only if it changed one of these columns.
    changed: Option<List>,
    /// A CEL expression that a change has to satisfy.
    filter: Option<String>,
    /// By table, the columns to leave out or to mask.
    columns: BTreeMap<String, ColumnRule>,
    /// The secret of the mask `hash`, of at least 16 bytes.
    hash_key: Option<Secret>,
}

impl RuleKeys {
    /// `key` is the sink's.
    pub fn validate(self, is_replica: bool, key: &Key) -> Result<Rules, Problem> {
        let operations = non_empty(self.operations, &key.child("operations"))?;
        let operation = |name: &String| {
            let unknown = || key.child("operations").problem(one_of(name, &Op::ALL.map(Op::as_str)));
            Op::ALL.into_iter().find(|op| op.as_str().eq_ignore_ascii_case(name)).ok_or_else(unknown)
        };
        let compile = |source: String| Filter::compile(&source).map_err(|why| key.child("filter").problem(why));
        let rules = self.columns.into_iter().map(|(pattern, rule)| {
            let key = key.child("columns").child(&pattern);
            let tables = Patterns::from(List(pattern.split(',').map(|name| name.trim().into()).collect()));
            tables.iter().try_for_each(|pattern| check_tables(pattern, self.tables.as_ref(), &key))?;
            check_rule(&rule, &key).map(|()| (tables, rule))
        });
        let rules: Vec<_> = rules.collect::<Result<_, _>>()?;
        let hashes = rules.iter().any(|(_, rule)| rule.mask.values().any(|mask| *mask == Mask::Hash));
        let hash_key = self.hash_key.as_ref().and_then(HashKey::new);
        if hashes && hash_key.is_none() {
            return Err(key.child("hash_key").problem(format!(
                "the mask \"hash\" needs a secret of at least {} bytes here, such as one from `openssl rand -hex 32`",
                HashKey::MIN_BYTES
            )));
        }
        Ok(Rules {
            tables: self.tables,
            exclude_tables: self.exclude_tables,
            operations: operations.map(|names| names.iter().map(operation).collect()).transpose()?,
            changed: non_empty(self.changed, &key.child("changed"))?,
            filter: self.filter.map(compile).transpose()?,
            columns: ColumnRules { rules, hash_key },
            is_replica,
        })
    }
}

fn non_empty(list: Option<List>, key: &Key) -> Result<Option<Vec<String>>, Problem> {
    match list {
        Some(List(names)) if names.is_empty() => Err(key.problem("it is empty; name at least one, or remove the key")),
        list => Ok(list.map(|list| list.0)),
    }
}

/// A rule that can match no table hides nothing.
fn check_tables(pattern: &Pattern, read: Option<&Patterns>, key: &Key) -> Result<(), Problem> {
    if !pattern.as_str().contains(['.', '*']) {
        return Err(key.problem("write the table as \"schema.table\", in quotes"));
    }
    let may_match = |table: &Pattern| match (table.literal(), pattern.literal()) {
        (Some(name), _) => pattern.matches(name),
        (None, name) => name.is_none_or(|name| table.matches(name)),
    };
    if read.is_some_and(|tables| !tables.iter().any(may_match)) {
        return Err(key.problem("this matches none of the sink's tables; correct it, or remove the rule"));
    }
    Ok(())
}

fn check_rule(rule: &ColumnRule, key: &Key) -> Result<(), Problem> {
    match (non_empty(rule.include.clone(), &key.child("include"))?, rule.exclude.0.is_empty()) {
        (Some(_), false) => Err(key.child("exclude").problem("give either include or exclude")),
        (None, true) if rule.mask.is_empty() => {
            Err(key.problem("this rule hides nothing; give include, exclude or mask"))
        }
        _ => Ok(()),
    }
}
