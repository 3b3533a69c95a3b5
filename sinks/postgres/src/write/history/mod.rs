//! Writes changes as versions of their rows.
//!
//! For a `run` of edits, it reads each row's latest version, works out the new versions, closes the stored ones and
//! inserts the new ones. A change that is no newer than its row's latest version is `late`. It has usually been taken
//! before, and otherwise goes between the versions that are there.

mod late;
mod place;
mod run;
mod statements;

use deltafan_core::{Failure, Op};

pub use self::late::close_all;
use self::place::Place;
use self::run::{Run, Version};
use super::edit::{Edit, EditAction, RowAction};
use super::{key_overlap, keyless, set_based};
use crate::connection::Transaction;
use crate::metadata::moved_rows::{self, KeptValues};
use crate::render::Cell;
use crate::replica::Replica;
use crate::schema::mapping::{MappedColumn, Mapping};
use crate::schema::own_columns::VersionColumns;

/// One shape of a history table.
#[derive(Clone, Copy)]
pub struct History<'a> {
    pub mapping: &'a Mapping,
    pub columns: &'a VersionColumns<MappedColumn>,
}

impl History<'_> {
    /// Writes at least the first of the edits, and returns the rest.
    pub async fn write_leading<'e, 'a>(
        self,
        tx: &mut Transaction<'_>,
        replica: &Replica,
        edits: &'e [Edit<'a>],
    ) -> Result<&'e [Edit<'a>], Failure> {
        let [Edit { entry, action: EditAction::Row(_, cells, action), .. }, rest @ ..] = edits else {
            return Ok(edits);
        };
        let kept = match action {
            RowAction::DeleteOne => return keyless::delete(tx, self.mapping, entry.change, cells).await.map(|()| rest),
            RowAction::ReplaceOne { old } => {
                keyless::delete(tx, self.mapping, entry.change, old).await?;
                let known = cells.iter().zip(old.iter()).map(|(new, old)| if new == Cell::Unknown { old } else { new });
                let version = Version::new(entry.change, known.collect(), Place::of(*entry));
                return self.insert(tx, &[version]).await.map(|()| rest);
            }
            RowAction::KeyChangeInsert => moved_rows::load(tx, &replica.owner, entry.change).await?,
            _ => KeptValues::new(),
        };
        let run = Run::leading(self.mapping, edits, &kept);
        let rest = &edits[run.len()..];
        self.write_run(tx, replica, run).await.map(|()| rest)
    }

    async fn write_run(self, tx: &mut Transaction<'_>, replica: &Replica, run: Run<'_>) -> Result<(), Failure> {
        let (mapping, firsts) = (self.mapping, run.firsts());
        let mut latest = self.latest_versions(tx, &Vec::from_iter(firsts.iter().map(|first| &first.cells[..]))).await?;
        let snapshots = firsts.iter().zip(&mut latest).filter(|(first, _)| first.entry.change.op == Op::Snapshot);
        let (rows, compared): (Vec<_>, Vec<_>) =
            snapshots.filter_map(|(first, latest)| Some((&first.cells[..], latest.as_mut()?))).unzip();
        for (latest, is_equal) in compared.into_iter().zip(self.equal_present_versions(tx, &rows).await?) {
            latest.equals_snapshot = is_equal;
        }
        let moved_out = firsts.iter().filter(|first| matches!(first.action, RowAction::KeyChangeDelete));
        let moved_out = moved_out.filter_map(|it| Some((&it.cells[..], moved_rows::key_change_id(it.entry.change)?)));
        set_based::keep_moved(tx, replica, mapping, &Vec::from_iter(moved_out)).await?;

        let writes = run.plan(latest)?;
        let added =
            writes.versions.iter().filter(|it| it.follows_stored && key_overlap::may_meet_another_row(it.change));
        key_overlap::ensure_no_other_row(tx, mapping, &Vec::from_iter(added.map(|it| &it.cells[..]))).await?;
        self.close(tx, &writes.closed).await?;
        self.cut_off(tx, &writes.withdrawn).await?;
        self.insert(tx, &writes.versions).await?;
        // Only now, as a new version may have taken its large values from one of them.
        self.withdraw(tx, &writes.withdrawn).await?;
        self.write_late(tx, writes.late).await
    }
}
