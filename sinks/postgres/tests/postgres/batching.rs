//! However a stream is cut into batches, the tables end up as if its changes were taken one by one.

use std::collections::BTreeMap;

use deltafan_core::{Change, Kind, Op, Value};
use fastrand::Rng;
use serde_json::json;

use crate::support::{Database, Pipeline, TestTable, UNCHANGED, int, text};

const TABLES: &str = "
    CREATE TABLE accounts (id int PRIMARY KEY, email int UNIQUE, body text NOT NULL);
    CREATE TABLE audit (n int);
    CREATE TABLE soft (id int PRIMARY KEY, email int, body text NOT NULL, deleted_at timestamptz);";

/// A source that makes random changes and knows what a replica must hold.
struct Model {
    rng: Rng,
    accounts: TestTable,
    audit: TestTable,
    live: BTreeMap<i64, (i64, String)>,
    deleted: BTreeMap<i64, (i64, String)>,
    entries: Vec<i64>,
}

impl Model {
    fn new(seed: u64, table: &str) -> Self {
        let columns = [("id", Kind::Int32), ("email", Kind::Int32), ("body", Kind::Text)];
        Self {
            rng: Rng::with_seed(seed),
            accounts: TestTable::new(table, 1, &columns).with(|table| table.columns[2].nullable = false),
            audit: TestTable::new("audit", 0, &[("n", Kind::Int32)]),
            live: BTreeMap::new(),
            deleted: BTreeMap::new(),
            entries: Vec::new(),
        }
    }

    fn change_account(&mut self) -> Vec<Change> {
        let (id, other) = (self.rng.i64(0..6), self.rng.i64(0..6));
        // So few that they keep passing from row to row.
        let free: Vec<_> = (0..7).filter(|email| self.live.values().all(|(taken, _)| taken != email)).collect();
        let (email, body) = (self.rng.choice(free).unwrap(), self.rng.u32(..).to_string());
        let Some(old) = self.live.remove(&id) else {
            self.deleted.remove(&id);
            self.live.insert(id, (email, body.clone()));
            return vec![self.accounts.insert([int(id), int(email), text(&body)])];
        };
        let (sent, body) = if self.rng.bool() { (UNCHANGED, old.1.clone()) } else { (text(&body), body) };
        match self.rng.u8(0..40) {
            0 => {
                self.deleted.insert(id, old);
                self.deleted.append(&mut self.live);
                vec![self.accounts.truncate()]
            }
            1..10 => {
                self.deleted.insert(id, old);
                vec![self.accounts.delete([int(id)])]
            }
            10..25 if other != id && !self.live.contains_key(&other) => {
                self.deleted.remove(&other);
                self.live.insert(other, (email, body));
                self.accounts.rekey([int(id)], [int(other), int(email), sent]).into()
            }
            _ => {
                self.live.insert(id, (email, body));
                vec![self.accounts.update([int(id), int(email), sent])]
            }
        }
    }

    fn change_audit(&mut self) -> Change {
        let row = |n: Option<i64>| n.map(|n| vec![Value::Int(n)]);
        let removes = !self.entries.is_empty() && self.rng.bool();
        let old = removes.then(|| self.entries.swap_remove(self.rng.usize(..self.entries.len())));
        let new = (!removes || self.rng.bool()).then(|| self.rng.i64(0..3));
        self.entries.extend(new);
        let op = if new.is_none() {
            Op::Delete
        } else if removes {
            Op::Update
        } else {
            Op::Insert
        };
        self.audit.change(op, row(old), row(new))
    }

    fn stream(&mut self, length: usize) -> Vec<Change> {
        (0..length)
            .flat_map(|_| if self.rng.u8(0..4) == 0 { vec![self.change_audit()] } else { self.change_account() })
            .collect()
    }
}

fn lines(rows: &BTreeMap<i64, (i64, String)>, suffix: &str) -> Vec<String> {
    rows.iter().map(|(id, (email, body))| format!("{id}|{email}|{body}{suffix}")).collect()
}

async fn apply_in_random_cuts(pipeline: &mut Pipeline, stream: Vec<Change>, rng: &mut Rng, longest: usize) {
    let mut stream = stream.into_iter();
    while stream.len() > 0 {
        pipeline.apply(stream.by_ref().take(rng.usize(1..=longest))).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn any_cutting_of_a_stream_gives_the_same_tables() {
    let db = Database::new(TABLES).await;
    let mut pipeline = Pipeline::start(&db).await;
    for seed in 0..10 {
        for longest in [2, 12, 1_000] {
            db.run("DELETE FROM accounts; DELETE FROM audit").await;
            let mut model = Model::new(seed, "accounts");
            apply_in_random_cuts(&mut pipeline, model.stream(60), &mut model.rng, longest).await;
            model.entries.sort_unstable();
            let entries: Vec<_> = model.entries.iter().map(i64::to_string).collect();
            assert_eq!(db.table("accounts").await, lines(&model.live, ""), "seed {seed}, batches up to {longest}");
            assert_eq!(db.table("audit").await, entries, "seed {seed}, batches up to {longest}");
        }
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn any_cutting_of_a_stream_gives_the_same_soft_deletes() {
    let db = Database::new(TABLES).await;
    let mut pipeline = Pipeline::with(&db.url, json!({"deletes": "soft"})).await;
    for seed in 0..10 {
        for longest in [6, 1_000] {
            db.run("DELETE FROM soft; DELETE FROM audit").await;
            let mut model = Model::new(seed, "soft");
            apply_in_random_cuts(&mut pipeline, model.stream(60), &mut model.rng, longest).await;
            let mut expected = [lines(&model.live, "|-"), lines(&model.deleted, "|1970-01-01 00:00:00+00")].concat();
            expected.sort();
            assert_eq!(db.table("soft").await, expected, "seed {seed}, batches up to {longest}");
        }
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn alternating_deletes_and_inserts_take_one_statement_each() {
    let db = Database::new(
        "CREATE TABLE t (id int PRIMARY KEY, v text);
         CREATE TABLE statements (op text);
         CREATE FUNCTION count_it() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN INSERT INTO public.statements VALUES (TG_OP); RETURN NULL; END';
         CREATE TRIGGER counter AFTER INSERT OR DELETE ON t EXECUTE FUNCTION count_it();
         ALTER TABLE t ENABLE ALWAYS TRIGGER counter;",
    )
    .await;
    let t = TestTable::simple("t");
    let changes = (0..500).flat_map(|n| [t.delete([int(n % 2)]), t.insert([int(n % 2), text(&n.to_string())])]);
    Pipeline::start(&db).await.apply(changes).await;
    assert_eq!(db.table("t").await, ["0|498", "1|499"]);
    assert_eq!(db.table("statements").await, ["DELETE", "INSERT"]);
}
