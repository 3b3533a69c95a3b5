//! Hands a replica that equals its source over to an application.

mod sequences;

use deltafan_core::{Class, Failure};

use self::sequences::NextValues;
use crate::connection::Transaction;
use crate::definitions::{NoteKind, Plan, Request, Stage, Step, headline};
use crate::metadata::{checkpoint, migrate, promotions};
use crate::names::{Ident, TableName};
use crate::verify::Comparison;
use crate::{Mode, code};

/// The code of every refusal to promote.
pub const NOT_PROMOTED: &str = "not_promoted";

/// What a promotion is going to do.
pub struct Promotion {
    /// Each at the source and in the replica.
    tables: Vec<(TableName, TableName)>,
    /// The definitions that the replica still lacks.
    steps: Vec<Step>,
    /// What an application may miss, or find otherwise than at the source.
    pub warnings: Vec<String>,
}

/// What a promotion has done.
#[derive(Debug, Default)]
pub struct Promoted {
    /// Each with the value that it gives next.
    pub sequences: Vec<(String, i128)>,
    /// How many foreign keys every row was checked against.
    pub foreign_keys: usize,
    /// The sequences that it could not set.
    pub warnings: Vec<String>,
}

impl Comparison<'_> {
    /// Refuses a sink that keeps no mirror, or has been promoted.
    pub async fn ensure_promotable(&self) -> Result<(), Failure> {
        let (database, owner) = (&self.replica.database, &self.replica.owner);
        if self.replica.config.mode == Mode::History {
            return Err(Failure::blocked(NOT_PROMOTED, "a history's tables are not those of an application")
                .with_fix("promote a sink with mode = \"mirror\""));
        }
        migrate::run(database).await?;
        self.target().read(async |tx| promotions::ensure_none(tx, owner, None).await).await
    }

    /// It only reads.
    pub async fn plan_promotion(&self, request: &Request<'_>) -> Result<Promotion, Failure> {
        let Plan { steps, notes } = self.plan(request, Stage::Promotion).await?;
        if let Some(note) = notes.iter().find(|note| note.kind == NoteKind::Failed) {
            return Err(Failure::blocked(NOT_PROMOTED, &note.text).with_fix("see `deltafan replica prepare`"));
        }
        let warnings = notes.into_iter().filter(|note| note.kind != NoteKind::Caution).map(|note| match note.kind {
            NoteKind::LeftOut => format!("the replica lacks the {}", note.text),
            _ => note.text,
        });
        let mut promotion = Promotion { tables: Vec::new(), steps, warnings: warnings.collect() };
        for table in request.tables {
            let source = TableName::existing(table.id.schema.clone(), table.id.name.clone());
            promotion.tables.push((source, TableName::for_source(table, &self.replica.config)?));
        }
        Ok(promotion)
    }

    /// Completes the definitions, checks the foreign keys, sets the sequences and fences the sink. `is_still_current`
    /// is asked last. After a failure the sink can go on, as nothing has been added that is in its way.
    pub async fn promote(
        &self,
        promotion: &Promotion,
        is_still_current: impl AsyncFnOnce() -> Result<(), Failure>,
    ) -> Result<Promoted, Failure> {
        let (with_fence, before): (Vec<_>, Vec<_>) = promotion.steps.iter().partition(|step| step.is_for_promotion);
        let (comments, before): (Vec<_>, Vec<_>) = before.into_iter().partition(|step| step.sql.starts_with("COMMENT"));
        for step in before {
            if let Some(note) = self.apply_step(step).await? {
                return Err(Failure::blocked(NOT_PROMOTED, format!("cannot add the {}", note.text))
                    .with_fix("see `deltafan replica prepare`"));
            }
        }
        let (mut promoted, mut next_values) = (Promoted::default(), NextValues::new());
        for (source, target) in &promotion.tables {
            let without = self.plan_sequences((source, target), &mut next_values).await?;
            promoted.warnings.extend(without.iter().map(|column| {
                format!(
                    "{} has no sequence for {column}, as the source has, so an insert has to give its value",
                    target.plain()
                )
            }));
        }
        let unset = self.plan_unowned_sequences(&mut next_values).await?;
        promoted.warnings.extend(
            unset.iter().map(|name| format!("the replica lacks the sequence {name}, which none of its tables uses")),
        );
        let owner = &self.replica.owner;
        let mut tx = self.replica.database.begin(Some(owner.lock())).await?;
        self.allow_long_statements(&mut tx).await?;
        tx.script("SET LOCAL idle_in_transaction_session_timeout = 0").await?;
        checkpoint::claim_all(&mut tx, owner).await?;
        // A comment may be on a foreign key.
        for step in with_fence.into_iter().chain(comments) {
            tx.script(&step.sql)
                .await
                .map_err(|failure| refusal(&format!("the {} cannot be added", step.label), failure))?;
        }
        for (source, target) in &promotion.tables {
            promoted.foreign_keys += self.validate_foreign_keys(&mut tx, (source, target)).await?;
        }
        is_still_current().await?;
        sequences::set(&mut tx, &next_values).await?;
        promotions::fence(&mut tx, owner, &Vec::from_iter(promotion.tables.iter().map(|(_, target)| target))).await?;
        tx.commit().await?;
        promoted.sequences = next_values.into_iter().map(|(name, next)| (name, next.value())).collect();
        Ok(promoted)
    }

    /// The sink's rows have passed no foreign key, so one that counts as valid is checked too. One that is `NOT VALID`
    /// at the source stays so.
    async fn validate_foreign_keys(
        &self,
        tx: &mut Transaction<'_>,
        (source, target): (&TableName, &TableName),
    ) -> Result<usize, Failure> {
        let of_table = |table: &TableName| {
            let sql = "SELECT conname::text, convalidated, pg_get_constraintdef(oid) FROM pg_constraint
                       WHERE conrelid = to_regclass($1) AND contype = 'f' AND conparentid = 0 ORDER BY 1";
            sqlx::query(sql).bind(table.to_string())
        };
        let at_source: Vec<(String, bool, String)> = self.source().fetch(of_table(source)).await?;
        let mut own: Vec<(String, bool, String)> = tx.fetch(of_table(target)).await?;
        own.retain(|(name, ..)| {
            !at_source.iter().any(|(theirs, is_valid, _)| theirs.eq_ignore_ascii_case(name) && !is_valid)
        });
        for (name, is_valid, definition) in &own {
            let check = match is_valid {
                true => {
                    format!("SAVEPOINT copy; ALTER TABLE {target} ADD {definition}; ROLLBACK TO copy; RELEASE copy")
                }
                false => format!("ALTER TABLE {target} VALIDATE CONSTRAINT {}", Ident::existing(name.clone())),
            };
            tx.script(&check).await.map_err(|failure| match failure.code {
                code::CONSTRAINT => Failure::blocked(
                    NOT_PROMOTED,
                    format!("rows of {} violate its foreign key {name}", target.plain()),
                )
                .with_fix(
                    "`deltafan backfill` the table that it refers to; if the source has such rows too, mend them there",
                ),
                _ => refusal(&format!("the foreign key {name} of {} cannot be checked", target.plain()), failure),
            })?;
        }
        Ok(own.len())
    }
}

fn refusal(what: &str, failure: Failure) -> Failure {
    if failure.class == Class::Outage {
        return Failure { message: format!("{what}: {}", failure.message), ..failure };
    }
    Failure::blocked(NOT_PROMOTED, format!("{what}: {}", headline(&failure)))
        .with_fix("let the sink's role own its tables, run `deltafan replica prepare`, and promote again")
}
