//! The source's tables that are to be copied, and what the sink's rules hide of them.

use std::collections::{BTreeMap, BTreeSet};

use deltafan_core::{Column, ColumnView, Failure, Table, TableId};

use super::dump::{Entry, ObjectId};
use super::{Note, NoteKind, Request};
use crate::names::{Ident, TableName, join};
use crate::schema::catalog::Target;
use crate::schema::target_types::target_type;
use crate::verify::Comparison;

pub struct CopiedTable {
    pub oid: i64,
    pub source: Target,
    /// Its name in the replica.
    pub target: TableName,
    /// The columns whose values the sink does not get as they are.
    pub hidden: BTreeMap<Ident, ColumnView>,
    /// The sequences that it owns, which have to be in its schema.
    pub sequences: Vec<Ident>,
    /// Whether it is copied as a part of another.
    pub is_partition: bool,
}

impl Comparison<'_> {
    /// The request's tables with their partitions, by their names at the source.
    pub(super) async fn copied_tables(
        &self,
        request: &Request<'_>,
        notes: &mut Vec<Note>,
    ) -> Result<BTreeMap<TableName, CopiedTable>, Failure> {
        let (mut copied, mut targets) = (BTreeMap::new(), BTreeSet::new());
        for stored in self.source_tables().await? {
            let of_request = |id: &TableId| request.tables.iter().find(|table| table.id == *id);
            let Some(ruled) = stored.ancestors.iter().rev().chain([&stored.id]).find_map(of_request) else { continue };
            let name = TableName::existing(stored.id.schema.clone(), stored.id.name.clone());
            let Some(source) = self.source().read(async |tx| Target::describe(tx, &name).await).await? else {
                continue;
            };
            let target =
                TableName::for_source(&Table { id: stored.id.clone(), ..ruled.clone() }, &self.replica.config)?;
            if !targets.insert(target.clone()) {
                let text =
                    format!("table {}: another table is written to {} too, and defines it", stored.id, target.plain());
                let kind = if self.replica.config.merge_tables { NoteKind::LeftOut } else { NoteKind::Failed };
                notes.push(Note { kind, text });
                continue;
            }
            let about = sqlx::query(
                "SELECT to_regclass($1)::oid::bigint, ARRAY(
                    SELECT relname::text FROM pg_depend JOIN pg_class ON (classid, objid) = (pg_class.tableoid, pg_class.oid)
                    WHERE refobjid = to_regclass($1) AND relkind = 'S')",
            );
            let (oid, sequences): (_, Vec<_>) = self.source().fetch_one(about.bind(name.to_string())).await?;
            let (sequences, is_partition) =
                (sequences.into_iter().map(Ident::existing).collect(), ruled.id != stored.id);
            let hidden = self.hidden_columns(request, ruled, &source).await?;
            copied.insert(name, CopiedTable { oid, source, target, hidden, sequences, is_partition });
        }
        Ok(copied)
    }

    /// A generated column is hidden with the columns that it is computed from.
    async fn hidden_columns(
        &self,
        request: &Request<'_>,
        ruled: &Table,
        source: &Target,
    ) -> Result<BTreeMap<Ident, ColumnView>, Failure> {
        let columns = source.columns.iter().map(|column| Column::new(column.name.as_str(), target_type(column).kind));
        let views = request.rules.views(&Table { columns: columns.collect(), ..ruled.clone() })?;
        let views = source.columns.iter().map(|column| column.name.clone()).zip(views);
        let mut hidden: BTreeMap<_, _> = views.filter(|(_, view)| *view != ColumnView::Plain).collect();
        // Before PostgreSQL 15 the column itself has the dependencies, and from then on its expression.
        let computed = sqlx::query(
            "SELECT own.attname::text FROM pg_attribute AS own
             JOIN pg_attrdef ON (adrelid, adnum) = (own.attrelid, own.attnum)
             JOIN pg_depend ON refobjid = adrelid AND (objid, objsubid) IN ((pg_attrdef.oid, 0), (adrelid, adnum))
             JOIN pg_attribute AS read ON (read.attrelid, read.attnum) = (refobjid, refobjsubid)
             WHERE own.attrelid = to_regclass($1) AND own.attgenerated <> '' AND read.attname = ANY ($2)",
        );
        let computed = computed.bind(source.name.to_string()).bind(Vec::from_iter(hidden.keys().map(Ident::as_str)));
        let computed: Vec<(String,)> = self.source().fetch(computed).await?;
        hidden.extend(computed.into_iter().map(|(name,)| (Ident::existing(name), ColumnView::Absent)));
        Ok(hidden)
    }

    /// The objects that the tables need. Foreign keys may refer to them only `with_foreign_keys`.
    pub(super) async fn needed_objects(
        &self,
        (tables, dump): (&BTreeMap<TableName, CopiedTable>, &[Entry]),
        with_foreign_keys: bool,
    ) -> Result<BTreeSet<ObjectId>, Failure> {
        let oids = Vec::from_iter(tables.values().map(|table| table.oid));
        let hidden = tables.values().flat_map(|table| table.hidden.keys().map(|name| (table.oid, name.as_str())));
        let (relations, names): (Vec<_>, Vec<_>) = hidden.unzip();
        let (referable, mut named) = (if with_foreign_keys { &oids[..] } else { &[] }, BTreeSet::new());
        loop {
            let (catalogs, ids): (Vec<i64>, Vec<i64>) = named.iter().copied().unzip();
            let query =
                sqlx::query(include_str!("needed.sql")).bind(&oids).bind(&relations).bind(&names).bind(referable);
            let needed = BTreeSet::from_iter(self.source().fetch(query.bind(catalogs).bind(ids)).await?);
            let known = named.len();
            named.extend(named_in_functions(dump, &needed));
            if named.len() == known {
                return Ok(needed);
            }
        }
    }
}

/// The server records nothing of what a function's body uses, so whatever has one of its words as a name may be needed.
fn named_in_functions(dump: &[Entry], needed: &BTreeSet<ObjectId>) -> Vec<ObjectId> {
    let functions = dump.iter().filter(|it| it.kind == "FUNCTION" && it.object.is_some_and(|id| needed.contains(&id)));
    let bodies = join(functions.filter_map(|function| function.sql().cut_at(&["AS"]).1), " ").to_lowercase();
    let words = BTreeSet::from_iter(bodies.split(|it: char| !it.is_alphanumeric() && it != '_'));
    let is_named = |entry: &&Entry| {
        matches!(&*entry.kind, "FUNCTION" | "SEQUENCE" | "TYPE" | "DOMAIN")
            && entry.sql().find(&["CREATE"]) == Some(0)
            && entry.relation().is_some_and(|name| words.contains(&*name.table.as_str().to_lowercase()))
    };
    dump.iter().filter(is_named).filter_map(|entry| entry.object).collect()
}
