//! The signal that starts an incremental snapshot, and the notifications that tell of its progress.

use deltafan_core::{Class, Failure, Record};
use serde_json::json;

use crate::Settings;
use crate::json::datum::Fields;
use crate::lookup::{LookupResult, Undecoded};
use crate::wire::parser::RecordParser;

/// The value of the signal for one `schema.table`. Its key has to be the connector's `topic.prefix`.
pub fn execute_snapshot(id: &str, table: &str, condition: Option<&str>) -> String {
    let pattern = regex::escape(table);
    // The connector puts its own conditions beside it, with AND.
    let condition = condition.map(|sql| json!({"data-collection": pattern, "filter": format!("({sql}\n)")}));
    let data =
        json!({"type": "incremental", "data-collections": [pattern], "additional-conditions": condition.as_slice()});
    json!({"id": id, "type": "execute-snapshot", "data": data}).to_string()
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notification {
    /// That of the latest signal. One that comes while a snapshot runs joins it.
    pub signal_id: String,
    pub event: SnapshotEvent,
    /// In milliseconds, by the clock that gives the snapshot's rows their time.
    pub at: i64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SnapshotEvent {
    Started,
    /// Also a pause, and its end.
    Progressed,
    /// A table is over. The `status` is `SUCCEEDED`, `EMPTY`, or says what was in the way.
    Scanned {
        status: String,
        rows: u64,
    },
    /// It has completed, or was stopped.
    Ended,
    /// The connector has started. It takes a snapshot up again only if its stored offset has one.
    Restarted,
}

/// Notifications are written by the connector's converter, as its changes are.
pub struct NotificationReader {
    parser: RecordParser,
    connector: String,
}

impl NotificationReader {
    pub fn new(settings: &Settings, topic_prefix: &str) -> Self {
        Self { parser: RecordParser::new(settings), connector: topic_prefix.into() }
    }

    /// `None` unless it bears on an incremental snapshot of this connector's.
    pub async fn read(&mut self, record: &Record) -> Result<Option<Notification>, Failure> {
        loop {
            let mut json = String::new();
            let lookup = match self.parser.parse_value(record, &mut json) {
                Ok(frame) => return Ok(frame.and_then(|frame| self.notification(&frame.payload, record))),
                Err(Undecoded::Failed(failure)) if failure.class == Class::Rejected => return Ok(None),
                Err(Undecoded::Failed(failure)) => return Err(failure),
                Err(Undecoded::NeedsLookup(lookup)) => lookup,
            };
            if let LookupResult::Schema(id, registered) = lookup.await? {
                self.parser.store(id, registered);
            }
        }
    }

    fn notification(&self, fields: &Fields<'_>, record: &Record) -> Option<Notification> {
        let data = fields.get("additional_data").entries().unwrap_or_default();
        let datum = |name| data.iter().find(|(key, _)| key.text().is_ok_and(|key| key == name))?.1.text().ok();
        if datum("connector_name").is_some_and(|name| name != self.connector) {
            return None;
        }
        let subject = fields.get("aggregate_type").text().ok()?;
        let event = match fields.get("type").text().ok()? {
            "SKIPPED" if subject == "Initial Snapshot" => SnapshotEvent::Restarted,
            _ if subject != "Incremental Snapshot" => return None,
            "STARTED" => SnapshotEvent::Started,
            "TABLE_SCAN_COMPLETED" => SnapshotEvent::Scanned {
                status: datum("status").unwrap_or_default().into(),
                rows: datum("total_rows_scanned").and_then(|rows| rows.parse().ok()).unwrap_or(0),
            },
            "COMPLETED" | "ABORTED" => SnapshotEvent::Ended,
            _ => SnapshotEvent::Progressed,
        };
        // A flattened row may have only its record's time, which is later than its own.
        let made = fields.get("timestamp").int().ok();
        let at = if event == SnapshotEvent::Ended { made.max(record.timestamp) } else { made.or(record.timestamp) };
        Some(Notification { signal_id: fields.get("id").text().ok()?.into(), event, at: at? })
    }
}
