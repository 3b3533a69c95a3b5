//! Printed keys as a change would carry them, by which records and the notes of dead letters know their rows.

use std::sync::Arc;

use deltafan_core::{Change, Failure, Offset, Op, Partition, Source, Timestamp, Value};

use super::side::array;
use super::table_pair::{Key, TablePair};
use super::value_reader::ValueReader;
use crate::schema::types::Scalar;

impl TablePair<'_> {
    /// Each key's [identity](Change::key_identity), or `None` if that cannot be known of all.
    pub async fn key_identities(&self, keys: &[&Key]) -> Result<Option<Vec<Vec<u8>>>, Failure> {
        Ok(self.changes_of(keys).await?.map(|changes| changes.iter().map(Change::key_identity).collect()))
    }

    /// Changes of which only the table and the key mean anything.
    pub(super) async fn changes_of(&self, keys: &[&Key]) -> Result<Option<Vec<Change>>, Failure> {
        let change = |key| Change {
            op: Op::Snapshot,
            table: Arc::clone(&self.table),
            key,
            before: None,
            after: None,
            rekeyed: false,
            source: Source { committed_at: Timestamp::EPOCH, transaction_id: None, position: None },
            origin: Partition::new("", 0).at(Offset(0)),
            envelope: None,
            trace: None,
        };
        Ok(self.key_values(keys).await?.map(|keys| keys.into_iter().map(change).collect()))
    }

    async fn key_values(&self, keys: &[&Key]) -> Result<Option<Vec<Vec<Value>>>, Failure> {
        let (mut readers, mut selected) = (Vec::new(), Vec::new());
        for (place, (&index, part)) in self.table.key.iter().zip(&self.source.key).enumerate() {
            let columns = self.source.table.columns.get(index).zip(self.table.columns.get(index));
            let Some((stored, column)) = columns else { return Ok(None) };
            let Some(reader) = ValueReader::new(&stored.ty, &column.kind) else { return Ok(None) };
            // The declared length brings back the spaces and zeros that printing drops.
            let is_padded = matches!(stored.ty.scalar, Scalar::Char(_) | Scalar::Numeric(_));
            let cast = if is_padded { stored.ty.to_string() } else { part.cast.clone() };
            selected.push(reader.sql(&format!("k.c{place}::{cast}")));
            readers.push(reader);
        }
        if readers.is_empty() {
            return Ok(None);
        }
        let sql = format!("SELECT {} FROM {} ORDER BY place", array(selected), self.source.given_keys());
        let rows: Vec<(Vec<Option<String>>,)> = self.source.server.fetch(self.source.with_keys(sql, keys)).await?;
        let parse = |(texts,): &(Vec<Option<String>>,)| {
            readers.iter().zip(texts).map(|(reader, text)| reader.parse(text.as_deref())).collect()
        };
        Ok(rows.iter().map(parse).collect())
    }
}
