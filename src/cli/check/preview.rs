//! What each table's newest record would make a sink send, where the user has shaped that.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use deltafan_core::shaping::HIDDEN;
use deltafan_core::{Change, Failure, Finding, Message, Op, Record, Secret, Severity, StreamSink, TransactionPart};
use deltafan_debezium::{Decoded, Decoder};
use deltafan_engine::delivery::Intake;
use serde::Serialize;

use crate::config::{SHORTEST_SECRET, SinkConfig};
use crate::factory::Factory;

#[derive(Serialize)]
pub struct Preview {
    pub table: String,
    /// Where the record is.
    pub origin: String,
    pub lines: Vec<String>,
}

/// The previews, and a warning for each record that would be a dead letter.
pub async fn previews(
    factory: &Factory,
    (config, sink): (&SinkConfig, &dyn StreamSink),
    sample: &[(Record, Change)],
) -> (Vec<Preview>, Vec<Finding>) {
    let mut sample: Vec<_> = sample.iter().collect();
    sample.sort_by_key(|(record, change)| (change.source.committed_at, record.origin.offset));
    let newest = BTreeMap::from_iter(sample.into_iter().map(|(record, change)| (change.table.id.to_string(), record)));

    let mut intake = Intake::new(Decoder::new(&factory.decoding), factory.selection(config), config.encoder.format);
    let (mut previews, mut findings) = (Vec::new(), Vec::new());
    for (table, record) in newest {
        // What is wrong with the rules has been said.
        let Ok(Some(message)) = message_of(record, &mut intake, config).await else { continue };
        match sink.preview(&message) {
            Some(Ok(lines)) => {
                let lines = lines.into_iter().map(|line| without_secrets(line, &config.expansions)).collect();
                previews.push(Preview { table, origin: record.origin.to_string(), lines });
            }
            Some(Err(Failure { message, fix, .. })) => {
                let message = format!("{} would be a dead letter: {message}", record.origin);
                findings.push(Finding { severity: Severity::Warning, message, fix });
            }
            None => {}
        }
    }
    (previews, findings)
}

/// A sink that sends transactions is shown one that has only this change.
async fn message_of(record: &Record, intake: &mut Intake, sink: &SinkConfig) -> Result<Option<Message>, Failure> {
    let Decoded::Change(change) = intake.decoder.decode(record, &mut false).await? else { return Ok(None) };
    intake.selection.prepare(&change).await?;
    let Some(seen) = intake.present(record, change)? else { return Ok(None) };
    let message = sink.encoder.encode(Arc::new(seen), false)?;
    let change = message.change.clone();
    if sink.policy.transactions.is_none() || change.op == Op::Snapshot || change.table.is_outbox {
        return Ok(Some(message));
    }
    let id = change.source.transaction_id.as_deref().unwrap_or_default();
    sink.encoder.encode_transaction(&TransactionPart { id, number: 1, is_last: true, changes: &[message] }).map(Some)
}

/// A secret is also hidden as a body escapes it, and as a query cuts it up. The longest goes first, as it may hold
/// another.
fn without_secrets(line: String, secrets: &[Secret]) -> String {
    let forms = secrets.iter().map(Secret::expose).flat_map(|secret| {
        let escaped = serde_json::Value::from(secret).to_string();
        let pieces = secret.split('&').filter(|piece| piece.len() >= SHORTEST_SECRET);
        pieces.chain([secret, &escaped[1..escaped.len() - 1]]).map(String::from).collect::<Vec<_>>()
    });
    let mut forms = Vec::from_iter(forms);
    forms.sort_by_key(|form| Reverse(form.len()));
    forms.iter().fold(line, |line, form| line.replace(form, HIDDEN))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_hidden_whole_in_any_form() {
        let secrets = ["secret", "secret-and-more", "say \"open\"", "a=1&signature"].map(|it| it.to_owned().into());
        let line = r#"secret-and-more {"word":"say \"open\""} ?a=<hidden>&signature"#;
        assert_eq!(without_secrets(line.into(), &secrets), r#"<hidden> {"word":"<hidden>"} ?a=<hidden>&<hidden>"#);
    }
}
