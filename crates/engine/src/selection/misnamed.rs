//! Keeps a column rule's columns from passing under another table's name.
//!
//! A rule misses its table if it misspells the name, or if a router, a rename or a partition gives the rows another.
//! So a table that has a column which some other table's rule hides must first be shown to be a different table.

use std::sync::Arc;
use std::time::Duration;

use deltafan_core::{Failure, Table};

use super::columns::{matches_table, rule_mismatch};
use super::discovery::{KnownTables, TableDiscovery};
use super::{ColumnRule, ColumnRules, Treatment};
use crate::pattern::Pattern;

/// How long table discovery can verify tables. After that, the tables that it saw may have been altered or renamed.
const DISCOVERY_TTL: Duration = Duration::from_secs(5);

/// Whether the table needs no new table discovery to pass [`rule_out`].
pub fn is_verified(rules: &ColumnRules, table: &Table, discovery: &TableDiscovery) -> bool {
    let is_recent =
        |known_tables: &Arc<KnownTables>| known_tables.updated_at.is_some_and(|at| at.elapsed() < DISCOVERY_TTL);
    let known_tables = Some(discovery.known_tables()).filter(is_recent).unwrap_or_default();
    rule_out(rules, table, &known_tables).is_ok()
}

/// Blocks a table that may be that of a rule which does not match it.
pub fn rule_out(rules: &ColumnRules, table: &Table, known_tables: &KnownTables) -> Result<(), Failure> {
    for (patterns, rule) in &rules.rules {
        if patterns.iter().chain(rule.unrelated_tables.iter()).any(|pattern| matches_table(pattern, table)) {
            continue;
        }
        let Some(column) = exposed_column(rules, rule, table) else { continue };
        for pattern in patterns.iter() {
            if let Some(reason) = reason_to_match(pattern, rule, table, known_tables) {
                let id = &table.id;
                return Err(rule_mismatch(format!(
                    "{id} would show its column {column:?}, which the rule for {pattern} hides, and {reason}"
                ))
                .with_fix(format!(
                    "if the rule is meant for {id}, put that name in the rule's key under the sink's columns; if not, \
                     add unrelated_tables = [\"{id}\"] to the rule, or name the table in exclude_tables"
                )));
            }
        }
    }
    Ok(())
}

/// A column that `rule` would hide if it were for this table, and about which the table's own rules say nothing.
fn exposed_column<'a>(rules: &ColumnRules, rule: &ColumnRule, table: &'a Table) -> Option<&'a str> {
    let is_undecided = |column: &str| {
        rules.of(table).all(|own| own.include.is_none()) && rules.treatment(table, column) == Treatment::Keep
    };
    // An `include` hides nearly any column, so only a table that has what it lists can be meant.
    let may_be_meant = rule
        .include
        .as_ref()
        .is_some_and(|listed| is_most(listed.0.iter().filter(|name| has_column(table, name)).count(), listed.0.len()));
    let is_hidden = |column: &str| match rule.names().find(|name| name.eq_ignore_ascii_case(column)) {
        _ if rule.mask.keys().any(|name| is_member_of(name, column)) => true,
        Some(name) => rule.treatment(name) != Treatment::Keep,
        None => may_be_meant,
    };
    table.columns.iter().map(|column| column.name.as_str()).find(|column| is_hidden(column) && is_undecided(column))
}

/// Why `table` may be one that `pattern` is meant for.
fn reason_to_match(pattern: &Pattern, rule: &ColumnRule, table: &Table, known_tables: &KnownTables) -> Option<String> {
    let known: Vec<_> = known_tables.tables.iter().filter(|known| matches_table(pattern, known)).collect();
    let may_be_routed = !known_tables.named_by_records.contains(&table.id);
    if known.is_empty() {
        // Whoever made the topic expects the table. A partition's name nearly always holds its root's.
        let is_other = |name: &str| {
            let own_name = name.rsplit('.').next().unwrap_or(name).to_lowercase();
            known_tables.has_unused_topic(name) && !may_be_routed && !table.id.name.to_lowercase().contains(&own_name)
        };
        return (!pattern.literal().is_some_and(is_other)).then(|| "no table in the topics matches that rule".into());
    }
    if let Some(similar) = known.iter().find(|known| is_alike(known, table)) {
        return Some(format!("it looks like {} under another name", similar.id));
    }
    // The tables that a wildcard has matched say nothing of those that it has missed.
    let may_be_missed =
        pattern.literal().is_none() && may_be_routed && rule.names().all(|name| has_column(table, name));
    may_be_missed.then(|| "only its topic names it, which a router may have renamed".into())
}

/// A table may have gained or lost a few columns along with its name.
fn is_alike(known: &Table, table: &Table) -> bool {
    let shared = known.columns.iter().filter(|column| has_column(table, &column.name)).count();
    // A record may have lost the name that the rule matches, and kept the other.
    let has_lost_a_name = table.alias.is_none() && known.names().any(|name| *name == table.id);
    has_lost_a_name || is_most(shared, (known.columns.len() + table.columns.len()).saturating_sub(shared))
}

fn has_column(table: &Table, name: &str) -> bool {
    table.columns.iter().any(|column| column.name.eq_ignore_ascii_case(name) || is_member_of(name, &column.name))
}

fn is_member_of(name: &str, column: &str) -> bool {
    name.split_at_checked(column.len())
        .is_some_and(|(start, rest)| start.eq_ignore_ascii_case(column) && rest.starts_with('.'))
}

/// Three quarters or more.
fn is_most(part: usize, whole: usize) -> bool {
    4 * part >= 3 * whole
}
