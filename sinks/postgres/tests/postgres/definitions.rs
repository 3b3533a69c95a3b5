//! A source's definitions under the sink's names and rules.

use deltafan_core::{ColumnView, Failure, Row, StoredRowRules, Table, TableRules};
use deltafan_postgres::definitions::{NoteKind, Request};
use deltafan_postgres::verify::{Comparison, ConnectorScope};
use serde_json::{Value, json};

use crate::support::{Database, sink};

const SHOP: &str = r#"
    CREATE EXTENSION citext;
    CREATE TYPE state AS ENUM ('new', 'paid');
    CREATE TYPE unused AS ENUM ('x');
    CREATE DOMAIN cents AS bigint CHECK (VALUE >= 0);
    CREATE FUNCTION greeting() RETURNS text LANGUAGE sql BEGIN ATOMIC SELECT 1; SELECT 'a;b'; END;
    CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
    CREATE TABLE unread (id serial PRIMARY KEY);
    CREATE TABLE "Users" (
        id serial PRIMARY KEY, email citext UNIQUE, card bigint NOT NULL DEFAULT 0 CHECK (card >= 0),
        secret text, length int GENERATED ALWAYS AS (length(secret)) STORED, "it's, (odd)" text DEFAULT greeting(),
        other int REFERENCES unread);
    CREATE INDEX users_secret ON "Users" (secret);
    COMMENT ON COLUMN "Users".secret IS 'hidden';
    CREATE TRIGGER touch BEFORE UPDATE ON "Users" FOR EACH ROW EXECUTE FUNCTION touch();
    CREATE TABLE orders (
        id bigint GENERATED ALWAYS AS IDENTITY, year int, state state NOT NULL DEFAULT 'new', total cents,
        owner int REFERENCES "Users", PRIMARY KEY (id, year)) PARTITION BY LIST (year);
    CREATE TABLE orders_2026 PARTITION OF orders FOR VALUES IN (2026);
    CREATE INDEX orders_state ON orders (state) WHERE total > 0;"#;

/// Hides the columns `secret` and `card`, if it is set.
struct Rules(bool);

impl StoredRowRules for Rules {
    fn views(&self, table: &Table) -> Result<Vec<ColumnView>, Failure> {
        let view = |name: &str| match name {
            "secret" if self.0 => ColumnView::Absent,
            "card" if self.0 => ColumnView::Masked,
            _ => ColumnView::Plain,
        };
        Ok(table.columns.iter().map(|column| view(&column.name)).collect())
    }

    fn for_table(&self, _: &Table) -> Result<TableRules, Failure> {
        unreachable!("definitions do not depend on rows")
    }

    fn present(&self, _: &Table, _: Row) -> Result<Option<Row>, Failure> {
        unreachable!("definitions do not depend on rows")
    }
}

/// Returns what was added, and the notes. Nothing may fail.
async fn prepare(source: &Database, replica: &Database, settings: Value, rules: Rules) -> (Vec<String>, String) {
    prepare_beside(source, replica, settings, rules, async {}).await
}

/// `meanwhile` comes between the plan and its steps.
async fn prepare_beside(
    source: &Database,
    replica: &Database,
    settings: Value,
    rules: Rules,
    meanwhile: impl Future<Output = ()>,
) -> (Vec<String>, String) {
    let sink = sink(&replica.url, settings);
    let comparison = Comparison::new(&sink, &source.url.as_str().into(), ConnectorScope::default()).unwrap();
    let read = comparison
        .source_tables()
        .await
        .unwrap()
        .into_iter()
        .filter(|it| it.id.name != "unread" && it.ancestors.is_empty());
    let tables = Vec::from_iter(read.map(|it| Table { id: it.id, ..Table::default() }));
    let request = Request { tables: &tables, rules: &rules, keeps_transactions: false };
    let plan = comparison.plan_definitions(&request).await.unwrap();
    meanwhile.await;
    let plan = comparison.apply_plan(&request, plan).await.unwrap();
    assert!(plan.notes.iter().all(|note| note.kind != NoteKind::Failed), "{:?}", plan.notes);
    let notes = Vec::from_iter(plan.notes.iter().map(|note| format!("{:?} {}", note.kind, note.text)));
    (plan.steps.into_iter().map(|step| step.label).collect(), notes.join("\n"))
}

#[track_caller]
fn assert_has(notes: &str, expected: &[&str]) {
    expected.iter().for_each(|text| assert!(notes.contains(text), "{text:?} is not in:\n{notes}"));
}

async fn indexes(db: &Database, schema: &str) -> String {
    db.rows(&format!("SELECT indexname FROM pg_indexes WHERE schemaname = '{schema}' ORDER BY indexname COLLATE \"C\""))
        .await
        .join(" ")
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn renamed_tables_take_their_sequences_along_and_lose_what_reads_a_hidden_column() {
    let (source, replica) = tokio::join!(Database::new(SHOP), Database::new(""));
    let settings =
        || json!({"target_table": "copy.{table}", "rename": {"public.Users": "copy.people"}, "fold_case": true});
    let (_, notes) = prepare(&source, &replica, settings(), Rules(true)).await;
    assert_has(
        &notes,
        &[
            "LeftOut index users_secret of public.Users",
            "LeftOut check Users_card_check",
            "LeftOut column length of public.Users",
            "LeftOut foreign key Users_other_fkey",
            "LeftOut trigger touch",
            "Caution unique constraint Users_email_key of copy.people needs whole transactions",
        ],
    );
    let columns = ["id integer!", "email citext", "card text!", "it's, (odd) text", "other integer"];
    assert_eq!(replica.columns("copy.people").await, columns);
    assert_eq!(
        indexes(&replica, "copy").await,
        "orders_2026_pkey orders_2026_state_idx orders_pkey orders_state users_email_key users_pkey"
    );
    let inserted = "INSERT INTO copy.people (card) VALUES ('x'); INSERT INTO copy.orders (year, owner) VALUES (2026, 1);
                    SELECT *, pg_get_serial_sequence('copy.people', 'id'), to_regtype('unused') FROM copy.people, copy.orders_2026";
    assert_eq!(replica.rows(inserted).await, ["1|-|x|a;b|-|1|2026|new|-|1|copy.users_id_seq|-"]);

    let (added, again) = prepare(&source, &replica, settings(), Rules(true)).await;
    assert_eq!((added, again), (vec![], notes));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_second_run_adds_what_is_new_and_only_lists_what_would_lose_data() {
    let (source, replica) = tokio::join!(Database::new(SHOP), Database::new(""));
    prepare(&source, &replica, json!({}), Rules(false)).await;
    replica.run(r#"INSERT INTO "Users" (secret) VALUES ('kept')"#).await;
    source
        .run(
            r#"ALTER TYPE state ADD VALUE 'held' BEFORE 'paid';
            CREATE TABLE orders_2027 PARTITION OF orders FOR VALUES IN (2027);
            ALTER TABLE orders ADD CONSTRAINT recent CHECK (year > 2000);
            ALTER TABLE "Users" ADD token uuid NOT NULL DEFAULT gen_random_uuid(), DROP secret CASCADE,
                ALTER card TYPE numeric, ADD CONSTRAINT parent FOREIGN KEY (other) REFERENCES "Users""#,
        )
        .await;
    let (_, notes) = prepare(&source, &replica, json!({}), Rules(false)).await;
    assert_has(
        &notes,
        &["column token of public.Users is NULL in older rows", "DROP COLUMN \"secret\";", "TYPE numeric"],
    );
    let found = r#"SELECT secret, token, enum_range(NULL::state), (SELECT convalidated FROM pg_constraint WHERE conname = 'parent')
                   FROM "Users""#;
    assert_eq!(replica.rows(found).await, ["kept|-|{new,held,paid}|f"]);
    assert!(indexes(&replica, "public").await.contains("orders_2027_pkey orders_2027_state_idx orders_pkey"));

    replica.run(r#"UPDATE "Users" SET token = DEFAULT"#).await;
    assert_eq!(
        prepare(&source, &replica, json!({}), Rules(false)).await.0,
        ["NOT NULL of column token of public.Users"]
    );

    source.run(r#"ALTER TABLE "Users" RENAME TO people"#).await;
    let (added, notes) = prepare(&source, &replica, json!({}), Rules(false)).await;
    assert!(added.is_empty(), "{added:?}");
    assert_has(&notes, &[r#"ALTER TABLE "public"."Users" RENAME TO "people";"#]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_history_and_soft_deletes_get_no_constraint_that_their_old_rows_would_violate() {
    let (source, replica) = tokio::join!(Database::new(SHOP), Database::new(""));
    prepare(&source, &replica, json!({"mode": "history", "target_table": "audit.{table}"}), Rules(false)).await;
    assert_eq!(indexes(&replica, "audit").await, "orders_2026_state_idx orders_state users_secret");
    assert!(replica.columns("audit.orders").await.contains(&"valid_from timestamp with time zone!".into()));
    prepare(&source, &replica, json!({"deletes": "soft"}), Rules(false)).await;
    assert_eq!(
        indexes(&replica, "public").await,
        "Users_pkey orders_2026_pkey orders_2026_state_idx orders_pkey orders_state users_secret"
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn what_functions_use_is_copied_and_what_would_refuse_the_sources_rows_is_not() {
    let source = Database::new(
        r#"CREATE SCHEMA one; CREATE SCHEMA two; CREATE SEQUENCE numbers;
        CREATE FUNCTION inner_one() RETURNS bigint LANGUAGE sql AS $$ SELECT nextval('public.numbers') $$;
        CREATE FUNCTION outer_one("Base" int) RETURNS bigint LANGUAGE sql AS $$ SELECT "Base" + public.inner_one() $$;
        CREATE TABLE one.a (id bigint PRIMARY KEY DEFAULT outer_one(10), v int UNIQUE CONSTRAINT small CHECK (v < 9));
        CREATE TABLE two.b (id int, v int, PRIMARY KEY (id)) PARTITION BY LIST (id);
        CREATE TABLE two.b1 PARTITION OF two.b FOR VALUES IN (1);
        CREATE TABLE two.c (v int);
        ALTER TABLE one.a ADD CONSTRAINT positive CHECK (v > 0) NOT VALID;
        CREATE INDEX by_v ON one.a (v); CREATE INDEX by_v ON two.c (v);"#,
    )
    .await;
    let (replica, settings) = (Database::new("").await, || json!({"target_table": "x.{table}", "fold_case": true}));
    assert_has(&prepare(&source, &replica, settings(), Rules(false)).await.1, &["LeftOut check constraint positive"]);
    assert_eq!(replica.rows("INSERT INTO x.a (v) VALUES (-1) RETURNING id").await, ["11"]);
    assert!(indexes(&replica, "x").await.ends_with("by_v c_by_v"));

    source.run("ALTER TABLE one.a DROP CONSTRAINT a_v_key, DROP CONSTRAINT small; DROP TABLE two.b1").await;
    let (added, notes) = prepare(&source, &replica, settings(), Rules(false)).await;
    let fixes = Vec::from_iter(notes.lines().filter_map(|note| Some(note.split_once("run: ")?.1)));
    assert_eq!((added.len(), fixes.len()), (0, 3), "{notes}");
    replica.run(&fixes.concat()).await;
    assert!(!prepare(&source, &replica, settings(), Rules(false)).await.1.contains("Differs"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn what_a_running_sink_adds_after_the_plan_is_no_failure() {
    let (source, replica) = tokio::join!(
        Database::new(
            "CREATE TABLE t (id int PRIMARY KEY, v text NOT NULL DEFAULT 'x');
             CREATE TABLE u (id int PRIMARY KEY, n int DEFAULT 1); CREATE INDEX u_n ON u (n)"
        ),
        Database::new("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    );
    let evolve = async { replica.run("ALTER TABLE t ADD v text; CREATE TABLE u (id int PRIMARY KEY, n int)").await };
    let (added, notes) = prepare_beside(&source, &replica, json!({}), Rules(false), evolve).await;
    assert_eq!(added, ["index u_n of public.u", "default of column v of public.t", "default of column n of public.u"]);
    assert_has(&notes, &["column v of public.t is NULL in older rows"]);
}
