//! Looks for what would stop the sink, without changing the replica.

use std::collections::HashMap;
use std::sync::Arc;

use deltafan_core::{Failure, Finding, Table};

use crate::SchemaChanges;
use crate::connection::Transaction;
use crate::metadata::migrate::{self, PRIVILEGE_FIX};
use crate::metadata::{promotions, table_sources};
use crate::names::{Ident, SourceId, TableName};
use crate::replica::Replica;
use crate::schema::catalog::{REPLICA_ROLE_FIX, Target};
use crate::schema::evolve::inspect;
use crate::schema::mapping::key_index;
use crate::schema::plan::{Alteration, TableShape, refuse, statements};

pub async fn run(replica: &Replica, tables: &[Arc<Table>]) -> Vec<Finding> {
    let mut check = Check {
        replica,
        findings: Vec::new(),
        claimed: HashMap::new(),
        has_metadata: false,
        is_current: false,
        role: None,
    };
    if let Err(failure) = check.everything(tables).await {
        check.findings.push(failure.into());
    }
    if let Some(role) = &check.role {
        let fixes = check.findings.iter_mut().filter_map(|finding| finding.fix.as_mut());
        fixes.for_each(|fix| *fix = fix.replace("<role>", &role.to_string()));
    }
    check.findings
}

struct Check<'a> {
    replica: &'a Replica,
    findings: Vec<Finding>,
    /// The first source that was seen for each target, with its alias.
    claimed: HashMap<TableName, (SourceId, Option<SourceId>)>,
    has_metadata: bool,
    /// Whether the metadata tables have had all their migrations.
    is_current: bool,
    /// Once it is known.
    role: Option<Ident>,
}

impl Check<'_> {
    async fn everything(&mut self, tables: &[Arc<Table>]) -> Result<(), Failure> {
        let mut tx = self.replica.database.begin(None).await?;
        self.server(&mut tx).await?;
        tx.savepoint().await?;
        for table in tables {
            let outcome = self.table(&mut tx, table).await;
            if let Some(failure) = tx.release_or_rollback(outcome).await? {
                let message = format!("{}: {}", table.id, failure.message);
                self.findings.push(Failure { message, ..failure }.into());
            }
        }
        tx.rollback().await
    }

    async fn server(&mut self, tx: &mut Transaction<'_>) -> Result<(), Failure> {
        let about = sqlx::query(
            "SELECT current_setting('server_version'), current_user::text,
                    current_setting('transaction_read_only')::bool",
        );
        let (version, role, is_read_only): (String, String, bool) = tx.fetch_one(about).await?;
        self.findings.push(Finding::ok(format!("connected to PostgreSQL {version} as {role}")));
        self.role = Some(Ident::existing(role));
        if is_read_only {
            self.findings.push(Finding::error("the database is read-only", "point the url at a writable primary"));
        }
        if !tx.has_replica_role() {
            let message = "the role may not suspend foreign keys and triggers: tables with foreign keys will block, \
                and triggers will fire";
            self.findings.push(Finding::warning(message, REPLICA_ROLE_FIX));
        }
        self.has_metadata = migrate::has_metadata(tx).await?;
        self.is_current = migrate::is_current(tx).await?;
        if !self.is_current && !may_create_in(tx, "deltafan").await? {
            self.findings.push(Finding::error("the role may not create deltafan's own tables", PRIVILEGE_FIX));
        }
        if self.is_current { promotions::ensure_none(tx, &self.replica.owner, None).await } else { Ok(()) }
    }

    async fn table(&mut self, tx: &mut Transaction<'_>, table: &Table) -> Result<(), Failure> {
        let mut shape = TableShape::new(table, &self.replica.config)?;
        let (target, alterations) = inspect(tx, &mut shape).await?;
        self.ensure_unmerged(tx, &shape, target.is_some()).await?;
        self.alterations(tx, &shape, target.is_some(), &alterations).await?;
        let Some(target) = target else { return Ok(()) };

        target.ensure_writable(tx.has_replica_role())?;
        // A history's indexes are among the alterations.
        if shape.history.is_none() {
            key_index(&shape, &target)?;
        }
        self.other_constraints(&shape, &target);
        let name = &shape.target;
        let missing = sqlx::query(
            "SELECT FROM unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) AS needed
             WHERE NOT has_table_privilege($1, needed) OR row_security_active($1)",
        );
        if tx.execute(missing.bind(name.to_string())).await? > 0 {
            self.findings.push(Finding::error(
                format!("the role may not read and write every row of {}", name.plain()),
                format!(
                    "run: GRANT SELECT, INSERT, UPDATE, DELETE ON {name} TO <role>; and exempt it from row security"
                ),
            ));
        } else if alterations.is_empty() {
            self.findings.push(Finding::ok(format!("{} is ready for {}", name.plain(), table.id)));
        }
        Ok(())
    }

    async fn ensure_unmerged(
        &mut self,
        tx: &mut Transaction<'_>,
        shape: &TableShape<'_>,
        exists: bool,
    ) -> Result<(), Failure> {
        let (config, name) = (&self.replica.config, &shape.target);
        if self.has_metadata {
            table_sources::ensure_unmoved(tx, config, (shape.source, name), self.is_current).await?;
        }
        if config.merge_tables {
            return Ok(());
        }
        let (source, alias) = SourceId::with_alias(shape.source, config);
        let (first, first_alias) = self.claimed.entry(name.clone()).or_insert_with(|| (source.clone(), alias.clone()));
        match (first_alias, &alias) {
            _ if *first != source => Err(table_sources::unwanted_merge(name, &source, first.as_str())),
            (Some(first), Some(alias)) if first != alias && !shape.is_keyed_by_table() => {
                Err(table_sources::unwanted_merge(name, alias, first.as_str()))
            }
            _ if exists && self.has_metadata => {
                table_sources::ensure_unmerged(tx, config, shape, self.is_current).await
            }
            _ => Ok(()),
        }
    }

    async fn alterations(
        &mut self,
        tx: &mut Transaction<'_>,
        shape: &TableShape<'_>,
        exists: bool,
        alterations: &[Alteration],
    ) -> Result<(), Failure> {
        let Some(refusal) = refuse(alterations) else { return Ok(()) };
        let statements = statements(alterations);
        let finding = match self.replica.config.schema_changes {
            SchemaChanges::Block if alterations.iter().all(|alteration| alteration.for_values_of.is_some()) => {
                Finding::warning(refusal.message, format!("before a value needs it, run: {statements}"))
            }
            SchemaChanges::Block => refusal.into(),
            SchemaChanges::Evolve if may_alter(tx, &shape.target, exists).await? => {
                Finding::ok(format!("{}; deltafan will run: {statements}", refusal.message))
            }
            SchemaChanges::Evolve => Finding::error(
                format!("{}, and the role may not mend that", refusal.message),
                format!("let the role create and own the table, or run: {statements}"),
            ),
        };
        self.findings.push(finding);
        Ok(())
    }

    fn other_constraints(&mut self, shape: &TableShape<'_>, target: &Target) {
        let key = shape.key();
        // An index that includes the whole key cannot set two rows against each other.
        for index in target.unique_indexes.iter().filter(|index| key.is_empty() || !index.includes(&key)) {
            self.findings.push(Finding::warning(
                format!(
                    "{} has the unique constraint {}: a value that passes between rows of different partitions may \
                     arrive out of order and become a dead letter",
                    target.name.plain(),
                    index.name
                ),
                "replace it with a plain index, as the source enforces it already, or give the topic one partition",
            ));
        }
    }
}

async fn may_alter(tx: &mut Transaction<'_>, table: &TableName, exists: bool) -> Result<bool, Failure> {
    if !exists {
        return may_create_in(tx, table.schema.as_str()).await;
    }
    let owned = sqlx::query("SELECT FROM pg_class WHERE oid = to_regclass($1) AND pg_has_role(relowner, 'USAGE')");
    Ok(tx.execute(owned.bind(table.to_string())).await? > 0)
}

/// Whether the role may create tables in a schema, or the schema itself if it is missing.
async fn may_create_in(tx: &mut Transaction<'_>, schema: &str) -> Result<bool, Failure> {
    let query = sqlx::query(
        "SELECT coalesce((SELECT has_schema_privilege(oid, 'CREATE') FROM pg_namespace WHERE nspname = $1),
                         has_database_privilege(current_database(), 'CREATE'))",
    );
    tx.fetch_one(query.bind(schema)).await.map(|(may,)| may)
}
