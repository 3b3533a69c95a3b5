//! Ordinary roles, foreign keys, and what `check` says of them.

use deltafan_core::{Finding, Kind, Severity, Sink};
use serde_json::json;

use crate::support::{Database, Pipeline, TestTable, int, sink, text};

const FOR_THE_ROLE: &str =
    "CREATE SCHEMA deltafan; GRANT USAGE, CREATE ON SCHEMA deltafan, public TO <name>; SET ROLE <name>;";

const FAMILY: &str = "
    CREATE TABLE parent (id int PRIMARY KEY, v text UNIQUE);
    CREATE TABLE child (id int PRIMARY KEY, parent int REFERENCES parent ON DELETE CASCADE);";

fn child() -> TestTable {
    TestTable::new("child", 1, &[("id", Kind::Int32), ("parent", Kind::Int32)])
}

fn assert_found(findings: &[Finding], severity: Severity, text: &str) {
    let says = |finding: &Finding| format!("{} {:?}", finding.message, finding.fix).contains(text);
    assert!(findings.iter().any(|finding| finding.severity == severity && says(finding)), "{text}: {findings:#?}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_ordinary_role_works_in_schemas_made_for_it() {
    let db = Database::new("").await;
    let failure = sink(&db.role_url(), json!({})).prepare().await.unwrap_err();
    assert!(failure.code == "privilege" && failure.to_string().contains("CREATE SCHEMA deltafan"), "{failure}");

    db.run(FOR_THE_ROLE).await;
    let mut pipeline = Pipeline::with(&db.role_url(), json!({})).await;
    pipeline.apply([TestTable::simple("t").insert([int(1), text("a")])]).await;
    let elsewhere = pipeline.blocked(TestTable::simple("other.t").insert([int(1), text("a")])).await;
    assert!(elsewhere.fix.unwrap().contains("CREATE SCHEMA \"other\""));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_15_foreign_keys_block_until_the_role_may_suspend_them() {
    let db = Database::new(&format!("{FOR_THE_ROLE} {FAMILY}")).await;
    let (parent, child) = (TestTable::simple("parent"), child());
    let mut pipeline = Pipeline::with(&db.role_url(), json!({})).await;
    assert_eq!(pipeline.blocked(parent.delete([int(1)])).await.code, "foreign_keys");
    let fix = pipeline.blocked(child.insert([int(1), int(7)])).await.fix.unwrap();

    db.run(&fix.split_once("run: ").unwrap().1.replace("<role>", "<name>")).await;
    pipeline.apply([child.insert([int(1), int(7)])]).await;
    pipeline.apply([parent.insert([int(7), text("a")]), parent.truncate()]).await;
    assert_eq!(db.table("child").await, ["1|7"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn row_security_blocks_instead_of_hiding_rows() {
    let db = Database::new(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a');
         ALTER TABLE t ENABLE ROW LEVEL SECURITY; GRANT ALL ON t TO <name>; {FOR_THE_ROLE}"
    ))
    .await;
    let pipeline = Pipeline::with(&db.role_url(), json!({})).await;
    assert_eq!(pipeline.blocked(TestTable::simple("t").delete([int(1)])).await.code, "privilege");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn check_names_each_problem_and_changes_nothing() {
    let db = Database::new(&format!("{FAMILY} CREATE TABLE loose (id int, v text)")).await;
    let tables = ["parent", "loose", "new", "other.new"].map(|name| TestTable::simple(name).0);

    let findings = sink(&db.url, json!({"target_table": "{table}"})).check(&tables).await;
    assert_found(&findings, Severity::Ok, "public.parent is ready");
    assert_found(&findings, Severity::Warning, "parent_v_key");
    assert_found(&findings, Severity::Error, "CREATE UNIQUE INDEX");
    assert_found(&findings, Severity::Ok, "deltafan will run: CREATE TABLE");
    assert_found(&findings, Severity::Error, "merge_tables");

    db.run("ALTER TABLE loose ADD PRIMARY KEY (id)").await;
    let findings = sink(&db.role_url(), json!({})).check(&tables).await;
    assert_found(&findings, Severity::Warning, "session_replication_role");
    for problem in ["CREATE SCHEMA deltafan", "GRANT SELECT", "may not mend"] {
        assert_found(&findings, Severity::Error, problem);
    }
    assert_eq!(db.rows("SELECT to_regnamespace('deltafan'), to_regclass('new')").await, ["-|-"]);
}
