//! `consistency = "transaction"`, on made-up records.

mod large;
mod messages;
mod setup;
mod whole;

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::database::Database;
use crate::support::kafka::{self, Record};
use crate::support::pipeline::Pipeline;
use crate::support::records::Table;

const BOTH: &str = "select 'o', id, amount from orders union all select 'l', id, amount from lines order by 1, 2";

/// Two tables on three partitions each, and a replica that keeps transactions whole.
struct Fixture {
    pipeline: Pipeline,
    replica: Database,
    orders: Table,
    lines: Table,
    lsn: i64,
}

impl Fixture {
    async fn new() -> Self {
        let fixture = Self::without_transaction_topic().await;
        kafka::create_topic(&fixture.transaction_topic(), 1, &[]).await;
        fixture
    }

    async fn without_transaction_topic() -> Self {
        let replica = Database::new().await;
        let columns = "(id int primary key, amount bigint constraint positive check (amount >= 0), note text)";
        replica.sql(&format!("create table orders {columns}; create table lines {columns}")).await;
        let mut pipeline =
            Pipeline::new().with_sink("replica", "postgres", &replica.url).with("consistency = 'transaction'");
        pipeline.config = pipeline.config.replace(".*'", ".public.*'");
        let (orders, lines) = (Table::new(&pipeline, "orders", 3).await, Table::new(&pipeline, "lines", 3).await);
        Self { pipeline, replica, orders, lines, lsn: 1_000 }
    }

    fn transaction_topic(&self) -> String {
        format!("{}.transaction", self.pipeline.name)
    }

    /// An order with two lines.
    fn order(&mut self, id: i32, amount: i64) -> Vec<Record> {
        let changes =
            [self.orders.insert(id, 2), self.lines.insert(10 * id, 1), self.lines.insert(10 * id + 1, amount)];
        self.transaction(changes)
    }

    /// The changes as one transaction, between its BEGIN and its END.
    fn transaction(&mut self, changes: impl IntoIterator<Item = Record>) -> Vec<Record> {
        let (number, mut counts) = (self.lsn, BTreeMap::<String, u64>::new());
        let mut records = vec![self.boundary("BEGIN", number, Value::Null)];
        for mut record in changes {
            self.lsn += 10;
            let mut value: Value = serde_json::from_slice(record.value.as_ref().unwrap()).unwrap();
            let source = &mut value["payload"]["source"];
            let count = counts.entry(format!("public.{}", source["table"].as_str().unwrap())).or_default();
            *count += 1;
            (source["txId"], source["ts_ms"], source["lsn"]) = (number.into(), number.into(), self.lsn.into());
            source["sequence"] = format!(r#"["{number}","{}"]"#, self.lsn).into();
            value["payload"]["transaction"] = json!({"id": format!("{number}:{}", self.lsn), "total_order": records.len(), "data_collection_order": count});
            record.value = Some(format!(r#"{{"schema":{},"payload":{}}}"#, value["schema"], value["payload"]).into());
            records.push(record);
        }
        self.lsn += 10;
        let counts = counts.iter().map(|(table, count)| json!({"data_collection": table, "event_count": count}));
        records.push(self.boundary("END", number, counts.collect()));
        records
    }

    fn boundary(&self, status: &str, number: i64, counts: Value) -> Record {
        let id = format!("{number}:{}", self.lsn);
        let value = json!({"status": status, "id": id, "event_count": 0, "data_collections": counts, "ts_ms": number});
        Record { topic: self.transaction_topic(), key: None, ..self.orders.raw(0, Some(value.to_string().as_bytes())) }
    }

    fn set(&mut self, from: &str, to: &str) {
        self.pipeline.config = self.pipeline.config.replace(from, to);
    }
}
