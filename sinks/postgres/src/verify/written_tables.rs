//! What the replica says of the source tables that were written to it.

use deltafan_core::{Failure, Table, TableId};

use super::Comparison;
use crate::metadata::{migrate, table_sources};
use crate::names::TableName;
use crate::schema::catalog::Target;

impl Comparison<'_> {
    /// The tables of this connector and database that have been written to where this sink would write them. The
    /// metadata remembers them when their topics are long gone.
    pub async fn written_tables(&self, source_name: &str, database: &str) -> Result<Vec<TableId>, Failure> {
        let written = self.target().read(async |tx| match migrate::has_metadata(tx).await? {
            true => table_sources::written(tx, &self.replica.config, source_name).await,
            false => Ok(Vec::new()),
        });
        Ok(written.await?.into_iter().map(|(table, _)| table.id).filter(|id| id.database == database).collect())
    }

    /// Whether one source table's target is that of another, or has it as a partition.
    pub async fn target_includes(&self, whole: &Table, part: &Table) -> Result<bool, Failure> {
        let [Ok(whole), Ok(part)] = [whole, part].map(|table| TableName::for_source(table, &self.replica.config))
        else {
            return Ok(false);
        };
        let query = sqlx::query(
            "SELECT $1 = $2 OR EXISTS (SELECT FROM pg_partition_ancestors(to_regclass($2)) WHERE relid = to_regclass($1))",
        );
        self.target().fetch_one(query.bind(whole.to_string()).bind(part.to_string())).await.map(|(includes,)| includes)
    }

    /// The name of a source table's target, if that exists and has rows.
    pub async fn target_with_rows(&self, table: &Table) -> Result<Option<String>, Failure> {
        let Ok(name) = TableName::for_source(table, &self.replica.config) else { return Ok(None) };
        let Some(target) = self.target().read(async |tx| Target::describe(tx, &name).await).await? else {
            return Ok(None);
        };
        Ok(self.target().has_rows(&target).await?.then(|| name.plain().to_string()))
    }
}
