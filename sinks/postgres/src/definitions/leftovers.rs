//! Constraints and partitions that the replica's tables have and the source's no longer do. They may refuse good rows.

use std::collections::BTreeSet;

use super::dump::Entry;
use super::{Note, NoteKind};
use crate::{Config, Mode};

/// `source_names` are those of all the source's constraints and indexes, wanted or not, in lower case.
pub fn notes(config: &Config, (wanted, existing): (&[Entry], &[Entry]), source_names: &BTreeSet<String>) -> Vec<Note> {
    let tables = BTreeSet::from_iter(
        wanted.iter().filter(|it| matches!(&*it.kind, "TABLE" | "DOMAIN")).filter_map(Entry::relation),
    );
    let partitions =
        BTreeSet::from_iter(existing.iter().filter(|it| it.kind == "TABLE ATTACH").filter_map(Entry::second_relation));
    let note = |own: &Entry| {
        let table = own.relation().filter(|table| tables.contains(table))?;
        let is_unknown = || {
            let is_named =
                own.own_name().is_some_and(|name| source_names.contains(&name.as_str().to_ascii_lowercase()));
            !is_named && !partitions.contains(&table) && !wanted.iter().any(|entry| entry.differs_only_in_name(own))
        };
        let statement = match &*own.kind {
            "TABLE ATTACH" if wanted.iter().all(|entry| entry.identity() != own.identity()) => {
                format!("ALTER TABLE {table} DETACH PARTITION {}", own.second_relation()?)
            }
            "CONSTRAINT" | "FK CONSTRAINT" | "CHECK CONSTRAINT" if is_unknown() => {
                format!(
                    "{} DROP CONSTRAINT {}",
                    own.sql().cut_at(&["ADD"]).0.to_string().replace(" ONLY ", " "),
                    own.own_name()?
                )
            }
            // A history's unique indexes are the sink's own, and any other index is harmless.
            "INDEX" if config.mode == Mode::Mirror && own.sql().find(&["UNIQUE"]).is_some() && is_unknown() => {
                format!("DROP INDEX {}.{}", table.schema, own.own_name()?)
            }
            _ => return None,
        };
        let text = format!("{} is not the source's; if it was dropped there, run: {statement};", own.label());
        Some(Note { kind: NoteKind::Differs, text })
    };
    existing.iter().filter_map(note).collect()
}
