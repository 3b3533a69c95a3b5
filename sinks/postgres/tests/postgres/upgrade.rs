//! A replica whose own tables are those of the first migration.

use deltafan_core::{Severity, Sink};
use serde_json::json;

use crate::support::{Database, Pipeline, TestTable, int, logged, sink, text};

async fn first_version() -> Database {
    Database::new(&format!(
        r#"CREATE SCHEMA deltafan;
        CREATE TABLE deltafan.migrations (version integer PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now());
        {}
        INSERT INTO deltafan.migrations VALUES (1);
        INSERT INTO deltafan.table_sources VALUES ('"public"."filled"', 'db1/shop/public/filled');
        CREATE TABLE filled (id int PRIMARY KEY, v text, unknown int);
        INSERT INTO filled VALUES (1, 'a', 7);
        GRANT USAGE ON SCHEMA deltafan TO <name>;
        GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA deltafan, public TO <name>;"#,
        include_str!("../../migrations/0001_ledger.sql")
    ))
    .await
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_role_that_may_not_upgrade_is_told_so_and_goes_on_once_another_has() {
    let (db, table) = (first_version().await, TestTable::simple("filled"));
    let limited = sink(&db.role_url(), json!({}));
    let findings = limited.check(std::slice::from_ref(&table.0)).await;
    let errors: Vec<_> = findings.iter().filter(|finding| finding.severity == Severity::Error).collect();
    assert!(matches!(errors[..], [only] if only.message.contains("deltafan's own tables")), "{findings:#?}");
    let failure = limited.prepare().await.unwrap_err();
    assert!(failure.code == "privilege" && failure.to_string().contains("USAGE and CREATE"), "{failure}");

    sink(&db.url, json!({})).prepare().await.unwrap();
    Pipeline::with(&db.role_url(), json!({})).await.apply([table.update([int(1), text("b")])]).await;
    assert_eq!(db.table("filled").await, ["1|b|7"]);
    assert_eq!(logged("public.filled has the column \"unknown\""), 1);
}
