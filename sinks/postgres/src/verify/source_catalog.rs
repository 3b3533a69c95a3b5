//! What the source says of its tables, and of how far Debezium has read it.

use deltafan_core::{Failure, Position, TableId};

use super::Comparison;

/// A place in the source's write-ahead log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lsn(i64);

impl Lsn {
    /// Whether a log that ends here is too short to hold a change at that position.
    pub fn is_before(self, position: &Position) -> bool {
        matches!(*position, Position::Wal { lsn, .. } | Position::WalSnapshot { lsn } if self.0.cast_unsigned() < lsn)
    }
}

/// A table in the source's catalog.
#[derive(Debug)]
pub struct SourceTable {
    /// Its name.
    pub id: TableId,
    /// Whether a connector can get its changes under that name.
    pub is_published: bool,
    /// The partitioned tables that hold its rows too.
    pub ancestors: Vec<TableId>,
}

/// A logical replication slot of the source's database.
#[derive(Debug)]
pub struct Slot {
    /// Its name.
    pub name: String,
    /// The changes before this are in Kafka. It moves only when the connector has had something to send.
    pub confirmed: Option<Lsn>,
    /// The changes before this have reached the connector. Unknown unless it streams and the role may see that.
    pub received: Option<Lsn>,
    /// Whether that is all that the source has flushed. The rest may wait for seconds, but not if it holds a commit.
    pub is_drained: bool,
    /// The transactions before this one have been confirmed.
    pub oldest_transaction: Option<u32>,
}

impl Comparison<'_> {
    /// The name of the source's database.
    pub async fn source_database(&self) -> Result<String, Failure> {
        self.source().fetch_one(sqlx::query("SELECT current_database()::text")).await.map(|(name,)| name)
    }

    /// The source's own tables, by name.
    pub async fn source_tables(&self) -> Result<Vec<SourceTable>, Failure> {
        // Other plug-ins than pgoutput send every table, and need no publication.
        let query = sqlx::query(
            "SELECT current_database()::text, nspname::text, relname::text,
                    (nspname, relname) IN (SELECT schemaname, tablename FROM pg_publication_tables)
                        OR (relkind = 'r' AND NOT EXISTS (SELECT FROM pg_publication, pg_replication_slots
                                                          WHERE database = current_database() AND plugin = 'pgoutput')),
                    coalesce(ancestors.schemas, '{}'), coalesce(ancestors.names, '{}')
             FROM pg_class AS own JOIN pg_namespace ON pg_namespace.oid = relnamespace, LATERAL (
                 SELECT array_agg(space.nspname::text) AS schemas, array_agg(parent.relname::text) AS names
                 FROM pg_partition_ancestors(own.oid) JOIN pg_class AS parent ON parent.oid = relid
                 JOIN pg_namespace AS space ON space.oid = parent.relnamespace
                 WHERE parent.oid <> own.oid) AS ancestors
             WHERE relkind IN ('r', 'p') AND relpersistence = 'p'
               AND nspname NOT IN ('deltafan', 'information_schema') AND NOT starts_with(nspname, 'pg_')
             ORDER BY nspname, relname",
        );
        let table = |(database, schema, name, is_published, schemas, names): (String, _, _, _, Vec<_>, Vec<_>)| {
            let id = |(schema, name)| TableId { database: database.clone(), schema, name };
            SourceTable {
                id: id((schema, name)),
                is_published,
                ancestors: schemas.into_iter().zip(names).map(id).collect(),
            }
        };
        Ok(self.source().fetch(query).await?.into_iter().map(table).collect())
    }

    /// A place after every change that can be seen now, also one whose commit has not been flushed.
    pub async fn source_position(&self) -> Result<Lsn, Failure> {
        let query = sqlx::query("SELECT (pg_current_wal_insert_lsn() - '0/0')::bigint");
        self.source().fetch_one(query).await.map(|(place,)| Lsn(place))
    }

    /// The slots through which the source's database is read.
    pub async fn slots(&self) -> Result<Vec<Slot>, Failure> {
        let query = sqlx::query(
            "SELECT slot_name::text, (confirmed_flush_lsn - '0/0')::bigint, (write_lsn - '0/0')::bigint,
                    (write_lsn >= pg_current_wal_flush_lsn()) IS TRUE, catalog_xmin::text::bigint
             FROM pg_replication_slots LEFT JOIN pg_stat_replication ON pid = active_pid
             WHERE database = current_database() ORDER BY slot_name",
        );
        let slot =
            |(name, confirmed, received, is_drained, oldest): (_, Option<i64>, Option<i64>, _, Option<i64>)| Slot {
                name,
                confirmed: confirmed.map(Lsn),
                received: received.map(Lsn),
                is_drained,
                oldest_transaction: oldest.and_then(|id| id.try_into().ok()),
            };
        Ok(self.source().fetch(query).await?.into_iter().map(slot).collect())
    }
}
