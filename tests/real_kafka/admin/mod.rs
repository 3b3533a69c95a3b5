//! The admin listener.

mod access;
mod letters;
mod metrics;
mod pause;
mod states;

use crate::support::kafka;
use crate::support::pipeline::Pipeline;
use crate::support::receiver::Receiver;
use crate::support::records::Table;

/// A webhook sink `erp` with more keys, and one partition with an insert for each id.
async fn webhook(receiver: &Receiver, keys: &str, ids: i32) -> (Pipeline, Table) {
    let pipeline = Pipeline::new().with_sink("erp", "webhook", &receiver.url).with(keys);
    let mut payments = Table::new(&pipeline, "payments", 1).await;
    kafka::produce(&payments.history(0..ids, 0)).await;
    (pipeline, payments)
}
