//! Creates and upgrades the `deltafan` schema.

use deltafan_core::Failure;

use crate::code;
use crate::connection::{Database, Lock, Transaction};

/// A migration's version is its place in this list, from 1.
const MIGRATIONS: [&str; 3] = [
    include_str!("../../migrations/0001_ledger.sql"),
    include_str!("../../migrations/0002_source_states.sql"),
    include_str!("../../migrations/0003_promotions.sql"),
];

pub const PRIVILEGE_FIX: &str = "as an administrator, run: CREATE SCHEMA deltafan AUTHORIZATION <role>; or, if the \
    schema exists, grant the role USAGE and CREATE on it, and SELECT, INSERT, UPDATE and DELETE on its tables";

/// What the replica has of the `deltafan` schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum InstalledSchema {
    Nothing,
    /// An administrator made the schema for us.
    EmptySchema,
    Version(usize),
}

/// Whether deltafan's own tables exist. It fails on a version that this build does not know.
pub async fn has_metadata(tx: &mut Transaction<'_>) -> Result<bool, Failure> {
    Ok(matches!(installed(tx).await?, InstalledSchema::Version(1..)))
}

/// Whether no migration is missing.
pub async fn is_current(tx: &mut Transaction<'_>) -> Result<bool, Failure> {
    Ok(installed(tx).await? == InstalledSchema::Version(MIGRATIONS.len()))
}

async fn installed(tx: &mut Transaction<'_>) -> Result<InstalledSchema, Failure> {
    let exist = sqlx::query(
        "SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'deltafan'),
                EXISTS (SELECT FROM pg_tables WHERE schemaname = 'deltafan' AND tablename = 'migrations')",
    );
    match tx.fetch_one(exist).await? {
        (false, _) => return Ok(InstalledSchema::Nothing),
        (true, false) => return Ok(InstalledSchema::EmptySchema),
        (true, true) => {}
    }
    let newest = sqlx::query("SELECT coalesce(max(version), 0) FROM deltafan.migrations");
    let (version,): (i32,) = tx.fetch_one(newest).await.map_err(explain)?;
    match usize::try_from(version) {
        Ok(version) if version <= MIGRATIONS.len() => Ok(InstalledSchema::Version(version)),
        _ => {
            let known = MIGRATIONS.len();
            let message = format!("the replica's deltafan schema has version {version}, and this build knows {known}");
            Err(Failure::blocked(code::NEWER_VERSION, message).with_fix("upgrade deltafan"))
        }
    }
}

/// Runs the migrations that are missing.
pub async fn run(database: &Database) -> Result<(), Failure> {
    let mut tx = database.begin(Some(Lock::exclusive(&["migrations"]))).await?;
    upgrade(&mut tx).await.map_err(explain)?;
    tx.commit().await
}

async fn upgrade(tx: &mut Transaction<'_>) -> Result<(), Failure> {
    // `IF NOT EXISTS` would need the right to create even where there is nothing to create.
    let installed = installed(tx).await?;
    if installed == InstalledSchema::Nothing {
        tx.script("CREATE SCHEMA deltafan").await?;
    }
    let done = if let InstalledSchema::Version(version) = installed {
        version
    } else {
        tx.script(
            "CREATE TABLE deltafan.migrations (
                version integer PRIMARY KEY,
                applied_at timestamptz NOT NULL DEFAULT now()
            )",
        )
        .await?;
        0
    };
    for (version, sql) in (1..).zip(MIGRATIONS).skip(done) {
        tx.script(&format!("{sql}\nINSERT INTO deltafan.migrations (version) VALUES ({version})")).await?;
    }
    Ok(())
}

fn explain(failure: Failure) -> Failure {
    if failure.code != code::PRIVILEGE {
        return failure;
    }
    Failure { message: "the role may not create, upgrade or use the deltafan schema".to_owned(), ..failure }
        .with_fix(PRIVILEGE_FIX)
}
