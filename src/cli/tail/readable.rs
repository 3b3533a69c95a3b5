//! A change as one line for people.

use serde_json::value::RawValue;

/// It is made from the message so that both forms show the same values.
pub fn readable(message: &RawValue) -> Result<String, std::io::Error> {
    #[derive(serde::Deserialize)]
    struct Message<'a> {
        timestamp: &'a str,
        #[serde(borrow)]
        data: Data<'a>,
    }
    #[derive(serde::Deserialize)]
    struct Data<'a> {
        op: &'a str,
        source: SourceFields,
        #[serde(borrow)]
        key: Option<&'a RawValue>,
        before: Option<&'a RawValue>,
        after: Option<&'a RawValue>,
        unchanged: Vec<String>,
    }
    #[derive(serde::Deserialize)]
    struct SourceFields {
        schema: String,
        table: String,
    }

    let Message { timestamp, data } = serde_json::from_str(message.get())?;
    let rows = [("key", data.key), ("before", data.before), ("after", data.after)];
    let rows = rows.iter().filter_map(|(label, row)| Some(format!("  {label} {}", (*row)?)));
    let unchanged = (!data.unchanged.is_empty()).then(|| format!("  unchanged {}", data.unchanged.join(", ")));
    let details: String = rows.chain(unchanged).collect();
    Ok(format!("{timestamp}  {:<8}  {}.{}{details}", data.op, data.source.schema, data.source.table))
}

/// The same, for an outbox event.
pub fn readable_event(message: &RawValue) -> Result<String, std::io::Error> {
    #[derive(serde::Deserialize)]
    struct Event<'a> {
        timestamp: &'a str,
        r#type: String,
        subject: Option<&'a RawValue>,
        data: &'a RawValue,
    }

    let Event { timestamp, r#type, subject, data } = serde_json::from_str(message.get())?;
    let subject = subject.map(|subject| format!("  subject {subject}")).unwrap_or_default();
    Ok(format!("{timestamp}  {:<8}  {type}{subject}  data {data}", "event"))
}
