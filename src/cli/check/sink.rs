//! Tries one sink with a sample of the changes.

use deltafan_core::{Change, Class, Destination, Finding, Record, Severity};
use deltafan_debezium::{Decoded, Skip};
use deltafan_engine::decoder_for;
use deltafan_engine::delivery::missing_transaction_metadata;

use crate::config::SinkConfig;
use crate::factory::Factory;

pub async fn check(
    factory: &Factory,
    sink: &SinkConfig,
    destination: &Destination,
    sample: &[(Record, Change)],
) -> Vec<Finding> {
    let selection = factory.selection(sink);
    // A replica gives the types of values that have no schema, so each sink decodes for itself.
    let (mut decoder, mut changes, mut problems) =
        (decoder_for(&factory.decoding, destination), Vec::new(), Vec::new());
    decoder.read_transaction_metadata(sink.policy.transactions.is_some());
    for (record, untyped) in sample {
        match decoder.decode(record, &mut false).await {
            Ok(Decoded::Change(change)) => {
                // The sample may be older than the connector's present settings.
                if sink.policy.transactions.is_some()
                    && let Some(failure) =
                        missing_transaction_metadata(&change).filter(|_| decoder.take_transaction_metadata().is_none())
                {
                    problems.push(Finding { severity: Severity::Warning, ..failure.into() });
                }
                changes.push(change);
            }
            Ok(Decoded::Skip(Skip::OutboxEvent)) => {
                let topic = &record.origin.partition.topic;
                problems
                    .push(Finding::ok(format!("it passes over {topic}, whose outbox events are no rows of a table")));
            }
            Err(failure) if failure.class == Class::Blocked && selection.wants(untyped) => {
                problems.push(failure.into())
            }
            // The sink's own check reports an outage.
            _ => {}
        }
    }
    let (mut tables, of_rules) = selection.check(&sink.name, &changes).await;
    tables.retain(|table| decoder.require_types(table).map_err(|failure| problems.push(failure.into())).is_ok());
    [destination.sink().check(&tables).await, problems, of_rules, Vec::from_iter(factory.warning(sink))].concat()
}
