//! The statements that write a reduction.

use std::collections::BTreeMap;

use deltafan_core::{Change, Failure};

use super::edit::{missing_delete, missing_row};
use super::reduce::{NetChange, Reduction};
use super::row_arrays::{Columns, RowArrays, identical_key, names, same_key};
use super::{copy, key_overlap};
use crate::code;
use crate::connection::{Order, Transaction};
use crate::metadata::moved_rows::{self, KeptValues};
use crate::names::{Ident, join};
use crate::render::{Cell, Cells};
use crate::replica::Replica;
use crate::schema::mapping::Mapping;

/// Its last statements may be [deferred](Transaction::defer).
pub async fn write(tx: &mut Transaction<'_>, replica: &Replica, reduction: &Reduction<'_>) -> Result<(), Failure> {
    let mapping = reduction.mapping;
    key_overlap::ensure_same_spelling(tx, reduction).await?;
    let added: Vec<Vec<_>> = reduction.nets.iter().filter_map(|net| Some(net.added?.iter().collect())).collect();
    key_overlap::ensure_no_other_row(tx, mapping, &added.iter().map(Vec::as_slice).collect::<Vec<_>>()).await?;
    key_overlap::warn_of_taken_keys(tx, replica, reduction).await?;
    let (mut moved_out, mut deleted, mut deleted_as_spelled) = (Vec::new(), Vec::new(), Vec::new());
    let (mut whole, mut soft_deleted_first, mut soft_deleted) = (Vec::new(), Vec::new(), Vec::new());
    let mut new = Vec::new();
    let is_loose = mapping.has_loose_key();
    let mut partial: BTreeMap<Vec<bool>, (&Change, Vec<_>)> = BTreeMap::new();
    for net @ NetChange { cells, .. } in &reduction.nets {
        let cells = cells.as_slice();
        moved_out.extend(net.moved_out.and_then(moved_rows::key_change_id).map(|id| (cells, id)));
        let deletes = if is_loose && net.spares_respelled { &mut deleted_as_spelled } else { &mut deleted };
        deletes.extend(net.deleted.then_some(cells));
        match net.written {
            Some(change) if net.is_partial() => {
                let known = cells.iter().map(|cell| *cell != Cell::Unknown).collect();
                partial.entry(known).or_insert((change, Vec::new())).1.push(cells);
            }
            // Two spellings of one key must stay in one statement, which then fails and is bisected.
            Some(_) if (net.is_new || net.deleted) && !is_loose => new.push(cells),
            Some(_) => whole.push(cells),
            None => {}
        }
        // Another spelling of the key may bring the row back.
        let marks = if is_loose && net.written.is_none() { &mut soft_deleted_first } else { &mut soft_deleted };
        marks.extend(net.soft_deleted.map(|change| (cells, change.source.committed_at.utc().to_string())));
    }

    keep_moved(tx, replica, mapping, &moved_out).await?;
    delete(tx, mapping, &deleted, same_key).await?;
    delete(tx, mapping, &deleted_as_spelled, identical_key).await?;
    soft_delete(tx, mapping, &soft_deleted_first).await?;
    for (known, (example, rows)) in &partial {
        if update_partially(tx, mapping, known, rows).await? < rows.len() {
            return Err(missing_row(mapping, example));
        }
    }
    // Updates come first, as only they can free a unique value.
    if !copy::pays(new.len(), !whole.is_empty(), replica.database.round_trip()) {
        whole.append(&mut new);
    }
    let order = if deleted.is_empty() || deletes_may_make_way(reduction) { Order::After } else { Order::Any };
    upsert(tx, mapping, &whole, order).await?;
    if !new.is_empty() && !copy::try_to_add(tx, mapping, &mapping.inserted(), &new).await? {
        upsert(tx, mapping, &new, Order::After).await?;
    }
    soft_delete(tx, mapping, &soft_deleted).await
}

/// Whether a row that is written may take a key or a unique value from one that is deleted.
fn deletes_may_make_way(Reduction { mapping, nets, .. }: &Reduction<'_>) -> bool {
    // Without a schema, a key's type is only the replica's. If two keys are one after all, an update keeps its row
    // from the delete in either order, where `DO NOTHING` would not.
    let is_updated = mapping.inserted().iter().any(|(_, column)| column.is_updatable());
    mapping.target.unique_indexes.len() > 1
        || !(mapping.keeps_keys_apart() && is_updated)
        || mapping.has_temporal_key
        || nets.iter().any(|net| net.deleted && net.written.is_some())
}

/// Inserts the new half of a key change, with the values that its old half kept.
pub async fn insert_moved(
    tx: &mut Transaction<'_>,
    replica: &Replica,
    mapping: &Mapping,
    change: &Change,
    cells: &Cells,
) -> Result<(), Failure> {
    let kept = moved_rows::load(tx, &replica.owner, change).await?;
    let row = with_moved_values(mapping, cells, &kept);
    if row.contains(&Cell::Unknown) {
        return Err(missing_delete(mapping, change));
    }
    if change.table.key_may_repeat {
        key_overlap::ensure_no_other_row(tx, mapping, &[&row]).await?;
    }
    upsert(tx, mapping, &[&row], Order::After).await
}

/// A row whose unknown cells are filled in from those that a key change kept, as far as they are there.
pub fn with_moved_values<'a>(mapping: &Mapping, cells: &'a Cells, kept: &'a KeptValues) -> Vec<Cell<'a>> {
    let filled =
        cells.iter().zip(&mapping.columns).map(|(cell, column)| match (cell, kept.get(column.name().as_str())) {
            (Cell::Unknown, Some(text)) => text.as_deref().map_or(Cell::Null, Cell::Text),
            _ => cell,
        });
    filled.collect()
}

/// Defers a statement, which `sql` makes of the rows' subquery, unless it may bear on other tables.
async fn write_rows(
    tx: &mut Transaction<'_>,
    mapping: &Mapping,
    columns: &Columns<'_>,
    rows: &[&[Cell<'_>]],
    order: Order,
    sql: impl FnOnce(String) -> String,
) -> Result<(), Failure> {
    if mapping.target.is_self_contained() {
        return tx
            .defer(&mapping.target.name, order, |arguments| RowArrays::bind_to(arguments, columns, rows).map(sql));
    }
    let s = RowArrays::new(columns, rows);
    tx.execute(s.query(sql(s.to_string()))).await.map(drop)
}

async fn upsert(
    tx: &mut Transaction<'_>,
    mapping: &Mapping,
    rows: &[&[Cell<'_>]],
    order: Order,
) -> Result<(), Failure> {
    if rows.is_empty() {
        return Ok(());
    }
    ensure_same_identity(tx, mapping, rows).await?;
    let (key, columns) = (mapping.key(), mapping.inserted());
    let (table, own_rows) = (&mapping.target.name, mapping.target.own_rows());
    let assignments = |value: &dyn Fn(usize, &Ident) -> String| {
        let updated = columns.iter().filter(|(_, column)| column.is_updatable());
        let sent = updated.map(|(index, column)| format!("{} = {}", column.name(), value(*index, column.name())));
        Some(join(sent.chain(mapping.ended_at.iter().map(|name| format!("{name} = NULL"))), ", "))
            .filter(|it| !it.is_empty())
    };
    let unless_stored = if key.is_empty() {
        String::new()
    } else if mapping.has_temporal_key {
        let (found, s) = (same_key(&key), RowArrays::new(&columns, rows));
        if let Some(assignments) = assignments(&|index, _| format!("s.c{index}")) {
            tx.execute(s.query(format!("UPDATE {own_rows} AS t SET {assignments} FROM {s} WHERE {found}"))).await?;
        }
        format!("WHERE NOT EXISTS (SELECT FROM {own_rows} AS t WHERE {found})")
    } else {
        let update = assignments(&|_, name| format!("excluded.{name}")).map(|it| format!("UPDATE SET {it}"));
        format!("ON CONFLICT ({}) DO {}", names(&key), update.as_deref().unwrap_or("NOTHING"))
    };
    // Without an alias, a table named `excluded` could not be told from the new row.
    let insert = format!("INSERT INTO {table} AS t ({}) OVERRIDING SYSTEM VALUE", names(&columns));
    write_rows(tx, mapping, &columns, rows, order, |s| format!("{insert} SELECT * FROM {s} {unless_stored}")).await
}

/// Returns how many of the rows exist. An upsert would not do: it checks NOT NULL before it looks for the row.
async fn update_partially(
    tx: &mut Transaction<'_>,
    mapping: &Mapping,
    known: &[bool],
    rows: &[&[Cell<'_>]],
) -> Result<usize, Failure> {
    ensure_same_identity(tx, mapping, rows).await?;
    let columns = mapping.select(|index, _| known[index]);
    let updated = columns.iter().filter(|(_, column)| column.is_updatable());
    let assignments = join(updated.map(|(index, column)| format!("{} = s.c{index}", column.name())), ", ");
    let found = format!("{} AND {}", same_key(&columns), mapping.is_live());
    let (table, s) = (mapping.target.own_rows(), RowArrays::new(&columns, rows));
    let sql = if assignments.is_empty() {
        format!("SELECT FROM {table} AS t, {s} WHERE {found}")
    } else {
        format!("UPDATE {table} AS t SET {assignments} FROM {s} WHERE {found}")
    };
    tx.execute(s.query(sql)).await
}

async fn delete(
    tx: &mut Transaction<'_>,
    mapping: &Mapping,
    rows: &[&[Cell<'_>]],
    matches: fn(&Columns<'_>) -> String,
) -> Result<(), Failure> {
    if rows.is_empty() {
        return Ok(());
    }
    let (key, table) = (mapping.key(), mapping.target.own_rows());
    let sql = |s| format!("DELETE FROM {table} AS t USING {s} WHERE {}", matches(&key));
    write_rows(tx, mapping, &key, rows, Order::After, sql).await
}

/// Each row comes with the time of its deletion.
async fn soft_delete(
    tx: &mut Transaction<'_>,
    mapping: &Mapping,
    rows: &[(&[Cell<'_>], String)],
) -> Result<(), Failure> {
    let Some(ended_at) = mapping.ended_at.as_ref().filter(|_| !rows.is_empty()) else { return Ok(()) };
    let (table, s) = (mapping.target.own_rows(), keys_with(mapping, rows, "ended_at", "timestamptz"));
    let sql = format!(
        "UPDATE {table} AS t SET {ended_at} = s.ended_at FROM {s} WHERE {} AND t.{ended_at} IS NULL",
        same_key(&mapping.key())
    );
    tx.execute(s.query(sql)).await.map(drop)
}

/// Each row comes with the id of its key change.
pub async fn keep_moved(
    tx: &mut Transaction<'_>,
    replica: &Replica,
    mapping: &Mapping,
    rows: &[(&[Cell<'_>], String)],
) -> Result<(), Failure> {
    let large: Vec<_> = mapping.columns.iter().filter(|column| column.may_be_left_out()).collect();
    if rows.is_empty() || large.is_empty() {
        return Ok(());
    }
    moved_rows::expire(tx, &replica.owner, replica.config.key_change_retention).await?;
    let (table, s) = (mapping.target.own_rows(), keys_with(mapping, rows, "key_change", "text"));
    let [pipeline, sink, column_names] = [0, 1, 2].map(|offset| s.next_parameter() + offset);
    let cells = join(large.iter().map(|column| format!("t.{}::text", column.name())), ", ");
    // When a delete is sent again, its key may belong to another row by then. The first values are the right ones.
    let sql = format!(
        "INSERT INTO deltafan.moved_rows (pipeline, sink, key_change, column_names, cells)
         SELECT ${pipeline}, ${sink}, s.key_change, ${column_names}, ARRAY[{cells}] FROM {table} AS t, {s}
         WHERE {} AND {} ON CONFLICT DO NOTHING",
        identical_key(&mapping.key()),
        mapping.is_live()
    );
    let large: Vec<_> = large.iter().map(|column| column.name().as_str()).collect();
    tx.execute(s.query(sql).bind(&replica.owner.pipeline).bind(&replica.owner.sink).bind(large)).await.map(drop)
}

fn keys_with<'a>(mapping: &Mapping, rows: &'a [(&[Cell<'a>], String)], alias: &str, cast: &str) -> RowArrays<'a> {
    let (cells, extras): (Vec<_>, _) = rows.iter().map(|(cells, extra)| (*cells, Some(extra.as_str()))).unzip();
    let mut keys = RowArrays::new(&mapping.key(), &cells);
    keys.add(alias, cast, extras);
    keys
}

/// An update cannot set a `GENERATED ALWAYS` identity, and leaving it out is right only while it stays the same.
async fn ensure_same_identity(
    tx: &mut Transaction<'_>,
    mapping: &Mapping,
    rows: &[&[Cell<'_>]],
) -> Result<(), Failure> {
    if mapping.key().is_empty() {
        return Ok(());
    }
    for (index, identity) in mapping.select(|_, column| column.key.is_none() && column.target.is_always_identity) {
        let columns = mapping.select(|other, column| other == index || column.key.is_some());
        let (table, name, s) = (&mapping.target.name, identity.name(), RowArrays::new(&columns, rows));
        let sql = format!(
            "SELECT FROM {} AS t, {s} WHERE {} AND t.{name} <> s.c{index}",
            mapping.target.own_rows(),
            same_key(&columns)
        );
        if tx.execute(s.query(sql)).await? > 0 {
            let message = format!("{}: the source changed {name}, which is GENERATED ALWAYS here", table.plain());
            return Err(Failure::blocked(code::SCHEMA, message)
                .with_fix(format!("run: ALTER TABLE {table} ALTER COLUMN {name} SET GENERATED BY DEFAULT;")));
        }
    }
    Ok(())
}
