//! Tries one sink with a sample of the changes.

use deltafan_core::{Change, Class, Destination, Finding, Record, Severity};
use deltafan_debezium::{Decoded, Skip};
use deltafan_engine::decoder_for;
use deltafan_engine::delivery::{Intake, missing_transaction_metadata};

use crate::cli::sample::Sample;
use crate::config::SinkConfig;
use crate::factory::Factory;

pub async fn check(factory: &Factory, sink: &SinkConfig, destination: &Destination, sample: &Sample) -> Vec<Finding> {
    // A replica gives the types of values that have no schema, so each sink decodes for itself.
    let decoder = decoder_for(&factory.decoding, destination);
    let mut trial = Trial {
        intake: Intake::new(decoder, factory.selection(sink), sink.encoder.format),
        problems: Vec::new(),
        seen: Vec::new(),
    };
    trial.intake.decoder.read_transaction_metadata(sink.policy.transactions.is_some());
    let mut newest = Vec::new();
    for record in &sample.records {
        let change = trial.take(record).await;
        newest.extend(change.filter(|_| sample.changes.iter().any(|(it, _)| it.origin == record.origin)));
    }

    let Trial { intake, problems, seen } = trial;
    let (mut tables, of_rules) = intake.selection.check(&sink.name, &newest).await;
    tables.retain(|table| intake.decoder.has_types(table));
    let of_values = match destination.replica() {
        Some(replica) => replica.check_values(&seen).await,
        None => Vec::new(),
    };
    let mut findings = destination.sink().check(&tables).await;
    for finding in [problems, of_values, of_rules, Vec::from_iter(factory.warning(sink))].concat() {
        if !findings.contains(&finding) {
            findings.push(finding);
        }
    }
    findings
}

/// Takes records through a sink's decoder and rules, as `run` would.
struct Trial {
    intake: Intake,
    problems: Vec<Finding>,
    /// The changes as the sink would get them.
    seen: Vec<Change>,
}

impl Trial {
    /// The record's change before the rules, if it has one.
    async fn take(&mut self, record: &Record) -> Option<Change> {
        let Intake { decoder, selection, .. } = &mut self.intake;
        // The sample has only the tombstones that are deletes.
        let change = match decoder.decode(record, &mut record.value.is_none()).await {
            Ok(Decoded::Change(change)) => change,
            Ok(Decoded::Skip(skip)) => {
                let topic = &record.origin.partition.topic;
                let message = format!("it passes over {topic}, whose outbox events are no rows of a table");
                self.problems.extend((skip == Skip::OutboxEvent).then(|| Finding::ok(message)));
                return None;
            }
            Err(failure) => {
                // The sink's own check reports an outage.
                let is_wanted = decoder.table_of(record).is_none_or(|table| selection.wants_table(&table));
                let severity = if failure.class == Class::Blocked { Severity::Error } else { Severity::Warning };
                self.problems.extend(
                    (is_wanted && failure.class != Class::Outage).then(|| Finding { severity, ..failure.into() }),
                );
                return None;
            }
        };
        // The sample may be older than the connector's present settings.
        if decoder.reads_transaction_metadata() && decoder.take_transaction_metadata().is_none() {
            let missing = missing_transaction_metadata(&change);
            self.problems.extend(missing.map(|failure| Finding { severity: Severity::Warning, ..failure.into() }));
        }
        match selection.prepare(&change).await.and_then(|()| self.intake.present(record, change.clone())) {
            Ok(seen) => self.seen.extend(seen),
            // The rules' own check reports these.
            Err(failure)
                if failure.class != Class::Blocked || ["column_rule", "no_old_row"].contains(&failure.code) => {}
            Err(failure) => self.problems.push(failure.into()),
        }
        Some(change)
    }
}
