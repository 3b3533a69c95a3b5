//! Finds changes that land on a stored row which may be another row of the source.

use std::fmt::Display;

use deltafan_core::{Change, Failure, KEY_NOT_UNIQUE_FIX, Op};

use super::reduce::{NetChange, Reduction};
use super::row_arrays::{Columns, RowArrays, identical_key, names, other_row_with_same_key, same_key};
use crate::code;
use crate::connection::Transaction;
use crate::render::Cell;
use crate::replica::Replica;
use crate::schema::mapping::Mapping;

/// Each spelling of a key has its own partition. A change that finds another spelling stored may be older than that
/// row, and would destroy it.
pub async fn ensure_same_spelling(tx: &mut Transaction<'_>, reduction: &Reduction<'_>) -> Result<(), Failure> {
    if !reduction.mapping.has_loose_key() {
        return Ok(());
    }
    let key = reduction.mapping.key();
    let respelled = format!("{} AND NOT ({})", same_key(&key), identical_key(&key));
    if !finds_live_row_by_key(tx, reduction, |net| net.is_unordered, &respelled).await? {
        return Ok(());
    }
    let message = format!(
        "{}: a row has an equal key ({}) that is spelled differently, and which of the two is newer is unknown",
        reduction.mapping.target.name.plain(),
        names(&key)
    );
    Err(Failure::rejected(code::UNIQUE_CONFLICT, message)
        .with_fix("discard the letter if the stored row is the source's current one, and otherwise replay it"))
}

/// Whether it adds a row under a key that may not be unique.
pub fn may_meet_another_row(change: &Change) -> bool {
    change.table.key_may_repeat && matches!(change.op, Op::Insert | Op::Snapshot)
}

/// Under a key that may not be unique, a new row must not replace a different one. One that is equal is the same
/// change sent again.
pub async fn ensure_no_other_row(
    tx: &mut Transaction<'_>,
    mapping: &Mapping,
    rows: &[&[Cell<'_>]],
) -> Result<(), Failure> {
    if rows.is_empty() {
        return Ok(());
    }
    let columns = mapping.select(|_, _| true);
    if !finds_live(tx, mapping, &columns, rows, &other_row_with_same_key(&columns)).await? {
        return Ok(());
    }
    Err(key_not_unique(mapping.target.name.plain(), &names(&mapping.key())))
}

pub fn key_not_unique(table: impl Display, key: &str) -> Failure {
    let message = format!(
        "{table}: a new row has the key ({key}) of another, so the key is not unique, as message.key.columns allows"
    );
    Failure::blocked(deltafan_core::code::KEY_NOT_UNIQUE, message).with_fix(KEY_NOT_UNIQUE_FIX)
}

/// A deferrable key lets a row take a key before its holder gives it up, and that delete then removes the wrong row.
/// Changes that are sent again look the same, so this is no reason to refuse.
pub async fn warn_of_taken_keys(
    tx: &mut Transaction<'_>,
    replica: &Replica,
    reduction: &Reduction<'_>,
) -> Result<(), Failure> {
    if finds_live_row_by_key(tx, reduction, |net| net.moved_in, &identical_key(&reduction.mapping.key())).await? {
        replica.warnings.once(&format!(
            "{}: a key change moved a row onto a key that another row still has: if the source's primary key is \
             DEFERRABLE, rows may be lost here; make it NOT DEFERRABLE and run `deltafan backfill` for the table",
            reduction.mapping.target.name.plain()
        ));
    }
    Ok(())
}

async fn finds_live_row_by_key(
    tx: &mut Transaction<'_>,
    reduction: &Reduction<'_>,
    is_chosen: fn(&NetChange<'_>) -> bool,
    condition: &str,
) -> Result<bool, Failure> {
    let rows: Vec<_> = reduction.nets.iter().filter(|net| is_chosen(net)).map(|net| net.cells.as_slice()).collect();
    finds_live(tx, reduction.mapping, &reduction.mapping.key(), &rows, condition).await
}

async fn finds_live(
    tx: &mut Transaction<'_>,
    mapping: &Mapping,
    columns: &Columns<'_>,
    rows: &[&[Cell<'_>]],
    condition: &str,
) -> Result<bool, Failure> {
    if rows.is_empty() || columns.is_empty() {
        return Ok(false);
    }
    let (table, s) = (mapping.target.own_rows(), RowArrays::new(columns, rows));
    let is_live = mapping.is_live();
    Ok(tx.execute(s.query(format!("SELECT FROM {table} AS t, {s} WHERE {condition} AND {is_live}"))).await? > 0)
}
