//! What a publication or the connector leaves out before it reaches Kafka.

use deltafan_core::{Failure, Op, TableId, TableRules};

use super::{Comparison, not_comparable};

/// What is known of the connector's settings.
#[derive(Debug, Default)]
pub struct ConnectorScope {
    /// Its `publication.name`. Otherwise it may read any of the source's publications.
    pub publication: Option<String>,
    /// Its `skipped.operations`.
    pub skipped: Vec<Op>,
}

impl Comparison<'_> {
    /// Narrows the sink's rules to the changes that reach Kafka, or says why the table cannot be compared.
    pub(super) async fn restrict_to_published(
        &self,
        table: &TableId,
        mut table_rules: TableRules,
    ) -> Result<TableRules, Failure> {
        let ConnectorScope { publication, skipped } = &self.connector;
        if let Some(op) = [Op::Insert, Op::Update].into_iter().find(|op| skipped.contains(op)) {
            return Err(not_comparable(format!(
                "the connector's skipped.operations leaves out \"{op}\", so a row's history decides what the replica \
                 holds"
            )));
        }
        table_rules.takes_deletes &= !skipped.contains(&Op::Delete);
        table_rules.takes_truncates &= !skipped.contains(&Op::Truncate);

        // The view has no `rowfilter` before PostgreSQL 15.
        let query = sqlx::query(
            "SELECT pubname::text, pubtruncate,
                    CASE WHEN to_jsonb(listed) ->> 'rowfilter' IS NOT NULL THEN 'has a row filter for it'
                         WHEN NOT pubinsert THEN 'leaves out inserts'
                         WHEN NOT pubupdate THEN 'leaves out updates'
                         WHEN NOT pubdelete THEN 'leaves out deletes' END
             FROM pg_publication_tables AS listed JOIN pg_publication USING (pubname)
             WHERE schemaname = $1 AND tablename = $2 AND pubname = coalesce($3, pubname) ORDER BY pubname",
        );
        let query = query.bind(&table.schema).bind(&table.name).bind(publication);
        let publications: Vec<(String, bool, Option<String>)> = self.source().fetch(query).await?;
        for (name, has_truncates, gap) in publications {
            if let Some(gap) = gap {
                return Err(not_comparable(format!("the publication {name:?} {gap}")).with_fix(
                    "if the connector reads another, give its publication.name under [source.connector]; otherwise \
                     choose other tables with --table",
                ));
            }
            table_rules.takes_truncates &= has_truncates;
        }
        Ok(table_rules)
    }
}
