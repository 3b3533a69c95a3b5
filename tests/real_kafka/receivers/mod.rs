//! Receivers that know nothing of deltafan: their own requests, batches, routing keys and events.

mod batches;
mod conventions;
mod outbox;
mod shaping;

use serde_json::{Value, json};

use crate::support::kafka::Record;
use crate::support::pipeline::Pipeline;
use crate::support::receiver::Receiver;
use crate::support::records::Table;

const SECRET: &str = "whsec_dGhlIHJlY2VpdmVyJ3Mgb3duIHNlY3JldCwgMzIgYi4=";

/// A webhook sink named `erp` with these further keys, and its table on one partition.
async fn webhook(keys: &str) -> (Pipeline, Receiver, Table) {
    let receiver = Receiver::up();
    let pipeline = Pipeline::new().with_sink("erp", "webhook", &receiver.url).with(keys);
    let table = Table::new(&pipeline, "invoices", 1).await;
    (pipeline, receiver, table)
}

fn noted(table: &mut Table, id: i32, note: impl Into<Value>) -> Record {
    table.change("c", id, json!({"id": id, "amount": 7, "note": note.into()}))
}
